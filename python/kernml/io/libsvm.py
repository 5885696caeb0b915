"""LIBSVM's model files, both ways."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import polars as pl

from kernml import forks
from kernml._core import parse
from kernml._core.storage import Matrix
from kernml.convergence import Convergence
from kernml.data.inputs import numbered
from kernml.data.labels import pair_numbers
from kernml.data.precomputed import Precomputed
from kernml.data.rows import Rows
from kernml.data.vectors import Features, Vectors
from kernml.io import files
from kernml.io.files import PathLike
from kernml.io.libsvm_model import TASKS, LibsvmModel, file_pairs
from kernml.io.libsvm_ranges import with_ranges
from kernml.io.sparse_writing import ends_of, in_file_order
from kernml.kernels import Gaussian, Kernel, Linear, Polynomial, Sigmoid
from kernml.learners.expansion import Expansion
from kernml.learners.svm.models import KernelModel, OneClassModel, SVMModel
from kernml.meta.wrappers.calibrated import CalibratedModel
from kernml.protocol import Model
from kernml.protocol.learner import inner_models
from kernml.run import Run, running
from kernml.selection.search import SearchModel
from kernml.values import Floats, Ints

_KERNELS: dict[str, tuple[Any, dict[str, str]]] = {
    "linear": (Linear, {}),
    "polynomial": (Polynomial, {"degree": "degree", "gamma": "gamma", "coef0": "offset"}),
    "rbf": (Gaussian, {"gamma": "gamma"}),
    "sigmoid": (Sigmoid, {"gamma": "gamma", "coef0": "offset"}),
    "precomputed": (Linear, {}),
}
"""Each kernel type's class, and the field that each of its header lines is."""
_KEYS = (
    *("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho"),
    *("label", "probA", "probB", "prob_density_marks", "nr_sv"),
)
_WHOLE = ("degree", "nr_class", "total_sv", "label", "nr_sv")


class _Header(dict[str, tuple[int, list[str]]]):
    """The lines above the support vectors: by its first word, each one's number and values."""

    def __init__(self, text: str) -> None:
        for number, line in enumerate(text.split("\n"), 1):
            key, *values = line.split() or [""]
            if key == "solver_type":
                raise ValueError("this is a LIBLINEAR model, not a LIBSVM one")
            if key and (key not in _KEYS or key in self):
                raise ValueError(
                    f"line {number}: expected a LIBSVM model's header, got {line!r:.60}"
                )
            self[key] = number, values

    def __missing__(self, key: str) -> NoReturn:
        raise ValueError(f"expected a line that starts with {key} above the support vectors")

    def word(self, key: str, choices: Iterable[str]) -> str:
        number, values = self[key]
        if (word := " ".join(values)) not in choices:
            raise ValueError(
                f"line {number}: expected one of {', '.join(choices)}, got {word!r:.40}"
            )
        return word

    def numbers(self, key: str, count: int = 1) -> Any:
        number, values = self[key]
        kind, dtype = ("whole", pl.Int64) if key in _WHOLE else ("finite", pl.Float64)
        parsed = pl.Series(values, dtype=pl.String).cast(dtype, strict=False)
        if len(parsed) != count or parsed.has_nulls() or not parsed.is_finite().all():
            raise ValueError(
                f"line {number}: expected {key} to be {count} {kind} number{'s' * (count != 1)}, "
                f"got {' '.join(values)!r:.60}"
            )
        return parsed.to_numpy()


def read_libsvm_model(
    path: PathLike, *, probability: bool = True, ranges: PathLike | None = None
) -> LibsvmModel:
    """The model in a file that LIBSVM saved. It predicts as `svm-predict -b 1` does if the file has
    probabilities, and otherwise, or with `probability=False`, as `svm-predict` does.

    `ranges` is the file that `svm-scale -s` saved. The model then takes rows that are not scaled.
    """
    forks.require_polars("read_libsvm_model")
    path = files.existing(path, "read_libsvm_model")
    with running("read_libsvm_model") as run:
        with files.naming(path):
            model = parsed_model(files.read_text(path, run), probability, run)
        if ranges is None:
            return model
        with files.naming(ranges := files.existing(ranges, "read_libsvm_model")):
            return with_ranges(model, files.read_text(ranges, run))


