"""Runs the laws under hypothesis."""

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any

from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

import kernml as km
from kernml import checks
from kernml.data.vectors import Columns, Vectors
from kernml.testing import laws as _laws
from kernml.testing.fits import Inapplicable, Spec
from kernml.testing.row_alone import row_alone
from kernml.testing.strategies import Target, datasets
from kernml.testing.units import units

LAWS: Mapping[str, Callable[[Spec, km.Dataset], None]] = MappingProxyType(
    {
        "pure": _laws.pure,
        "repeatable": _laws.repeatable,
        "certified": _laws.certified,
        "weights": _laws.one_meaning_for_weights,
        "storage": _laws.storage_is_invisible,
        "outputs": _laws.outputs_agree,
        "no_leak": _laws.no_leak,
        "by_name": _laws.by_name,
        "round_trip": _laws.round_trip,
        "row_alone": row_alone,
        "units": units,
    }
)
"""Each law by name, as a function of a spec and a dataset."""

WITHOUT_TIES = ("weights", "storage", "outputs", "no_leak", "row_alone", "units")
"""These compare two fits or routes, which may break a tie differently."""


def data_for(
    spec: Spec, law: str, task: Target | None = None, **options: Any
) -> st.SearchStrategy[km.Dataset]:
    """The datasets that suit a spec and a law. `options` are those of `datasets`."""
    wanted = task or (spec.task if isinstance(spec, km.Learner) else "classification")
    if wanted == "structured":
        raise ValueError("check_laws: a structured learner needs data= of its own kind")
    return datasets(wanted, ties=law not in WITHOUT_TIES, **options)


def check_law(
    law: str, cases: st.SearchStrategy[tuple[Spec, km.Dataset]], examples: int
) -> tuple[int, str]:
    """How many examples the law applied to, and why it did not to the last of the others."""
    applied, excuse = 0, ""

    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def holds(source: st.DataObject) -> None:
        nonlocal applied, excuse
        spec, data = source.draw(cases.map(_Case))
        try:
            LAWS[law](spec, data)
            applied += 1
        except Inapplicable as reason:
            excuse = str(reason)
        except Exception:
            note(f"The law {law!r}: {LAWS[law].__doc__}")
            note(f"To repeat: km.testing.LAWS[{law!r}](\n    {spec!r},\n    {_as_code(data)},\n)")
            raise

    holds()
    return applied, excuse


class _Case(tuple[Spec, km.Dataset]):
    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"{self[0]!r} on {len(self[1])} rows")


def _as_code(data: km.Dataset) -> str:
    if not isinstance(data.rows, Columns):
        return f"{data.rows.kind} of {data.to_polars().to_dict(as_series=False)}"
    if isinstance(data.rows, Vectors) and data.feature_names is None:
        rows = repr(data.to_numpy().tolist())
        arguments = [f"scipy.sparse.csr_array({rows})" if data.rows.matrix.is_sparse else rows]
    else:
        arguments = [repr(data.rows.to_frame().to_dict(as_series=False))]
    for name in ("target", "weights", "groups", "positive"):
        if (value := getattr(data, name)) is not None:
            arguments.append(f"{name}={value.tolist() if hasattr(value, 'tolist') else value!r}")
    return f"km.dataset({', '.join(arguments)})"


def check_laws(
    learner: Spec,
    data: km.Dataset | st.SearchStrategy[km.Dataset] | None = None,
    *,
    laws: Iterable[str] = LAWS,
    examples: int = 20,
) -> dict[str, int]:
    """Checks a learner or transform against the laws, on `examples` datasets each.

    A broken law raises `AssertionError`, with the smallest example found. `data` is a dataset or a
    strategy of them; by default they are small vectors. The result says how many examples each law
    applied to: it skips one that the learner refuses with a `ValueError` that has its class's name.
    """
    if not isinstance(learner, km.Learner | km.Transform):
        raise TypeError(f"check_laws: expected a learner or a transform, got {learner!r}")
    checks.whole(checks.Arguments("check_laws", examples=examples), "examples")
    chosen = [laws] if isinstance(laws, str) else list(laws)
    for law in chosen:
        checks.one_of(checks.Arguments("check_laws", law=law), "law", LAWS)
    given_data = st.just(data) if isinstance(data, km.Dataset) else data
    counts, excuse = {}, "no law was named"
    for law in chosen:
        rows = data_for(learner, law) if given_data is None else given_data
        counts[law], reason = check_law(law, st.tuples(st.just(learner), rows), examples)
        excuse = reason or excuse
    if not any(counts.values()):
        raise ValueError(f"check_laws: no law applied to any example ({excuse}); pass data=")
    return counts
