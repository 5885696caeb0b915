"""An independent f64 check of a kernel machine's optimality conditions."""

import numpy as np
from scipy.spatial.distance import cdist


def gaussian(a, b, gamma):
    return np.exp(-gamma * cdist(a, b, "sqeuclidean"))


def sums(model, x, kernel):
    """Σ coefficient · kernel(support row, x) for every row, a block at a time."""
    support = x[model.support]
    blocks = np.array_split(x, -(-len(x) // 2000))
    return np.concatenate([kernel(block, support) @ model.coefficients for block in blocks])


def violation(model, fitted, target, lower, upper, epsilon=0.0, intercept=True):
    """LIBSVM's measure for ½βᵀKβ − targetᵀβ + epsilon·|β|, where `fitted` is Kβ."""
    beta = np.zeros(len(target))
    beta[model.support] = model.coefficients
    assert (beta >= lower).all() and (beta <= upper).all()
    residual = target - fitted
    gain = np.where(beta < upper, residual - np.where(beta >= 0, epsilon, -epsilon), -np.inf)
    loss = np.where(beta > lower, residual + np.where(beta <= 0, epsilon, -epsilon), np.inf)
    level = model.intercept if intercept else 0.0
    return max(gain.max(), level) - min(loss.min(), level)


def classifier_violation(model, fitted, signs, C, **options):
    return violation(
        model, fitted, signs, np.minimum(signs * C, 0), np.maximum(signs * C, 0), **options
    )
