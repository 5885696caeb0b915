"""Metrics, curves and results."""
