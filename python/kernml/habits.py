"""What those who come from scikit-learn write, and the kernml form of each."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

_KERNELS = {
    "rbf": "Gaussian()",
    "gaussian": "Gaussian()",
    "linear": "Linear()",
    "poly": "Polynomial(degree=3)",
    "polynomial": "Polynomial(degree=3)",
    "sigmoid": "Sigmoid()",
    "laplacian": "Laplacian()",
    "precomputed": "Linear(), on a dataset made by precomputed(matrix)",
}
KEYWORDS = {
    "gamma": "it is the kernel's, as in kernel=Gaussian(gamma=0.1)",
    "degree": "it is the kernel's, as in kernel=Polynomial(degree=3)",
    "coef0": "it is the kernel's offset, as in kernel=Polynomial(offset=1)",
    "probability": "wrap the learner in Calibrated() for probabilities",
    "n_jobs": "give threads= to fit() or another verb",
    "cache_size": "give memory_mb= to fit() or another verb",
    "cv": "use folds=",
    "scoring": "use metric=",
    "n_components": "use components=",
    "n_neighbors": "use k=",
    "fit_intercept": "use intercept=",
}


def kernel_advice(value: object) -> str | None:
    """What stands for a kernel that is given by its name."""
    return _KERNELS.get(value.lower()) if isinstance(value, str) else None


class Absent:
    """An attribute that is not there, and whose error says what to write instead."""

    def __init__(self, advice: str) -> None:
        self._advice = advice

    def __set_name__(self, kind: type, name: str) -> None:
        self._name = name

    def __get__(self, value: object, kind: type) -> NoReturn:
        raise AttributeError(f"{kind.__name__} has no {self._name}; {self._advice}")


def only_for_verbs(fit: Callable[..., Any], run_type: type) -> Callable[..., Any]:
    """A step's own `fit`, which refuses a call in scikit-learn's way."""

    @functools.wraps(fit)
    def checked(
        self: object, data: object = None, run: object = None, *rest: Any, **named: Any
    ) -> Any:
        if not isinstance(run, run_type):
            raise TypeError(
                f"{type(self).__name__}.fit is for kernml's verbs to call; write "
                "km.fit(spec, km.dataset(X, target=y)), or use km.sklearn.as_estimator(spec)"
            )
        return fit(self, data, run, *rest, **named)

    return checked
