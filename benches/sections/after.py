"""Explanations, permutation tests and several targets beside their peers; how well intervals, sets,
cuts and p-values hold."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from benches import public, table
from benches.timing import CORES, Task, race

BACKGROUND, EXPLAINED, PERMUTATIONS = 50, 2, 1000
NOISE_RUNS = 1000


def _explaining(library: str, count: int) -> Task:
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 57))
    y = x[:, :8].sum(axis=1) + x[:, 8] * x[:, 9] + random.normal(size=len(x)) > 0
    rows, background = x[:count], x[-BACKGROUND:]
    if library == "kernml":
        import kernml as km

        model = km.fit(km.SVM(kernel=km.Gaussian(gamma=1 / 57)), km.dataset(x, target=y))
        run = partial(km.explain, model, rows, background=background)
        run()
        return Task(
            run,
            lambda found: {
                "values": found.to_numpy()[:EXPLAINED, :-2],
                "support": len(model.support),
            },
        )
    import shap
    from sklearn.svm import SVC

    explainer = shap.KernelExplainer(SVC(gamma=1 / 57).fit(x, y).decision_function, background)
    return Task(partial(explainer.shap_values, rows, silent=True), lambda found: {"values": found})


def explanations() -> None:
    ours, theirs = race(
        {it: partial(_explaining, it, EXPLAINED) for it in ("kernml", "shap")}
    ).values()
    error = np.abs(ours.figures["values"] - theirs.figures["values"]).max()
    table.header(
        "explain, on 57 features",
        "Support vectors",
        "Rows",
        "kernml",
        "KernelExplainer",
        "Ratio",
        "Its largest error",
    )
    table.row(
        f"{ours.figures['support']:,}",
        str(EXPLAINED),
        ours,
        theirs,
        theirs.over(ours),
        f"{error:.2g}",
    )


def _permuting(library: str) -> Task:
    x, y = np.random.default_rng(0).normal(size=(200, 10_000)), np.arange(200) % 2

    def ours(count: int) -> Any:
        import kernml as km

        return km.permutation_test(km.SVM(), km.dataset(x, target=y), permutations=count).null

    def theirs(count: int) -> Any:
        from sklearn.model_selection import permutation_test_score
        from sklearn.svm import SVC

        return permutation_test_score(
            SVC(kernel="precomputed"), x @ x.T, y, n_permutations=count, n_jobs=CORES
        )[1]

    run = ours if library == "kernml" else theirs
    run(8)
    return Task(partial(run, PERMUTATIONS), lambda null: {})


def permutations() -> None:
    ours, theirs = race({it: partial(_permuting, it) for it in ("kernml", "scikit-learn")}).values()
    table.header("permutation_test", "Work", "kernml", "scikit-learn", "Ratio")
    table.row(f"{PERMUTATIONS:,} shuffles of 200 x 10,000", ours, theirs, theirs.over(ours))


def false_alarms() -> None:
    import kernml as km

    table.header("permutation_test on noise", "Groups", "Share with p up to 0.05")
    groups = np.arange(60) // 3
    for name in ("None", "With mixed classes", "With one class each"):
        count = 0
        for seed in range(NOISE_RUNS):
            random = np.random.default_rng(seed)
            x, y = random.normal(size=(60, 20)), random.permutation(60) % 2
            if name != "None":
                x += random.normal(size=(20, 20))[groups]
                y = (random.permutation(20) % 2)[groups] if "one" in name else y
            data = km.dataset(x, target=y, groups=None if name == "None" else groups)
            count += (
                km.permutation_test(
                    km.SVM(C=0.01), data, permutations=19, metric="roc_auc", seed=seed
                ).p_value
                <= 0.05
            )
        table.row(name, f"{count / NOISE_RUNS:.1%}")


def _ridge(targets: Any) -> Task:
    import kernml as km

    frame = pl.read_parquet(public.path("tables/meats_three_targets.parquet"))
    features = frame.drop("water", "fat", "protein").columns
    data, ridge = (
        km.dataset(frame, target=targets, features=features),
        km.Ridge(kernel=km.Gaussian()),
    )
    return Task(lambda: [km.fit(ridge, data) for _ in range(100)], lambda _: {})


def targets() -> None:
    one, three = race(
        {"one": partial(_ridge, "fat"), "three": partial(_ridge, ["water", "fat", "protein"])}
    ).values()
    table.header("Several targets", "100 fits of a kernel Ridge", "One target", "Three", "Ratio")
    table.row("meats", one, three, f"{three.seconds / one.seconds:.2f}")


def wrappers() -> None:
    import kernml as km

    table.header(
        "Conformal at 0.9, and Thresholded",
        "Table",
        "Coverage",
        "Balanced accuracy at 0",
        "At the cut",
    )
    covered: dict[bool, list[float]] = {True: [], False: []}
    for path in sorted(public.path("tables").glob("*.*.parquet")):
        is_numbers = ".numbers." in path.name
        train, test = km.split(
            km.dataset(pl.read_parquet(path, n_rows=6000), target="target"),
            test=1 / 3,
            shuffle=False,
        )
        learner = km.chain(km.Prepare(), (km.SVR if is_numbers else km.SVM)(kernel=km.Gaussian()))
        covered[is_numbers].append(
            km.evaluate(km.fit(km.Conformal(learner), train), test).scores.coverage
        )
        cells = ["", ""]
        if not is_numbers and len(train.classes) == 2:
            model = km.fit(km.Thresholded(learner), train)
            cells = [
                f"{km.evaluate(it, test).scores.balanced_accuracy:.3f}"
                for it in (model.model, model)
            ]
        table.row(path.name.partition(".")[0], f"{covered[is_numbers][-1]:.3f}", *cells)
    for is_numbers, found in covered.items():
        table.row(
            f"Mean of {'numbers' if is_numbers else 'classes'}", f"{np.mean(found):.3f}", "", ""
        )


def main(only: str) -> None:
    for part in (explanations, permutations, targets, wrappers, false_alarms):
        if only in part.__name__:
            part()
