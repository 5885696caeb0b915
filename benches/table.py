"""Markdown tables, printed a row at a time."""


def header(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|" + "---|" * len(columns), flush=True)


def row(*cells: object) -> None:
    shown = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(shown) + " |", flush=True)
