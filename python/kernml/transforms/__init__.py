"""Transforms and feature selectors."""

__all__: list[str] = []
