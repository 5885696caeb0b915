"""An independent f64 check of a kernel machine's optimality conditions."""

import numpy as np

import kernml as km


def kkt_violation(spec: object, model: object, data: km.Dataset) -> float | None:
    """LIBSVM's measure in units of `tol`, for a two-class `SVM` or an `SVR`; otherwise None."""
    weights, margin, level = data.row_weights("check_laws"), 0.0, True
    if isinstance(spec, km.SVM) and isinstance(model, km.SVMModel) and len(model.classes) == 2:
        labels, level, tol = data.labels("SVM"), spec.intercept, spec.tol
        target = labels.signs()
        box = spec.C * weights * labels.class_factors(spec.class_weight, weights)[labels.codes]
        lower, upper = np.minimum(target * box, 0), np.maximum(target * box, 0)
    elif isinstance(spec, km.SVR) and isinstance(model, km.SVRModel):
        target, setting = data.values("SVR"), spec.setting(spec.examples(data)[0].spread)
        margin, tol = setting.epsilon, setting.tol
        lower, upper = -setting.C * weights, setting.C * weights
    else:
        return None
    beta, slack = np.zeros(len(data)), 1e-12 * (upper - lower)
    beta[model.support] = model.coefficients
    if (beta < lower - slack).any() or (beta > upper + slack).any():
        return np.inf
    residual = target - km.gram(model.kernel, data) @ beta
    gain = np.where(beta < upper - slack, residual - np.where(beta >= 0, margin, -margin), -np.inf)
    loss = np.where(beta > lower + slack, residual + np.where(beta <= 0, margin, -margin), np.inf)
    intercept = model.intercept if level else 0.0
    return float(max(gain.max(), intercept) - min(loss.min(), intercept)) / tol
