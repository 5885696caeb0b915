//! The kernel SVM solver.
