"""Learners and transforms written as a user would write them, which tell what was asked of them."""

import os
import time
from pathlib import Path

import numpy as np

import kernml as km

FITS = []
"""Each fit in this process: the spec, and the ids of its rows."""


def blobs(rows=60, classes=2, seed=0, **columns):
    random = np.random.default_rng(seed)
    target = random.permutation(rows) % classes
    x = random.normal(size=(rows, 3)) + target[:, None] * [1.0, 0.5, 0.0] + 3
    return km.dataset(x, **{"target": target, "ids": np.arange(rows), **columns})


@km.record
class CentroidModel(km.Model):
    classes: object
    centres: np.ndarray
    told: tuple = ()
    task = "classification"

    def outputs(self, data, run):
        score = -((data.to_numpy()[:, None] - self.centres) ** 2).sum(axis=2)
        if len(self.classes) == 2:
            positive = self.classes.positive_code
            score = score[:, positive] - score[:, 1 - positive]
        return km.Outputs.from_scores(self.classes, score)

    def facts(self):
        return dict(self.told)


@km.spec
class Centroid(km.Learner):
    shrink: float = 0.0
    fails_without: int | None = None
    """The id of a row that it must be trained on."""
    task = "classification"

    def fit(self, data, run, start=None):
        FITS.append((self, data.ids))
        if self.fails_without is not None and self.fails_without not in data.ids:
            raise ArithmeticError(f"no row {self.fails_without}") from KeyError("the cause")
        labels, x, weights = data.labels("Centroid"), data.to_numpy(), data.row_weights("Centroid")
        centres = [
            np.average(x, axis=0, weights=weights * (labels.codes == code))
            for code in range(len(labels.classes))
        ]
        centres = np.array(centres) * (1 - self.shrink)
        return CentroidModel(classes=labels.classes, centres=centres, told=self.tell(run))

    def tell(self, run):
        return ()


@km.spec
class Telling(Centroid):
    def tell(self, run):
        return (("process", os.getpid()), ("threads", run.threads), ("memory_mb", run.memory_mb))


@km.spec
class Waiting(Centroid):
    """Notes its process in `folder` while it works, which is until a file "go" is there."""

    folder: str

    def tell(self, run):
        busy = Path(self.folder, f"busy-{os.getpid()}")
        busy.touch()
        try:
            while not Path(self.folder, "go").exists():
                run.report(0.0)
                time.sleep(0.01)
        finally:
            busy.unlink(missing_ok=True)
        return ()


@km.spec
class Crashing(Centroid):
    """Ends any process but `home`."""

    home: int

    def tell(self, run):
        if os.getpid() != self.home:
            os._exit(1)
        return ()


@km.spec
class Swept(Centroid):
    """Shares a sweep, and notes each call of it."""

    def family(self):
        return "swept"

    def strand(self):
        return self.shrink

    @classmethod
    def sweep(cls, learners, data, splits, run, keep_models):
        FITS.append(("sweep", (len(learners), len(splits))))
        return super().sweep(learners, data, splits, run, keep_models)


@km.record
class Shifted(km.FittedTransform):
    by: np.ndarray

    def apply(self, data, run):
        return data.with_rows(km.dataset(data.to_numpy() - self.by).rows)

    def facts(self):
        return {"shift": float(self.by[0])}


@km.spec
class Centre(km.Transform):
    share: float = 1.0

    def fit(self, data, run, start=None):
        FITS.append((self, data.ids))
        return Shifted(by=self.share * data.to_numpy().mean(axis=0))


def fits_of(kind):
    return [ids for spec, ids in FITS if isinstance(spec, kind)]


def sweeps():
    return [shape for spec, shape in FITS if spec == "sweep"]
