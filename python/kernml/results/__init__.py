"""Metrics, curves and results."""

__all__: list[str] = []
