"""Ridge and nearest neighbours, which need no iterative solver."""

__all__: list[str] = []
