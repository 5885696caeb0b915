"""The laws, for every member of the list and for drawn learners.

`pytest tests/laws --hypothesis-profile=long` tries 10,000 examples a law.
"""

import dataclasses

import numpy as np
import polars.selectors as cs
import pytest
from hypothesis import settings
from hypothesis import strategies as st

import kernml as km
from kernml.testing import LAWS, learners, tables
from kernml.testing.check import WITHOUT_TIES, check_law, data_for
from laws.members import MEMBERS

EXAMPLES_A_MEMBER = 4


def behind_encoders(spec, data, impute_first):
    """`spec` in a chain that makes numbers of a raw table. Dates are categories to it."""
    dated = [name for name, kind in data.rows.to_frame().schema.items() if kind.is_temporal()]
    steps = [km.Impute(), km.OneHot(columns=(*dated,))]
    return km.chain(*(steps if impute_first else steps[::-1]), spec)


def cases_of(member, law):
    data = data_for(member.spec, law, **member.options) if member.data is None else member.data
    return st.tuples(st.just(member.spec), data)


@pytest.mark.parametrize("member", MEMBERS, ids=lambda member: repr(member.spec))
def test_a_member_keeps_the_laws(member):
    applied = {law: check_law(law, cases_of(member, law), EXAMPLES_A_MEMBER)[0] for law in LAWS}
    assert sum(map(bool, applied.values())) >= 5, applied


@pytest.mark.parametrize("law", LAWS)
def test_drawn_learners_keep_the_law(law):
    data = {
        task: data_for(km.SVM(), law, task)
        for task in ("classification", "regression", "one_class")
    }
    drawn = st.one_of([st.tuples(learners(task), rows) for task, rows in data.items()])
    listed = st.sampled_from([cases_of(member, law) for member in MEMBERS]).flatmap(lambda it: it)
    examples = settings.default.max_examples
    applied, excuse = check_law(law, drawn | listed, examples)
    assert applied >= examples / 2, excuse


@pytest.mark.parametrize(
    "member",
    [
        member
        for member in MEMBERS
        if member.data is None and not {"kind", "task", "max_classes"} & {*member.options}
    ],
    ids=lambda member: repr(member.spec),
)
def test_threads_change_no_bits_where_there_is_work_to_share(member):
    random = np.random.default_rng(0)
    x = random.normal(size=(450, 40))
    signal = x[:, 0] + x[:, 1] * x[:, 2]
    numeric = getattr(member.spec, "task", None) == "regression"
    LAWS["repeatable"](
        member.spec, km.dataset(x, target=signal if numeric else np.digitize(signal, [-1, 1]))
    )


def test_every_public_spec_is_a_member():
    from kernml.testing.parts import parts

    met = {type(part) for member in MEMBERS for part in parts(member.spec)}
    public = {kind for name in km.__all__ if dataclasses.is_dataclass(kind := getattr(km, name))}
    missing = [kind for kind in public - met if issubclass(kind, km.Learner | km.Transform)]
    assert not missing, "add these to tests/laws/members.py"


def on_tables(spec, law, task=None, **options):
    """Cases of `spec` behind `Impute` and `OneHot`, in either order."""
    task = task or getattr(spec, "task", "classification")
    rows = tables(task, ties=law not in WITHOUT_TIES, **options)
    return st.builds(
        lambda data, first: (behind_encoders(spec, data, first), data), rows, st.booleans()
    )


@pytest.mark.parametrize("law", LAWS)
def test_drawn_learners_keep_the_law_on_raw_tables(law):
    drawn = learners().flatmap(lambda spec: on_tables(spec, law))
    of_vectors = [it for it in MEMBERS if it.data is None and "kind" not in it.options]
    listed = st.sampled_from(of_vectors).flatmap(lambda it: on_tables(it.spec, law, **it.options))
    examples = settings.default.max_examples
    applied, excuse = check_law(law, drawn | listed, examples)
    assert applied >= examples / 4, excuse


ON_RAW_TABLES = [
    km.chain(km.Prepare(), km.RidgeClassifier()),
    km.chain(
        km.Dates(), km.Impute(indicators=True), km.Quantiles(), km.OneHot(min_count=2), km.SVM()
    ),
    km.chain(
        km.Dates(),
        km.Impute().on(cs.numeric()),
        km.Standardize(),
        km.OneHot(drop_first=True),
        km.Ridge(),
    ),
    km.AutoSVM(folds=2),
    km.AutoSVR(folds=2),
]


@pytest.mark.parametrize("spec", ON_RAW_TABLES, ids=repr)
def test_what_takes_raw_tables_keeps_the_laws(spec):
    def cases(law):
        return st.tuples(st.just(spec), tables(spec.task, ties=law not in WITHOUT_TIES))

    examples = max(EXAMPLES_A_MEMBER, settings.default.max_examples // 50)
    applied = {law: check_law(law, cases(law), examples)[0] for law in LAWS}
    assert sum(map(bool, applied.values())) >= 5, applied
