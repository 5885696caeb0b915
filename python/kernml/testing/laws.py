"""The laws. Each takes a spec and a dataset, and raises `AssertionError` if they break it."""

import contextlib
import dataclasses
import pickle
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import kernml as km
from kernml.data.vectors import Columns, Vectors
from kernml.meta.wrappers.shifted import ShiftedModel
from kernml.run import running
from kernml.schema import entry_of
from kernml.selection import planner
from kernml.splits import Splits
from kernml.testing import parts
from kernml.testing.fits import (
    Inapplicable,
    Seen,
    Spec,
    clear_rows,
    close,
    first_fit,
    fit,
    numbers_of,
    require,
    require_agreement,
)
from kernml.testing.inner_folds import check_inner_folds
from kernml.testing.strategies import stored
from kernml.values import fields_of

_PLAIN = (int, float, str, bytes, tuple, np.ndarray, type(None))


def _like(data: km.Dataset, rows: object) -> km.Dataset:
    """Other features, for the same target, weights and groups."""
    return data.with_rows((rows if isinstance(rows, km.Dataset) else km.dataset(rows)).rows)


def pure(spec: Spec, data: km.Dataset) -> None:
    """No call changes its arguments, and no array that goes in or comes out is shared."""
    given = data.to_numpy() if isinstance(data.rows, Vectors) else None
    data = data if given is None or data.feature_names else _like(data, given)
    before = repr(spec), repr(vars(spec)), data.to_polars().write_json()
    fitted = first_fit(spec, data)
    seen = Seen.of(fitted, data)
    snapshot = dataclasses.replace(seen, numbers=seen.numbers.copy())
    require(before[:2] == (repr(spec), repr(vars(spec))), "fitting changed the spec")
    returned = fitted(data)
    if isinstance(returned, pl.DataFrame) and returned.dtypes[-1].is_float():
        returned[0, returned.columns[-1]] = 123.0
    for array in (given, seen.numbers, *_public_arrays(fitted)):
        if array is not None and array.flags.writeable:
            array[...] = 1
    require(before[2] == data.to_polars().write_json(), "the dataset changed")
    require(snapshot.identical(Seen.of(fitted, data)), "writing to an array changed the model")


def _public_arrays(fitted: object) -> Iterator[Any]:
    for part in parts.parts(fitted):
        for name in dir(part):
            with contextlib.suppress(AttributeError, TypeError, ValueError):
                if name[0] != "_" and isinstance(found := getattr(part, name), np.ndarray):
                    yield found


def repeatable(spec: Spec, data: km.Dataset) -> None:
    """Equal arguments give equal bits, whatever the thread count."""
    first, second = first_fit(spec, data), fit(spec, data, threads=3)
    same = Seen.of(first, data).identical(Seen.of(second, data, threads=3))
    require(same, "two fits gave different outputs")
    require(first == second or not _is_built_in(first), "two fits gave unequal models")


def certified(spec: Spec, data: km.Dataset) -> None:
    """A fit warns exactly if it has not converged, and an SVM that has meets its tolerance."""
    fitted = first_fit(spec, data)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", km.ConvergenceWarning)
        record = km.fit(spec, data, progress=False).convergence
    warned = any(issubclass(warning.category, km.ConvergenceWarning) for warning in caught)
    require(warned != record.converged, f"{record} came with{'' if warned else 'out'} a warning")
    if record.converged:
        sane = record.gap >= 0 and record.iterations >= 0 and np.isfinite(record.objective)
        require(sane, f"{record} is no record of convergence")
        if (violation := _kkt_violation(spec, fitted, data)) is not None:
            require(violation <= 1.5, f"the KKT violation is {violation} times tol")


def _kkt_violation(spec: object, model: object, data: km.Dataset) -> float | None:
    """LIBSVM's measure in units of `tol`, worked out afresh in f64, for a two-class `SVM` or an
    `SVR`; otherwise None."""
    weights, margin, level = data.row_weights("check_laws"), 0.0, True
    if isinstance(spec, km.SVM) and isinstance(model, km.SVMModel) and len(model.classes) == 2:
        labels, level, tol = data.labels("SVM"), spec.intercept, spec.tol
        target = labels.signs()
        box = spec.C * weights * labels.class_factors(spec.class_weight, weights)[labels.codes]
        lower, upper = np.minimum(target * box, 0), np.maximum(target * box, 0)
    elif isinstance(spec, km.SVR) and isinstance(model, km.SVRModel):
        target, setting = data.values("SVR"), spec.setting(spec.examples(data).spread)
        margin, tol = setting.epsilon, setting.tol
        lower, upper = -setting.C * weights, setting.C * weights
    else:
        return None
    beta, slack = np.zeros(len(data)), 1e-12 * (upper - lower)
    beta[model.support] = model.coefficients
    if (beta < lower - slack).any() or (beta > upper + slack).any():
        return np.inf
    residual = target - km.gram(model.kernel, data) @ beta
    gain = np.where(beta < upper - slack, residual - np.where(beta >= 0, margin, -margin), -np.inf)
    loss = np.where(beta > lower + slack, residual + np.where(beta <= 0, margin, -margin), np.inf)
    intercept = model.intercept if level else 0.0
    return float(max(gain.max(), intercept) - min(loss.min(), intercept)) / tol


