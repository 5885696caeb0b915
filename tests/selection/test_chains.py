import dataclasses
import pickle

import numpy as np
import pytest

import kernml as km
from kernml.selection.folds import make_splits
from selection.toys import Centre, Centroid, Shifted, Swept, blobs, fits_of, sweeps


def test_a_chain_is_its_steps_fitted_in_turn():
    data, new = blobs(), blobs(seed=1)
    model = km.fit(km.chain(Centre(), km.Standardize(), Centroid()), data)
    centre = km.fit(Centre(), data)
    scale = km.fit(km.Standardize(), centre(data))
    final = km.fit(Centroid(), scale(centre(data)))
    assert model.steps == (centre, scale, final)
    assert (model.step(Centre), model.step(Centroid), model.final) == (centre, final, final)
    assert model(new).equals(final(scale(centre(new))))
    assert pickle.loads(pickle.dumps(model)) == model


def test_chains_nest_and_are_values():
    prepare = km.chain(Centre(), km.Standardize())
    whole = km.chain(Centre(), km.Standardize(), Centroid())
    assert km.chain(prepare, Centroid()) == whole == km.chain(Centre(), km.chain(*whole.steps[1:]))
    assert len({whole, dataclasses.replace(whole)}) == 1
    assert repr(whole) == "chain(Centre(), Standardize(), Centroid())"
    fitted = km.fit(prepare, blobs())
    assert isinstance(fitted.step(Centre), Shifted)
    assert np.allclose(km.transform(fitted, blobs()).to_numpy().std(axis=0), 1)


def test_wrong_steps_are_named():
    with pytest.raises(TypeError, match="only the last step may be a learner, but step 0"):
        km.chain(Centroid(), Centre())
    with pytest.raises(TypeError, match=r"step 0 .* call it, as in Standardize\(\)"):
        km.chain(km.Standardize, Centroid())
    with pytest.raises(ValueError, match="at least one step"):
        km.chain()
    model = km.fit(km.chain(Centre(), Centre(), Centroid()), blobs())
    with pytest.raises(ValueError, match="no Standardize among Centre, Centre, Centroid"):
        model.step(km.Standardize)
    with pytest.raises(ValueError, match=r"Centre is at \[0, 1\]"):
        model.step(Centre)


@pytest.mark.parametrize("folds", [3, [(np.arange(30), [40, 41]), ([9, 9, *range(8)], [50])]])
@pytest.mark.parametrize("steps", [(), (Centre(),), (km.Normalize(), Centre(), km.Standardize())])
def test_cross_validation_gives_the_models_of_independent_fits(steps, folds):
    data, learner = blobs(), km.chain(*steps, Centroid())
    result = km.cross_validate(learner, data, folds=folds, keep_models=True)
    for fold, (train, test) in enumerate(make_splits(folds, data, "classification")):
        model = km.fit(learner, data.take(train))
        assert result.models[fold] == model
        assert result[fold].scores == km.evaluate(model, data.take(test)).scores
        assert result.log.row(fold, named=True).items() >= model.facts().items()


def test_each_distinct_prefix_is_fitted_once_a_fold_on_training_rows_only():
    data = blobs()
    grid = [
        km.chain(Centre(share=first), Centre(share=second), Swept(shrink=shrink))
        for shrink in (0, 0.1, 0.2)
        for first in (1, 0.5)
        for second in (0.3, 0.7)
    ]
    km.select(grid, data, folds=4)
    trains = [train.tolist() for train, _ in make_splits(4, data, "classification")]
    *searching, _, _ = fits_of(Centre)
    assert len(searching) == (2 + 4) * 4
    assert all(ids.tolist() in trains for ids in searching)
    assert sweeps() == [(3, 1)] * 4 * 4


def test_a_transform_that_learns_nothing_leaves_the_folds_in_one_sweep():
    km.select([km.chain(km.Normalize(), Swept(shrink=shrink)) for shrink in (0, 0.1)], blobs())
    assert sweeps() == [(2, 5)]


def test_a_transform_that_cannot_be_hashed_still_works():
    class Plain(km.Transform):
        def fit(self, data, run, start=None):
            return Shifted(by=np.zeros(3))

    plain = km.cross_validate(km.chain(Plain(), Centroid()), blobs())
    assert plain.scores == km.cross_validate(Centroid(), blobs()).scores
