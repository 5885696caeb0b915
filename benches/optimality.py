"""A Gaussian model's largest KKT violation, recomputed in f64 with numpy.

With many classes it is that of the first two classes' machine.
"""

from typing import Any

import numpy as np

from benches.svm_workloads import Fit

EPSILON = 0.1


def of_kernml(model: Any, fit: Fit, x: Any, y: Any) -> float:
    machine = model if fit.is_regression or len(model.classes) == 2 else model.members[0]
    return _violation(fit, x, y, machine.support, machine.coefficients)


def of_peer(model: Any, fit: Fit, x: Any, y: Any) -> float:
    coefficients = model.dual_coef_[:1]
    coefficients = (coefficients.toarray() if hasattr(coefficients, "toarray") else coefficients)[0]
    support = np.asarray(model.support_, np.int64)
    if not fit.is_regression:
        first, second = np.unique(y)[:2]
        signs = (y[support] == second).astype(float) - (y[support] == first)
        coefficients = signs * np.abs(coefficients)
    return _violation(fit, x, y, support, coefficients.astype(np.float64))


def _violation(fit: Fit, x: Any, y: Any, support: Any, coefficients: Any) -> float:
    from sklearn.metrics.pairwise import rbf_kernel

    beta = np.zeros(len(y))
    beta[support] = coefficients
    target, lower, upper, epsilon = y, -fit.C, fit.C, EPSILON
    if not fit.is_regression:
        first, second = np.unique(y)[:2]
        rows = np.flatnonzero((y == first) | (y == second))
        x, beta, target, epsilon = x[rows], beta[rows], np.where(y[rows] == second, 1.0, -1.0), 0.0
        lower, upper = np.minimum(target * fit.C, 0), np.maximum(target * fit.C, 0)
    used = np.flatnonzero(beta)
    blocks = (x[start : start + 1000] for start in range(0, len(beta), 1000))
    fitted = [rbf_kernel(block, x[used], gamma=fit.gamma) @ beta[used] for block in blocks]
    residual, slack = target - np.concatenate(fitted), 1e-7 * fit.C
    gain = (residual - np.where(beta >= 0, epsilon, -epsilon))[beta < upper - slack]
    loss = (residual + np.where(beta <= 0, epsilon, -epsilon))[beta > lower + slack]
    return float(gain.max() - loss.min())
