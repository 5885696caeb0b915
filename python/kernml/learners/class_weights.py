"""The part that every classifier with a `class_weight` shares."""

from collections.abc import Mapping
from typing import Any, Literal

from kernml import checks
from kernml.protocol import Task
from kernml.values import Value, spec


@spec
class WeighsClasses(Value):
    """Goes before the learner among a classifier's bases."""

    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None

    def validate(self) -> None:
        super().validate()
        checks.class_weight(self)

    @property
    def task(self) -> Task:
        return "classification"

    @property
    def weights_classes(self) -> bool:
        return self.class_weight is not None
