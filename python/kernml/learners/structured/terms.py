"""Lists of terms: their distinct vectors, the kernel among those, and a model's value of them."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kernml._core.storage import Matrix
from kernml._core.structured import Tables, Vector
from kernml.data import dataset
from kernml.data.objects import Objects
from kernml.data.rows import Rows
from kernml.data.vectors import Vectors
from kernml.kernels.base import Kernel, Sides
from kernml.kernels.custom import Custom
from kernml.kernels.standard import Linear
from kernml.learners.expansion import Expansion
from kernml.learners.structured.vectors import is_terms, numbers
from kernml.linalg import dot, product
from kernml.run import Run
from kernml.structures.examples import rows_of
from kernml.structures.protocol import Term, sparse_items
from kernml.values import Floats, Ints

_WHO = "StructuredSVM"


def expansion_of(
    kernel: Kernel, rows: Rows, terms: tuple[Ints, Ints, Floats], ids: int, run: Run
) -> Expansion:
    """An output for each id. It keeps the rows that `terms` use, or one to meet new rows by."""
    used, columns, factors = terms
    support = np.unique(used) if len(used) else np.zeros(1, np.int64)
    coefficients = np.zeros((len(support), ids))
    coefficients[support.searchsorted(used), columns] = factors
    return Expansion(
        kernel=kernel,
        rows=rows.take(support).detached(run.part(1, 1).without_cutoff()),
        coefficients=Matrix.dense(coefficients),
        intercepts=np.zeros(ids),
    )


def as_terms(psi: Any, dimension: int | None) -> Sequence[Term]:
    """A plain joint feature vector is one term."""
    if not is_terms(psi):
        if dimension is not None and isinstance(psi, np.ndarray) and psi.size != dimension:
            raise ValueError(
                f"the vector has {psi.size} features, but the dimension is {dimension}"
            )
        return [Term(psi)]
    terms = [psi] if isinstance(psi, Term) else psi
    for term in terms:
        if not isinstance(term, Term):
            raise TypeError(f"a list of terms must hold only Term, got {term!r:.60}")
    return terms


def is_custom(kernel: Kernel) -> bool:
    return isinstance(kernel, Custom) or any(map(is_custom, kernel.operands()))


def _canonical(vector: Any, custom: bool) -> tuple[Hashable, Any]:
    """A key that equal vectors share, and the vector as an array, a dict, text or an object.

    A `custom` kernel is given Python's own values as they are.
    """
    if isinstance(vector, str):
        return vector, vector
    if hasattr(vector, "tocoo"):
        vector, custom = sparse_items(vector), False
    if not custom and isinstance(vector, Mapping) and all(map(np.isscalar, vector.values())):
        return frozenset(vector.items()), dict(vector)
    if isinstance(vector, np.ndarray if custom else (np.ndarray, list, tuple, float, int)):
        with suppress(TypeError):
            key = numbers(vector).tobytes()
            return key, np.frombuffer(key)
    content = tuple(vector) if isinstance(vector, list | set) else vector
    try:
        hash(content)
    except TypeError:
        content = None, id(vector)
    return (type(vector).__name__, content), _Opaque(vector)


class _Opaque:
    def __init__(self, value: Any) -> None:
        self.value = value


def _check_finite(value: Any) -> None:
    if isinstance(value, dict | np.ndarray):
        for number in value.values() if isinstance(value, dict) else value.tolist():
            if isinstance(number, float) and not math.isfinite(number):
                raise ValueError(f"a term's vector has {'NaN' if number != number else number}")


def _as_rows(values: Sequence[Any]) -> Rows:
    kinds = set(map(type, values))
    if kinds == {dict, np.ndarray}:
        values = [it if isinstance(it, dict) else dict(enumerate(it.tolist())) for it in values]
    elif kinds == {np.ndarray}:
        # Terms of different ids never meet, so they may differ in length.
        width = max(map(len, values))
        wide = [it if len(it) == width else np.pad(it, (0, width - len(it))) for it in values]
        return dataset(np.array(wide)).rows
    elif len(kinds) > 1 or kinds == {_Opaque}:
        return Objects(items=tuple(it.value if type(it) is _Opaque else it for it in values))
    return rows_of(values)


def _kernel_row(kernel: Kernel, one: Rows, rows: Rows, run: Run) -> Floats:
    return np.ravel(kernel.source(Sides(one, rows, run)).matrix(run))


class TermScores:
    """A model's value of lists of terms, from its rows and each id's coefficients of them."""

    def __init__(
        self,
        kernel: Kernel,
        rows: Callable[[], Rows],
        coefficients: Callable[[int], Floats],
        ids: dict[Hashable, int],
        lengths: dict[Hashable, int],
        dimension: int | None,
        run: Run,
    ) -> None:
        self.kernel, self.rows, self.coefficients = kernel, rows, coefficients
        self.ids, self.lengths, self.dimension = ids, lengths, dimension
        self.run = replace(run.part(0, 0), threads=1)
        self._custom = is_custom(kernel)
        self._rows_met: dict[Hashable, tuple[Any, Floats]] = {}

    def __call__(self, psi: Any) -> float:
        total = 0.0
        for vector, factor, name in as_terms(psi, self.dimension):
            if (column := self.ids.get(name)) is not None:
                total += factor * self._value(*self.checked(vector, name), column)
        return float(total)

    def checked(self, vector: Any, name: Hashable) -> tuple[Hashable, Any]:
        key, value = _canonical(vector, self._custom)
        size = len(value) if isinstance(value, np.ndarray) else None
        if size is not None and (known := self.lengths.setdefault(name, size)) != size:
            raise ValueError(
                f"the vectors of kernel_id {name!r} have {known} features, but one has {size}"
            )
        return key, value

    def _value(self, key: Hashable, value: Any, column: int) -> float:
        coefficients = self.coefficients(column)
        if not (count := len(coefficients)):
            return 0.0
        if key not in self._rows_met or len(self._rows_met[key][1]) < count:
            _check_finite(value)
            if 32 * count * len(self._rows_met) > self.run.memory_bytes:
                self._rows_met.clear()
            self._rows_met[key] = value, self._against_rows(value)
        return dot(self._rows_met[key][1][:count], coefficients)

    def _against_rows(self, value: Any) -> Floats:
        rows = self.rows()
        by_position = isinstance(rows, Vectors) and rows.features.by_position
        if isinstance(rows, Objects):
            one: Rows = Objects(items=(value.value if type(value) is _Opaque else value,))
        elif isinstance(value, np.ndarray) and by_position:
            one = _as_rows([value])
        else:
            value = dict(enumerate(value.tolist())) if isinstance(value, np.ndarray) else value
            one = rows.align(_as_rows([value]), _WHO)
        return _kernel_row(self.kernel, one, rows, self.run)

    def weights(self) -> Floats:
        rows = self.rows()
        if self.kernel != Linear() or not isinstance(rows, Vectors) or len(self.ids) > 1:
            why = "several kernel ids" if self.kernel == Linear() else f"the kernel {self.kernel}"
            raise AttributeError(
                f"a model with {why} has no weight vector; score(psi) gives its value of any terms"
            )
        coefficients = self.coefficients(0)
        weights = product(coefficients, rows.to_numpy()[: len(coefficients)], self.run)
        first = rows.features.unpacked().first or 0
        return np.pad(weights, (first, max((self.dimension or 0) - first - len(weights), 0)))


class TermTable(TermScores):
    """The same during a fit, whose rows are every vector that has been in a constraint."""

    def __init__(self, kernel: Kernel, dimension: int | None, run: Run) -> None:
        self.tables = Tables()
        super().__init__(kernel, self._rows, self.tables.coefficients, {}, {}, dimension, run)
        self.values: list[Any] = []
        self._places: dict[Hashable, int] = {}
        self._built: Rows = Objects(items=())

    def _rows(self) -> Rows:
        if len(self._built) != max(len(self.values), 1):
            self._built = _as_rows(self.values or [np.zeros(1)]).validated(_WHO)
        return self._built

    def entries(self, psi: Any) -> list[tuple[int, int, float]]:
        """Rows, ids and factors, after taking any new vectors and ids into the table."""
        entries = []
        for vector, factor, name in as_terms(psi, self.dimension):
            key, value = self.checked(vector, name)
            if key not in self._places:
                _check_finite(value)
                self._places[key] = len(self.values)
                self.values.append(value)
                self._built = Objects(items=())
            entries.append((self._places[key], self.ids.setdefault(name, len(self.ids)), factor))
        return entries

    def vector(self, psi: Any) -> Vector:
        return Vector.of_terms(self.entries(psi))

    def kernel_row(self, row: int) -> Floats:
        rows = self._rows()
        return _kernel_row(self.kernel, rows.take(np.array([row])), rows, self.run)

    def _value(self, key: Hashable, value: Any, column: int) -> float:
        row = self._places.get(key)
        known = None if row is None else self.tables.score(row, column)
        return super()._value(key, value, column) if known is None else known
