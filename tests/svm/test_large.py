"""Fits large enough to store their matrix, to sample violators, and to estimate their rounding."""

import numpy as np
import pytest

import kernml as km
import kkt
from kernml.kernels.base import Sides
from kernml.learners.svm import demand
from kernml.learners.svm.requests import KernelValues
from kernml.run import Run, running


def embeddings(rows=3200, width=160, noise=0.7):
    random = np.random.default_rng(1)
    z = random.normal(size=(rows, 12))
    x = np.tanh(z @ random.normal(size=(12, width)) / 3) + 0.3 * random.normal(size=(rows, width))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    return x.astype(np.float32), z[:, 0] + noise * random.normal(size=rows)


def violation(model, data, C):
    fitted = km.gram(model.kernel, data, data.take(model.support)) @ model.coefficients
    return kkt.classifier_violation(model, fitted, 2.0 * data.target - 1, np.full(len(data), C))


def labelled(x, is_positive):
    return km.dataset(x, target=is_positive.astype(int), positive=1)


@pytest.mark.parametrize("memory_mb", [None, 20])
@pytest.mark.parametrize("C", [3, 300])
def test_embeddings_are_certified_with_the_same_bits_on_any_threads(C, memory_mb):
    x, value = embeddings()
    data, spec = labelled(x, value > 0), km.SVM(C=C, kernel=km.Gaussian(gamma=2))
    models = [km.fit(spec, data, threads=count, memory_mb=memory_mb) for count in (1, 3)]
    assert models[0] == models[1]
    assert violation(models[0], data, C) <= 1.5e-3


@pytest.mark.parametrize("shift", [0, 5])
def test_f32_rows_give_the_model_of_their_f64_values(shift):
    x, value = embeddings(700)
    spec = km.SVR(kernel=km.Gaussian(gamma=1))
    narrow, wide = (
        km.fit(spec, km.dataset((x + shift).astype(kind), target=value)) for kind in ("f4", "f8")
    )
    np.testing.assert_array_equal(narrow.coefficients, wide.coefficients)


@pytest.mark.parametrize("copies", [20, 300])
def test_copies_of_rows_whose_errors_add_up_are_certified(copies):
    x, value = embeddings(1500)
    x[:copies], value[:copies] = x[0], 1
    x[copies : 2 * copies], value[copies : 2 * copies] = x[0] + 1e-3 * x[-1], -1
    data = labelled(x, value > 0)
    assert violation(km.fit(km.SVM(C=100, kernel=km.Gaussian(gamma=3)), data), data, 100) <= 1.5e-3


@pytest.mark.parametrize("kernel", [km.Gaussian(gamma=0.3), km.Laplacian(gamma=0.2)])
def test_many_noisy_rows_of_few_features_are_certified(kernel):
    random = np.random.default_rng(0)
    x = random.normal(size=(6500, 5))
    data = labelled(x, x[:, 0] * x[:, 1] + random.normal(size=6500) > 0)
    models = [km.fit(km.SVM(kernel=kernel), data, threads=count) for count in (1, 3)]
    assert models[0] == models[1]
    assert violation(models[0], data, 1) <= 1.5e-3


@pytest.mark.parametrize("noise", [0, 3])
def test_pilot_fits_tell_the_share_of_support_vectors(noise):
    x, value = embeddings(4000, noise=noise)
    data, spec = labelled(x, value > 0), km.SVM(C=10, kernel=km.Gaussian(gamma=0.3))
    with running("test") as run:
        source = spec.kernel.source(Sides(data.rows, None, run))
        values = KernelValues(source, np.ones(len(x)))
        passes = demand.measured([spec.request(spec.kernel, spec.examples(data))], values, run)
    share = len(km.fit(spec, data).support) / len(x)
    assert share < passes < 2 * share


def test_one_against_the_rest_in_step_gives_each_member_alone():
    x, value = embeddings(900)
    classes = np.digitize(value, [-0.5, 0.5])
    spec = km.SVM(C=3, kernel=km.Gaussian(gamma=1), tol=1e-5)
    model = km.fit(km.OneVsRest(spec), km.dataset(x, target=classes))
    for label, member in enumerate(model.members):
        alone = km.fit(spec, labelled(x, classes == label))
        scores = [km.predict(it, x)["score"] for it in (member, alone)]
        np.testing.assert_allclose(*scores, atol=1e-4)


def test_a_rare_row_that_f32_cannot_score_gets_f64():
    """A sample of the rows would miss it: it alone lies near the large coefficients."""
    random = np.random.default_rng(0)
    x, target = 30 + 10 * random.normal(size=(600, 20)), random.integers(0, 2, 600)
    x[:40] = 0.02 * random.normal(size=(40, 20))
    kernel = km.Gaussian(gamma=0.01).normalized()
    model = km.fit(km.SVM(C=1e5, kernel=kernel), labelled(x, target))
    new = 30 + 10 * random.normal(size=(3000, 20))
    new[1] = 0.02 * random.normal(size=20)
    exact = km.gram(kernel, km.dataset(new), km.dataset(x[model.support])) @ model.coefficients
    errors = km.predict(model, new)["score"].to_numpy() - exact - model.intercept
    assert np.abs(errors).max() <= 2.5e-4


def test_the_names_of_classes_change_no_bit_of_a_fit_on_a_stored_matrix():
    x, value = embeddings(noise=3)
    spec = km.SVM(C=3, kernel=km.Gaussian(gamma=2))
    first, second = (km.fit(spec, labelled(x, side)) for side in (value > 0, value <= 0))
    np.testing.assert_array_equal(first.coefficients, -second.coefficients)


def test_time_that_is_kept_back_is_at_most_half():
    with running("test", time_limit=1000) as run:
        assert run.deadline - run.keeping_back(3).deadline == pytest.approx(3, abs=0.1)
        assert 450 <= run.deadline - run.keeping_back(1e21).deadline <= 500
    with running("test") as run:
        assert run.keeping_back(1).deadline is None


def test_folds_keep_time_back_for_their_scores_and_a_fit_keeps_none(monkeypatch):
    kept, keeping_back = [], Run.keeping_back
    monkeypatch.setattr(Run, "keeping_back", lambda *it: kept.append(it[1]) or keeping_back(*it))
    x, value = embeddings(300)
    data, spec = labelled(x, value > 0), km.SVM(kernel=km.Gaussian(gamma=1))
    km.fit(spec, data, time_limit=1000)
    assert kept == [0]
    km.cross_validate(spec, data, time_limit=1000)
    assert kept[-1] > 0
