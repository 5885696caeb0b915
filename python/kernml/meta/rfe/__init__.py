"""Recursive feature elimination."""
