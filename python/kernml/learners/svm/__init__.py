"""Support vector machines with any kernel."""

__all__: list[str] = []
