"""The names of a fitted transform's outputs, in terms of the names of its inputs."""

from collections.abc import Iterator, Sequence

import kernml as km
from kernml.data.vectors import columnar
from kernml.selection.chains import FittedChain
from kernml.transforms.selected import Selection


def _steps(fitted: km.FittedTransform) -> Iterator[km.FittedTransform]:
    if isinstance(fitted, FittedChain):
        for step in fitted.steps:
            yield from _steps(step)
    else:
        yield fitted


def names_out(fitted: km.FittedTransform, row: km.Dataset, names: Sequence[str]) -> list[str]:
    """The output's names, if the columns of the training `row` are called `names`.

    kernml calls an unnamed column by its position, as in `2` or `2=red`, and that position moves
    when a selector drops columns. So the names are followed through each step.
    """
    names, own = list(names), row.feature_names
    for step in _steps(fitted):
        before = own or [str(column) for column in range(len(names))]
        row = step(row, progress=False)
        features = columnar(row.rows, "get_feature_names_out").features
        if (own := features.names) is not None:
            meant = dict(zip(before, names, strict=False))
            names = [_renamed(name, meant) for name in own]
        elif isinstance(step, Selection):
            names = [names[column] for column in step.columns]
        elif features.width != len(names):
            names = [f"{type(step).__name__.lower()}{at}" for at in range(features.width)]
    return names


def _renamed(name: str, meant: dict[str, str]) -> str:
    if name in meant:
        return meant[name]
    column, sign, category = name.partition("=")
    return meant.get(column, column) + sign + category
