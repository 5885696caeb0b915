//! Kernel sources for sequences, stored matrices, pairs and combinations of kernels.
