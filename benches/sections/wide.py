"""Every learner, transform, metric and format beside its fastest peer, on generated inputs.

`--only` takes words that a row must all have, of its module, work, shape and interface.
"""

import importlib
import pkgutil
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

from benches import wide
from benches.table import header, row
from benches.timing import LONG_SECONDS, ROUNDS, Timing, measured
from benches.wide.case import Contest, Goal

LEAST_RATIOS: dict[Goal, float] = {
    "prediction": 2,
    "expr": 2,
    "small expr": 1,
    "other": 1,
    "format": 0.5,
    "cliff": 1 / 1.5,
}
SHORT_SECONDS = 0.02
"""A quicker call is repeated to fill this, and its median counts."""
PAUSE_SECONDS = 0.12
"""OpenBLAS's threads spin for about 0.1 s after a call, and would slow the next contender."""
HOPELESS = 3.0
"""A peer that took this many times as long as another gets no second turn."""


def turn(call: Callable[[], Any], score: Callable[[Any], float] | None) -> Timing:
    time.sleep(PAUSE_SECONDS)
    outcome, seconds, peak_mb = measured(call)
    figures = {"score": score(outcome)} if score else {}
    del outcome
    times = [seconds]
    while sum(times) < SHORT_SECONDS:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return Timing(statistics.median(times), peak_mb, figures)


def timed(contest: Contest) -> dict[str, Timing]:
    calls = {"kernml": contest.ours, **contest.peers}
    runs: dict[str, list[Timing]] = {name: [] for name in calls}
    for number in range(ROUNDS):
        for name, call in calls.items():
            if number and runs[name][-1].seconds > LONG_SECONDS:
                continue
            if number and name != "kernml":
                best = min(runs[peer][-1].seconds for peer in contest.peers)
                if runs[name][-1].seconds > max(HOPELESS * best, 10 * SHORT_SECONDS):
                    continue
            runs[name].append(turn(call, None if number else contest.score))
    return {
        name: Timing(
            statistics.median(it.seconds for it in own),
            max(it.peak_mb for it in own),
            own[0].figures,
        )
        for name, own in runs.items()
    }


def main(only: str) -> None:
    warnings.simplefilter("ignore")
    columns = ("kernml", "Fastest peer", "Its time", "Ratio", "Scores", "Peak MB")
    header("Wide", "Work", "Shape", "Through", *columns)
    ratios: dict[Goal, list[tuple[float, str]]] = {goal: [] for goal in LEAST_RATIOS}
    for module in (it.name for it in pkgutil.iter_modules(wide.__path__) if it.name != "case"):
        for case in importlib.import_module(f"benches.wide.{module}").cases():
            name = f"{case.work}, {case.shape}, {case.via}"
            if not all(word in f"{module} {name}" for word in only.split()):
                continue
            contest = case.prepare()
            timings = timed(contest)
            ours = timings.pop("kernml")
            peer, theirs = min(timings.items(), key=lambda it: it[1].seconds)
            seconds = theirs.seconds * contest.peer_factor
            ratios[case.goal].append((ratio := seconds / ours.seconds, name))
            scores = " / ".join(f"{it.figures['score']:.4g}" for it in (ours, theirs) if it.figures)
            peaks = f"{ours.peak_mb:.0f} / {theirs.peak_mb:.0f}"
            shown = f"{ratio:.2f}" if ratio >= LEAST_RATIOS[case.goal] else f"**{ratio:.2f}**"
            row(case.work, case.shape, case.via, ours, peer, f"{seconds:.3g}", shown, scores, peaks)
    header("Wide, by goal", "Goal", "Rows", "Least wanted", "Below it", "Geometric mean", "Worst")
    for goal, found in ratios.items():
        if found:
            least, (worst, name) = LEAST_RATIOS[goal], min(found)
            mean = statistics.geometric_mean(ratio for ratio, _ in found)
            below = sum(ratio < least for ratio, _ in found)
            row(goal, len(found), f"{least:.2g}", below, f"{mean:.2f}", f"{worst:.2f}: {name}")
