"""A spec's fields at any depth, under scikit-learn's `outer__inner` names."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from kernml.selection.chains import Chain, TransformChain, chain
from kernml.values import fields_of


def _children(value: object) -> dict[str, Any]:
    """A chain's steps by their classes' names, as `make_pipeline` gives them; else the fields."""
    if not isinstance(value, Chain | TransformChain):
        return fields_of(value)
    names = [type(step).__name__.lower() for step in value.steps]
    counts, seen, steps = Counter(names), Counter[str](), {}
    for name, step in zip(names, value.steps, strict=True):
        seen[name] += 1
        steps[name if counts[name] == 1 else f"{name}-{seen[name]}"] = step
    return steps


def parameters(value: object) -> dict[str, Any]:
    found = {}
    for name, child in _children(value).items():
        found[name] = child
        found |= {f"{name}__{inner}": item for inner, item in parameters(child).items()}
    return found


def with_parameters(value: Any, changes: Mapping[str, Any]) -> Any:
    """A copy of `value`. An outer change is made first, so `kernel` and `kernel__gamma` combine."""
    children, nested = _children(value), dict[str, dict[str, Any]]()
    for path, item in changes.items():
        name, _, inner = path.partition("__")
        if name not in children:
            raise ValueError(
                f"Invalid parameter {name!r} for {value!r}; it has {', '.join(children) or 'none'}"
            )
        if inner:
            nested.setdefault(name, {})[inner] = item
        else:
            children[name] = item
    for name, inner_changes in nested.items():
        children[name] = with_parameters(children[name], inner_changes)
    if isinstance(value, Chain | TransformChain):
        return chain(*children.values())
    return type(value)(**children)
