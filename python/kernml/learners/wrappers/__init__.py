"""Learners that wrap another."""

__all__: list[str] = []
