from types import SimpleNamespace

import pytest

import kernml as km
from kernml import progress
from selection.toys import Centroid, blobs


@pytest.fixture
def slow(monkeypatch):
    """Makes a learner that reports a share of its work done, once a minute has seemed to pass."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))

    @km.spec
    class Slow(Centroid):
        done: float

        def tell(self, run):
            for _ in range(2):
                clock.now += 60
                run.report(self.done)
            return ()

    return Slow


def test_a_very_long_fit_names_nystroem_once(slow, capsys):
    km.fit(slow(done=0.001), blobs())
    said = capsys.readouterr().err
    assert said.count("Nystroem") == 1
    assert "another 17 hours" in said


def test_a_callback_gets_the_notice_instead(slow, capsys):
    seen = []
    km.fit(slow(done=0.05), blobs(), progress=seen.append)
    assert "another 19 minutes" in seen[0].notice
    assert not capsys.readouterr().err


def test_short_limited_and_silenced_fits_say_nothing(slow, capsys):
    km.fit(slow(done=0.5), blobs())
    km.fit(slow(done=0.001), blobs(), time_limit=300)
    km.fit(slow(done=0.001), blobs(), progress=False)
    assert not capsys.readouterr().err
