"""What learners and transforms share, and what their fits share."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from kernml.convergence import Convergence
from kernml.data import Dataset
from kernml.habits import Absent, only_for_verbs
from kernml.run import Run
from kernml.values import Value

Task: TypeAlias = Literal["classification", "regression", "one_class", "structured"]
"""Classification of rows that each have a list of labels is multi-label."""

_SOLVED_DIRECTLY = Convergence()


class Fitted(Value):
    """What models and fitted transforms share."""

    def __post_init__(self) -> None:
        fields = self.__dict__
        for name, item in fields.items():
            if isinstance(item, Dataset):
                fields[name] = _to_keep(item)
            elif type(item) in (list, tuple) and item and isinstance(item[0], Dataset):
                fields[name] = tuple(_to_keep(it) if isinstance(it, Dataset) else it for it in item)
        super().__post_init__()

    @property
    def convergence(self) -> Convergence:
        """How the fit ended. Without an iterative solver it has always converged."""
        return _SOLVED_DIRECTLY

    def facts(self) -> Mapping[str, Any]:
        """Columns for this fit's row in a result's `log`: numbers, text or tuples of text."""
        return {}


def _to_keep(data: Dataset) -> Dataset:
    """Training rows without their memory of a chain's earlier steps, which serves only the fit."""
    return data if type(data) is Dataset else data.with_rows(data.rows)


class Step(Value):
    """What learners and transforms share."""

    if not TYPE_CHECKING:
        predict = Absent("a spec is a recipe; write model = km.fit(spec, data), then model(rows)")
        fit_transform = Absent("write km.fit(spec, data)(data)")
        set_params = Absent("specs never change; dataclasses.replace(spec, ...) gives another")

    def __init_subclass__(cls, **named: Any) -> None:
        super().__init_subclass__(**named)
        if cls.__module__.startswith("kernml.") and "fit" in vars(cls):
            setattr(cls, "fit", only_for_verbs(vars(cls)["fit"], Run))  # noqa: B010

    @property
    def draws_folds(self) -> bool:
        """Whether `fit` may cross-validate, itself or through a step that it holds. If so, a chain
        hands it rows that remember the earlier steps, and each fold refits those.

        kernml's own steps draw folds if they have a field `folds`. Any other is taken to.
        """
        if not (type(self).__module__.startswith("kernml.") and dataclasses.is_dataclass(self)):
            return True
        fields = vars(self)
        held = (it for item in fields.values() for it in (item if type(item) is tuple else [item]))
        return "folds" in fields or any(isinstance(it, Step) and it.draws_folds for it in held)