def one_meaning_for_weights(spec: Spec, data: km.Dataset) -> None:
    """Weight 2 is the row twice, and weight 0 is the row absent."""
    spec, count = parts.tightened(spec), len(data)
    # The first row gains weight, and comes again with none and the second row's target.
    weights = np.append(data.row_weights("check_laws"), 0.0)
    weights[0] += 1
    weighted = data.take([*range(count), 0]).with_weights(weights)
    if data.target is not None:
        weighted = weighted.with_target(data.take([*range(count), 1]).target, data.positive)
    seen = Seen.of(first_fit(spec, weighted), data)
    kept = np.flatnonzero(weights)
    if parts.draws(spec):
        plain = weighted.take(kept)
    else:
        copies = np.ceil(weights[kept]).astype(np.int64)
        shares = np.ones(copies.sum())
        shares[np.cumsum(copies) - 1] -= copies - weights[kept]
        plain = weighted.take(np.repeat(kept, copies))
        plain = plain.with_weights(None if (shares == 1).all() else shares)
    require_agreement(spec, seen, Seen.of(fit(spec, plain), data), "writing out the weights")


def storage_is_invisible(spec: Spec, data: km.Dataset) -> None:
    """Dense, sparse and precomputed forms agree, as do all row orders and batch sizes."""
    spec = parts.tightened(spec)
    fitted = first_fit(spec, data)
    seen = Seen.of(fitted, data)
    order = np.random.default_rng(len(data)).permutation(len(data))
    for rows in (order[:1], order[1:]):
        batch = Seen.of(fitted, data.take(rows)).numbers
        require(close(seen.numbers[rows], batch, 1e-6), f"rows {rows} differ on their own")
    if not parts.draws(spec):
        shuffled = Seen.of(fit(spec, data.take(order)), data)
        require_agreement(spec, seen, shuffled, f"the row order {order}")
    if not isinstance(data.rows, Vectors):
        return
    other = data.with_rows(stored(data.rows, sparse=not data.rows.matrix.is_sparse))
    require(close(seen.numbers, Seen.of(fitted, other).numbers, 1e-6), "sparse new rows differ")
    require_agreement(spec, seen, Seen.of(fit(spec, other), other), "sparse storage")
    fields = fields_of(spec)
    if isinstance(spec, km.Learner) and isinstance(kernel := fields.get("kernel"), km.Kernel):
        with running("fit") as run:
            kernel = kernel.fitted(data.rows, data.row_weights("check_laws"), run)
        matrix = _like(data, km.precomputed(km.gram(kernel, data)))
        model = fit(type(spec)(**fields | {"kernel": km.Linear()}), matrix)
        require_agreement(spec, seen, Seen.of(model, matrix), "a precomputed matrix")


def outputs_agree(spec: Spec, data: km.Dataset) -> None:
    """The prediction has the top score and probability, whatever the classes are called. A cut
    that was moved on purpose follows the score alone."""
    spec = parts.tightened(spec)
    fitted = first_fit(spec, data)
    seen = Seen.of(fitted, data)
    require(len(fitted(data)) == len(data), "there is not one output for each row")
    require(not np.isnan(seen.numbers).any() or seen.outputs is None, "an output is NaN")
    if seen.outputs is None or (classes := seen.outputs.classes) is None:
        return
    codes, score = np.asarray(seen.outputs.prediction), seen.outputs.score
    probability = seen.outputs.probability
    if codes.ndim == 2:
        require(score is None or (codes == (score > 0)).all(), "a label disagrees with its score")
        return
    if score is not None and score.ndim == 1:
        score = np.column_stack([-score, score] if classes.positive_code else [score, -score])
    is_shifted = any(isinstance(part, ShiftedModel) for part in parts.parts(fitted))
    for name, values in (("score", score), ("probability", None if is_shifted else probability)):
        if values is not None:
            top = values[np.arange(len(codes)), codes] == values.max(axis=1)
            require(top.all(), f"the prediction of row {top.argmin()} lacks the top {name}")
    if probability is not None:
        sums = close(probability.sum(axis=1), np.ones(len(codes)), 1e-6)
        require(sums and (probability >= 0).all(), "the probabilities do not sum to 1")
    if parts.names_classes(spec) or not (parts.has_one_optimum(spec) and parts.is_convex(spec)):
        return
    # The new names sort the other way round.
    names = {label: f"c{999_999 - at}" for at, label in enumerate(data.classes or ())}
    renamed = data.with_target([names[it] for it in data.target], names.get(data.positive))  # type: ignore[arg-type]
    again = Seen.of(fit(spec, renamed), data)
    assert again.outputs is not None
    same = np.asarray(again.outputs.prediction) == len(classes) - 1 - codes
    if seen.convergence.converged and again.convergence.converged:
        wrong = ~same & clear_rows(seen) & clear_rows(again)
        row = wrong.argmax()
        require(not wrong.any(), f"renaming the classes changed the prediction of row {row}")


