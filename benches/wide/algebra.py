"""Ridge, PCA, Nystroem, `gram` and `precomputed`. A peer gets the input that kernml gets."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from sklearn import decomposition, kernel_approximation, kernel_ridge, linear_model, svm
from sklearn.metrics import pairwise
from sklearn.model_selection import GridSearchCV, KFold
from sklearnex import decomposition as intelex_decomposition
from sklearnex import linear_model as intelex_linear_model
from sklearnex import svm as intelex_svm

import kernml as km
from benches.wide.case import Case, Contest, clusters, embeddings, frame, table, varied

ALPHAS = [10.0**power for power in range(-3, 4)]
KERNELS: dict[str, tuple[Any, Callable[..., Any]]] = {
    "linear": (km.Linear(), pairwise.linear_kernel),
    "Gaussian": (km.Gaussian(gamma=0.01), partial(pairwise.rbf_kernel, gamma=0.01)),
    "polynomial": (km.Polynomial(degree=3), partial(pairwise.polynomial_kernel, gamma=1)),
    "sigmoid": (km.Sigmoid(gamma=0.01, offset=1), partial(pairwise.sigmoid_kernel, gamma=0.01)),
    "Laplacian": (km.Laplacian(gamma=0.01), partial(pairwise.laplacian_kernel, gamma=0.01)),
    "cosine": (km.Linear().normalized(), pairwise.cosine_similarity),
}
WIDE = 100
"""Dense rows of more features than this are embeddings."""

Size = tuple[int, int, str]
"""Rows, features, and the forms of input, between spaces."""


def given(x: np.ndarray, via: str) -> Any:
    return frame(x.astype(float)) if via == "frame" else x.astype(via.replace("f", "float"))


def inputs(rows: int, width: int, via: str) -> tuple[Any, np.ndarray]:
    if via != "sparse":
        x, y = (embeddings if width > WIDE else table)(rows, width)
        return given(x, via), y
    # Unit rows of 30 words, some far commoner than others.
    random = np.random.default_rng(0)
    words = (width * random.random(30 * rows) ** 3).astype(np.int32)
    places = np.repeat(np.arange(rows, dtype=np.int32), 30), words
    x = scipy.sparse.csr_matrix((random.random(30 * rows) / 3, places), shape=(rows, width))
    return x, x @ random.standard_normal(width) + 0.7 * random.standard_normal(rows)


def labelled(x: Any, y: np.ndarray) -> km.Dataset:
    return km.dataset(x, target=y)


def fits(x: Any, y: Any, **estimators: Callable[[], Any]) -> dict[str, Callable[[], Any]]:
    return {name: lambda make=make: make().fit(x, y) for name, make in estimators.items()}


def weights_length(model: Any) -> float:
    return float(np.linalg.norm(model.coef_ if hasattr(model, "coef_") else model.weights))


def first_value(values: Any) -> float:
    """Its size only, since a component's sign is a convention."""
    values = values.take([1]).to_numpy()[0] if isinstance(values, km.Dataset) else values[1]
    return abs(float(values[0]))


def ridge(x: Any, y: np.ndarray) -> Contest:
    peers = fits(x, y, sklearn=linear_model.Ridge, intelex=intelex_linear_model.Ridge)
    return Contest(lambda: km.fit(km.Ridge(), labelled(x, y)), peers, weights_length)


def ridge_classifier(classes: int, x: Any, y: np.ndarray) -> Contest:
    labels = np.argsort(np.argsort(y)) * classes // len(y)
    peers = fits(x, labels, sklearn=linear_model.RidgeClassifier)
    return Contest(lambda: km.fit(km.RidgeClassifier(), labelled(x, labels)), peers, weights_length)


def curved_ridge(x: Any, y: np.ndarray) -> Contest:
    spec = km.Ridge(kernel=km.Gaussian(gamma=0.03))
    peers = fits(x, y, sklearn=partial(kernel_ridge.KernelRidge, kernel="rbf", gamma=0.03))
    return Contest(lambda: km.fit(spec, labelled(x, y)), peers)


