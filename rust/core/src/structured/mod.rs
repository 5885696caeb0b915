//! The structural SVM.
