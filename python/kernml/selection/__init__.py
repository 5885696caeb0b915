"""Folds, chains, cross-validation and searches."""
