"""Reading LIBSVM files beside scikit-learn's loader, and CSV beside polars."""

import gzip
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benches import public, table
from benches.timing import Task, Timing, race

SAMPLES = {"a9a": "a9a/a9a.gz", "yeast": "yeast-multilabel/yeast_train.svm.gz"}
TABLES = {
    "Floats": (30_000, 300_000, 3_000_000),
    "Floats of 3 decimals": (300_000,),
    "Integers": (300_000,),
    "10 of text": (30_000, 300_000, 3_000_000),
    "10 of quoted text": (300_000,),
    "10 of quoted text with commas": (300_000,),
}
WIDTH = 30


def _write_repeated(sample: str, megabytes: int, path: Path) -> None:
    lines = gzip.decompress(public.path(SAMPLES[sample]).read_bytes()).splitlines(keepends=True)
    # Only the first of several labels stays, so that both loaders do the same work.
    text = b"".join(
        label.split(b",")[0] + b" " + rest for label, rest in (it.split(b" ", 1) for it in lines)
    )
    copies, rest = divmod(megabytes * 10**6, len(text))
    with path.open("wb") as file:
        file.writelines([text] * copies)
        file.write(text[: text.rfind(b"\n", 0, rest) + 1])


def _figures(rows: int, entries: int) -> dict[str, float]:
    """The loaded data is 12 bytes an entry, and a start and a label for each row."""
    return {"rows": rows, "loaded_mb": (12 * entries + 16 * rows) / 2**20}


def _kernml(path: Path) -> Task:
    import kernml as km

    return Task(partial(km.read, path), lambda data: _figures(len(data), data.rows.matrix.entries))


def _scikit_learn(path: Path) -> Task:
    from sklearn.datasets import load_svmlight_file

    return Task(partial(load_svmlight_file, path), lambda got: _figures(len(got[1]), got[0].nnz))


def _row(name: str, ours: Timing, theirs: Timing | None) -> None:
    peer = ("", "") if theirs is None else (theirs, theirs.over(ours))
    table.row(name, ours, *peer, round(ours.figures["loaded_mb"]), round(ours.peak_mb))


def _write_table(kind: str, rows: int, path: Path) -> None:
    random = np.random.default_rng(0)
    if kind == "Integers":
        frame = pl.DataFrame(random.integers(0, 1000, (rows, WIDTH)))
    else:
        values = random.normal(size=(rows, WIDTH))
        frame = pl.DataFrame(values.round(3) if "decimals" in kind else values)
    if "text" in kind:
        words = pl.Series([f"category{',' if 'commas' in kind else ' '}{at}" for at in range(50)])
        frame = frame.with_columns(
            words.gather(random.integers(0, len(words), rows)).alias(name)
            for name in frame.columns[::3]
        )
    frame.write_csv(path, quote_style="non_numeric" if "quoted" in kind else "necessary")


def _kernml_table(path: Path) -> Task:
    import kernml as km

    return Task(partial(km.read, path, target=0))


def _polars(path: Path) -> Task:
    return Task(partial(pl.read_csv, path))


def _tables(only: str) -> None:
    table.header(
        f"Reading a CSV file of {WIDTH} columns, the first as the target, in seconds",
        *("Columns", "Rows", "kernml", "polars", "Times as long", "File MB", "Peak MB"),
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        for kind, rows in ((kind, rows) for kind, sizes in TABLES.items() for rows in sizes):
            if only not in f"CSV, {kind}, {rows:,} rows":
                continue
            _write_table(kind, rows, path)
            ours, theirs = race(
                {"kernml": partial(_kernml_table, path), "polars": partial(_polars, path)}
            ).values()
            sizes = (f"{size:,.0f}" for size in (path.stat().st_size / 2**20, ours.peak_mb))
            table.row(kind, f"{rows:,}", ours, theirs, ours.over(theirs), *sizes)


def main(only: str) -> None:
    _sparse_files(only)
    _tables(only)


def _sparse_files(only: str) -> None:
    table.header(
        "Reading a LIBSVM file, in seconds",
        *("File", "kernml", "scikit-learn", "Ratio", "Loaded MB", "Peak MB"),
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.svm")
        for sample in SAMPLES:
            for megabytes in (10, 100, 1000):
                name = f"{sample}, {megabytes:,} MB"
                if only not in name or (sample, megabytes) == ("a9a", 1000):
                    continue
                _write_repeated(sample, megabytes, path)
                contenders = {"kernml": partial(_kernml, path)}
                if megabytes == 100:
                    contenders["scikit-learn"] = partial(_scikit_learn, path)
                timings = race(contenders)
                _row(name, timings["kernml"], timings.get("scikit-learn"))
