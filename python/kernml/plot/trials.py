"""How a search's candidates scored."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from kernml.plot.canvas import axes, name_ticks, plain, write_cells
from kernml.selection.chains import ChainModel
from kernml.selection.search import SearchModel
from kernml.selection.trials import Trials
from kernml.values import Floats, Ints

_MOST_GRID_LEVELS = 40
_FAMILY = ("transforms", "machine", "kernel")
_BEST: dict[str, Any] = {"edgecolor": "red", "facecolor": "none", "linewidth": 2, "zorder": 3}


def search(
    model: SearchModel[Any, Any] | ChainModel[Any, Any],
    x: str | None = None,
    y: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """A search's mean scores over one or two columns of its `trials`, with the winner in red.

    By default these are the two that take the most values. Two give a heat map, or coloured points
    if the candidates were drawn at random; one gives a line with the folds' deviation. Where
    candidates differ in other fields too, the best of them shows. Of an automatic search it shows
    the best family, unless you ask for `machine` or `kernel`.
    """
    found = model.final if isinstance(model, ChainModel) else model
    if not isinstance(found, SearchModel):
        raise TypeError(
            "plot.search: expected the model of select, Search or AutoSVM, "
            f"got {type(found).__name__}"
        )
    tried = _of_one_family(found.tried, {x, y})
    settings = {column.name: column for column in tried.settings()}
    settings["candidate"] = pl.Series("candidate", np.arange(len(tried.means)))
    for name in (x, y):
        if name is not None and name not in settings:
            raise ValueError(f"plot.search: the trials vary in {', '.join(settings)}, not {name!r}")
    if x is None and y is None:
        varied = list(settings)[:-1]
        most = sorted(varied, key=lambda name: -settings[name].n_unique())[:2]
        names = [name for name in varied if name in most] or ["candidate"]
    else:
        names = [name for name in (x, y) if name is not None]
    columns = [settings[name] for name in names]
    ax = axes(ax, "search", (5.6, 4.2))
    if len(columns) == 1:
        _line(ax, tried, columns[0])
    else:
        _map(ax, tried, *columns)
    ax.set(xlabel=plain(names[0]), ylabel=plain(names[1] if names[1:] else tried.metric))
    return ax


def _of_one_family(tried: Trials, shown: set[str | None]) -> Trials:
    """Of an automatic search, the trials of the best single machine's family, since C and gamma
    mean other things in the rest. All of them, if what is `shown` tells the families apart."""
    labels = tried.labels or {}
    names = [name for name in _FAMILY if name in labels]
    if not names or shown.intersection(names) or "C" not in labels:
        return tried
    families = [*zip(*(labels[name] for name in names), strict=True)]
    best = np.nanargmax(np.where([it is None for it in labels["C"]], np.nan, tried.merits))
    kept = [at for at, family in enumerate(families) if family == families[best]]

    def some(values: Any) -> list[Any]:
        return [values[at] for at in kept]

    columns = {name: some(getattr(tried, name)) for name in ("candidates", "stops", "errors")}
    own = {name: some(values) for name, values in labels.items() if name not in names}
    fields: dict[str, Any] = {**columns, "means": tried.means[kept], "stds": tried.stds[kept]}
    fields["fold_scores"] = None
    return replace(tried, labels={name: it for name, it in own.items() if None not in it}, **fields)


def _levels(column: pl.Series) -> tuple[list[Any], Ints]:
    """A column's distinct values, numbers in order, and each candidate's place among them."""
    levels = list(dict.fromkeys(column.to_list()))
    if column.dtype.is_numeric():
        levels.sort(key=lambda level: (level is not None, level))
    places = {level: place for place, level in enumerate(levels)}
    return levels, np.array([places[value] for value in column.to_list()])


def _best_of_each(tried: Trials, cells: Ints) -> Ints:
    """The best candidate in each cell, in the order of the cells."""
    order = np.lexsort((-tried.merits, cells))
    return order[np.unique(cells[order], return_index=True)[1]]


def _coordinates(ax: Axes, side: str, column: pl.Series) -> Floats:
    """Places along a side, which is logarithmic if the values span decades."""
    if not column.dtype.is_numeric() or column.has_nulls():
        levels, places = _levels(column)
        name_ticks(ax, side, levels)
        return places.astype(np.float64)
    values = column.to_numpy().astype(np.float64)
    if values.min() > 0 and values.max() >= 50 * values.min():
        ax.set(**{f"{side}scale": "log"})
    elif column.dtype.is_integer():
        ax.locator_params(side, integer=True)  # type: ignore[arg-type]
    return values


def _line(ax: Axes, tried: Trials, column: pl.Series) -> None:
    at, shown = _coordinates(ax, "x", column), _best_of_each(tried, _levels(column)[1])
    style = "o-" if column.dtype.is_numeric() and column.name != "candidate" else "o"
    ax.errorbar(at[shown], tried.means[shown], tried.stds[shown], fmt=style, capsize=3)
    ax.scatter(at[tried.chosen], tried.means[tried.chosen], s=160, **_BEST)


def _map(ax: Axes, tried: Trials, across: pl.Series, up: pl.Series) -> None:
    (x_levels, x), (y_levels, y) = _levels(across), _levels(up)
    shown, chosen = _best_of_each(tried, y * len(x_levels) + x), tried.chosen
    # The worst quarter shares one colour, which leaves the rest for telling good ones apart.
    higher = tried.best == "max"
    low, high = np.nanquantile(tried.means[shown], [0.25, 1] if higher else [0, 0.75])
    colours: dict[str, Any] = {"cmap": "viridis" if higher else "viridis_r"}
    colours |= {"vmin": low, "vmax": high} if low < high else {}
    shape = len(y_levels), len(x_levels)
    picture: Any
    if max(shape) <= _MOST_GRID_LEVELS and 2 * len(shown) >= shape[0] * shape[1]:
        grid = np.full(shape, np.nan)
        grid[y[shown], x[shown]] = tried.means[shown]
        picture = ax.imshow(grid, origin="lower", aspect="auto", **colours)
        write_cells(ax, picture, grid, ".3f" if np.nanmax(np.abs(grid)) < 10 else ".3g")
        ax.add_patch(Rectangle((x[chosen] - 0.5, y[chosen] - 0.5), 1, 1, clip_on=False, **_BEST))
        name_ticks(ax, "x", x_levels)
        name_ticks(ax, "y", y_levels)
    else:
        xs, ys = _coordinates(ax, "x", across), _coordinates(ax, "y", up)
        picture = ax.scatter(xs[shown], ys[shown], c=tried.means[shown], s=60, **colours)
        ax.scatter(xs[chosen], ys[chosen], s=220, **_BEST)
    ax.figure.colorbar(picture, ax=ax, label=plain(tried.metric), extend="min" if higher else "max")