def ridge_search(folds: Any, x: Any, y: np.ndarray) -> Contest:
    grid = [km.Ridge(alpha=alpha) for alpha in ALPHAS]
    peers = fits(x, y, sklearn=partial(linear_model.RidgeCV, ALPHAS))
    if folds == 5:
        search = partial(GridSearchCV, param_grid={"alpha": ALPHAS}, cv=KFold(5))
        sklearn = partial(search, linear_model.Ridge())
        peers = fits(x, y, sklearn=sklearn, intelex=partial(search, intelex_linear_model.Ridge()))
    return Contest(lambda: km.fit(km.Search(grid, folds=folds), labelled(x, y)), peers)


def ridge_cliff(kernel: Any, x: Any, y: np.ndarray) -> Contest:
    """`memory_mb` is a little less than the matrix takes."""
    size = min(x.shape) if kernel == km.Linear() else len(y)
    learner, folds = km.Ridge(kernel=kernel), km.LeaveOneOut()

    def left_out(**options: Any) -> Any:
        return km.cross_validate(learner, labelled(x, y), folds=folds, **options)

    tight = partial(left_out, memory_mb=0.8 * 4 * size**2 / 2**20)
    return Contest(tight, {"with room": left_out}, lambda result: result.scores.rmse)


def pca_peers(components: int | None, kernel: Any) -> dict[str, Callable[[], Any]]:
    if kernel == km.Linear():
        modules = {"sklearn": decomposition, "intelex": intelex_decomposition}
        return {name: partial(module.PCA, components) for name, module in modules.items()}
    return {"sklearn": partial(decomposition.KernelPCA, components, kernel="rbf", gamma=0.03)}


def first_variance(fitted: Any) -> float:
    if hasattr(fitted, "eigenvalues_"):
        return float(fitted.eigenvalues_[0] / len(fitted.eigenvectors_))
    if hasattr(fitted, "explained_variance_"):
        return float(fitted.explained_variance_[0] * (1 - 1 / fitted.n_samples_))
    return float(fitted.explained_variance[0])


def pca_fit(components: int | None, kernel: Any, x: Any, _: np.ndarray) -> Contest:
    spec = km.PCA(components=components, kernel=kernel)
    peers = fits(x, None, **pca_peers(components, kernel))
    return Contest(lambda: km.fit(spec, x), peers, first_variance)


def pca_transform(components: int | None, kernel: Any, x: Any, _: np.ndarray) -> Contest:
    train = x[:2000]
    fitted = km.fit(km.PCA(components=components, kernel=kernel), train)
    peers = {
        name: partial(fit().transform, x)
        for name, fit in fits(train, None, **pca_peers(components, kernel)).items()
    }
    return Contest(partial(fitted, x), peers, first_value)


def nystroem(work: str, components: int, x: Any, _: np.ndarray) -> Contest:
    components = min(components, x.shape[0])
    spec = km.Nystroem(km.Gaussian(gamma=0.03), components)
    peer = partial(kernel_approximation.Nystroem, gamma=0.03, n_components=components)
    if work == "fit":
        return Contest(lambda: km.fit(spec, x), fits(x, None, sklearn=peer))
    if work == "transform":
        return Contest(
            partial(km.fit(spec, x), x), {"sklearn": partial(peer().fit(x).transform, x)}
        )
    return Contest(lambda: km.fit(spec, x)(x), {"sklearn": lambda: peer().fit_transform(x)})


def gram(name: str, x: Any, _: np.ndarray) -> Contest:
    kernel, peer = KERNELS[name]
    return Contest(partial(km.gram, kernel, x), {"sklearn": partial(peer, x)}, first_value)


def gram_of_two(x: Any, _: np.ndarray) -> Contest:
    (kernel, peer), other = KERNELS["Gaussian"], x[::2].copy()
    peers = {"sklearn": partial(peer, x, other)}
    return Contest(partial(km.gram, kernel, x, other), peers, first_value)


def precomputed(learner: str, x: Any, y: np.ndarray) -> Contest:
    matrix = pairwise.rbf_kernel(x, gamma=1 / x.shape[1])
    spec: Any = km.Ridge()
    peers = {"sklearn": partial(kernel_ridge.KernelRidge, kernel="precomputed")}
    if learner != "Ridge":
        if learner == "SVM, few support vectors":
            far, y = clusters(*x.shape, 2)
            matrix = pairwise.rbf_kernel(far.astype(x.dtype), gamma=1 / x.shape[1])
        spec, y, modules = km.SVM(), y > 0, {"sklearn": svm, "intelex": intelex_svm}
        peers = {name: partial(it.SVC, kernel="precomputed") for name, it in modules.items()}
    return Contest(lambda: km.fit(spec, km.precomputed(matrix, target=y)), fits(matrix, y, **peers))


