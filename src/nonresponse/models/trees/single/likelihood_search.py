"""Find the split that maximizes the likelihood of the two children's logits, using bounds to skip most fits."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, xlog1py

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._linalg.newton import LOGIT
from nonresponse._linalg.solver import solve_coefficients
from nonresponse.models.trees.single.binary_split import (
    MAX_ENUMERATED_LEVELS,
    list_allowed_prefixes,
    list_allowed_subsets,
    make_prefix_mask,
)
from nonresponse.models.trees.single.instability import make_dense_matrix
from nonresponse.models.trees.single.score_kernels import project_rows

MAX_EXACT_LEVELS = 14
# This ridge does not affect a finite fit. Under separation it stops the fit within about 1e-6 of the limiting loss.
_RIDGE = 1e-8
_MIN_CURVATURE = 1e-5
_MAX_REASSIGNMENTS = 20
_SHORTLIST_LENGTH = 50
_REFINED_SUBSET_COUNT = 5
_MAX_SCREENED_CELLS = 10_000_000


class LogitFit(NamedTuple):
    loss: float
    coefficients: FloatArray


# A partial assignment of levels: a lower bound on the loss, the number assigned, and the mask and fit of each child.
_PartialAssignment = tuple[float, int, tuple[BoolArray, BoolArray], tuple[LogitFit, LogitFit]]


class LogitData(NamedTuple):
    """The design matrix, outcomes and weights of a logit."""

    x: FloatArray
    responded: FloatArray
    weights: FloatArray

    def take(self, rows: IntArray | slice) -> LogitData:
        if isinstance(rows, slice):
            return LogitData(self.x[rows], self.responded[rows], self.weights[rows])
        return LogitData(self.x.take(rows, axis=0), self.responded[rows], self.weights[rows])

    def compute_log_odds(self, coefficients: FloatArray) -> FloatArray:
        return make_dense_matrix(self.x) @ coefficients

    def compute_losses(self, eta: FloatArray) -> FloatArray:
        """Return each case's weighted negative log-likelihood."""
        return np.asarray(self.weights * (np.log1p(np.exp(-np.abs(eta))) + np.maximum(eta, 0) - self.responded * eta))

    def fit(self, start: FloatArray) -> LogitFit:
        matrix = make_dense_matrix(self.x)
        ridge = np.full(len(start), _RIDGE)
        # Newton's method can stall from a start at which the cases have almost no curvature.
        start = start if np.abs(start).max() < 8 else np.zeros(len(start))
        coefficients = solve_coefficients(
            matrix, LOGIT, self.weights, targets=self.responded, ridge=ridge, start=start
        ).coefficients
        return LogitFit(
            float(self.compute_losses(matrix @ coefficients).sum() + _RIDGE * (coefficients @ coefficients) / 2),
            coefficients,
        )


def compute_loss_bounds(data: LogitData, fitted_count: int, coefficients: FloatArray, ends: IntArray) -> FloatArray:
    """Return lower bounds on the minimum loss of the first `ends` rows, from a fit to the first `fitted_count` rows.

    A case's curvature shrinks by at most the factor exp(-|d|) when its log-odds change by d. So a refit gains at
    most (t + (1 - t) log(1 - t)) / r², where r² is the largest x'H⁻¹x of the fitted rows, t² = r² g'H⁻¹g < 1, H is
    their Hessian and g is the gradient including the additional rows.
    """
    data = data.take(slice(ends[-1]))
    eta = data.compute_log_odds(coefficients)
    mean = expit(eta)
    curvature = (mean * (1 - mean))[:fitted_count]
    # Omitting curvature keeps the bound valid, and separated cases would make r very large.
    has_curvature = curvature > _MIN_CURVATURE
    x = data.x[:fitted_count]
    eigenvalues, eigenvectors = np.linalg.eigh(
        make_dense_matrix(x).compute_gram(data.weights[:fitted_count] * curvature * has_curvature)
    )
    whitening = np.ascontiguousarray((eigenvectors / np.sqrt(np.maximum(eigenvalues, 0) + _RIDGE)).T)
    max_leverage = max(float((_compute_squared_norms(project_rows(x, whitening)) * has_curvature).max()), 1e-4)
    case_gradients = data.x * (data.weights * (mean - data.responded))[:, None]
    starts = np.append(0, ends[:-1])
    gradients = np.cumsum(np.add.reduceat(case_gradients, starts), axis=0) + _RIDGE * coefficients
    t = np.minimum(np.sqrt(max_leverage * _compute_squared_norms(project_rows(gradients, whitening))), 1)
    max_gains = np.where(t < 1, (t + xlog1py(1 - t, -t)) / max_leverage, np.inf)
    return np.asarray(
        np.cumsum(data.compute_losses(eta))[ends - 1] + _RIDGE * (coefficients @ coefficients) / 2 - max_gains
    )


