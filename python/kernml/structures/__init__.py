"""Structured outputs."""

__all__: list[str] = []