def no_leak(spec: Spec, data: km.Dataset) -> None:
    """Sharing work between folds and candidates gives the fits that each would get alone, and a
    step that draws folds refits in each the earlier steps that read the target."""
    spec = parts.tightened(spec)
    check_inner_folds(spec, data)
    if not isinstance(spec, km.Learner):
        numeric = data.target is not None and data.classes is None
        spec = km.chain(spec, km.Ridge() if numeric else km.RidgeClassifier())
    rows = np.arange(len(data))
    one_out = len(data) % 2 == 0 and len(data) <= 16 and not parts.draws(spec)
    tests = [rows[[row]] for row in rows] if one_out else [rows[rows % 4 == it] for it in range(3)]
    _compare_sweep(spec, data, Splits.of(len(data), tests), keep_models=len(data) % 3 == 0)


def _compare_sweep(spec: Any, data: km.Dataset, splits: Splits, keep_models: bool) -> None:
    candidates = [spec, parts.sibling(spec)]
    with running("cross_validate", threads=1, progress=False) as run:
        outcomes = planner.sweep(candidates, data, splits, run, keep_models)
    for fold, candidate, outcome in zip((0, len(splits) - 1), candidates, outcomes, strict=True):
        if isinstance(outcome, Exception):
            # Some fold must then fail on its own, too.
            for train, rows in splits:
                Seen.of(first_fit(candidate, data.take(train)), data.take(rows))
            raise outcome
        test = data.take(splits.test(fold))
        alone = Seen.of(fit(candidate, data.take(splits.train(fold))), test)
        shared, classes = outcome.outputs[splits.span(fold)], outcome.outputs.classes
        if outcome.models is not None:
            kept = Seen.of(outcome.models[fold], test)
            require_agreement(spec, alone, kept, f"sharing the work of fold {fold}")
            alone = kept
        assert alone.outputs is not None
        settled = alone.convergence.converged and outcome.convergence.converged
        if settled and parts.has_one_optimum(spec) and parts.is_convex(spec):
            expected = alone.outputs if classes is None else alone.outputs.over(classes)
            clear = slice(None) if classes is None else clear_rows(alone)
            ours, theirs = numbers_of(expected)[clear], numbers_of(shared)[clear]
            require(close(ours, theirs), f"fold {fold} gave\n{theirs}\nbut alone\n{ours}")


def by_name(spec: Spec, data: km.Dataset) -> None:
    """Named features are aligned by name, and an array's by position at the training width."""
    if not isinstance(data.rows, Columns):
        raise Inapplicable("these rows have no features")
    frame = data.rows.to_frame()
    if data.feature_names is None:
        frame.columns = [f"feature_{at}" for at in range(frame.width)]
    names = frame.columns
    fitted = first_fit(spec, _like(data, frame))
    seen = Seen.of(fitted, km.dataset(frame))
    mixed = frame.select(pl.lit("text").alias("an extra column"), *reversed(names))
    same = close(seen.numbers, Seen.of(fitted, km.dataset(mixed)).numbers, 1e-9)
    require(same, "reordered and extra columns changed the outputs")
    try:
        without = Seen.of(fitted, km.dataset(mixed.drop(names[0])))
    except (KeyError, ValueError) as error:
        require(names[0] in str(error), f"the error for a missing column was {error!r}")
    else:
        # A selector may have dropped it.
        require(close(seen.numbers, without.numbers, 1e-9), "a missing column went unnoticed")
    if data.feature_names is None and isinstance(data.rows, Vectors):
        values = data.to_numpy()
        positional = fit(spec, _like(data, values))
        with contextlib.suppress(ValueError):
            Seen.of(positional, km.dataset(np.column_stack([values, values[:, 0]])))
            raise AssertionError("an array of another width was accepted")


def round_trip(spec: Spec, data: km.Dataset) -> None:
    """A spec and its fit come back the same from a pickle, and from a saved file."""
    fitted = first_fit(spec, data)
    try:
        pickled = pickle.dumps((spec, fitted))
    except (AttributeError, pickle.PicklingError) as error:
        if _is_built_in(spec):
            raise
        raise Inapplicable(str(error)) from None
    again, *copies = pickle.loads(pickled)
    if _is_built_in(spec):
        require(again == spec and hash(again) == hash(spec), "the spec changed in a pickle")
        with tempfile.TemporaryDirectory() as folder:
            km.save(fitted, Path(folder, "model.kml"))
            copies.append(km.load(Path(folder, "model.kml")))
    seen = Seen.of(fitted, data)
    for copy in copies:
        require(seen.identical(Seen.of(copy, data)), "a copy of the model gave other outputs")
        require(copy == fitted or not _is_built_in(spec), "a copy of the model is unequal")


def _is_built_in(value: object) -> bool:
    """Whether `value` is made of kernml's own records alone, with no function or other object."""
    return all(
        entry_of(type(part)) is not None and not any(map(_is_foreign, fields_of(part).values()))
        for part in parts.parts(value)
    )


def _is_foreign(item: object) -> bool:
    package = type(item).__module__.partition(".")[0]
    return package not in ("kernml", "polars") and not isinstance(item, _PLAIN)
