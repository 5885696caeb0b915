"""Numbers and sequences from one polars frame, with a search for the weight of each.

    python examples/two_views.py

The data is generated: active genes tend to be expressed more, and to have a TATA box.
"""

import numpy as np
import polars as pl
import polars.selectors as cs

import kernml as km


def generated_genes(count: int = 600) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    active = rng.random(count) < 0.5
    letters = rng.choice([*"ACGT"], (count, 40))
    for row in np.flatnonzero(rng.random(count) < np.where(active, 0.7, 0.05)):
        letters[row, rng.integers(30) :][:8] = [*"TATAAAAG"]
    return pl.DataFrame(
        {
            "liver": rng.normal(100 + 30 * active, 30),
            "brain": rng.normal(2 + active, 1),
            "promoter": ["".join(row) for row in letters],
            "active": active,
        }
    )


def mixture(share: float) -> km.Learner:
    kernel = share * km.Gaussian().on("expression") + (1 - share) * km.Spectrum(
        k=5
    ).normalized().on("sequence")
    return km.chain(km.Standardize().on("expression"), km.SVM(kernel=kernel))


def main() -> None:
    genes = generated_genes()
    views = {"expression": cs.numeric(), "sequence": "promoter"}
    data = km.dataset(genes, target="active", features=views)

    search = km.Search([mixture(share) for share in (0.1, 0.3, 0.5, 0.7)], metric="roc_auc")
    for name, learner in [("sequence", mixture(0)), ("expression", mixture(1)), ("both", search)]:
        print(f"{name}: AUC {km.cross_validate(learner, data).scores.roc_auc:.3f}")

    # The model finds each view's columns in a plain frame.
    print(genes.head().with_columns(km.expr(km.fit(search, data))))


if __name__ == "__main__":
    main()
