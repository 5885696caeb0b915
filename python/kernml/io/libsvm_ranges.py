"""The file of ranges that `svm-scale -s` saves."""

from dataclasses import replace

import numpy as np

from kernml._core.storage import Matrix
from kernml.data.inputs import LARGEST_FEATURE
from kernml.data.vectors import Vectors
from kernml.io.libsvm_model import LibsvmModel
from kernml.values import Floats

_Line = tuple[int, list[str]]


def with_ranges(model: LibsvmModel, text: str) -> LibsvmModel:
    """The model for rows, and targets, as they were before scaling."""
    lines = [(at, line.split()) for at, line in enumerate(text.splitlines(), 1) if line.strip()]
    if len(lines) > 2 and lines[0][1] == ["y"]:
        scaled, given = (_numbers(line, 2) for line in lines[1:3])
        model, lines = _in_target_units(model, scaled, given), lines[3:]
    if len(lines) < 3 or lines[0][1] != ["x"]:
        raise ValueError(
            "expected what svm-scale -s saves: a line x, the two limits, then a feature's number, "
            "least and greatest value on each line"
        )
    low, high = _numbers(lines[1], 2)
    ranges = np.array([_numbers(line, 3) for line in lines[2:]])
    numbers = ranges[:, 0]
    bad = (np.diff(numbers, prepend=-1) <= 0) | (numbers % 1 != 0) | (numbers > LARGEST_FEATURE)
    if bad.any():
        line = lines[2 + int(bad.argmax())][0]
        raise ValueError(f"line {line}: expected whole feature numbers that increase")
    # svm-scale drops a feature that has one value.
    ranges = ranges[ranges[:, 1] != ranges[:, 2]]
    rows = model.expansion.rows
    if not isinstance(rows, Vectors):
        raise ValueError("a model of a precomputed kernel has no features to scale")
    _, columns, values = rows.matrix.to_sparse()
    lacking = np.setdiff1d(rows.features.all_numbers()[columns[values != 0]], ranges[:, 0])
    if len(lacking) or not len(ranges):
        raise ValueError(
            f"there is no range for the model's feature {[*lacking, 1][0]}; is the file truncated, "
            "or another model's?"
        )
    return replace(model, ranges=ranges, scaled_to=(float(low), float(high)))


def _numbers(line: _Line, count: int) -> Floats:
    number, words = line
    try:
        values = np.array(words, np.float64)
    except ValueError:
        values = np.zeros(0)
    if len(values) != count or not np.isfinite(values).all():
        got = " ".join(words)
        raise ValueError(f"line {number}: expected {count} finite numbers, got {got!r:.60}")
    return values


def _in_target_units(model: LibsvmModel, scaled: Floats, given: Floats) -> LibsvmModel:
    if model.task == "one_class":
        return model
    if scaled[0] >= scaled[1] or given[0] > given[1]:
        raise ValueError("expected the target's limits and its range each to increase")
    slope = (given[1] - given[0]) / (scaled[1] - scaled[0])
    offset = given[0] - slope * scaled[0]
    if model.task == "classification":
        labels = slope * np.array(model.labels) + offset
        if not np.allclose(labels, labels.round()):
            raise ValueError(f"the labels {model.labels} were not whole numbers before scaling")
        return replace(model, labels=tuple(map(round, labels.tolist())))
    expansion = replace(
        model.expansion,
        coefficients=Matrix.dense(slope * model.expansion.coefficients.to_dense()),
        intercepts=slope * model.expansion.intercepts + offset,
    )
    noise = None if model.prob_a is None else slope * model.prob_a
    return replace(model, expansion=expansion, prob_a=noise)
