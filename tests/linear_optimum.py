"""The optimum of a linear problem at any scale, by clarabel.

One solve resolves about eight digits of the objective, and the scores may hang on the twentieth.
So clarabel solves the problem in a box about the best point so far, rescaled to that box, and the
box shrinks. Inside it most rows keep one piece of their loss, and are summed in long doubles.
"""

import clarabel
import numpy as np
from scipy import linalg, sparse

import kernml as km

Long = np.longdouble


def optimum(spec, x, y, row_weights=None, start=None):
    """The parameters, and the scores as rows by outputs.

    `spec` has a number for its C and any epsilon; with more than two classes
    it is a `Logistic`. `start` has a model's parameters. None if the box never settles."""
    costs = spec.C * (np.ones(len(y)) if row_weights is None else row_weights)
    rows = np.column_stack([x, np.ones((len(y), int(bool(spec.intercept))))]).astype(Long)
    priced = np.arange(rows.shape[1]) < x.shape[1] + (spec.intercept == "penalized")
    loss = (_Logistic if isinstance(spec, km.Logistic) else _Piecewise)(spec, rows, y, costs)
    priced = np.tile(priced, loss.outputs) * (spec.penalty is not None)
    point, radius = np.zeros(len(priced), Long), loss.first_radius
    if start is not None:
        point = start[:, : rows.shape[1]].ravel().astype(Long)
        radius = max(30 * allowed_error(loss.scores(point)), 1e-15 * radius)
    sizes = np.tile(np.sqrt((rows**2).mean(axis=0)), loss.outputs)

    def price(at):
        return (priced * (at**2 / 2 if spec.penalty == "l2" else np.abs(at))).sum()

    for _ in range(150):
        widths = radius / np.where(sizes > 0, sizes, 1)
        step = _best_in_box(loss, point, widths, priced, spec.penalty)
        point += step * loss.length(point, step, price)
        scores = loss.scores(point)
        moved = float(np.abs(loss.scores(step)).max() / radius)
        if np.abs(step / widths).max() > 0.5 and moved > 0.05:
            radius *= 3
        elif radius <= 0.1 * allowed_error(scores) + 1e-17 * loss.first_radius:
            return point, loss.centred(scores).astype(np.float64)
        else:
            radius *= np.clip(moved, 0.02, 0.5)
    return None


def allowed_error(scores):
    return max(0.01 * scores.std(axis=0).min(), 1e-9 * np.abs(scores).max())


def _best_in_box(loss, point, widths, priced, penalty):
    """Each hinge is a row of `slopes`, an offset and a price on max(0, offset + slope · step) or
    on its square."""
    gradient, hessian, (slopes, offsets, prices, squared) = loss.within(point, widths)
    pull = np.zeros(len(point), Long)
    if penalty == "l2":
        pull, hessian = priced * point, hessian + np.diag(priced * 1.0)
    elif penalty == "l1":
        crosses = priced & (np.abs(point) < widths)
        # A price far above any pull holds a weight at zero no better than one just above.
        pulls = prices * np.where(squared, 2 * (offsets + np.abs(slopes) @ widths), 1)
        most = np.abs(gradient) + np.abs(hessian) @ widths + pulls @ np.abs(slopes)
        price = np.clip(2 * most, 1e-300, 1)
        pull = np.where(crosses, -price, np.sign(point)) * priced
        slopes = np.vstack([slopes, np.eye(len(point))[crosses]])
        offsets = np.append(offsets, point[crosses])
        prices = np.append(prices, 2 * price[crosses])
        squared = np.append(squared, np.zeros(crosses.sum(), bool))
    gradient = (gradient + pull) * widths
    hessian, slopes = hessian * np.outer(widths, widths), slopes * widths
    if not len(prices) and (roots := np.sqrt(np.diag(hessian))).all():
        equations = (
            (hessian / np.outer(roots, roots)).astype(float),
            (-gradient / roots).astype(float),
        )
        step = linalg.lstsq(*equations, cond=1e-15)[0] / roots
        if np.abs(step).max() <= 1:
            return step * widths
    reach = np.abs(slopes).max(axis=1, initial=1e-300)
    prices = prices * reach ** np.where(squared, 2, 1)
    # Stiff variables get a finer unit, and constraints that are all but hard a bearable price.
    stiffness = np.maximum(np.abs(gradient), np.diag(hessian))
    scale = np.median(stiffness[stiffness > 0]) if stiffness.any() else prices.max(initial=1)
    scale = min(scale, prices.max()) if len(prices) else scale
    units = 1 / np.sqrt(np.maximum(1, np.diag(hessian) / scale))
    hessian, gradient = hessian * np.outer(units, units) / scale, gradient * units / scale
    hinges, prices = (slopes * units / reach[:, None], offsets / reach, squared), prices / scale
    for most in (1e6, 1e9, 1e12, np.inf):
        step, slack = _solved(hessian, gradient, hinges, np.minimum(prices, most), 1 / units)
        if not (slack[prices > most] > 1e-4).any():
            break
    return np.clip(step * units, -1, 1) * widths


