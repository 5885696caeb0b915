"""Learners and their models."""
