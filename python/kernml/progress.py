"""Progress of a long call, as a bar on stderr or records for a callback."""

import sys
import time
from collections.abc import Callable
from typing import Any

from kernml.values import Value, record

_QUIET_SECONDS = 2.0
_CALLBACK_SECONDS = 0.05


@record
class Progress(Value):
    """What a `progress` callback is given."""

    verb: str
    fraction: float
    """The estimated share of the work that is done. It never falls, and ends at 1."""
    elapsed: float
    """Seconds since the call began."""

    @property
    def remaining(self) -> float | None:
        """Estimated seconds to go, once there is something to estimate from."""
        return self.elapsed * (1 - self.fraction) / self.fraction if self.fraction else None


class Reporter:
    """Passes one call's progress on. `shown=None` draws a bar only where someone is watching."""

    def __init__(self, verb: str, shown: bool | Callable[[Progress], object] | None) -> None:
        self._verb, self._shown = verb, shown
        self._started = time.monotonic()
        self._next = 0.0 if callable(shown) else _QUIET_SECONDS
        self._fraction = 0.0
        self._bar: Any = None
        self.raised: Exception | None = None

    def update(self, fraction: float) -> None:
        self._fraction = min(max(self._fraction, fraction), 1.0)
        elapsed = time.monotonic() - self._started
        if elapsed < self._next:
            return
        self._next = elapsed + _CALLBACK_SECONDS
        progress = Progress(verb=self._verb, fraction=self._fraction, elapsed=elapsed)
        if callable(self._shown):
            try:
                self._shown(progress)
            except Exception as error:
                self.raised = error
                raise
        elif self._shown or _watched():
            self._draw(progress)

    def finish(self) -> None:
        if callable(self._shown):
            self._next = 0.0
            self.update(1.0)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _draw(self, progress: Progress) -> None:
        from tqdm import tqdm

        if self._bar is None:
            layout = "{desc} {percentage:3.0f}%|{bar}|{postfix}"
            self._bar = tqdm(total=1.0, desc=self._verb, leave=False, bar_format=layout)
        left = "?" if progress.remaining is None else tqdm.format_interval(progress.remaining)
        self._bar.n = progress.fraction
        self._bar.set_postfix_str(f"{tqdm.format_interval(progress.elapsed)} gone, {left} left")


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
