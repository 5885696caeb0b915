import numpy as np
import polars as pl
import pytest
from libsvm import svmutil

import kernml as km

_RANDOM = np.random.default_rng(0)
CODES = np.arange(80) % 4
X = np.column_stack([_RANDOM.normal(size=(80, 3)) + CODES[:, None], np.zeros(80)])
FOUR, TWO = np.array([7, -1, 30, 2])[CODES], np.array([-1, 1])[CODES // 2]
KERNELS = [
    km.Linear(),
    km.Gaussian(),
    km.Polynomial(degree=3, gamma=0.1),
    km.Sigmoid(gamma=0.01, offset=-0.1),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def libsvm_says(path, rows, options=""):
    model = svmutil.svm_load_model(str(path))
    labels, _, values = svmutil.svm_predict([], rows, model, f"-q {options}")
    return np.array(labels), np.array(values), np.argsort(model.get_labels())


def probabilities(frame):
    return frame.select(pl.selectors.starts_with("probability")).to_numpy()


def test_public_models_give_their_stored_predictions(public_data):
    folder = public_data / "formats/libsvm-models"
    files = sorted(folder.glob("*/*/model*"))
    assert len(files) == 25
    for file in files:
        rows = km.read(
            next((folder / "data").glob(f"{file.parts[-3]}{'.gz' * ('comp' in str(file))}"))
        )
        said = km.read_libsvm_model(file)(rows)
        lines = file.with_name(file.name.replace("model", "predictions")).read_text().splitlines()
        stored = np.loadtxt([line for line in lines if not line.startswith("labels")], ndmin=2)
        prediction = said["prediction"].to_numpy()
        prediction = 2 * prediction - 1 if prediction.dtype == bool else prediction
        assert prediction == pytest.approx(stored[:, 0], rel=1e-9), file
        for label, column in zip(lines[0].split()[1:], stored.T[1:], strict=True):
            assert said[f"probability_{label}"].to_numpy() == pytest.approx(column, rel=1e-5), file


# svm_predict overruns its buffer for a nu_svc model of many classes, so that one has two.
@pytest.mark.parametrize(
    ("target", "options"),
    [
        *((TWO, options) for options in ("-t 0", "-t 1 -s 1", "-b 1", "-s 2 -b 1", "-s 4")),
        *((FOUR, options) for options in ("-t 0", "-t 1", "-b 1")),
    ],
)
def test_libsvms_models_predict_here_as_there_and_go_back(path, target, options):
    svmutil.svm_save_model(str(path), svmutil.svm_train(target, X.tolist(), f"-q {options}"))
    new = 3 * _RANDOM.normal(size=(200, 4))
    labels, values, order = libsvm_says(path, new.tolist(), "-b 1" * ("-b" in options))
    model = km.read_libsvm_model(path)
    said = model(new)
    assert said["prediction"].to_list() == pytest.approx(
        (labels > 0 if "-s 2" in options else labels).tolist()
    )
    if "-b" in options:
        assert probabilities(said) == pytest.approx(
            values[:, :1] if "-s 2" in options else values[:, order]
        )
        voted = km.read_libsvm_model(path, probability=False)(new)["prediction"]
        assert np.array_equal(voted.to_numpy() > 0, libsvm_says(path, new.tolist())[0] > 0)
    km.write_libsvm_model(model, path)
    assert km.read_libsvm_model(path) == model
    km.save(model, path)
    assert km.load(path) == model


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("positive", [None, -1])
def test_libsvm_predicts_as_we_do(path, kernel, positive):
    two = km.dataset(X, features=[*"abcd"], target=TWO, positive=positive)
    for learner in (km.SVM, km.NuSVM, km.SVR, km.NuSVR, km.OneClassSVM):
        model = km.fit(learner(kernel=kernel), two)
        km.write_libsvm_model(model, path)
        ours, theirs = model(two)["prediction"].to_numpy(), libsvm_says(path, X.tolist())[0]
        assert ours == pytest.approx(theirs > 0 if ours.dtype == bool else theirs)
        assert km.read_libsvm_model(path)(two)["prediction"].to_numpy() == pytest.approx(ours)
    model = km.fit(km.SVM(kernel=kernel), two.with_target(FOUR))
    km.write_libsvm_model(model, path)
    pairs = np.column_stack([member(X)["score"] for member in model.members])
    assert libsvm_says(path, X.tolist())[1] == pytest.approx(-pairs, abs=1e-9)


@pytest.mark.parametrize(("target", "positive"), [(TWO, None), (TWO, -1), (FOUR, None)])
def test_probabilities_are_written(path, target, positive):
    model = km.fit(km.Calibrated(km.SVM()), km.dataset(X, target=target, positive=positive))
    km.write_libsvm_model(model, path)
    _, values, order = libsvm_says(path, X.tolist(), "-b 1")
    assert values[:, order] == pytest.approx(probabilities(model(X)), abs=5e-3)


def test_a_precomputed_kernel_goes_both_ways(path):
    data = km.precomputed(X @ X.T, target=TWO)
    model = km.fit(km.SVM(), data.take(slice(10, None)))
    km.write_libsvm_model(model, path)
    rows = [dict(enumerate([1, *row])) for row in (X @ X.T).tolist()]
    assert libsvm_says(path, rows)[1][:, 0] == pytest.approx(model(data)["score"].to_numpy())
    assert km.read_libsvm_model(path)(data)["score"].to_numpy() == pytest.approx(
        model(data)["score"].to_numpy()
    )


@pytest.mark.parametrize(
    ("learner", "target", "message"),
    [
        (km.SVM(), ["a", "b"] * 40, "labels are 32-bit whole numbers"),
        (km.SVM(kernel=km.Laplacian()), TWO, "no kernel Laplacian"),
        (km.chain(km.Standardize(), km.SVM()), TWO, r"its \.final is one"),
    ],
)
def test_what_libsvm_cannot_hold_is_refused(path, learner, target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        km.write_libsvm_model(km.fit(learner, km.dataset(X, target=target)), path)
    assert not path.exists()


TEXT = (
    "svm_type c_svc\nkernel_type rbf\ngamma 1\nnr_class 2\ntotal_sv 2\nrho 0\nlabel 1 -1\n"
    "nr_sv 1 1\nSV\n1 1:1 \n-1 1:-1 \n"
)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rbf", "wavelet", "line 2: expected one of linear"),
        ("rho 0", "rho nan", "line 6: expected rho to be 1 finite number"),
        ("nr_class 2", "nr_class 2000000000", "line 6: expected rho"),
        ("total_sv 2", "total_sv 9999999999", "expected 9999999999 support vectors, got 2"),
        ("nr_sv 1 1", "nr_sv 3 -1", "nr_sv that add up"),
        ("gamma 1\n", "", "a line that starts with gamma"),
        ("-1 1:-1", "x 1:-1", "line 11: expected 1 finite coefficients"),
        ("1:-1", "1:y", "line 11: expected a finite number"),
        ("svm_type", "solver_type", "LIBLINEAR"),
    ],
)
def test_a_faulty_file_is_named(path, old, new, message):
    path.write_text(TEXT.replace(old, new))
    with pytest.raises(ValueError, match=f"model.*{message}"):
        km.read_libsvm_model(path)


def test_every_cut_is_refused_and_windows_line_ends_are_not(path):
    path.write_bytes(TEXT.replace("\n", "\r\n").encode())
    assert km.read_libsvm_model(path)([[2], [0], [-2]])["prediction"].to_list() == [1, -1, -1]
    for end in range(len(TEXT)):
        path.write_text(TEXT[:end])
        with pytest.raises(ValueError, match="model"):
            km.read_libsvm_model(path)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        (np.full(80, 7), "-t 2"),
        (np.full(80, 7), "-t 0 -b 1"),
        *((FOUR[np.arange(80) % 7], f"-t 1 -d 0 {more}") for more in ("", "-b 1", "-s 3")),
        (TWO, "-t 1 -d 0 -c 0.1"),
    ],
)
def test_a_model_of_one_class_or_of_degree_0_predicts_as_in_libsvm(path, target, options):
    svmutil.svm_save_model(str(path), svmutil.svm_train(target, X.tolist(), f"-q {options}"))
    flag = "-b 1" * ("-d 0 -b" in options)
    expected, model = libsvm_says(path, X.tolist(), flag)[0], km.read_libsvm_model(path)
    assert model(X)["prediction"].to_numpy() == pytest.approx(expected)
    km.write_libsvm_model(model, path)
    assert libsvm_says(path, X.tolist(), flag)[0] == pytest.approx(expected)
    km.save(model, path)
    assert km.load(path) == model
    if "-s 3" not in options:
        result = km.evaluate(model, km.dataset(X, target=FOUR))
        assert result.scores.accuracy == np.mean(expected == FOUR)


