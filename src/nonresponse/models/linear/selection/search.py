"""Stepwise search over a model's terms, by an information criterion or by Wald tests."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from nonresponse.models.linear.selection.bounds import DevianceBounder
from nonresponse.models.linear.selection.fits import SubsetFit, SubsetFitter
from nonresponse.models.linear.terms import Effect, format_effect, get_marginal_effects

# Criteria this close are tied, and the earlier candidate wins.
_TIE_TOLERANCE = 1e-6
# Allows for rounding error in a bound, and for incomplete convergence.
_BOUND_TOLERANCE = 1e-3
# Coefficients with a variance above this are separated, and a Wald test would miss their evidence.
_SEPARATED_VARIANCE = 1e4


class SelectionStep(NamedTuple):
    stage: str
    action: str
    term: str
    df: int
    deviance: float
    aic: float
    bic: float
    p_value: float


class BivariateTest(NamedTuple):
    variable: str
    chi_square: float
    df: int
    p_value: float
    cramers_v: float


class StepwiseSearch:
    """Holds the current `fit` and the `steps` that led to it. The terms in `keep` are never dropped."""

    def __init__(self, fitter: SubsetFitter, start: Sequence[Effect], keep: Collection[Effect], stage: str) -> None:
        self.fitter = fitter
        self.keep = keep
        self.stage = stage
        self.fit = fitter.fit(start)
        self.steps: list[SelectionStep] = []
        self._record_step("start", (), self.fit.rank)

    def select_by_criterion(self, scope: Sequence[Effect], penalty: float, *, allow_drops: bool = True) -> None:
        """Apply the best single addition or drop until none lowers deviance + `penalty` * rank."""
        all_effects = {*scope, *self.fit.effects}
        margins_by_effect = {effect: get_marginal_effects(effect, all_effects) for effect in all_effects}
        while True:
            current_effects = set(self.fit.effects)
            candidates = self._find_droppable(margins_by_effect) if allow_drops else []
            candidates += [
                effect
                for effect in scope
                if effect not in current_effects and current_effects.issuperset(margins_by_effect[effect])
            ]
            best = self._find_best_change(candidates, penalty)
            if best is None:
                return
            self._apply_change(*best)

    def eliminate_by_wald_tests(self, alpha: float) -> None:
        """Drop the least significant term until all are significant."""
        margins_by_effect = {effect: get_marginal_effects(effect, self.fit.effects) for effect in self.fit.effects}
        while candidates := self._find_droppable(margins_by_effect)[::-1]:
            p_values = self._compute_p_values(candidates)
            weakest_index = int(np.argmax(p_values))
            if p_values[weakest_index] < alpha:
                return
            self._apply_change(
                candidates[weakest_index], self._fit_toggled(candidates[weakest_index]), p_values[weakest_index]
            )

    def _find_droppable(self, margins_by_effect: dict[Effect, list[Effect]]) -> list[Effect]:
        required = {margin for effect in self.fit.effects for margin in margins_by_effect[effect]}
        return [effect for effect in self.fit.effects if effect not in required and effect not in self.keep]

    def _fit_toggled(self, effect: Effect) -> SubsetFit:
        """Fit the current model with `effect` dropped if it is present, and otherwise added."""
        others = [other for other in self.fit.effects if other != effect]
        return self.fitter.fit(others if effect in self.fit.effects else [*others, effect], self.fit)

    def _find_best_change(self, candidates: list[Effect], penalty: float) -> tuple[Effect, SubsetFit] | None:
        """Return the candidate that lowers the criterion most, fitting only those that the bounds allow to win."""
        current_fit = self.fit
        bounder = DevianceBounder(self.fitter, self.fit)
        criterion_bounds = {}
        for effect in reversed(candidates):
            is_drop = effect in current_fit.effects
            deviance_bound, rank = bounder.compute_drop_bound(effect) if is_drop else bounder.compute_add_bound(effect)
            if rank is None:
                new_fit = self._fit_toggled(effect)
                deviance_bound = new_fit.deviance
                rank = new_fit.rank
            if rank != current_fit.rank:
                criterion_bounds[effect] = deviance_bound + penalty * rank
            elif is_drop:
                # Terms that do not affect the rank are dropped first, starting from the last.
                return effect, self._fit_toggled(effect)
        best = None
        best_criterion = current_fit.deviance + penalty * current_fit.rank
        for effect in sorted(criterion_bounds, key=criterion_bounds.__getitem__):
            if criterion_bounds[effect] > best_criterion + _BOUND_TOLERANCE:
                break
            new_fit = self._fit_toggled(effect)
            criterion = new_fit.deviance + penalty * new_fit.rank
            wins_tie = (
                best is not None
                and criterion < best_criterion + _TIE_TOLERANCE
                and candidates.index(effect) < candidates.index(best[0])
            )
            if new_fit.rank != current_fit.rank and (criterion < best_criterion - _TIE_TOLERANCE or wins_tie):
                best = (effect, new_fit)
                best_criterion = criterion
        return best

    def _compute_p_values(self, candidates: list[Effect]) -> list[float]:
        """Test each candidate by a Wald test or, if it is separated or partly aliased, a likelihood ratio test."""
        fit = self.fit
        fitter = self.fitter
        covariance = fit.matrix.compute_inverse_gram(fitter.weights * fitter.link.information(fit.eta), fit.free, 1e-9)
        has_aliased = (fit.estimable & ~fit.free & (fit.matrix.compute_gram(fitter.weights).diagonal() > 0)).any()
        p_values = []
        for effect in candidates:
            columns = np.arange(len(fit.free))[fit.columns[effect]]
            columns = columns[fit.free[columns]]
            variance = covariance[np.ix_(columns, columns)]
            coefficients = fit.coefficients[columns]
            is_separated = (np.abs(variance.diagonal()) > _SEPARATED_VARIANCE).any()
            reduced_fit = self._fit_toggled(effect) if has_aliased or is_separated else None
            if reduced_fit and (is_separated or fit.rank - reduced_fit.rank != len(columns)):
                statistic = reduced_fit.deviance - fit.deviance
                df = fit.rank - reduced_fit.rank
            else:
                statistic = float(coefficients @ np.linalg.solve(variance, coefficients))
                df = len(columns)
            p_values.append(_compute_chi_square_p_value(statistic, df))
        return p_values

    def _apply_change(self, effect: Effect, new_fit: SubsetFit, p_value: float = np.nan) -> None:
        previous_fit = self.fit
        self.fit = new_fit
        self._record_step(
            "drop" if effect in previous_fit.effects else "add", effect, abs(new_fit.rank - previous_fit.rank), p_value
        )

    def _record_step(self, action: str, effect: Effect, df: int, p_value: float = np.nan) -> None:
        deviance = self.fit.deviance
        rank = self.fit.rank
        aic = deviance + 2 * rank
        bic = deviance + float(np.log(self.fitter.effective_size)) * rank
        self.steps.append(SelectionStep(self.stage, action, format_effect(effect), df, deviance, aic, bic, p_value))


def _compute_chi_square_p_value(statistic: float, df: int) -> float:
    return float(chdtrc(df, max(statistic, 0.0))) if df else 1.0


def compute_association(fitter: SubsetFitter, effect: Effect) -> BivariateTest:
    """Return the score test of `effect` alone: Pearson's chi-square if it is categorical, and n r² if numeric."""
    matrix, free = fitter.build_matrix(effect)
    weights = fitter.weights
    rate = np.average(fitter.responded, weights=weights)
    score = matrix.compute_totals(weights * (fitter.responded - rate))
    statistic = max(float(score @ matrix.compute_inverse_gram(weights, free) @ score / (rate * (1 - rate))), 0.0)
    df = int(free.sum()) - 1
    return BivariateTest(
        format_effect(effect),
        statistic,
        df,
        _compute_chi_square_p_value(statistic, df),
        (statistic / fitter.effective_size) ** 0.5,
    )
