"""The structural SVM."""

__all__: list[str] = []
