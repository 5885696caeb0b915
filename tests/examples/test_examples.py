import runpy
import sys
from pathlib import Path

import matplotlib
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def printed(monkeypatch, capsys, tmp_path):
    """Runs an example as a script, and gives its `name: value` lines."""

    def run(script, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        lines = capsys.readouterr().out.splitlines()
        return dict(line.split(": ", 1) for line in lines if ": " in line)

    return run


def test_tour(printed, public_data):
    lines = printed("tour.py", public_data / "pyml").items()
    accuracies = {name: float(text[9:14]) for name, text in lines if text.startswith("accuracy ")}
    assert len(accuracies) == 17
    for name, accuracy in accuracies.items():
        assert accuracy > (0.9 if name.startswith("iris") else 0.78), name


def test_pima_gives_the_published_figures(printed, public_data, tmp_path):
    matplotlib.use("Agg")
    lines = printed("pima.py", public_data / "pima/pima.txt", "gains.png")
    published = {
        "confusion": "[[184, 17], [45, 54]]",
        "specificity": "0.915",
        "RFE keeps": "pregnant, bodymass, pedigree, plasma",
        "accuracy on those": "0.787",
        "intercept": "-8.4047",
        "pregnant": "0.1232",
        "pedigree": "0.9452",
        "plasma": "0.0352",
    }
    assert {name: lines[name] for name in published} == published
    assert 0.75 < float(lines["10-fold accuracy"]) < 0.8
    assert (tmp_path / "gains.png").read_bytes().startswith(b"\x89PNG")


def test_leukemia(printed, public_data):
    figures = {
        k: float(v[:5])
        for k, v in printed("leukemia.py", public_data / "leukemia").items()
        if "," in k
    }
    assert figures["RFE, cross-validated"] > 0.8
    # 27 of 34, from the genes that scikit-learn's SVC also keeps at a tolerance of 1e-8.
    assert figures["RFE, on the test file"] == 0.794
    assert figures["shuffled labels, genes chosen before the folds"] > 0.9
    assert figures["shuffled labels, genes chosen inside the folds"] < 0.7


def test_random_search(printed, public_data):
    lines = printed("random_search.py", public_data / "pyml/heartSparse.data")
    assert "the best of 60" in lines["SearchModel"]
    assert float(lines["test accuracy"]) > 0.75


def test_abalone(printed, public_data):
    lines = printed("abalone.py", public_data / "abalone/abalone.data")
    assert float(lines["cross-validated RMSE"]) < 2.2
    assert float(lines["test RMSE"]) < 2.1


def test_reasons(printed, public_data):
    tables = (public_data / f"tables/{it}.parquet" for it in ("mlc_churn.classes", "ames.numbers"))
    lines = printed("reasons.py", *tables)
    assert float(lines["balanced accuracy at the best cut"]) > float(
        lines["balanced accuracy at 0"]
    )
    assert "international_plan" in lines["matters most"]
    assert 0.87 < float(lines["share inside their intervals"]) < 0.93


@pytest.mark.parametrize(
    "script", ["reasons", "tour", "pima", "leukemia", "random_search", "abalone"]
)
def test_an_example_without_its_path_shows_its_use(printed, script):
    with pytest.raises(SystemExit, match=f"python examples/{script}.py"):
        printed(f"{script}.py")
