"""Bayesian logistic regressions of one sample under a grid of priors."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.design.kish import scale_to_effective_size
from nonresponse.exceptions import InputError
from nonresponse.findings import Findings
from nonresponse.models.linear.design_info import DesignInfo
from nonresponse.models.linear.logit import Logit
from nonresponse.models.linear.posterior import Posterior, compute_posterior, compute_waic, make_prior
from nonresponse.models.linear.prior import Prior
from nonresponse.models.linear.prior_precision import WEAK_SD, CoefficientPrior
from nonresponse.models.linear.terms import Effect, Factor
from nonresponse.models.linear.unseen_levels import average_unseen_levels
from nonresponse.panels.updating.samples import WaveTrainingData

# A case's log-odds have a larger variance only under separation, where the posterior is far from normal.
_MAX_LOG_ODDS_VARIANCE = 25.0


class FitKey(NamedTuple):
    """Identifies a fit. Its prior comes from `share` of the previous wave, with the variances times `multiplier`."""

    model: str
    share: float | None = None
    multiplier: float | None = None


VAGUE = FitKey("vague")
MAXIMUM_LIKELIHOOD = FitKey("maximum likelihood")
CHOSEN_BY_WAIC = FitKey("chosen by WAIC")
INFORMATIVE = "informative"


def make_main_effects(names: Sequence[str]) -> list[Effect]:
    """Return a main effect for each variable in `names`."""
    return [(Factor(name),) for name in names]


class PriorGrid:
    """The posteriors of one model by prior, starting with the vague one.

    If `is_separated`, a weak prior replaces the vague one in every fit.
    """

    def __init__(self, sample: WaveTrainingData, variable_names: Sequence[str], vague_sd: float) -> None:
        available_names = {variable.name for variable in sample.features.variables}
        self.sample = sample
        self.variable_names = [name for name in variable_names if name in available_names]
        effects = make_main_effects(self.variable_names)
        self.design_info = DesignInfo.from_features(sample.features, sample.weights, effects)
        self.matrix = self.design_info.build_matrix(sample.features)
        self.outcome = sample.training_data.responded
        self.weights = scale_to_effective_size(sample.training_data.weights)
        self.is_separated = False
        self._default_sd = vague_sd
        self._prior_by_share: dict[float | None, CoefficientPrior] = {}
        self._waic_cache: dict[FitKey, tuple[float, float]] = {}

        vague_fit = self._fit_vague()
        if vague_sd > WEAK_SD and vague_fit.compute_log_odds_variance(self.matrix).max() > _MAX_LOG_ODDS_VARIANCE:
            self.is_separated = True
            self._default_sd = WEAK_SD
            vague_fit = self._fit_vague()
        self.fits = {VAGUE: vague_fit}

    @property
    def has_full_wave_prior(self) -> bool:
        """Whether any fit uses the posterior of the entire previous wave."""
        return any(key.share == 1 for key in self.fits)

    @cached_property
    def case_counts(self) -> IntArray:
        """The number of cases that support each coefficient."""
        return self.design_info.count_supporting_cases(self.matrix, self.sample.weights)

    def align_prior(self, prior: Prior) -> CoefficientPrior | None:
        """Return `prior` aligned with the model's coefficients, or None if they have none in common."""
        try:
            return CoefficientPrior(self.design_info, prior, Findings(), self._default_sd)
        except InputError:
            return None

    def fit_priors(self, prior_by_share: Mapping[float, Prior], multipliers: Sequence[float]) -> None:
        """Add to `fits` a posterior for each prior and variance multiplier."""
        for share, prior in prior_by_share.items():
            aligned = self.align_prior(prior)
            if aligned is None:
                continue
            self._prior_by_share[share] = aligned
            start = self.fits[VAGUE].coefficients
            # In decreasing order of prior variance, so that each fit starts near its mode.
            for multiplier in sorted(set(multipliers), reverse=True):
                fit = compute_posterior(
                    self.matrix, self.outcome, self.weights, aligned, 1 / multiplier, self.is_separated, start
                )
                self.fits[FitKey(INFORMATIVE, share, multiplier)] = fit
                start = fit.coefficients

    def fit_maximum_likelihood(self) -> Logit:
        """Fit the same model without a prior."""
        return Logit().fit_encoded(self.sample.select_features(self.variable_names), self.sample.training_data)

    def compute_predictive_coefficients(self, key: FitKey) -> FloatArray:
        """Return the coefficients of fit `key` for scoring new cases, which may have levels that the sample lacks."""
        return average_unseen_levels(self.fits[key], self.matrix, self._prior_by_share[key.share]).coefficients

    def get_waic(self, key: FitKey) -> tuple[float, float]:
        """Return the WAIC of fit `key`, and its effective number of parameters."""
        if key not in self._waic_cache:
            self._waic_cache[key] = compute_waic(self.fits[key], self.matrix, self.outcome, self.weights)
        return self._waic_cache[key]

    def get_waic_change(self, key: FitKey) -> float:
        """Return the WAIC of fit `key` minus that of the vague fit."""
        return self.get_waic(key)[0] - self.get_waic(VAGUE)[0]

    def select_best_fit(self) -> FitKey:
        """Return the fit of lowest WAIC. Priors from subsamples are fitted only for comparison, and are excluded."""
        candidates = [key for key in self.fits if key.share in (None, 1)]
        return min(candidates, key=lambda key: self.get_waic(key)[0])

    def to_prior(self, key: FitKey, source: str = "") -> Prior:
        """Return the posterior of fit `key` as a prior for the next wave."""
        fit = self.fits[key]
        covariance = fit.covariance
        matched = self._prior_by_share[key.share].aligned_prior
        if fit.strength > 1 and matched:
            # A multiplier below 1 overstates the earlier sample size, so use the estimator's actual covariance.
            cross_covariance = covariance[:, fit.free] @ matched.functionals.T
            correction = cross_covariance @ np.linalg.solve(matched.covariance, cross_covariance.T)
            covariance = covariance + (fit.strength**2 - fit.strength) * correction
        return make_prior(self.design_info, fit.coefficients, covariance, self.case_counts.astype(float), source)

    def compute_design_effect(self) -> float:
        """Return the design effect of clustering by group on the total of the residuals, with a minimum of 1."""
        residuals = self.weights * (self.outcome - expit(self.matrix @ self.fits[VAGUE].coefficients))
        group_totals = np.bincount(np.unique(self.sample.groups, return_inverse=True)[1], residuals)
        return max(float(np.square(group_totals).sum() / np.square(residuals).sum()), 1.0)

    def _fit_vague(self) -> Posterior:
        prior = CoefficientPrior(self.design_info, None, Findings(), self._default_sd)
        self._prior_by_share[VAGUE.share] = prior
        return compute_posterior(self.matrix, self.outcome, self.weights, prior, 0.0, True)
