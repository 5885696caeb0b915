"""AutoSVM and AutoSVR on raw tables beside gradient boosting; Words beside TfidfVectorizer."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from benches import public, table
from benches.timing import CORES, Task, Timing, race

FIRST_ROWS = 3000
LIBRARIES = ("kernml", "CatBoost", "HistGradientBoosting")

Job = Callable[[pl.DataFrame, pl.DataFrame, bool], Any]
"""From training and test rows to predicted numbers, or the sorted classes' probabilities."""


def _thirds(frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The files' rows are shuffled already."""
    return frame[: len(frame) * 2 // 3], frame[len(frame) * 2 // 3 :]


def _kernml(train: pl.DataFrame, test: pl.DataFrame, is_regression: bool) -> Any:
    import kernml as km

    learner = km.AutoSVR() if is_regression else km.AutoSVM()
    found = km.fit(learner, km.dataset(train, target="target"))(test)
    return found.select("prediction" if is_regression else "^probability_.*$").to_numpy()


def _predicted(model: Any, rows: Any, is_regression: bool) -> Any:
    return model.predict(rows) if is_regression else model.predict_proba(rows)


def _catboost(train: pl.DataFrame, test: pl.DataFrame, is_regression: bool) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    texts = train.drop("target").select(pl.col(pl.String)).columns
    x, new = (
        it.drop("target").with_columns(pl.col(texts).fill_null("(null)")).to_pandas()
        for it in (train, test)
    )
    kind = CatBoostRegressor if is_regression else CatBoostClassifier
    model = kind(cat_features=texts, thread_count=CORES, verbose=0, allow_writing_files=False)
    return _predicted(model.fit(x, train["target"].to_numpy()), new, is_regression)


def _histogram(train: pl.DataFrame, test: pl.DataFrame, is_regression: bool) -> Any:
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OrdinalEncoder

    texts = train.drop("target").select(pl.col(pl.String)).columns
    # It takes at most 255 categories a column.
    codes = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=254
    )
    kind = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    model = make_pipeline(
        make_column_transformer((codes, texts), remainder="passthrough"),
        kind(categorical_features=[*range(len(texts))] or None, random_state=0),
    )
    x, new = (it.drop("target").to_pandas() for it in (train, test))
    return _predicted(model.fit(x, train["target"].to_numpy()), new, is_regression)


JOBS: dict[str, Job] = dict(zip(LIBRARIES, (_kernml, _catboost, _histogram), strict=True))


def _task(library: str, file: str, rows: int | None) -> Task:
    from sklearn.metrics import log_loss, r2_score, roc_auc_score

    train, test = _thirds(pl.read_parquet(public.path(f"tables/{file}"), n_rows=rows))
    is_regression, truth = ".numbers." in file, test["target"].to_numpy()
    classes = np.unique(train["target"].to_numpy())

    def check(found: Any) -> dict[str, Any]:
        if is_regression:
            return {"score": r2_score(truth, found)}
        loss = {"loss": log_loss(truth, found, labels=classes)}
        if len(classes) == 2:
            return {"score": roc_auc_score(truth == classes[1], found[:, 1]), **loss}
        return {"score": np.mean(classes[found.argmax(axis=1)] == truth), **loss}

    # So that no import is timed.
    small = pl.DataFrame({"x": range(20), "c": ["a", "b"] * 10, "target": [0, 1] * 10})
    JOBS[library](small, small, is_regression)
    return Task(partial(JOBS[library], train, test, is_regression), check)


def beside_boosting(title: str, rows: int | None, only: str) -> None:
    files = sorted(path.name for path in public.path("tables").glob("*.*.parquet"))
    columns = ("Score", "CatBoost", "HGB", "Log loss", "CatBoost", "HGB", "Seconds", "CatBoost")
    table.header(title, "Table", "Training rows", *columns, "HGB")
    found: list[list[Timing]] = []
    for file in (file for file in files if only in f"{title} {file}"):
        contenders = {library: partial(_task, library, file, rows) for library in LIBRARIES}
        found.append([*race(contenders).values()])
        count = len(_thirds(pl.read_parquet(public.path(f"tables/{file}"), n_rows=rows))[0])
        figures = (it.figures.get(name) for name in ("score", "loss") for it in found[-1])
        cells = ("" if figure is None else f"{figure:.3f}" for figure in figures)
        table.row(file.partition(".")[0], f"{count:,}", *cells, *found[-1])
    if not found:
        return
    libraries = [*zip(*found, strict=True)]
    means = (
        statistics.fmean([it.figures[name] for it in own if name in it.figures] or [np.nan])
        for name in ("score", "loss")
        for own in libraries
    )
    totals = (f"{sum(it.seconds for it in own):.1f}" for own in libraries)
    table.row("Mean, and total seconds", "", *(f"{mean:.4f}" for mean in means), *totals)
    leads = np.array([ours.figures["score"] - theirs.figures["score"] for ours, theirs, _ in found])
    slowest = max(ours.seconds / theirs.seconds for ours, theirs, _ in found)
    print(
        f"\nAhead of CatBoost on {(leads > 0).sum()} of {len(leads)}: by {leads.mean():+.4f} on "
        f"average, {np.median(leads):+.4f} at the median and {leads.min():+.4f} at worst; in at "
        f"most {slowest:.1f} times its time."
    )


def _titles(library: str, copies: int) -> Task:
    frame = pl.read_parquet(public.path("tables/tate_text.parquet")).drop_nulls("medium")
    frame = frame.select("title", target=pl.col("medium").str.contains("paper"))
    train, test = (
        pl.concat([it] * copies) for it in _thirds(frame.sample(fraction=1, shuffle=True, seed=0))
    )

    def ours() -> Any:
        import kernml as km

        model = km.fit(km.chain(km.Words(), km.LinearSVM()), km.dataset(train, target="target"))
        return model(test)["prediction"].to_numpy()

    def theirs() -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.pipeline import make_pipeline
        from sklearn.svm import LinearSVC

        model = make_pipeline(TfidfVectorizer(), LinearSVC())
        return model.fit(titles[0], train["target"].to_numpy()).predict(titles[1])

    titles = [it["title"].fill_null("").to_list() for it in (train, test)]
    run = ours if library == "kernml" else theirs
    run()
    return Task(run, lambda found: {"accuracy": np.mean(found == test["target"].to_numpy())})


def words() -> None:
    columns = ("kernml", "scikit-learn", "Ratio", "kernml accuracy", "scikit-learn accuracy")
    table.header("Words and LinearSVM, from raw titles to predictions", "Data", *columns)
    for name, copies in (("tate_text", 1), ("The same, 50 times over", 50)):
        contenders = {it: partial(_titles, it, copies) for it in ("kernml", "scikit-learn")}
        ours, theirs = race(contenders).values()
        accuracies = (f"{it.figures['accuracy']:.2%}" for it in (ours, theirs))
        table.row(name, ours, theirs, theirs.over(ours), *accuracies)


def main(only: str) -> None:
    beside_boosting(f"The first {FIRST_ROWS:,} rows of each table", FIRST_ROWS, only)
    beside_boosting("The whole tables", None, only)
    if only in "words":
        words()
