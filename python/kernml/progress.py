"""Progress of a long call, as a bar on stderr or records for a callback."""

import sys
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from kernml.values import Value, record

_QUIET_SECONDS = 2.0
INTERVAL_SECONDS = 0.05
"""The least time between a callback's calls, and between the core's looks for Ctrl-C."""
_SETTLED_SECONDS = 5.0
"""Before this, an estimate is too rough to give notice from."""
_VERY_LONG_SECONDS = 600.0
_FITTING_VERBS = ("fit", "select", "cross_validate")


@record
class Progress(Value):
    """What a `progress` callback is given."""

    verb: str
    fraction: float
    """The estimated share of the work that is done. It never falls, and ends at 1."""
    elapsed: float
    """Seconds since the call began."""
    notice: str | None = None
    """Set once the estimate says that a fit will take very long; it names the faster routes."""

    @property
    def remaining(self) -> float | None:
        """Estimated seconds to go, once there is something to estimate from."""
        return self.elapsed * (1 - self.fraction) / self.fraction if self.fraction else None


LONG_RUN_ADVICE = ContextVar(
    "advice",
    default="chain(Nystroem(kernel, components=1000), LinearSVM()) approximates it in linear time. "
    "A search can use executor=, and time_limit= stops any fit early.",
)
"""The command has words of its own."""


class Reporter:
    """Passes one call's progress on. `shown=None` draws a bar only where someone is watching."""

    def __init__(
        self,
        verb: str,
        shown: bool | Callable[[Progress], object] | None,
        time_limit: float | None = None,
    ) -> None:
        self._verb, self._shown = verb, shown
        self._started = time.monotonic()
        self._next = 0.0 if callable(shown) else _QUIET_SECONDS
        self._fraction = 0.0
        self._bar: Any = None
        self._notice: str | None = None
        limited = time_limit is not None and time_limit < _VERY_LONG_SECONDS
        self._may_be_long = verb in _FITTING_VERBS and not limited
        self.raised: Exception | None = None

    def update(self, fraction: float) -> None:
        self._fraction = min(max(self._fraction, fraction), 1.0)
        elapsed = time.monotonic() - self._started
        if elapsed < self._next:
            return
        self._next = elapsed + INTERVAL_SECONDS
        if self._may_be_long and elapsed >= _SETTLED_SECONDS:
            self._give_notice(elapsed)
        progress = Progress(
            verb=self._verb, fraction=self._fraction, elapsed=elapsed, notice=self._notice
        )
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

    def _give_notice(self, elapsed: float) -> None:
        left = Progress(verb=self._verb, fraction=self._fraction, elapsed=elapsed).remaining
        if left is None or left < _VERY_LONG_SECONDS:
            return
        span = f"{left / 60:.0f} minutes" if left < 7200 else f"{left / 3600:,.0f} hours"
        self._may_be_long = False
        self._notice = (
            f"kernml: this {self._verb} may take another {span}. An exact kernel's time grows "
            f"with the square of the rows or faster; {LONG_RUN_ADVICE.get()}"
        )
        if not callable(self._shown) and sys.stderr is not None:
            from tqdm import tqdm

            tqdm.write(self._notice, file=sys.stderr)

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