def _compute_squared_norms(rows: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


class _PrefixBounds:
    """Lower bounds on the minimum loss of each prefix `data[:end]`, tightened as prefixes are fitted."""

    def __init__(self, data: LogitData, ends: IntArray, start: FloatArray) -> None:
        self.data = data
        self.ends = ends
        self.start = start
        self.bounds = np.zeros(len(ends))
        self.fits: dict[int, LogitFit] = {}

    def fit_prefix(self, index: int) -> float:
        """Fit the prefix at `index`, update the bounds of longer prefixes, and return its loss."""
        nearest = min(self.fits, key=lambda other: abs(other - index), default=None)
        is_near = nearest is not None and self.ends[nearest] > self.ends[index] / 2
        start = self.fits[nearest].coefficients if nearest is not None and is_near else self.start
        self.fits[index] = fit = self.data.take(slice(self.ends[index])).fit(start)
        self.bounds[index] = fit.loss
        # Beyond the next fitted prefix, the bounds from that fit are tighter.
        longer_prefixes = slice(index + 1, min((other for other in self.fits if other > index), default=len(self.ends)))
        ends = self.ends[longer_prefixes]
        if len(ends):
            bounds = compute_loss_bounds(self.data, self.ends[index], fit.coefficients, ends)
            # The loss is nondecreasing in the number of cases.
            self.bounds[longer_prefixes] = np.maximum(
                self.bounds[longer_prefixes], np.maximum.accumulate(np.maximum(bounds, fit.loss))
            )
        return fit.loss


class LikelihoodSearch:
    """A `SplitSearch` by likelihood. `start` holds the node's coefficients, and `scores` its standardized scores."""

    def __init__(
        self, data: LogitData, start: FloatArray, scores: FloatArray, min_leaf_size: float, groups: IntArray
    ) -> None:
        self.data = data
        self.start = start
        self.scores = scores
        self.min_leaf_size = min_leaf_size
        self.groups = groups
        self.group_sizes = np.bincount(groups)

    def find_best_prefix(self, order: IntArray) -> tuple[float, int]:
        """Fit candidate prefixes, which tightens their neighbours' bounds, until no bound is below the best loss."""
        prefix_lengths = list_allowed_prefixes(self.group_sizes[order], self.min_leaf_size)
        if not len(prefix_lengths):
            return np.inf, 0
        ends = np.cumsum(self.group_sizes[order])[prefix_lengths - 1]
        case_order = np.argsort(np.argsort(order)[self.groups], kind="stable")
        left = _PrefixBounds(self.data.take(case_order), ends, self.start)
        right = _PrefixBounds(self.data.take(case_order[::-1]), len(case_order) - ends[::-1], self.start)
        losses = np.full(len(ends), np.inf)
        index = len(ends) // 2
        while True:
            losses[index] = left.fit_prefix(index) + right.fit_prefix(len(ends) - 1 - index)
            bounds = np.where(np.isinf(losses), left.bounds + right.bounds[::-1], np.inf)
            candidates = np.flatnonzero(bounds < losses.min())
            if not len(candidates):
                return float(losses.min()), int(prefix_lengths[losses.argmin()])
            # Fitting the midpoint of the interval around the lowest bound eliminates more candidates than an endpoint.
            interval_ids = np.cumsum(np.isfinite(losses))
            interval_candidates = candidates[interval_ids[candidates] == interval_ids[bounds.argmin()]]
            index = int(interval_candidates[len(interval_candidates) // 2])

    def find_best_subset(self) -> BoolArray | None:
        if len(self.group_sizes) == 2:
            return make_prefix_mask(np.arange(2), len(list_allowed_prefixes(self.group_sizes, self.min_leaf_size)))
        level_count = len(self.group_sizes)
        if level_count <= MAX_EXACT_LEVELS:
            return self._search_exactly()
        if (
            level_count <= MAX_ENUMERATED_LEVELS
            and 2 ** (level_count - 1) * len(self.start) ** 2 <= _MAX_SCREENED_CELLS
        ):
            return self._search_screened()
        return self._search_greedily()

    def _fit_levels(self, levels: BoolArray, start: FloatArray) -> LogitFit:
        return self.data.take(np.flatnonzero(levels[self.groups])).fit(start)

    def _search_exactly(self) -> BoolArray | None:
        """Search by branch and bound, largest level first. A level's separate fit bounds its loss in either child."""
        order = np.argsort(-self.group_sizes, kind="stable")
        level_masks = np.eye(len(order), dtype=bool)[order]
        level_fits = [self._fit_levels(level, self.start) for level in level_masks]
        best_loss = np.inf
        best_mask = None
        empty_mask = np.zeros(len(order), bool)
        stack: list[_PartialAssignment] = [
            (0.0, 1, (level_masks[0], empty_mask), (level_fits[0], LogitFit(0.0, self.start)))
        ]
        while stack:
            bound, assigned_count, child_masks, fits = stack.pop()
            if bound >= best_loss:
                continue
            if assigned_count == len(order):
                best_loss = bound
                best_mask = child_masks[0]
                continue
            unassigned_loss = sum(fit.loss for fit in level_fits[assigned_count + 1 :])
            options: list[_PartialAssignment] = []
            for child in (0, 1):
                extended_mask = child_masks[child] | level_masks[assigned_count]
                if self.group_sizes[~extended_mask].sum() < self.min_leaf_size:
                    continue
                fit = (
                    self._fit_levels(extended_mask, fits[child].coefficients)
                    if child_masks[child].any()
                    else level_fits[assigned_count]
                )
                other_mask = child_masks[1 - child]
                other_fit = fits[1 - child]
                options.append(
                    (
                        fit.loss + other_fit.loss + unassigned_loss,
                        assigned_count + 1,
                        (extended_mask, other_mask),
                        (fit, other_fit),
                    )
                )
            stack += sorted(options, key=lambda option: -option[0])
        return best_mask if best_mask is not None and self._is_allowed(best_mask) else None

    def _search_screened(self) -> BoolArray | None:
        """Rank all subsets by the gain of one Newton step from the node's fit, and refine the best ones."""
        subsets = list_allowed_subsets(self.group_sizes, self.min_leaf_size)
        if not len(subsets):
            return None
        matrix = make_dense_matrix(self.data.x)
        mean = expit(self.data.compute_log_odds(self.start))
        level_weights = [self.data.weights * (self.groups == level) for level in range(len(self.group_sizes))]
        gradients = np.array(
            [matrix.compute_totals(weights * (mean - self.data.responded)) for weights in level_weights]
        )
        curvatures = np.array([matrix.compute_gram(weights * mean * (1 - mean)) for weights in level_weights])
        gains = np.zeros(len(subsets))
        for child_masks in (subsets, ~subsets):
            gradient = np.tensordot(child_masks, gradients, 1)
            curvature = np.tensordot(child_masks, curvatures, 1)
            curvature += np.eye(matrix.column_count) * (_RIDGE + 1e-12 * curvatures.max())
            gains += np.sum(gradient * np.linalg.solve(curvature, gradient[..., None])[..., 0], axis=1)
        shortlist = subsets[np.argsort(-gains, kind="stable")[:_SHORTLIST_LENGTH]]
        return self._refine_subsets(shortlist)

    def _refine_subsets(self, shortlist: BoolArray) -> BoolArray:
        """Move single levels between the children in the best few subsets, until no new subset arises."""
        losses: dict[tuple[bool, ...], float] = {}
        candidates = list(shortlist)
        moves = np.eye(len(self.group_sizes), dtype=bool)
        while True:
            previous_count = len(losses)
            for left in candidates:
                key = tuple(left == left[0])
                if key not in losses and self._is_allowed(left):
                    losses[key] = self._fit_levels(left, self.start).loss + self._fit_levels(~left, self.start).loss
            best_masks = np.array(sorted(losses, key=losses.__getitem__)[:_REFINED_SUBSET_COUNT])
            if len(losses) == previous_count:
                return np.asarray(best_masks[0])
            candidates = [left ^ move for left in best_masks for move in moves]

    def _search_greedily(self) -> BoolArray | None:
        """Search greedily over orderings of the levels.

        They are ordered by the first principal component of their scores, and then by their loss difference between
        the children's logits, until the loss stops decreasing.
        """
        weights = np.bincount(self.groups, self.data.weights)[:, None]
        sums = np.column_stack([np.bincount(self.groups, component) for component in self.scores.T])
        direction = np.linalg.eigh(sums.T @ (sums / weights))[1][:, -1]
        preference = sums / weights @ (direction * np.sign(direction[np.abs(direction).argmax()]))
        best_loss = np.inf
        best_mask = None
        for _ in range(_MAX_REASSIGNMENTS):
            order = np.argsort(preference, kind="stable")
            loss, prefix_length = self.find_best_prefix(order)
            left = make_prefix_mask(order, prefix_length)
            if loss >= best_loss - 1e-6 or left is None:
                break
            best_loss = loss
            best_mask = left
            left_losses, right_losses = (
                self.data.compute_losses(self.data.compute_log_odds(self._fit_levels(mask, self.start).coefficients))
                for mask in (left, ~left)
            )
            preference = np.bincount(self.groups, left_losses - right_losses) / weights[:, 0]
        return best_mask

    def _is_allowed(self, left: BoolArray) -> bool:
        return bool(min(self.group_sizes[left].sum(), self.group_sizes[~left].sum()) >= self.min_leaf_size)