@pytest.mark.parametrize("options", ["", "-s 3"])
def test_ranges_scale_the_rows_and_unscale_the_target(path, tmp_path, read, options):
    least, greatest = X[:, :3].min(axis=0), X[:, :3].max(axis=0)
    listed = "".join(f"{at + 1} {least[at]:.17g} {greatest[at]:.17g}\n" for at in range(3))
    (ranges := tmp_path / "ranges").write_text(
        "y\n0 1\n-1 30\n" * bool(options) + "x\n0 2\n" + listed
    )

    def scaled(rows):
        return (2 * (rows[:, :3] - least) / (greatest - least)).tolist()

    target = (FOUR + 1) / 31 if options else FOUR
    svmutil.svm_save_model(str(path), svmutil.svm_train(target, scaled(X), f"-q {options}"))
    new = np.round(3 * _RANDOM.normal(size=(50, 4)))
    expected = libsvm_says(path, scaled(new))[0]
    model = km.read_libsvm_model(path, ranges=ranges)
    km.write(km.dataset(new), tmp_path / "new.svm")
    km.save(model, tmp_path / "saved")
    for rows in (new, new[:, :3], km.read(tmp_path / "new.svm")):
        said = km.load(tmp_path / "saved")(rows)["prediction"].to_numpy()
        assert said == pytest.approx(31 * expected - 1 if options else expected)
    assert model(read("0 1:2\n")).equals(model([[2, 0, 0]]))
    with pytest.raises(ValueError, match="cannot hold svm-scale's ranges"):
        km.write_libsvm_model(model, path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT, "expected what svm-scale -s saves"),
        ("x\n-1 1\n1 0\n", "line 3: expected 3 finite numbers"),
        ("x\n-1 1\n1 0 1\n1 0 2\n", "line 4: expected whole feature numbers"),
        ("x\n-1 1\n2 0 1\n", "no range for the model's feature 1"),
    ],
)
def test_faulty_ranges_are_named(path, tmp_path, text, message):
    path.write_text(TEXT)
    (tmp_path / "ranges").write_text(text)
    with pytest.raises(ValueError, match=f"ranges.*{message}"):
        km.read_libsvm_model(path, ranges=tmp_path / "ranges")


def test_a_regressions_noise_estimate_goes_back(path):
    theirs = svmutil.svm_train(FOUR, X.tolist(), "-q -s 3 -b 1")
    svmutil.svm_save_model(str(path), theirs)
    km.write_libsvm_model(km.read_libsvm_model(path), path)
    assert svmutil.svm_load_model(str(path)).get_svr_probability() == theirs.get_svr_probability()
