"""Reading and writing data and models."""

__all__: list[str] = []