def _solved(hessian, gradient, hinges, prices, box):
    (slopes, offsets, squared), size, count = hinges, len(gradient), len(prices)
    bends = sparse.diags_array((2 * prices * squared).astype(float), shape=(count, count))
    quadratic = sparse.block_diag([np.triu(hessian).astype(float), bends])
    linear = np.append(gradient, prices * ~squared).astype(float)
    slopes, slack, eye = slopes.astype(float), -sparse.eye_array(count), sparse.eye_array(size)
    sides = sparse.block_array([[slopes, slack], [None, slack], [eye, None], [-eye, None]])
    box = np.minimum(box, 1e3 + 2 * np.abs(gradient))
    limits = np.concatenate([-offsets, np.zeros(count), box, box]).astype(float)
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
    problem = sparse.csc_matrix(quadratic), linear, sparse.csc_matrix(sides), limits
    solver = clarabel.DefaultSolver(*problem, [clarabel.NonnegativeConeT(len(limits))], settings)
    return np.split(np.array(solver.solve().x), [size])


class _Piecewise:
    outputs = 1

    def __init__(self, spec, rows, y, costs):
        self.rows, self.is_squared = rows, "squared" in spec.loss
        self.has_interval = spec.intercept is True and not self.is_squared
        if spec.task == "regression":
            self.signs, self.costs = np.repeat([-1, 1], len(y)), np.tile(costs, 2)
            self.offsets = np.append(y.astype(Long), -y) - spec.epsilon
        else:
            self.signs, self.costs, self.offsets = 1 - 2 * y, costs, np.ones(len(y), Long)
        self.slopes = self.signs[:, None] * np.resize(rows, (len(self.signs), rows.shape[1]))
        self.first_radius = 3 * np.quantile(np.abs(self.offsets), 1 if self.is_squared else 0.5)

    def scores(self, point):
        return (self.rows @ point)[:, None]

    def length(self, point, step, price):
        return 1

    def within(self, point, widths):
        excess, reach = self.offsets + self.slopes @ point, np.abs(self.slopes) @ widths
        near, active = np.abs(excess) < reach, excess >= reach
        slopes, costs = self.slopes[active], self.costs[active]
        gradient = (costs * (2 * excess[active] if self.is_squared else 1)) @ slopes
        hessian = 2 * self.is_squared * (slopes.T * costs) @ slopes
        kinds = np.full(near.sum(), self.is_squared)
        return gradient, hessian, (self.slopes[near], excess[near], self.costs[near], kinds)

    def centred(self, scores):
        """With the intercept in the middle of those that are best."""
        if not self.has_interval:
            return scores
        kinks = -self.signs * self.offsets - np.resize(scores, len(self.signs))
        order = np.argsort(kinks)
        slope = np.cumsum(self.costs[order]) / self.costs[self.signs < 0].sum()
        return scores + kinks[order][np.searchsorted(slope, [1 - 1e-12, 1 + 1e-12])].mean()


class _Logistic:
    first_radius = 1.0

    def __init__(self, spec, rows, y, costs):
        self.rows, self.costs, self.outputs = rows, costs, 1 if y.max() == 1 else y.max() + 1
        self.truth = y[:, None] == np.arange(y.max() + 1)

    def scores(self, point):
        """Adding one number to all of a row's scores changes no probability."""
        scores = self.rows @ point.reshape(self.outputs, -1).T
        return scores if self.outputs == 1 else scores - scores.mean(axis=1, keepdims=True)

    def length(self, point, step, price):
        """The quadratic model holds for short steps. Of a long one, the best share is taken."""

        def objective(length):
            scores = self._of_all_classes(point + length * step)
            leads = scores - scores[self.truth][:, None]
            return self.costs @ np.logaddexp.reduce(leads, axis=1) + price(point + length * step)

        is_short = np.abs(self.scores(step)).max() < 0.1
        return 1 if is_short else min(0.5 ** np.arange(12), key=objective)

    def _of_all_classes(self, point):
        scores = self.scores(point)
        return np.column_stack([0 * scores, scores]) if self.outputs == 1 else scores

    def within(self, point, widths):
        scores = self._of_all_classes(point)
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        eye, kept = np.eye(shares.shape[1]), slice(-self.outputs, None)
        rest = shares @ (1 - eye)
        misses = np.where(self.truth, -rest, shares)[:, kept] * self.costs[:, None]
        bends = shares[:, :, None] * np.where(eye, rest[:, None], -shares[:, None])
        bends = bends[:, kept, kept] * self.costs[:, None, None]
        hessian = np.einsum("nab,ni,nj->aibj", bends, self.rows, self.rows)
        none = np.zeros((0, len(point))), np.zeros(0), np.zeros(0), np.zeros(0, bool)
        return (misses.T @ self.rows).ravel(), hessian.reshape(len(point), -1), none

    def centred(self, scores):
        return scores
