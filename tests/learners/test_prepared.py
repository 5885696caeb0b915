"""A model's prepared form: the same answers from every kind of rows, and no part of its value."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import kernml as km
from kernml.data import in_place

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 200, (240, 20)).astype(np.float64)
NEW = RANDOM.integers(0, 200, (70, 20)).astype(np.float64)
NAMES = [f"x{at}" for at in range(20)]
VALUE = (X[:, 0] - X[:, 1]) / 100
TWO, SEVEN = np.where(VALUE > 0, "yes", "no"), np.arange(240) % 7 * 3
SMOOTH = km.Gaussian()

LEARNERS = [
    (km.SVM(kernel=SMOOTH), TWO),
    (km.SVM(kernel=SMOOTH), SEVEN),
    (km.SVM(kernel=km.Laplacian()), SEVEN % 4),
    (km.SVM(kernel=km.Linear(), C=1e-4), SEVEN),
    (km.SVR(kernel=km.Polynomial(gamma=1e-6)), VALUE),
    (km.OneClassSVM(), None),
    (km.Logistic(), TWO),
    (km.Logistic(), SEVEN),
    (km.Ridge(), VALUE),
    (km.RidgeClassifier(kernel=SMOOTH), SEVEN),
    (km.OneVsRest(km.RidgeClassifier()), SEVEN),
    (km.OneVsOne(km.Logistic()), SEVEN),
    (km.chain(km.Standardize(), km.Logistic()), TWO),
    (km.chain(km.Rescale(), km.Filter(keep=6), km.SVM(kernel=SMOOTH)), TWO),
    (km.chain(km.Standardize(), km.PCA(components=5, whiten=True), km.SVM(kernel=SMOOTH)), SEVEN),
    (km.chain(km.Normalize(), km.PCA(components=9), km.Filter(keep=4), km.LinearSVM()), TWO),
    (km.Search([km.Logistic(C=1), km.Logistic(C=2)], folds=2), TWO),
]


def frame(x):
    return pl.DataFrame(x, NAMES, orient="row")


@pytest.fixture(scope="module", params=LEARNERS, ids=lambda it: repr(it[0]))
def model(request):
    learner, target = request.param
    return km.fit(learner, km.dataset(frame(X), target=target))


def assert_near(found, wanted, tolerance=1e-9):
    assert found.schema == wanted.schema
    for name, kind in wanted.schema.items():
        if kind == pl.Float64:
            np.testing.assert_allclose(found[name], wanted[name], atol=tolerance, rtol=0)
        else:
            assert found[name].equals(wanted[name])


def test_every_form_of_the_rows_gives_the_same_bits(model):
    wanted, table = model(NEW), frame(NEW)
    forms = [
        *(NEW.astype(kind) for kind in ("f4", "u1", "i8", "f2", ">f8")),
        np.asfortranarray(NEW),
        np.hstack([NEW, NEW])[:, :20],
        NEW.tolist(),
        km.dataset(NEW),
        km.dataset(table),
        table,
        table.cast(pl.UInt8),
        table.cast(pl.String),
        table.select(pl.lit("text").alias("other"), *NAMES[::-1]),
        pl.concat([table[:9], table[9:]], rechunk=False),
        table.to_dicts(),
        pd.DataFrame(NEW, columns=NAMES)[NAMES[::-1]],
    ]
    for rows in forms:
        assert model(rows).equals(wanted)
    for row in (NEW[5:6], table[5], table.row(5, named=True)):
        assert model(row).equals(wanted[5])
    assert_near(model(scipy.sparse.csr_array(NEW)), wanted)
    for column in wanted.columns[:2]:
        assert table.select(km.expr(model, column=column))[column].equals(wanted[column])
    assert model(NEW[:0]).equals(wanted[:0]) and model(table[:0]).schema == wanted.schema


def test_it_is_no_part_of_equality_pickles_or_files(model, tmp_path):
    fresh = pickle.loads(before := pickle.dumps(model))
    wanted = model(NEW)
    assert model == fresh and len(pickle.dumps(model)) == len(before)
    km.save(model, tmp_path / "model.kernml")
    assert fresh(NEW).equals(wanted) and km.load(tmp_path / "model.kernml")(NEW).equals(wanted)


def test_threads_may_share_a_model_from_its_first_use(model):
    wanted, fresh = model(NEW), pickle.loads(pickle.dumps(model))
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda row: fresh(NEW[row : row + 1]), range(len(NEW))))
    assert pl.concat(found).equals(wanted)


def test_batches_change_no_answer_and_errors_name_the_callers_row(model, monkeypatch):
    wanted, table = model(NEW), frame(NEW)
    monkeypatch.setattr(in_place, "_BATCH_VALUES", 200)
    monkeypatch.setattr(in_place, "_LEAST_BATCH", 1)
    for rows in (NEW.astype("f2"), table.cast(pl.String), pd.DataFrame(NEW, columns=NAMES)):
        assert model(rows).equals(wanted)
    broken = NEW.copy()
    broken[[47, 60]] = np.nan
    for rows in (broken, frame(broken), frame(broken).fill_nan(None)):
        with pytest.raises(ValueError, match="row 47 of"):
            model(rows)
    found = frame(broken).select(km.expr(model))["prediction"]
    assert found.equals(wanted["prediction"].clone().scatter([47, 60], None))


@pytest.mark.parametrize("origin", [0, 1e9])
@pytest.mark.parametrize("last", [km.Ridge(), km.SVR(kernel=SMOOTH)], ids=repr)
@pytest.mark.parametrize(
    "steps",
    [
        (km.Standardize(),),
        (km.Rescale(low=2, high=5), km.Standardize()),
        (km.RandomFeatures(keep=9), km.PCA(components=4)),
        (km.Standardize(), km.RandomFeatures(keep=9), km.RandomFeatures(keep=5), km.PCA()),
        (km.PCA(components=9), km.Rescale(), km.PCA(components=3, whiten=True)),
    ],
    ids=repr,
)
def test_folded_steps_give_what_they_give_in_turn(steps, last, origin):
    x, new = (np.where(np.arange(20) == 3, 7.0, it) + origin for it in (X, NEW))
    model = km.fit(km.chain(*steps, last), km.dataset(x, target=VALUE))
    rows = new
    for step in model.steps[:-1]:
        rows = step(rows)
    assert model._predictor is not None
    assert_near(model(new), model.final(rows), 1e-11)


@pytest.mark.parametrize("kernel", [SMOOTH, SMOOTH + km.Laplacian(), km.Linear() / 1e5], ids=repr)
def test_many_classes_vote_as_their_members_do(kernel):
    model = km.fit(km.SVM(kernel=kernel), km.dataset(X, target=np.arange(240) % 40))
    votes = np.zeros((len(NEW), 40))
    for member in model.members:
        np.add.at(votes, (np.arange(len(NEW)), member(NEW)["prediction"].to_numpy()), 1)
    assert np.array_equal(model(NEW).drop("prediction").to_numpy().round(), votes)


@pytest.mark.parametrize("count", [1, 2, 30])
def test_a_wide_frame_of_few_rows_has_every_column(count):
    model = km.fit(km.Logistic(), km.dataset(X, target=np.arange(240) % 120))
    assert model(NEW[:count]).equals(model(NEW)[:count])


def test_embeddings_are_read_where_they_lie():
    def rows(x):
        return pl.DataFrame({"first": x[:, 0], "e": x[:, 1:].astype(np.float32)})

    model = km.fit(km.Logistic(), km.dataset(rows(X), target=TWO))
    assert model._predictor.frame(rows(NEW), km.Run(1, 100)).equals(model(NEW))
    with pytest.raises(ValueError, match="must have 19 numbers"):
        model(rows(NEW[:, :-1]))


def test_a_sparse_matrix_may_be_unsorted_but_not_malformed():
    model = km.fit(km.SVR(kernel=SMOOTH), km.dataset(X, target=VALUE))
    index = {"dtype": np.int32}
    parts = np.array([1.0, 2, 4]), np.array([5, 2, 5], **index), np.array([0, 3], **index)
    rows = scipy.sparse.csr_array(parts, (1, 20))
    assert_near(model(rows), model(rows.toarray()))
    rows.indices[:] = [1, 2, 20]
    with pytest.raises(ValueError, match="indices must be"):
        model(rows)


def test_a_large_model_keeps_each_score_within_its_stated_error():
    x = RANDOM.standard_normal((3000, 800)).astype(np.float32)
    model = km.fit(km.SVM(kernel=SMOOTH), km.dataset(x, target=RANDOM.random(3000) > 0.5))
    new = np.vstack([x[:20] + 0.01, x[:20] * 30, RANDOM.standard_normal((20, 800))])
    exact = km.gram(model.kernel, new, x[model.support]) @ model.coefficients + model.intercept
    alone = np.array([model(row[None])["score"][0] for row in new])
    assert 0 < np.abs(alone - exact).max() < 1e-3 / 4
    assert np.abs(model(new)["score"].to_numpy() - exact).max() < 1e-3 / 4


def test_a_whole_number_past_floats_is_named():
    model = km.fit(km.Ridge(), km.dataset(frame(X), target=VALUE))
    with pytest.raises(ValueError, match="'x3' is past"):
        model(dict.fromkeys(NAMES, 1) | {"x3": 10**400})
