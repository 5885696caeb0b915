"""What a result or a search prints, as text and as HTML."""

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kernml.checks import counted
from kernml.convergence import Convergence
from kernml.results import tables
from kernml.results.fold_predictions import FoldPredictions, Undefined
from kernml.results.held_out import HeldOut
from kernml.results.metrics import POOLED, Measure

_MOST_CLASSES_SHOWN = 12
_MOST_FOLDS_NAMED = 5

Table = Sequence[Sequence[str]]
"""Rows of cells, the first being the header."""


@dataclass(frozen=True)
class Summary:
    title: str
    tables: Sequence[Table]
    notes: Sequence[str]

    def text(self) -> str:
        blocks = [self.title, *map(_aligned, self.tables), "\n".join(self.notes)]
        return "\n\n".join(block for block in blocks if block)

    def html(self) -> str:
        parts = [f"<p><b>{html.escape(self.title)}</b></p>"]
        for header, *rows in self.tables:
            body = "".join(_html_row("td", row) for row in rows)
            parts.append(f"<table>{_html_row('th', header)}{body}</table>")
        parts += [f"<p>{html.escape(note)}</p>" for note in self.notes]
        return f"<div>{''.join(parts)}</div>"


def _aligned(table: Table) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in table
    )


def _html_row(tag: str, row: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>"


def formatted(value: float | None) -> str:
    if value is None:
        return "None"
    return f"{value:.4f}" if value == 0 or 0.001 <= abs(value) < 1e6 else f"{value:.4g}"


def of_result(
    held_out: HeldOut,
    predicted: FoldPredictions,
    measures: Mapping[str, Measure],
    convergence: Convergence,
) -> Summary:
    title = f"Result: {counted(len(held_out.rows), 'prediction')}"
    several = held_out.fold_count > 1
    scores = [["metric", "mean", "std"] if several else ["metric", "value"]]
    reasons: dict[str, list[str]] = {}
    for name, measure in measures.items():
        scores.append([name, formatted(measure.value)])
        if several:
            plain = measure.value is not None and measure.note != POOLED
            scores[-1].append(formatted(measure.std) if plain else "")
        if measure.note is not None:
            reasons.setdefault(measure.note, []).append(name)
    shown: list[Table] = [scores]
    notes = [f"{', '.join(names)}: {reason}." for reason, names in reasons.items()]
    if several:
        title += f" in {held_out.fold_count:,} folds"
    if predicted.outputs.classes is not None:
        title += _about_classes(predicted)
        notes += _missing_classes(predicted)
        if not predicted.multi_label and len(predicted.classes) <= _MOST_CLASSES_SHOWN:
            shown.append(_confusion(predicted))
    if held_out.weights is not None:
        title += ", weighted"
    if not convergence.converged:
        notes.append(f"A fit did not converge ({convergence.stop.replace('_', ' ')}).")
    return Summary(title, shown, notes)


def _about_classes(predicted: FoldPredictions) -> str:
    if not predicted.two_classes:
        return f", {len(predicted.classes)} {'labels' if predicted.multi_label else 'classes'}"
    try:
        return f", positive class {predicted.classes.labels[predicted.positive_code()]!r}"
    except Undefined:
        return ", 2 classes"


def _confusion(predicted: FoldPredictions) -> Table:
    names = list(map(str, predicted.classes.labels))
    rows = zip(names, tables.confusion_matrix(predicted), strict=True)
    body = [[name, *(f"{count:.10g}" for count in counts.round(2))] for name, counts in rows]
    return [["target \\ predicted", *names], *body]


def _missing_classes(predicted: FoldPredictions) -> Iterator[str]:
    score, actual = predicted.outputs.score, predicted.counts.actual
    notes = []
    for code, label in enumerate(predicted.classes.labels):
        untested = actual[:, code] == 0
        if untested.all():
            notes.append(f"Class {label!r} has no test rows.")
        elif untested.any() and predicted.sizes.min() > 1:
            notes.append(f"Class {label!r} has no test rows in {_named(untested)}.")
        if score is not None and score.ndim == 2:
            untrained = predicted.sums(np.isneginf(score[:, code])) == predicted.totals
            untrained &= predicted.totals > 0
            if untrained.any():
                where = f" in {_named(untrained)}" if predicted.fold_count > 1 else ""
                notes.append(f"Class {label!r} had no training rows{where}.")
    yield from notes[:_MOST_CLASSES_SHOWN]
    if len(notes) > _MOST_CLASSES_SHOWN:
        yield f"({len(notes) - _MOST_CLASSES_SHOWN} more notes of this kind.)"


def _named(folds: np.typing.NDArray[np.bool_]) -> str:
    numbers = np.flatnonzero(folds)
    if len(numbers) > _MOST_FOLDS_NAMED:
        return f"{len(numbers):,} folds"
    return f"fold{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"
