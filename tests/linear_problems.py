"""Random linear problems, and their objectives computed apart from the library."""

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

import kernml as km

TUBE = {"C": 1.0, "epsilon": 0.1}
FORMS = {
    "hinge": lambda **options: km.LinearSVM(loss="hinge", **options),
    "squared_hinge": km.LinearSVM,
    "l1_squared_hinge": lambda **options: km.LinearSVM(penalty="l1", **options),
    "absolute": lambda **options: km.LinearSVR(**TUBE | options),
    "squared": lambda **options: km.LinearSVR(loss="squared_epsilon_insensitive", **TUBE | options),
    "l1_squared": lambda **options: km.LinearSVR(
        loss="squared_epsilon_insensitive", penalty="l1", **TUBE | options
    ),
    "logistic": km.Logistic,
    "l1_logistic": lambda **options: km.Logistic(penalty="l1", **options),
}


def problem(spec, rows=120, width=6, classes=2, density=1.0, seed=0):
    """Noisy rows and a target that suits `spec`."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width)) * (random.random((rows, width)) < density)
    y = x @ random.normal(size=width) / np.sqrt(width * density) + random.normal(1, 0.5, rows)
    if spec.task == "classification":
        y = np.digitize(y, np.quantile(y, np.linspace(0.1, 1, classes + 1)[1:-1]))
    return (x if density == 1 else sparse.csr_array(x)), y


def objective(spec, x, y, weights, intercept, row_weights=1.0):
    """For `weights` with a row for each score."""
    weights, intercept = np.atleast_2d(weights), np.atleast_1d(intercept)
    scores = x @ weights.T + intercept
    if isinstance(spec, km.Logistic) and len(weights) > 1:
        losses = (logsumexp(scores, axis=1) - scores[np.arange(len(y)), y])[:, None]
    elif isinstance(spec, km.LinearSVR):
        losses = np.maximum(np.abs(scores - y[:, None]) - spec.epsilon, 0)
    else:
        positive = np.unique(y)[-len(weights) :]
        margins = np.where(y[:, None] == positive, scores, -scores)
        is_logistic = isinstance(spec, km.Logistic)
        losses = np.logaddexp(0, -margins) if is_logistic else np.maximum(1 - margins, 0)
    losses = losses**2 if "squared" in getattr(spec, "loss", "") else losses
    penalised = np.append(weights, intercept * (spec.intercept == "penalized"))
    penalty = {"l2": penalised @ penalised / 2, "l1": np.abs(penalised).sum(), None: 0}
    return penalty[spec.penalty] + spec.C * (losses.sum(axis=1) * row_weights).sum()


def achieved(spec, x, y, row_weights=None):
    """The objective of a fit, which must be the one that it reports."""
    model = km.fit(spec, km.dataset(x, target=y, weights=row_weights))
    given = 1.0 if row_weights is None else row_weights
    value = objective(spec, x, y, model.weights, model.intercept, given)
    assert np.isclose(model.convergence.objective, value, rtol=1e-8, atol=0)
    assert model.convergence.converged and model.convergence.gap <= spec.tol
    return value
