"""What a row of the section is, and the generated inputs that rows share."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

Goal = Literal["prediction", "expr", "small expr", "other", "format", "cliff"]

SHAPES = int(os.environ.get("KERNML_BENCH_SHAPES", "0"))
"""A seed for other sizes than the usual ones."""


@dataclass(frozen=True)
class Contest:
    """Calls that do the same work. Each is timed whole, from the caller's array, frame or file."""

    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    """For a cliff, kernml's own other route."""
    score: Callable[[Any], float] | None = None
    """A figure of what any of the calls returns, to show that they agree."""
    peer_factor: float = 1.0
    """Where the peers get only part of work that is linear: how many times as much kernml does."""


@dataclass(frozen=True)
class Case:
    work: str
    shape: str
    via: str
    """An array and its type, a frame, `expr` or a file."""
    prepare: Callable[[], Contest]
    """Makes the inputs, and any models to predict with. It is not timed."""
    goal: Goal = "other"


def varied(size: int) -> int:
    """`size`, or with `SHAPES` between 0.6 and 1.6 times as much."""
    if not SHAPES:
        return size
    return max(round(size * np.random.default_rng([SHAPES, size]).uniform(0.6, 1.6)), 2)


def row_counts(usual: int) -> tuple[int, int, int]:
    return 30, varied(usual), 10 * varied(usual)


def table(rows: int, width: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal features, and a noisy value that is partly linear in them."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, width))
    slopes = np.random.default_rng(width).standard_normal(width) / np.sqrt(width)
    return x, x @ slopes + x[:, 0] * x[:, 1] / 2 + 0.7 * random.standard_normal(rows)


def embeddings(rows: int, width: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Unit rows in f32 near a surface of 32 dimensions, and a noisy value."""
    random = np.random.default_rng(seed)
    z = random.standard_normal((rows, 32))
    x = np.tanh(z @ np.random.default_rng(width).standard_normal((32, width)) / 5)
    x += 0.3 * random.standard_normal((rows, width))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    return x.astype(np.float32), z[:, 0] + z[:, 1] * z[:, 2] / 2 + 0.7 * random.standard_normal(
        rows
    )


def clusters(rows: int, width: int, classes: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Overlapping classes of equal size."""
    centres = np.random.default_rng(classes).standard_normal((classes, width))
    labels = np.arange(rows) % classes
    noise = np.random.default_rng(seed).standard_normal((rows, width))
    return 3 / np.sqrt(width) * centres[labels] + noise, labels


def frame(x: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame(x, [f"x{column}" for column in range(x.shape[1])], orient="row")
