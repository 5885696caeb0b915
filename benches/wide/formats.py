"""Files of data and of models, read and written."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import arff
import joblib
import numpy as np
import polars as pl
from libsvm import svmutil
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.svm import SVC

import kernml as km
from benches.wide.case import Case, Contest, Goal, frame, row_counts, table, varied

WIDTH = varied(30)


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def _path(name: str) -> str:
    return str(Path(_folder().name) / name)


def _table(rows: int, texts: int) -> pl.DataFrame:
    """Numbers of 3 decimals, of which so many columns are turned into words."""
    x, value = table(rows, WIDTH)
    words = (
        pl.format("w{}", (pl.nth(at).abs() * 9).cast(int)).alias(f"x{at}") for at in range(texts)
    )
    return frame(x.round(3)).with_columns(*words, target=(value > 0).astype(np.int64))


def _read_table(suffix: str, texts: int, rows: int) -> Contest:
    getattr(_table(rows, texts), f"write_{suffix}")(path := _path(f"read.{suffix}"))
    peer = partial(getattr(pl, f"read_{suffix}"), path)
    return Contest(partial(km.read, path), {"polars": peer}, len)


def _write_table(suffix: str, texts: int, rows: int) -> Contest:
    given, path = _table(rows, texts), _path(f"written.{suffix}")
    return Contest(
        lambda: km.write(km.dataset(given, target="target"), path),
        {"polars": partial(getattr(given, f"write_{suffix}"), path)},
    )


def _read_arff(rows: int) -> Contest:
    given, path = _table(rows, 0).select(pl.nth(range(9)), "target"), Path(_path("read.arff"))
    header = "".join(f"@attribute {name} numeric\n" for name in given.columns[:-1])
    header = f"@relation r\n{header}@attribute target {{0,1}}\n@data\n"
    path.write_text(header + given.write_csv(include_header=False))

    def peer() -> Any:
        with path.open() as file:
            return arff.load(file)["data"]

    return Contest(partial(km.read, path), {"liac-arff": peer}, len)


def _sparse(rows: int) -> tuple[np.ndarray, np.ndarray]:
    x, value = table(rows, WIDTH)
    return np.where(np.abs(x) > 0.7, x.round(4), 0), np.sign(value)


def _read_libsvm(rows: int) -> Contest:
    x, y = _sparse(rows)
    km.write(km.dataset(x, target=y), path := _path("read.svm"), comments=False)
    return Contest(partial(km.read, path), {"scikit-learn": partial(load_svmlight_file, path)})


def _write_libsvm(rows: int) -> Contest:
    (x, y), path = _sparse(rows), _path("written.svm")
    peer = partial(dump_svmlight_file, x, y, path)
    return Contest(lambda: km.write(km.dataset(x, target=y), path), {"scikit-learn": peer})


@cache
def _models(rows: int) -> tuple[Any, SVC]:
    x, value = table(rows, WIDTH)
    spec = km.SVM(kernel=km.Gaussian(gamma=0.03))
    y = (value > 0).astype(np.int64)
    return km.fit(spec, km.dataset(x, target=y)), SVC(gamma=0.03).fit(x, y)


def _libsvm_model(writes: bool, rows: int) -> Contest:
    km.write_libsvm_model(model := _models(rows)[0], path := _path("libsvm.model"))
    if not writes:
        peer = partial(svmutil.svm_load_model, path)
        return Contest(partial(km.read_libsvm_model, path), {"LIBSVM": peer})
    peer = partial(svmutil.svm_save_model, path, svmutil.svm_load_model(path))
    return Contest(partial(km.write_libsvm_model, model, path), {"LIBSVM": peer})


def _saved_model(writes: bool, rows: int) -> Contest:
    (model, theirs), path, pickled = _models(rows), _path("model.km"), Path(_path("model.pickle"))
    saves = {
        "pickle": lambda: pickled.write_bytes(pickle.dumps(theirs, protocol=5)),
        "joblib": partial(joblib.dump, theirs, _path("model.joblib")),
    }
    if writes:
        return Contest(partial(km.save, model, path), saves)
    for save in (partial(km.save, model, path), *saves.values()):
        save()
    loads = {
        "pickle": lambda: pickle.loads(pickled.read_bytes()),
        "joblib": partial(joblib.load, _path("model.joblib")),
    }
    return Contest(partial(km.load, path), loads)


LONG = (varied(170_000), varied(1_000_000))
"""Files that go through a library have their goal from 100,000 rows."""
WORKS: dict[str, tuple[Callable[[int], Contest], tuple[int, ...], Goal]] = {
    "read of CSV": (partial(_read_table, "csv", 0), LONG, "format"),
    "read of CSV with text": (partial(_read_table, "csv", 10), LONG[:1], "format"),
    "write of CSV": (partial(_write_table, "csv", 0), LONG[:1], "format"),
    "write of CSV with text": (partial(_write_table, "csv", 10), LONG[:1], "format"),
    "read of Parquet": (partial(_read_table, "parquet", 0), LONG, "format"),
    "read of Parquet with text": (partial(_read_table, "parquet", 10), LONG[:1], "format"),
    "write of Parquet": (partial(_write_table, "parquet", 0), LONG[:1], "format"),
    "read of ARFF": (_read_arff, LONG[:1], "format"),
    "read of a LIBSVM file": (_read_libsvm, row_counts(5000), "other"),
    "write of a LIBSVM file": (_write_libsvm, row_counts(5000), "other"),
    "read_libsvm_model": (partial(_libsvm_model, False), row_counts(700), "other"),
    "write_libsvm_model": (partial(_libsvm_model, True), row_counts(700), "other"),
    "save of an SVM": (partial(_saved_model, True), row_counts(700), "other"),
    "load of an SVM": (partial(_saved_model, False), row_counts(700), "other"),
}


def cases() -> Iterator[Case]:
    for work, (prepare, counts, goal) in WORKS.items():
        for rows in counts:
            yield Case(work, f"{rows:,} rows", "file", partial(prepare, rows), goal)
