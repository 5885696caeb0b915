"""In a child forked after polars started its threads, fits work and nothing hangs."""

import datetime
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl
import pytest

import kernml as km

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]

ROWS = 3000
FRAME = pl.DataFrame(
    {
        "x": np.sin(np.arange(ROWS)),
        "k": ["u", None, "01"] * (ROWS // 3),
        "day": [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2), None] * (ROWS // 3),
        "e": [[1.0, 2.0], [3.0, 1.0], None] * (ROWS // 3),
        "dna": ["ACGT", "GGTA"] * (ROWS // 2),
        "y": ["no", "yes"] * (ROWS // 2),
    }
).with_columns(pl.col("k").cast(pl.Categorical))
SEARCH = km.Search(
    [km.chain(km.Impute(), km.OneHot(columns="day"), km.LinearSVM(C=C)) for C in (0.1, 1)], folds=2
)


def in_a_child(function):
    FRAME.lazy().sort("x").collect()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function).get(timeout=60)


def search():
    data = km.dataset(FRAME, target="y")
    model = km.fit(SEARCH, data)
    result = km.cross_validate(model.best, data, folds=2)
    shown = repr(model), repr(result), data.describe(), result.predictions, result.log, model.trials
    return model(FRAME)["prediction"].to_list(), result.scores.accuracy, len(shown)


def views_and_names():
    data = km.dataset(FRAME[:60], target="y", features={"x": "x", "dna": "dna"})
    model = km.fit(km.SVM(kernel=km.Spectrum(k=2).on("dna") + km.Linear().on("x")), data)
    return model(FRAME[:9].to_dicts())["score"].to_list(), len(km.demo_data())


def query():
    km.dataset(FRAME.lazy())


@pytest.mark.parametrize("work", [search, views_and_names])
def test_a_child_gets_the_same_answers(work):
    assert in_a_child(work) == work()


def test_a_query_raises_and_says_what_to_do():
    with pytest.raises(RuntimeError, match=r"dataset: .* forked; .*spawn"):
        in_a_child(query)


def test_a_forking_executor_takes_any_columns():
    data = km.dataset(FRAME.lazy().sort("x"), target="y")
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        spread = km.fit(SEARCH, data, executor=pool)
    assert spread(FRAME).equals(km.fit(SEARCH, data)(FRAME))


@pytest.mark.parametrize(("before", "works"), [("", True), ("pl.Series([2, 1]).sort()", False)])
def test_a_fork_before_the_import_is_seen(before, works):
    script = f"""
import os, polars as pl
{before}
if not os.fork():
    from kernml import forks
    os._exit(forks.polars_has_threads())
print(bool(os.wait()[1]))
"""
    found = subprocess.run([sys.executable, "-c", script], capture_output=True, env=os.environ)
    assert found.stdout.split() == [str(works).encode()]


def fit_on_text():
    km.fit(km.SVM(), km.dataset(FRAME, target="y", features=["x", "k"]))


def test_a_child_is_told_what_text_needs():
    with pytest.raises(ValueError, match=r"'k' holds text .* OneHot"):
        in_a_child(fit_on_text)
