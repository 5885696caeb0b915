"""Learners and transforms that fit other learners."""
