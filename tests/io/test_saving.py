import datetime
import json
import os
import pickle
from typing import Any

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import kernml as km
import saved_kinds
from kernml.io import saving
from kernml.values import Value

SVM_FILE = saved_kinds.FOLDER / "v1" / "svm.kernml"


@km.record
class Holder(Value):
    item: Any


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.kernml"


@pytest.mark.parametrize("name", saved_kinds.names())
def test_every_kind_comes_back_equal(name, path):
    value = saved_kinds.made(name)
    km.save(value, path)
    back = saved_kinds.load(path)
    assert back == value
    assert saved_kinds.answers(name, back) == saved_kinds.answers(name, value)


@pytest.mark.parametrize(
    "file", sorted(saved_kinds.FOLDER.glob("*/*.kernml")), ids=lambda it: it.stem
)
def test_files_of_earlier_releases_give_their_answers(file):
    expected = json.loads((file.parent / "answers.json").read_text())[file.stem]
    got = saved_kinds.answers(file.stem, saved_kinds.load(file))
    assert got.keys() == expected.keys()
    for name, column in expected.items():
        assert got[name] == (
            pytest.approx(column, abs=1e-6) if type(column[0]) is float else column
        )


def test_plain_values_keep_their_types_and_bits(path):
    items = (
        *(None, True, 2**70, -0.0, float("inf"), "é\ud800", range(1, 4), datetime.date(2020, 1, 2)),
        *([1, (2,)], {3, 4}, {(1, 2): {"a": 1}}, tuple(map(str, range(300)))),
    )
    arrays = (np.arange(6.0).reshape(2, 3).T, np.array(["é", ""]), np.zeros((0, 2), bool))
    frame = pl.DataFrame({"a": [1, None], "b": ["x", "y"]})
    km.save(Holder(item=(items, arrays, frame)), path)
    back = km.load(path, classes=[Holder]).item
    assert repr(back[:2]) == repr((items, arrays))
    assert back[2].equals(frame)


def test_the_file_is_safetensors_with_one_json_entry():
    with safetensors.safe_open(SVM_FILE, "numpy") as file:
        ((key, text),) = file.metadata().items()
    assert (key, json.loads(text)["version"]) == ("kernml", 1)


def test_users_code_is_taken_again_or_refused(path):
    km.save(km.fit(km.Apply(saved_kinds.halved), [[1.0]]), path)
    with pytest.raises(ValueError, match=r"your own 'halved'.*functions=\[...\]"):
        km.load(path)
    assert km.load(path, functions={"halved": np.negative})([[2.0]]).to_numpy() == -2
    with pytest.raises(ValueError, match="takes none"):
        km.load(SVM_FILE, structure=object())
    with pytest.raises(TypeError, match="function holds a function without a name"):
        km.save(km.fit(km.Apply(lambda x: x), [[1.0]]), path)
    with pytest.raises(TypeError, match=r"Holder\.item holds a value of type object"):
        km.save(Holder(item=[object()]), path)


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    km.save(km.SVM(C=1), path)
    path.chmod(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    km.save(km.SVM(C=2), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)

    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupted)
    with pytest.raises(KeyboardInterrupt):
        km.save(km.SVM(C=3), path)
    assert km.load(path) == km.SVM(C=2)
    assert len(os.listdir(path.parent)) == 2


def test_every_cut_and_every_changed_byte_is_refused():
    content = SVM_FILE.read_bytes()
    for at in range(len(content)):
        with pytest.raises(ValueError, match="truncated"):
            saving.loaded(content[:at], {})
        with pytest.raises(ValueError, match=r"damaged|truncated|newer"):
            saving.loaded(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :], {})


def test_other_files_are_named(path, monkeypatch):
    for content in (pickle.dumps(km.SVM()), safetensors.numpy.save({"w": np.ones(2)})):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.kernml: this is not a file from kernml"):
            km.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(saving, "VERSION", saving.VERSION + 1)
        km.save(km.SVM(), path)
    with pytest.raises(ValueError, match="from a newer kernml"):
        km.load(path)


def doubling(count):
    return [{"frame": []}] + [
        {"user_record": ["Holder", {"item": [{"part": at}] * 2}]} for at in range(count)
    ]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([{"record": ["os.system", {}]}], "has no 'os.system'"),
        ([{"record": ["SVM", {"C": -1}]}], "C must be positive"),
        ([{"record": ["SVM", {"C": {"part": 0}}]}], "cannot read"),
        ([{"record": ["SVM", {"C": json.loads("[" * 200 + "]" * 200)}]}], "past the limits"),
        (doubling(40), "past the limits"),
    ],
)
def test_a_sound_file_of_unsound_parts_is_refused(parts, message):
    content = saving.sealed({"parts": parts, "value": {"part": len(parts) - 1}}, {})
    with pytest.raises(ValueError, match=message):
        saving.loaded(content, {"Holder": Holder})


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@settings(max_examples=max(200, settings().max_examples))
@given(st.data())
def test_a_resealed_change_loads_or_is_refused(data):
    content = data.draw(st.sampled_from(sorted(SVM_FILE.parent.glob("*.kernml")))).read_bytes()
    entry, tensors = saving.verified_entry(content), safetensors.numpy.load(content)
    spots = list(places(entry["parts"]))
    holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    holder[key] = data.draw(
        st.sampled_from([None, -1, 2**40, "0", [], {"part": 0}, {"float": "nan"}])
    )
    resealed = saving.sealed({"parts": entry["parts"], "value": entry["value"]}, tensors)
    try:
        assert isinstance(saving.loaded(resealed, {"halved": saved_kinds.halved}), Value)
    except ValueError as error:
        assert "no valid kernml value" in str(error) or "your own" in str(error)
