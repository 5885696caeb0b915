"""A dataset's target, positive class, ids and kernel are what the user meant."""

import numpy as np
import polars as pl
import pytest

import kernml as km

RANDOM = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        "a": RANDOM.normal(size=40),
        "b": RANDOM.uniform(1, 2, size=40),
        "y": RANDOM.permutation([0, 1] * 20),
        "kind": RANDOM.choice(list("uvw"), 40),
    }
)
FORMS = pytest.mark.parametrize("frame", [FRAME, FRAME.to_pandas()], ids=["polars", "pandas"])


@FORMS
@pytest.mark.parametrize("role", ["target", "weights", "groups", "ids"])
def test_a_column_given_by_its_values_is_as_if_named(frame, role):
    named = km.dataset(frame, **{role: "y"})
    assert km.dataset(frame, **{role: frame["y"]}) == named
    assert km.dataset(frame, **{role: frame[["y"]]}) == named
    assert km.dataset(FRAME.lazy(), **{role: frame["y"]}) == named


@FORMS
@pytest.mark.parametrize("name", ["a", "y", "kind"])
def test_a_target_without_its_name_is_found(frame, name):
    for values in (frame[name].to_numpy(), frame[name].to_list()):
        assert km.dataset(frame, target=values) == km.dataset(frame, target=name)
    for other in (FRAME.to_arrow(), FRAME.to_dicts(), FRAME.to_dict()):
        assert name not in km.dataset(other, target=FRAME.to_arrow()[name]).feature_names


@FORMS
def test_a_target_computed_from_one_column_takes_it_along(frame):
    for name, target in [
        ("a", frame["a"] > 0),
        ("b", np.log(frame["b"])),
        ("kind", frame["kind"] == "v"),
    ]:
        assert {*km.dataset(frame, target=target).feature_names} == {*FRAME.columns} - {name}
    assert km.dataset(frame, target=frame["a"] > 0, features=["a"]).feature_names == ("a",)


@FORMS
def test_other_columns_stay(frame):
    for keywords in (
        {"target": frame["a"] + 3 * frame["b"]},
        {"target": frame["y"] + (frame["a"] > 0)},
        {"weights": 1 / frame["b"]},
    ):
        assert km.dataset(frame, **keywords).feature_names == tuple(FRAME.columns)
    assert km.dataset({"p": [0, 1], "q": [1, 1]}, target=[0, 1]).feature_names == ("p", "q")


def test_new_features_are_joined_by_id():
    data = km.dataset({"a": [1, 2, 3]}, ids=["p", "q", "r"])
    more = km.dataset({"b": [30, 10, 20]}, ids=["r", "p", "q"])
    assert data.with_features(more).to_numpy().tolist() == [[1, 10], [2, 20], [3, 30]]
    with pytest.raises(ValueError, match="has the id 'q'"):
        data.with_features(more.drop("q"))


def test_distances_are_no_kernel():
    x = RANDOM.normal(size=(20, 3))
    distances = np.linalg.norm(x[:, None] - x, axis=2)
    for matrix in (distances, -distances, distances + 1e-7 * np.eye(20)):
        with pytest.raises(ValueError, match="distances, so this is no kernel"):
            km.precomputed(matrix)
    assert len(km.precomputed(np.exp(-(distances**2)))) == len(km.precomputed(0 * distances)) == 20


def test_the_positive_class_stays_while_it_is_a_class():
    data = km.dataset(np.eye(3), target=[0, 1, 2], positive=0)
    assert data.with_target([1, 0, 0]).positive == km.dataset(data, target=[1, 0, 0]).positive == 0
    assert data.with_target([1, 0, 0], positive=1).positive == 1
    for other in ([1, 2, 2], ["a", "b", "a"], [True, False, True], None):
        assert data.with_target(other).positive is None
    assert data.with_target([True, False, True], False).one_against_rest(True).positive is None


@pytest.mark.parametrize("wrapper", [km.OneVsOne, km.OneVsRest])
@pytest.mark.parametrize("target", [[0, 1, 2], [False, True, True]])
def test_the_positive_class_does_not_reach_a_wrapper_s_parts(wrapper, target):
    data = km.dataset(np.tile(np.eye(3), (4, 1)), target=target * 4, positive=target[0])
    assert km.fit(wrapper(km.SVM()), data)(data)["prediction"].to_list() == target * 4
    assert km.cross_validate(wrapper(km.SVM()), data, folds=2).scores.accuracy == 1


def test_a_target_given_by_its_values_leaves_dict_rows_and_datasets():
    frame = pl.DataFrame({"a": np.sin(np.arange(20)), "y": [0, 1] * 10})
    rows, whole = frame.to_dicts(), km.dataset(frame)
    for data in (
        km.dataset(rows, target=[row["y"] for row in rows]),
        km.dataset(rows, target=frame["y"]),
        km.dataset(whole, target=frame["y"]),
        whole.with_target(frame["y"]),
        whole.with_target(frame["y"] > 0),
    ):
        assert data.feature_names == ("a",)
    assert whole.with_target(frame["y"].sort()).feature_names == ("a", "y")


@pytest.mark.parametrize("values", [["x", "y", None], [1, None, 2], [[1.0, 2], None, [2.0, 3]]])
def test_a_name_that_looks_like_a_pattern_is_only_a_name(values):
    odd, plain = (km.dataset({name: values}).to_polars() for name in ("^a$", "a"))
    assert odd.rows() == plain.rows()
    assert odd.columns[0].startswith("^a$")


@pytest.mark.parametrize("rare", ["c", "c" * 100])
def test_a_long_column_of_text_labels_keeps_its_rare_ones(rare):
    labels = ["a", "bb"] * 6000 + ["a", rare]
    data = km.dataset(pl.DataFrame({"x": np.arange(len(labels)), "y": labels}), target="y")
    assert data.target.tolist() == labels


@FORMS
@pytest.mark.parametrize("name", ["y", "kind"])
def test_a_feature_made_the_target_later_is_no_feature(frame, name):
    bare, named = km.dataset(frame), km.dataset(frame, target=name)
    assert bare.with_target(frame[name]) == named
    assert km.dataset(bare, target=frame[name]) == named
    assert bare.with_target(frame["a"] + frame["b"]).feature_names == bare.feature_names
