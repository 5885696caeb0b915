"""Draws the pictures of the manual from its own examples.

    python docs/draw_images.py [FOLDER]

FOLDER is docs/images by default. Each example is saved under the name of the image that follows it.
"""

import io
import re
import sys
from pathlib import Path

import matplotlib
from PIL import Image

DOCS = Path(__file__).parent
PAGES = ("plots.md", "after-the-fit.md")
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\s*!\[[^\]]*\]\(images/([^)]+)\))?", re.DOTALL)


def main(folder: Path) -> None:
    matplotlib.use("Agg")
    from matplotlib import pyplot

    namespace: dict[str, object] = {}
    text = "".join((DOCS / page).read_text(encoding="utf-8") for page in PAGES)
    for code, name in EXAMPLE.findall(text):
        exec(code, namespace)
        if name:
            pyplot.savefig(picture := io.BytesIO(), dpi=80)
            small = Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
            small.save(folder / name, optimize=True)
        pyplot.close("all")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else DOCS / "images")
