"""Transforms and feature selectors."""