def _works() -> Iterator[tuple[str, Callable[[Any, np.ndarray], Contest], list[Size]]]:
    linear, curved = km.Linear(), km.Gaussian(gamma=0.03)
    tall = [(30, 10, "f64 frame"), (100_000, 30, "f64 f32"), (1_000_000, 30, "f64 f32 frame")]
    dense = [*tall, (2000, 384, "f64 f32"), (20_000, 384, "f64 f32")]
    sparse = [(2000, 5000, "sparse"), (20_000, 50_000, "sparse")]
    square = [(30, 10, "f64"), (1000, 30, "f64"), (3000, 30, "f64 f32")]
    some = [(30, 10, "f64"), (10_000, 30, "f64"), (100_000, 30, "f32"), (5000, 384, "f64")]
    yield "Ridge", ridge, [*dense, (500, 5000, "f64"), *sparse, (100_000, 1000, "sparse")]
    yield "RidgeClassifier, 2 classes", partial(ridge_classifier, 2), [*some, sparse[1]]
    yield "RidgeClassifier, 10 classes", partial(ridge_classifier, 10), [*some[1:], sparse[0]]
    yield "Gaussian Ridge", curved_ridge, square
    yield "Ridge, 7 alphas, 5 folds", partial(ridge_search, 5), some[:3]
    yield "Ridge, 7 alphas, leave-one-out", partial(ridge_search, km.LeaveOneOut()), some
    yield "PCA fit, all", partial(pca_fit, None, linear), [*dense, (300, 3000, "f64")]
    few = [tall[0], tall[1], dense[-1], (5000, 2000, "f64"), *sparse]
    yield "PCA fit, 5", partial(pca_fit, 5, linear), few
    yield "PCA transform, all", partial(pca_transform, None, linear), [*tall, dense[-1]]
    yield "PCA transform, 5", partial(pca_transform, 5, linear), [tall[2], dense[-1], sparse[1]]
    yield "Gaussian PCA fit, 5", partial(pca_fit, 5, curved), square
    yield "Gaussian PCA fit, all", partial(pca_fit, None, curved), square[:2]
    yield "Gaussian PCA transform, 5", partial(pca_transform, 5, curved), some[:2]
    for work in ("fit", "transform"):
        yield f"Nystroem(100) {work}", partial(nystroem, work, 100), some[:3]
    yield "Nystroem(1000) fit and transform", partial(nystroem, "both", 1000), dense[-1:]
    for name in KERNELS:
        large = (1500, 768, "f64") if name == "Laplacian" else (4000, 768, "f64 f32")
        large = large if name in ("linear", "Gaussian", "Laplacian") else (3000, 100, "f32")
        yield f"gram, {name}", partial(gram, name), [*square[:2], large]
    yield "gram, Gaussian", partial(gram, "Gaussian"), [(1000, 30, "frame"), sparse[0]]
    yield "gram of two sets, Gaussian", gram_of_two, [(4000, 384, "f64 f32")]
    stored = [(30, 10, "f64"), (550, 20, "f64"), (5500, 20, "f64 f32")]
    for learner in ("SVM", "SVM, few support vectors"):
        yield f"precomputed and {learner}", partial(precomputed, learner), stored
    yield "precomputed and Ridge", partial(precomputed, "Ridge"), [*stored[:2], (5000, 20, "f64")]
    yield "Gaussian Ridge past memory_mb", partial(ridge_cliff, curved), [(2000, 30, "f64")]
    yield "Ridge past memory_mb", partial(ridge_cliff, linear), [(3000, 600, "f64")]


def cases() -> Iterator[Case]:
    for work, contest, sizes in _works():
        for rows, width, forms in sizes:
            rows, width = (rows, width) if rows == 30 else (varied(rows), varied(width))
            for via in forms.split():

                def prepare(contest: Any = contest, size: Size = (rows, width, via)) -> Contest:
                    return contest(*inputs(*size))  # type: ignore[no-any-return]

                is_cliff = work.endswith("memory_mb")
                name = f"{work}, leave-one-out" if is_cliff else work
                yield Case(
                    name, f"{rows:,} × {width:,}", via, prepare, "cliff" if is_cliff else "other"
                )
