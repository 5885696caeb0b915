"""Reading LIBSVM files, beside scikit-learn's loader."""

import gzip
import tempfile
from functools import partial
from pathlib import Path

from benches import public, table
from benches.timing import Task, Timing, race

SAMPLES = {"a9a": "a9a/a9a.gz", "yeast": "yeast-multilabel/yeast_train.svm.gz"}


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
    peer = ("", "") if theirs is None else (theirs, theirs.seconds / ours.seconds)
    loaded = ours.figures["loaded_mb"]
    table.row(name, ours, *peer, round(loaded), round(ours.peak_mb), ours.peak_mb / loaded)


def main(only: str) -> None:
    table.header(
        "Reading a LIBSVM file, in seconds",
        *("File", "kernml", "scikit-learn", "Ratio", "Loaded MB", "Peak MB", "Peak / loaded"),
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
