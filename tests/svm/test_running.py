"""Ctrl-C, time limits, progress, warm starts, forks, threads and memory."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import kernml as km

SPEC = km.SVM(C=10, kernel=km.Gaussian(gamma=0.5))


def noise(rows, classes=2, width=6):
    random = np.random.default_rng(0)
    return km.dataset(random.normal(size=(rows, width)), target=random.integers(0, classes, rows))


def script(text, **environment):
    command = [sys.executable, "-c", textwrap.dedent(text)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def endless_prediction():
    model = km.fit(km.OneClassSVM(nu=1, kernel=km.Gaussian()), noise(20_000))
    rows = noise(2_000_000)
    return lambda **options: km.predict(model, rows, **options)


def endless(verb, spec):
    data = noise(200_000)
    return lambda **options: verb(spec, data, **options)


@pytest.mark.parametrize(
    "prepare",
    [lambda: endless(km.fit, SPEC), lambda: endless(km.select, [SPEC]), endless_prediction],
)
def test_ctrl_c_stops_the_work_and_the_next_call_runs(prepare):
    call, fractions = prepare(), []
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        call(progress=lambda progress: fractions.append(progress.fraction))
    assert max(fractions, default=0) < 0.9
    assert km.fit(SPEC, noise(500)).convergence.converged


def test_a_time_limit_gives_a_model_to_resume_from():
    data = noise(1500)
    with pytest.warns(km.ConvergenceWarning, match="time limit"):
        early = km.fit(SPEC, data, time_limit=0)
    assert early.convergence.stop == "time_limit"
    assert len(early(data)) == 1500
    resumed = km.fit(SPEC, data, start=early)
    assert resumed.convergence.objective == pytest.approx(km.fit(SPEC, data).convergence.objective)


def test_pairs_that_had_no_turn_are_tied_and_can_be_saved_and_resumed(tmp_path):
    spec, data = km.NuSVM(nu=0.9, kernel=km.Gaussian(gamma=0.5)), noise(900, 3)
    with pytest.warns(km.ConvergenceWarning, match="time limit"):
        early = km.fit(spec, data, time_limit=0)
    assert [member.convergence.stop for member in early.members] == ["time_limit"] * 3
    assert (early(data).select("^score_.*$").to_numpy() == 1).all()
    km.save(early, tmp_path / "early.km")
    assert km.load(tmp_path / "early.km") == early
    assert km.fit(spec, data, start=early) == km.fit(spec, data)


@pytest.mark.parametrize("spec", [km.SVM(tol=1e-6), km.StructuredSVM(km.structures.Multiclass())])
def test_unused_sparse_columns_change_no_score(spec):
    x = sparse.random_array((600, 50), density=0.2, format="csr", rng=0)
    wide = sparse.csr_array((x.data, x.indices * 100_000, x.indptr), shape=(600, 10**7))
    target = x[:, :3].toarray().argmax(axis=1)
    narrow, vast = (km.fit(spec, km.dataset(it, target=target))(it) for it in (x, wide))
    scores = [frame.select("^score_.*$").to_numpy() for frame in (narrow, vast)]
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)


@pytest.mark.parametrize("kind", [km.SVM, km.NuSVM, km.SVR, km.NuSVR, km.OneClassSVM])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_warm_start_saves_iterations_and_suits_any_rows(kind, classes):
    spec, data = kind(kernel=km.Gaussian(gamma=0.5)), noise(600, classes)
    cold = km.fit(spec, data)
    assert km.fit(spec, data, start=cold).convergence.iterations < cold.convergence.iterations / 4
    other = data.take(np.arange(599, 200, -1))
    objective = km.fit(spec, other, start=cold).convergence.objective
    assert objective == pytest.approx(km.fit(spec, other).convergence.objective, rel=1e-3)


def test_a_start_of_another_task_is_refused():
    with pytest.raises(TypeError, match="start must be"):
        km.fit(SPEC, noise(20), start=km.fit(km.SVR(), noise(20)))


def test_progress_rises_to_one():
    seen = []
    km.fit(SPEC, noise(5000), progress=lambda progress: seen.append(progress.fraction))
    assert seen == sorted(seen) and seen[-1] == 1


def test_eight_threads_at_once_give_the_serial_bits():
    data = noise(1200)
    with ThreadPoolExecutor(8) as pool:
        models = list(pool.map(lambda _: km.fit(SPEC, data), range(8)))
    assert models == [km.fit(SPEC, data, threads=1)] * 8


SET_UP = """
    import os, numpy as np, kernml as km
    random = np.random.default_rng(0)
    def noise(rows, width):
        return km.dataset(random.normal(size=(rows, width)), target=random.integers(0, 2, rows))
    def status_mb(field):
        lines = (line for line in open("/proc/self/status") if field in line)
        return int(next(lines).split()[1]) / 1024
    def peak_mb(work):
        open("/proc/self/clear_refs", "w").write("5")
        before = status_mb("VmRSS")
        work()
        return status_mb("VmHWM") - before
    spec = km.SVM(kernel=km.Gaussian(gamma=0.02))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_fits_the_same_bits():
    program = """
    data = noise(3000, 6)
    model = km.fit(spec, data, threads=2)
    if os.fork() == 0:
        os._exit(int(km.fit(spec, data, threads=2) != model))
    print(os.wait()[1])
    """
    assert script(SET_UP + program) == "0\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_keeps_to_its_budget():
    program = """
    model, rows = km.fit(spec, noise(2000, 20)), noise(200_000, 20)
    tiny, wide = noise(30, 4), noise(6000, 80)
    km.predict(km.fit(spec, tiny), tiny)
    print(peak_mb(lambda: km.predict(model, rows)))
    print(peak_mb(lambda: [km.predict(km.fit(spec, tiny), tiny).height for _ in range(1000)]))
    print(peak_mb(lambda: km.fit(spec, wide, memory_mb=30)))
    many = noise(600, 4).with_target(np.arange(600) % 40)
    grid = [km.SVM(C=C / 9, kernel=km.Gaussian(gamma=g)) for C in range(1, 9) for g in (1, 2, 3)]
    print(peak_mb(lambda: km.select(grid, many, memory_mb=30)))
    """
    prediction, small_fits, bounded_fit, search = map(float, script(SET_UP + program).split())
    assert prediction < 80
    assert small_fits < 10
    assert bounded_fit < 30 + 15
    assert search < 30 + 30


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_array_of_bytes_is_predicted_without_a_whole_copy():
    program = """
    pixels = random.integers(0, 256, (100_000, 800), np.uint8)
    data = km.dataset(pixels[:100], target=np.arange(100) % 2)
    smooth = km.SVM(kernel=km.Gaussian())
    for learner in km.Logistic(), smooth, km.chain(km.Normalize(), smooth), km.KNN():
        model = km.fit(learner, data)
        print(peak_mb(lambda: model(pixels, threads=2)))
    """
    assert max(map(float, script(SET_UP + program).split())) < 100


@pytest.mark.parametrize("level", ["portable", "avx2"])
def test_lower_instruction_sets_reach_the_same_optimum(level):
    program = """
    print(km.fit(km.SVM(C=100, kernel=km.Gaussian()), km.demo_data()).convergence.objective)
    """
    expected = km.fit(km.SVM(C=100, kernel=km.Gaussian()), km.demo_data()).convergence.objective
    assert float(script(SET_UP + program, KERNML_SIMD=level)) == pytest.approx(expected, rel=1e-6)
