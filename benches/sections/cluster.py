"""One long search on two one-thread Dask workers, beside the same on two local threads."""

from functools import partial
from typing import Any

import kernml as km
from benches import public, table
from benches.timing import CACHE_MB, Task, race

COSTS = (0.25, 1.0, 4.0, 16.0, 64.0)
GAMMAS = (0.0125, 0.025, 0.05, 0.07, 0.1)
NAME = f"a9a, {len(COSTS)} C x {len(GAMMAS)} gamma x 5 folds"


def _search(on_dask: bool) -> Task:
    x, y = public.svmlight("a9a/a9a.gz")
    grid = [km.SVM(C=C, kernel=km.Gaussian(gamma=gamma)) for C in COSTS for gamma in GAMMAS]
    options: dict[str, Any] = {"threads": 2, "memory_mb": CACHE_MB}
    if on_dask:
        from distributed import Client

        options["executor"] = Client(
            n_workers=2,
            threads_per_worker=1,
            # A worker's caches get 0.4 of its limit, so together they have the local budget.
            memory_limit=int(CACHE_MB / 2 / 0.4 * 2**20),
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
        )
    return Task(
        lambda: km.select(grid, km.dataset(x, target=y), **options),
        lambda model: {"means": model.trials["mean"], "best": model.selection_score},
    )


def main(only: str) -> None:
    if only not in NAME:
        return
    local, dask = race({"local": partial(_search, False), "dask": partial(_search, True)}).values()
    difference = (local.figures["means"] - dask.figures["means"]).abs().max()
    table.header(
        f"Dask: {NAME}",
        *("Two local threads", "Two one-thread Dask workers", "Times as long"),
        *("Largest change in a candidate's accuracy", "Best accuracy"),
    )
    ratio = f"{dask.seconds / local.seconds:.2f}"
    table.row(local, dask, ratio, f"{difference:.5f}", dask.figures["best"])
