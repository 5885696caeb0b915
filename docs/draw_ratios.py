"""Draws the README's chart from the tables of performance.md."""

import re
from pathlib import Path

import matplotlib

DOCS = Path(__file__).parent
SECTIONS = ("Fits", "Predictions", "Searches")


def ratios(section: str) -> dict[str, str]:
    """The section's first Ratio column, by its table's first column."""
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    table = re.search(
        rf"^## {section}\n(?:.*\n)*?(.*\| Ratio \|.*\n(?:\|.*\n)+)", page, re.MULTILINE
    )
    assert table is not None, section
    head, _, *rows = ([cell.strip() for cell in row.split("|")] for row in table[1].splitlines())
    # Leave-one-out would dwarf the grids.
    return {row[1]: row[head.index("Ratio")] for row in rows if "leave-one-out" not in row[1]}


def main() -> None:
    matplotlib.use("Agg")
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(1, len(SECTIONS), figsize=(11, 3), layout="constrained")
    for section, panel in zip(SECTIONS, panels, strict=True):
        shown = ratios(section)
        bars = panel.barh(list(shown), [float(text.lstrip("> ")) for text in shown.values()])
        panel.bar_label(bars, list(shown.values()), padding=3)
        panel.set(title=section, xticks=[], xmargin=0.2)
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Times as fast as the faster of scikit-learn and intelex")
    figure.savefig(DOCS / "images" / "ratios.png", dpi=80)


if __name__ == "__main__":
    main()
