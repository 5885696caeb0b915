"""What the laws need to know about a spec, read from its fields at any depth."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kernml.data.rows import RowError
from kernml.kernels.standard import Sigmoid
from kernml.values import Value, fields_of, walk

_STRENGTHS = {"C": 4.0, "alpha": 4.0, "k": 2}


def parts(value: object) -> Iterator[Value]:
    """`value` and the specs, kernels and records inside it."""
    return walk(value, Value)


def rewritten(value: Any, change: Callable[[Value, str, Any], Any]) -> Any:
    """`value` with each field, at any depth, replaced by `change(owner, name, item)`."""
    if isinstance(value, tuple):
        return tuple(rewritten(item, change) for item in value)
    fields = fields_of(value)
    changed = {name: change(value, name, rewritten(it, change)) for name, it in fields.items()}
    return type(value)(**changed) if fields else value


def tightened(spec: Any, tol: float = 1e-10) -> Any:
    """`spec` with every `tol` so small that two fits of one problem have the same scores."""
    return rewritten(spec, lambda _, name, item: tol if name == "tol" else item)


def sibling(spec: Any) -> Any:
    """`spec` with another C, alpha or k, so that a search has work to share between the two."""

    def change(owner: Value, name: str, item: Any) -> Any:
        is_strength = name in _STRENGTHS and hasattr(owner, "task")
        return (item or 1) * _STRENGTHS[name] if is_strength else item

    return rewritten(spec, change)


def draws(spec: object) -> bool:
    """Whether `spec` draws folds or samples, which depend on the rows' number and order."""
    return any({"folds", "seed"} & fields_of(part).keys() for part in parts(spec))


def has_one_optimum(spec: object) -> bool:
    """False with an L1 penalty, whose optimum may be shared."""
    return all(fields_of(part).get("penalty") != "l1" for part in parts(spec))


def is_convex(spec: object) -> bool:
    """False with an indefinite kernel, where two fits may stop at different local optima."""
    return not any(isinstance(part, Sigmoid) for part in parts(spec))


def names_classes(spec: object) -> bool:
    return any(isinstance(fields_of(part).get("class_weight"), Mapping) for part in parts(spec))


def is_refusal(error: Exception, spec: object) -> bool:
    """Whether `error` is a part of `spec` declining some data, in a message that names the part."""
    names = {type(part).__name__ for part in parts(spec)} | {"Folds", "each_fold", "from_estimator"}
    names |= {"Prepare"} if names & {"AutoSVM", "AutoSVR"} else set()
    return type(error) in (ValueError, RowError) and any(name in str(error) for name in names)
