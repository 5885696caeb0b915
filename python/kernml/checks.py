"""Checks of a spec's fields. Each message gives the owner, the rule and the value."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from kernml.habits import kernel_advice


class Arguments:
    """A function's arguments, to be checked like a spec's fields."""

    def __init__(self, function: str, /, **values: object) -> None:
        self.__dict__.update(values)
        self.called = function


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[object], most: int = 6) -> str:
    """The first few items, for a message."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(repr(item) for item in items[:most]) + more


def described(value: object) -> str:
    """A wrong argument, as an error message names it."""
    if isinstance(value, type):
        return f"the class {value.__name__}; call it, as in {value.__name__}()"
    return type(value).__name__


def expect(value: object, kind: Any, who: str, what: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{who}: expected {what}, got {described(value)}")


def _refuse(owner: object, name: str, rule: str, error: type[Exception]) -> Exception:
    who = owner.called if isinstance(owner, Arguments) else type(owner).__name__
    return error(f"{who}: {name} must be {rule}, got {getattr(owner, name)!r}")


def number(owner: object, name: str, rule: str, holds: Callable[[float], bool]) -> None:
    value = getattr(owner, name)
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise _refuse(owner, name, f"a number, {rule}", TypeError)
    if not holds(value):  # type: ignore[arg-type]
        raise _refuse(owner, name, rule, ValueError)


def given(owner: object, *names: str) -> list[str]:
    """Those of the optional fields that were not left out."""
    return [name for name in names if getattr(owner, name) is not None]


def finite(owner: object, *names: str) -> None:
    for name in names:
        number(owner, name, "finite", math.isfinite)


def positive(owner: object, *names: str) -> None:
    for name in names:
        number(owner, name, "positive and finite", lambda value: 0 < value < math.inf)


def non_negative(owner: object, *names: str) -> None:
    for name in names:
        number(owner, name, "finite and not negative", lambda value: 0 <= value < math.inf)


def share(owner: object, name: str) -> None:
    number(owner, name, "above 0 and at most 1", lambda value: 0 < value <= 1)


def whole(owner: object, name: str, at_least: int = 1) -> None:
    value, rule = getattr(owner, name), f"a whole number of at least {at_least}"
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise _refuse(owner, name, rule, TypeError)
    if int(value) < at_least:
        raise _refuse(owner, name, rule, ValueError)


def one_of(owner: object, name: str, choices: Collection[object]) -> None:
    value = getattr(owner, name)
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise _refuse(owner, name, "one of " + ", ".join(map(repr, choices)), ValueError)


def instance(owner: object, name: str, kind: type | tuple[type, ...], example: str) -> None:
    if not isinstance(value := getattr(owner, name), kind):
        if name == "kernel" and (advice := kernel_advice(value)):
            example = f"a kernel, not its name: write kernel={advice}"
        raise _refuse(owner, name, example, TypeError)


def class_weight(owner: object, name: str = "class_weight") -> None:
    value, rule = getattr(owner, name), "'balanced' or a mapping of classes to positive numbers"
    if isinstance(value, Mapping):
        for factor in value.values():
            if isinstance(factor, bool) or not isinstance(factor, Real):
                raise _refuse(owner, name, rule, TypeError)
            if not 0 < float(factor) < math.inf:
                raise _refuse(owner, name, rule, ValueError)
    elif not (value is None or (isinstance(value, str) and value == "balanced")):
        raise _refuse(owner, name, rule, ValueError)
