"""Linear learners."""

__all__: list[str] = []
