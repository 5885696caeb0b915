"""Structures with very many labels keep the limits of a run."""

import numpy as np
import pytest

import kernml as km
from kernml.data import labels
from kernml.structures import MultiLabel, Tagging
from limits.test_every_call import counted

TAGS = 1024


def five_gigabytes(size, what):
    if size > 5e9:
        raise MemoryError(what)


def sentence(tokens):
    x = np.random.default_rng(0).normal(size=(tokens, 3))
    return km.dataset(x, target=np.arange(tokens) % TAGS, groups=np.zeros(tokens, int))


@pytest.mark.filterwarnings("ignore:.*time.limit")
def test_one_long_sentence_has_checkpoints_and_leaves_a_model_at_the_time_limit():
    model = km.fit(km.StructuredSVM(Tagging()), sentence(TAGS), time_limit=0.05)
    assert model.convergence.stop == "time_limit"
    short, long = (
        counted(lambda n=n, **options: km.predict(model, sentence(n), **options))[1]
        for n in (16, 400)
    )
    assert long - short >= 20


def test_viterbi_carries_its_path_across_checkpoints():
    native = Tagging().native(labels.Classes(labels=tuple(range(TAGS))))
    random = np.random.default_rng(0)
    scores, transitions = random.normal(size=(50, TAGS)), random.normal(size=(TAGS, TAGS))
    best = scores[0]
    for row in scores[1:]:
        best = (best[:, None] + transitions).max(axis=0) + row
    with km.run.running("predict") as run:
        path = native.predict(scores, np.array([0, 50]), transitions.ravel(), run).astype(int)
    total = scores[np.arange(50), path].sum() + transitions[path[:-1], path[1:]].sum()
    assert total == pytest.approx(best.max())


def test_all_of_the_label_tables_are_checked_before_the_first_is_made(monkeypatch):
    monkeypatch.setattr(labels, "require_memory", five_gigabytes)
    data = km.dataset(np.ones((30_000, 2)), target=[[i, i + 1] for i in range(30_000)])
    with pytest.raises(MemoryError, match="MultiLabel: a table of 30,000 rows by 30,001 classes"):
        km.fit(km.StructuredSVM(MultiLabel()), data)