def parsed_model(text: str, probability: bool, run: Run) -> LibsvmModel:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    top, *rest = re.split(r"(?m)^SV[ \t]*\n", text, maxsplit=1)
    header = _Header(top)
    if not rest or not text.rstrip(" \t").endswith("\n"):
        raise ValueError(
            "the file is truncated: it ends in the header, or without the line break that shows "
            "its last line to be whole"
        )
    svm_type, kernel_type = header.word("svm_type", TASKS), header.word("kernel_type", _KERNELS)
    kind, keys = _KERNELS[kernel_type]
    settings = {field: header.numbers(key).item() for key, field in keys.items()}
    constant = _constant(kind, settings)
    kernel = kind(**settings) if constant is None else Linear()
    classifies = TASKS[svm_type] == "classification"
    count = header.numbers("nr_class").item() if classifies else 2
    if count < 1:
        raise ValueError(f"expected a model of at least one class, got nr_class {count}")

    def model(vectors: Vectors, weights: Matrix, shifts: Floats, **parts: Any) -> LibsvmModel:
        rows: Rows = vectors
        support = np.arange(len(vectors))
        if kernel_type == "precomputed":
            support = _serial_numbers(vectors) - 1
            rows = Precomputed(matrix=None, items=support)
        expansion = Expansion(kernel=kernel, rows=rows, coefficients=weights, intercepts=shifts)
        return LibsvmModel(
            expansion=expansion, support=support, solved=Convergence(), svm_type=svm_type, **parts
        )

    if count == 1:
        # What LIBSVM makes of rows that all have one label. It always predicts that.
        empty, label = Matrix.dense(np.zeros((0, 0))), header.numbers("label").item()
        return model(numbered(empty, 1), empty, np.zeros(0), labels=(label,))
    intercepts = -header.numbers("rho", count * (count - 1) // 2)
    vectors, listed = _support_vectors(rest[0], count - 1, top.count("\n") + 2, run)
    if len(listed) != (total := header.numbers("total_sv").item()):
        raise ValueError(f"expected {total} support vectors, got {len(listed)}; is it truncated?")
    parts: dict[str, Any] = {}
    coefficients = Matrix.dense(listed)
    if classifies:
        parts["labels"] = tuple(header.numbers("label", count).tolist())
        sizes = header.numbers("nr_sv", count)
        if sizes.min() < 0 or sum(sizes.tolist()) != total or len(set(parts["labels"])) < count:
            raise ValueError("expected different labels, and nr_sv that add up to total_sv")
        places, signs = file_pairs(parts["labels"])
        coefficients = _by_pair(listed, np.repeat(np.arange(count), sizes), places, signs)
        intercepts = (intercepts * signs)[np.argsort(places)]
        if probability and "probA" in header:
            parts["prob_a"] = header.numbers("probA", len(places))
            parts["prob_b"] = header.numbers("probB", len(places))
    elif probability and "prob_density_marks" in header:
        parts["density_marks"] = header.numbers("prob_density_marks", 10)
    elif probability and TASKS[svm_type] == "regression" and "probA" in header:
        parts["prob_a"] = header.numbers("probA")
    if constant is not None:
        # In the file's order, as rounding decides where the sum should be 0.
        terms = np.vstack([np.zeros(len(intercepts)), constant * coefficients.to_dense()])
        intercepts = terms.cumsum(axis=0)[-1] + intercepts
        coefficients = Matrix.dense(np.zeros((total, len(intercepts))))
    return model(vectors, coefficients, intercepts, **parts)


def _constant(kind: type, settings: dict[str, Any]) -> float | None:
    """The one value of a kernel whose degree or gamma is 0."""
    if settings.get("degree") == 0:
        return 1.0
    if settings.get("gamma") != 0:
        return None
    offset = np.float64(settings.get("offset", 1.0))
    with np.errstate(over="ignore"):
        return float(np.tanh(offset) if kind is Sigmoid else offset ** settings.get("degree", 1))


def _support_vectors(text: str, leading: int, first_line: int, run: Run) -> tuple[Vectors, Floats]:
    """The vectors, and the `leading` coefficients of each."""
    # Joined by commas, a line's coefficients are what the sparse parser takes for its labels.
    if leading > 1:
        lines = (line.split(None, leading) for line in text.split("\n"))
        text = "\n".join(" ".join([",".join(it[:leading]), *it[leading:]]) for it in lines)
    matrix, names, heads, queries, extras = parse.read_sparse(
        b" " + text.encode(), run, True, first_line
    )
    if isinstance(names, list) or queries is not None or any(extras):
        raise ValueError("expected the support vectors' features to be numbers")
    listed = np.full((len(matrix), leading), np.nan)
    cells = pl.Series(heads[0].replace("\n", ",").split(",")[:-1], dtype=pl.String)
    counts = [head.count(",") + 1 for head in heads[0].split("\n")[:-1]]
    whole = next((row for row, count in enumerate(counts) if count != leading), len(counts))
    numbers = cells[: whole * leading].cast(pl.Float64, strict=False).to_numpy()
    listed[:whole] = numbers.reshape(whole, leading)
    if not (good := np.isfinite(listed).all(axis=1)).all():
        line = heads[1][good.argmin()]
        raise ValueError(f"line {line}: expected {leading} finite coefficients before the features")
    return numbered(matrix, names), listed


def _serial_numbers(vectors: Vectors) -> Ints:
    numbers = np.zeros(len(vectors))
    if vectors.features.first == 0 and vectors.features.width == 1:
        numbers = vectors.matrix.to_dense()[:, 0]
    if not ((numbers >= 1) & (numbers < 2**32) & (numbers % 1 == 0)).all():
        raise ValueError("expected each support vector of a precomputed kernel to be 0:<its row>")
    return numbers.astype(np.int64)


def _pairs_of_slots(own: Ints, count: int) -> Ints:
    """The file's pair for each coefficient that a vector lists, one against each other class."""
    others = np.arange(count - 1) + (np.arange(count - 1) >= own[:, None])
    return pair_numbers(own[:, None], others, count)


def _by_pair(listed: Floats, own: Ints, places: Ints, signs: Floats) -> Matrix:
    pairs = _pairs_of_slots(own, listed.shape[1] + 1)
    order = np.argsort(places[pairs], axis=1)
    columns = np.take_along_axis(places[pairs], order, 1)
    values = np.take_along_axis(listed * signs[pairs], order, 1)
    starts = np.arange(len(listed) + 1) * listed.shape[1]
    return Matrix.sparse(len(places), starts, columns.ravel(), values.ravel())


def write_libsvm_model(model: Model[Any], path: PathLike) -> None:
    """Writes a kernel SVM's model for LIBSVM to load, with probabilities if it is `Calibrated`.

    LIBSVM has only whole numbers as labels, and only its own four kernels and precomputed ones.
    Features that are not numbered are written by position, from 1.
    """
    path = files.as_path(path, "write_libsvm_model")
    layers = [it for it in (model, *inner_models(model)) if not isinstance(it, SearchModel)]
    calibrated = layers[0] if isinstance(layers[0], CalibratedModel) else None
    machine = layers[0 if calibrated is None else 1]
    if not isinstance(machine, KernelModel) or (calibrated and calibrated.form == "classes"):
        hint = "; its .final is one, for rows that you transform first" * hasattr(machine, "final")
        raise TypeError(
            "write_libsvm_model: expected the model of an SVM, NuSVM, SVR, NuSVR or OneClassSVM, "
            f"got {type(machine).__name__}{hint}"
        )
    with running("write_libsvm_model") as run:
        files.write_compressed(path, _lines(_as_libsvm(machine, calibrated), run), run)


def _as_libsvm(model: KernelModel[Any], calibrated: CalibratedModel[Any] | None) -> LibsvmModel:
    if isinstance(model, LibsvmModel):
        if model.ranges is not None:
            raise ValueError(
                "write_libsvm_model: a model file cannot hold svm-scale's ranges; read the model "
                "without ranges="
            )
        return model
    expansion = model.expansion
    parts: dict[str, Any] = {"svm_type": "epsilon_svr"}
    if isinstance(model, OneClassModel):
        # LIBSVM's inliers are above 0, and ours from -tol.
        expansion = replace(expansion, intercepts=expansion.intercepts + model.tol)
        parts = {"svm_type": "one_class"}
    elif isinstance(model, SVMModel):
        labels = model.classes.labels
        if any(isinstance(it, str) or it != int(it) or abs(it) >= 2**31 for it in labels):
            raise ValueError(
                "write_libsvm_model: LIBSVM's labels are 32-bit whole numbers, got "
                f"{labels!r:.60}; fit on a dataset whose classes are numbered, by with_target()"
            )
        order = labels[::-1] if len(labels) == 2 and model.classes.positive_code else labels
        parts = {"svm_type": "c_svc", "labels": tuple(map(int, order))}
        if len(labels) == 2 and not model.classes.positive_code:
            negated = Matrix.dense(-expansion.coefficients.to_dense())
            expansion = replace(expansion, coefficients=negated, intercepts=-expansion.intercepts)
        if calibrated is not None:
            signs = file_pairs(parts["labels"])[1]
            parts |= {"prob_a": -calibrated.slopes, "prob_b": -signs * calibrated.intercepts}
    return LibsvmModel(expansion=expansion, support=model.support, solved=model.solved, **parts)


def _kernel_lines(kernel: Kernel, rows: Rows) -> dict[str, Any]:
    if isinstance(rows, Precomputed) and kernel == Linear():
        return {"kernel_type": "precomputed"}
    for name, (kind, keys) in _KERNELS.items():
        plain = type(kernel) is kind and getattr(kernel, "base", Linear()) == Linear()
        if plain and isinstance(rows, Vectors):
            return {"kernel_type": name} | {key: getattr(kernel, it) for key, it in keys.items()}
    raise ValueError(f"write_libsvm_model: LIBSVM has no kernel {kernel!r} on {rows.kind}")


def _lines(model: LibsvmModel, run: Run) -> list[bytes]:
    expansion, rows = model.expansion, model.expansion.rows
    header = {"svm_type": model.svm_type} | _kernel_lines(expansion.kernel, rows)
    header |= {"nr_class": len(model.labels) or 2, "total_sv": len(rows)}
    if model.labels:
        places, signs = file_pairs(model.labels)
        own, listed = _by_slot(expansion.coefficients, len(model.labels), places, signs)
        header |= {"rho": -expansion.intercepts[places] * signs, "label": model.labels}
        header |= {"probA": model.prob_a, "probB": model.prob_b}
        header["nr_sv"] = np.bincount(own, minlength=len(model.labels))
    else:
        own, listed = np.zeros(len(rows), np.int64), expansion.coefficients.to_dense()
        header |= {"rho": -expansion.intercepts, "probA": model.prob_a}
        header["prob_density_marks"] = model.density_marks
    if isinstance(rows, Precomputed):
        serial = np.asarray(rows.items, np.float64)[:, None] + 1
        rows = Vectors(matrix=Matrix.dense(serial), features=Features(width=1, first=0))
    assert isinstance(rows, Vectors)
    matrix, names = in_file_order(rows)
    order = np.argsort(own, kind="stable")
    heads = [" ".join(map(repr, row)) for row in listed[order].tolist()]
    top = "".join(
        f"{key} {' '.join(map(str, np.atleast_1d(value).tolist()))}\n"
        for key, value in header.items()
        if value is not None
    )
    vectors = parse.write_sparse(matrix.take(order), heads, [], names, ends_of(names), False, run)
    return [f"{top}SV\n".encode(), vectors]


def _by_slot(coefficients: Matrix, count: int, places: Ints, signs: Floats) -> tuple[Ints, Floats]:
    """Each vector's class, which its coefficients' signs tell, and its list of coefficients."""
    starts, columns, values = coefficients.to_sparse()
    rows = np.repeat(np.arange(len(coefficients)), np.diff(starts))[values != 0]
    pairs = np.argsort(places)[columns[values != 0]]
    values = values[values != 0] * signs[pairs]
    first, second = (side[pairs] for side in np.triu_indices(count, 1))
    own, listed = np.zeros(len(coefficients), np.int64), np.zeros((len(coefficients), count - 1))
    own[rows] = np.where(values > 0, first, second)
    listed[rows, np.where(values > 0, second - 1, first)] = values
    return own, listed
