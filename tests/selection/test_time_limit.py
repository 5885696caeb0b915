"""How a time limit is shared out, on a clock that only the learners move."""

import types

import numpy as np
import pytest

import kernml as km
from kernml import run as runs
from selection.toys import FITS, Centroid, blobs

CLOCK = [0.0]
DEADLINES = []


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    CLOCK[0] = 0.0
    DEADLINES.clear()
    FITS.clear()
    monkeypatch.setattr(runs, "time", types.SimpleNamespace(monotonic=lambda: CLOCK[0]))


@km.spec
class Slow(Centroid):
    """Has no answer until it has worked for `seconds`."""

    seconds: int = 0
    together: bool = False

    def family(self):
        return self.together or id(self)

    def tell(self, run):
        DEADLINES.append(run.deadline)
        for _ in range(self.seconds):
            CLOCK[0] += 1
            run.check()
        return ()


def test_a_trial_that_times_out_leaves_the_winner_its_time():
    grid = [Slow(seconds=2), Slow(seconds=1000), Slow()]
    with pytest.warns(km.ConvergenceWarning, match="time limit"):
        model = km.select(grid, blobs(), time_limit=100)
    assert model.best == grid[0]
    assert model.tried.stops == ("converged", "time_limit", "time_limit")
    assert (DEADLINES[0], DEADLINES[-1]) == (80, 100)
    assert CLOCK[0] < 100


def test_a_last_fit_that_passes_the_cutoff_names_the_winner():
    with pytest.raises(TimeoutError, match=r"had chosen Slow\(seconds=40\)"):
        km.select([Slow(seconds=40)], blobs(), folds=2, time_limit=100)
    assert CLOCK[0] == 101


def test_a_slow_candidate_leaves_those_that_share_its_transforms_their_time():
    grid = [km.chain(km.Standardize(), Slow(seconds=seconds)) for seconds in (2, 1000)]
    with pytest.warns(km.ConvergenceWarning, match="time limit"):
        model = km.select(grid, blobs(), time_limit=100)
    assert model.tried.stops == ("converged", "time_limit")
    assert "1 candidate got no score within the time limit" in repr(model)


def test_a_family_that_timed_out_is_not_retried():
    grid = [Slow(seconds=1000, together=True, shrink=shrink) for shrink in (0, 0.1, 0.2)]
    with pytest.raises(TimeoutError):
        km.select(grid, blobs(), time_limit=100)
    assert len(FITS) == 1


def test_each_outer_fold_of_a_nested_search_has_its_share():
    search = km.Search([Slow()], folds=km.LeaveOneOut())
    km.cross_validate(search, blobs(12), folds=3, time_limit=100)
    assert DEADLINES[0] == pytest.approx(90 * 0.8 / 3)


@pytest.mark.parametrize(
    ("learner", "first", "last"),
    [
        (km.Calibrated(Slow()), 50, 90),
        (km.OneVsOne(Slow()), 90, 90),
        (km.chain(km.Scores(Slow()), Slow()), 40, 100),
    ],
)
def test_earlier_fits_leave_time_for_later_ones(learner, first, last):
    km.fit(learner, blobs(classes=3), time_limit=100)
    assert (DEADLINES[0], DEADLINES[-1]) == pytest.approx((first, last))


def test_leave_one_out_stops_at_the_cutoff():
    with pytest.raises(TimeoutError):
        km.cross_validate(Slow(seconds=1), blobs(100_000), folds=km.LeaveOneOut(), time_limit=3)
    assert len(FITS) == 4


def test_an_automatic_search_fits_the_best_so_far(monkeypatch):
    from kernml.meta.auto import tuning

    climb = tuning.Tuning.climb

    def late(self, *given):
        CLOCK[0] = 55
        climb(self, *given)

    monkeypatch.setattr(tuning.Tuning, "climb", late)
    with pytest.warns(km.ConvergenceWarning):
        model = km.fit(km.AutoSVM(), blobs(600), time_limit=100)
    assert model.selection_score > 0.5 and model.trials["error"].str.contains("time_limit").any()
    assert model.model.convergence.converged


def test_apply_stops_between_batches(monkeypatch):
    from kernml.transforms import apply

    def slow_square(x):
        CLOCK[0] += 1
        return x**2

    monkeypatch.setattr(apply, "_NUMBERS_PER_BATCH", 30)
    fitted = km.fit(km.Apply(slow_square), data := blobs())
    assert np.array_equal(fitted(data, time_limit=100).to_numpy(), data.to_numpy() ** 2)
    with pytest.raises(TimeoutError):
        fitted(data, time_limit=2)


@pytest.mark.parametrize("suffix", ["svm", "csv", "fasta"])
def test_a_write_that_times_out_leaves_the_old_file(suffix, tmp_path, monkeypatch):
    data = km.sequences(["ACGT"] * 3) if suffix == "fasta" else blobs()
    (path := tmp_path / f"rows.{suffix}").write_text("old")
    monkeypatch.setattr(runs, "GRACE_SECONDS", 0)
    with pytest.raises(TimeoutError):
        km.write(data, path, time_limit=0)
    assert [it.read_text() for it in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("seconds", "deadline"), [(0, 100), (10, 90), (1000, 50)])
def test_a_solver_keeps_time_back_for_its_last_passes(seconds, deadline):
    with runs.running("fit", time_limit=100) as run:
        assert run.keeping_back(seconds).deadline == deadline
        assert run.keeping_back(seconds).cutoff == run.cutoff
