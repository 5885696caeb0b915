//! Nearest neighbours in a kernel's space.
