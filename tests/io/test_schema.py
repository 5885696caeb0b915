"""The names in files and pickles: pinned, and the same for every release."""

import dataclasses
import importlib
import inspect
import json
import pickle
import pickletools
import pkgutil

import pytest

import kernml as km
import own_code
import saved_kinds
from kernml import schema
from kernml.values import Value

VERSIONS = sorted(saved_kinds.FOLDER.glob("v*"))
each_version = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


def pinned(folder):
    return json.loads((folder / "schema.json").read_text())


def own_records():
    for found in pkgutil.walk_packages(km.__path__, "kernml."):
        if not found.name.startswith(("kernml.__main__", "kernml.testing")):
            for kind in vars(importlib.import_module(found.name)).values():
                if inspect.isclass(kind) and kind.__module__ == found.name:
                    is_record = issubclass(kind, Value) and "__dataclass_fields__" in vars(kind)
                    if is_record and not inspect.isabstract(kind):
                        yield kind


def test_the_schema_lists_every_record_and_field():
    unlisted = {kind.__name__ for kind in own_records() if schema.entry_of(kind) is None}
    assert unlisted == {"Derived", "_Unranked"}, "these two exist only during a call"
    for name, entry in schema.entries().items():
        fields = [it.name for it in dataclasses.fields(schema.kind_named(name)) if it.init]
        assert sorted(entry.fields.values()) == sorted(fields), name


def test_the_schema_changes_only_with_the_format_version():
    assert saved_kinds.pinned_names() == pinned(saved_kinds.FOLDER / f"v{schema.VERSION}"), (
        "raise schema.VERSION and run tests/saved_kinds.py"
    )


@each_version
def test_what_a_version_saved_needs_no_migration(folder):
    now = saved_kinds.pinned_names()
    for name, fields in pinned(folder).items():
        assert name in now and fields.keys() <= now[name].keys(), f"migrate {name}"
        for added in now[name].keys() - fields.keys():
            first = next(
                it[name][added] for it in map(pinned, VERSIONS) if added in it.get(name, ())
            )
            assert now[name][added] == first is not None, f"{name}.{added} must keep its default"


@each_version
def test_pickles_hold_what_the_files_hold(folder):
    values = km.load_pickle(folder / "kinds.pickle")
    assert values == {file.stem: saved_kinds.load(file) for file in folder.glob("*.kernml")}


def same(got, expected):
    return got == (expected if isinstance(expected, str) else pytest.approx(expected, abs=1e-9))


@each_version
def test_pickles_with_users_code_give_their_answers(folder):
    for name, (value, expected) in km.load_pickle(folder / "own_code.pickle").items():
        assert same(own_code.answer(value), expected), name


def test_a_file_of_joblib_gives_its_answers():
    value, expected = km.load_pickle(VERSIONS[0] / "estimator.joblib", joblib=True)
    assert same(own_code.answer(value), expected)


def test_a_new_pickle_names_no_record_by_its_module():
    content = (saved_kinds.FOLDER / f"v{schema.VERSION}" / "kinds.pickle").read_bytes()
    texts = {text for _, text, _ in pickletools.genops(pickle.dumps(pickle.loads(content)))}
    modules = {text for text in texts if isinstance(text, str) and text.startswith("kernml.")}
    assert modules == {"kernml.values", "kernml._core.storage"}


def test_a_renamed_field_keeps_its_saved_name(monkeypatch, tmp_path):
    monkeypatch.setitem(schema.entries()["OneHot"].fields, "earlier", "columns")
    monkeypatch.delitem(schema.entries()["OneHot"].fields, "columns")
    value = km.OneHot(columns=["a"])
    km.save(value, tmp_path / "spec")
    for content in (pickle.dumps(value), (tmp_path / "spec").read_bytes()):
        assert b"earlier" in content and b"columns" not in content
    assert km.load(tmp_path / "spec") == pickle.loads(pickle.dumps(value)) == value


def test_a_newer_pickle_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(schema, "VERSION", schema.VERSION + 1)
        content = pickle.dumps(km.SVM())
    with pytest.raises(ValueError, match="from a newer kernml"):
        pickle.loads(content)


@pytest.mark.parametrize("name", ["dataset", "sequences", "views"])
def test_a_pickled_function_finds_a_constructor_that_moved(name, tmp_path):
    (tmp_path / "old").write_bytes(f"ckernml.data.{name}\n{name}\n.".encode())
    assert km.load_pickle(tmp_path / "old") is getattr(km, name)
