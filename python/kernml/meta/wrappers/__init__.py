"""Learners that are built around another."""
