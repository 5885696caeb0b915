from collections.abc import Sequence
from typing import Literal, final

from kernml._core.kernel import Source
from kernml._core.storage import Matrix
from kernml.run import Run
from kernml.values import Floats

__all__ = [
    "Counter",
    "alphabet",
    "letter_counts",
    "mismatch",
    "mismatch_diagonal",
    "shared_neighbours",
    "weighted_degree",
    "weighted_degree_diagonal",
]

@final
class Counter:
    """Counts k-mers. `lengths` pairs each k with the value of one occurrence; `places` is the
    number of mismatches or of blanks."""

    def __new__(
        cls,
        lengths: Sequence[tuple[int, float]],
        form: Literal["plain", "wildcard", "positional", "neighbours", "blanked"] = "plain",
        places: int = 0,
        alphabet: str | None = None,
        skip: str = "",
        unit_norm: bool = False,
    ) -> Counter: ...
    def features(self, sequences: Sequence[str], names: Sequence[str] | None, run: Run) -> Matrix:
        """Sparse, with a column for each of `names` or else for each feature that occurs."""
    def vocabulary(self, sequences: Sequence[str], run: Run) -> list[str]: ...
    def squared_norms(self, sequences: Sequence[str], run: Run) -> Floats: ...

def alphabet(sequences: Sequence[str]) -> str:
    """The letters that occur, sorted."""

def letter_counts(sequences: Sequence[str]) -> dict[str, int]: ...
def shared_neighbours(k: int, mismatches: int, letters: int) -> list[float]:
    """For each Hamming distance between two k-mers, how many k-mers are near both."""

def weighted_degree(
    sequences: Sequence[str], split: int | None, settings: tuple[int, int, int, str]
) -> Source:
    """The first `split` sequences against the rest, or all against all. `settings` are the
    degree, the shift, the mismatches and the letters that match nothing."""

def weighted_degree_diagonal(
    sequences: Sequence[str], settings: tuple[int, int, int, str], run: Run
) -> Floats: ...
def mismatch(
    sequences: Sequence[str],
    split: int | None,
    settings: tuple[int, int, str, bool],
    largest: float,
) -> Source:
    """`settings` are k, the mismatches, the alphabet, and whether only the pairs of windows that
    hold an unknown letter count."""

def mismatch_diagonal(
    sequences: Sequence[str], settings: tuple[int, int, str, bool], run: Run
) -> Floats: ...
