"""The Bayesian logit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.columns import normalize_label
from nonresponse.data.features import Features
from nonresponse.data.frames import normalize_name
from nonresponse.design.kish import scale_to_effective_size
from nonresponse.design.sample_design import SampleDesign
from nonresponse.design.variance import compute_total_covariance
from nonresponse.findings import Findings
from nonresponse.models.base import BlockRefitter, PropensityModel, ReplicateRefitter
from nonresponse.models.intervals import DEFAULT_CREDIBLE_LEVEL, compute_intervals
from nonresponse.models.linear.binary import LINKS, compute_held_out_predictor
from nonresponse.models.linear.design_info import DesignInfo
from nonresponse.models.linear.logit import LINEAR_FIELDS, Logit
from nonresponse.models.linear.posterior import (
    compute_posterior,
    compute_prior_conflict,
    compute_waic,
    fit_posterior,
    make_prior,
    report_prior_conflict,
)
from nonresponse.models.linear.prior import Prior
from nonresponse.models.linear.prior_precision import WEAK_SD, CoefficientPrior
from nonresponse.models.linear.terms import expand_effects, format_effect, parse_effects, validate_effects
from nonresponse.models.parameters import is_number
from nonresponse.models.schema import register_estimator
from nonresponse.models.training_data import ReplicateTrainingData, TrainingData


@register_estimator(
    "bayes",
    parameters="prior strength diagonal weak_sd terms",
    fitted={
        **LINEAR_FIELDS,
        "resolved_prior": "prior_",
        "selected_strength": "strength_",
        "waic": "waic_",
        "conflict": "conflict_",
        "conflict_p_value": "conflict_p_value_",
        "findings": "findings_",
    },
)
class BayesLogit(Logit):
    """Logit regression of response with normal priors and a Laplace posterior.

    It has the attributes and methods of `Logit`, except those on separation and aliasing. The intervals of `summary`
    are credible intervals.

    Parameters
    ----------
    prior : Prior, DataFrame, path or the result of a `prior` job, optional
        Anything that `Prior.of` accepts.
    strength : "auto" or float, default "auto"
        Multiplies the prior's precision. "auto" selects it between 0 and 1 by marginal likelihood.
    diagonal : bool, default False
        Whether to ignore the prior's correlations.
    weak_sd : float, default 2.5
        The prior standard deviation of the other coefficients, for a difference between two levels or for one standard
        deviation of a numeric predictor.
    terms : str or list of str, optional
        Interactions, logarithms and splines, as for `Logit`.

    Attributes
    ----------
    strength_ : float
        The strength that was used.
    waic_ : float
        WAIC, on the deviance scale.
    conflict_ : DataFrame
        A test of each of the prior's coefficients against the fit without the prior.
    conflict_p_value_ : float
        The p-value of the joint test.

    Examples
    --------
    >>> X = pd.DataFrame({"age": range(20, 80)})
    >>> prior = pd.DataFrame({"variable": ["age"], "mean": [0.02], "sd": [0.001]})
    >>> nr.BayesLogit(prior, strength=1).fit(X, [0, 1, 1] * 20).coef_.round(2)
    array([[0.02]])
    """

    link = "logit"

    def __init__(
        self,
        prior: Any = None,
        strength: float | str = "auto",
        diagonal: bool = False,
        weak_sd: float = WEAK_SD,
        terms: str | Sequence[str] | None = None,
    ) -> None:
        self.prior = prior
        self.strength = strength
        self.diagonal = diagonal
        self.weak_sd = weak_sd
        self.terms = terms

    def check_parameters(self) -> None:
        self._check_parameter(
            "strength", self.strength == "auto" or is_number(self.strength, 0, 1e6), "'auto' or a number from 0"
        )
        self._check_parameter("diagonal", self.diagonal in (True, False), "true or false")
        self._check_parameter("weak_sd", is_number(self.weak_sd, 0.01, 1000), "from 0.01 to 1,000")
        parse_effects(self.terms, "terms")

    def describe(self) -> str:
        if self.conflict_.empty:
            return "a Bayesian logit with weak priors"
        chosen = "which the data chose" if self.strength == "auto" else "as stated"
        prior = f"a prior for {len(self.conflict_):,} coefficients"
        return f"a Bayesian logit with {prior}, at a strength of {self.strength_:g}, {chosen}"

    def get_findings(self) -> Findings:
        return Findings(self.findings_)

    def get_stored_overrides(self) -> dict[str, Any]:
        """Store the prior itself, not the path or the result that it came from."""
        return {"prior": self.prior_}

    def use_design(self, features: Features, cases: TrainingData, design: SampleDesign) -> Self:
        """In a clustered sample, replace the likelihood's part of the covariance by its design-based estimate."""
        if len(np.unique(design.stages[0].unit)) == len(features):
            return self
        matrix = self.design_info_.build_matrix(features)
        weights = scale_to_effective_size(cases.weights)
        propensity = expit(matrix @ self.standardized_coef_)
        scores = matrix.to_sparse().multiply((weights * (cases.responded - propensity))[:, None])
        information = matrix.compute_gram(weights * propensity * (1 - propensity))
        excess_variance = compute_total_covariance(design, scores) - information
        self.covariance_ = self.covariance_ + self.covariance_ @ excess_variance @ self.covariance_
        self.df_ = float(max(design.df, 1))
        return self

    def posterior(self) -> Prior:
        """Return the posterior as a prior for a later fit.

        Returns
        -------
        Prior

        Examples
        --------
        >>> model = nr.BayesLogit().fit(pd.DataFrame({"age": range(20, 80)}), [0, 1, 1] * 20)
        >>> model.posterior().table["variable"].tolist()
        ['(Intercept)', 'age']
        """
        return make_prior(
            self.design_info_,
            self.standardized_coef_,
            self.covariance_,
            self.min_group_sizes_.astype(float),
            "an earlier fit",
        )

    def predict_interval(self, X: Any, level: float = DEFAULT_CREDIBLE_LEVEL) -> pd.DataFrame:
        """Return each case's propensity and its credible interval.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The predictors.
        level : float, optional
            The posterior probability of the interval.

        Returns
        -------
        DataFrame
            One row per case: the propensity (`mean`), and its lower and upper limits.

        Examples
        --------
        >>> X = pd.DataFrame({"age": range(20, 80)})
        >>> nr.BayesLogit().fit(X, [0, 1, 1] * 20).predict_interval(X, level=0.9).shape
        (60, 3)
        """
        return compute_intervals(self, self.encode(X), level)

    def summarize_posterior(self, features: Features, level: float) -> FloatArray:
        """Return three rows: the propensity and its lower and upper limits."""
        matrix = self.design_info_.build_matrix(features)
        variance = matrix.compute_predictor_variances(self.covariance_)
        eta_limits = matrix @ self.standardized_coef_ + np.outer([0, -1, 1], ndtri((1 + level) / 2) * np.sqrt(variance))
        return np.asarray(expit(eta_limits))

    def make_replicate_refitter(self, features: Features, refit_trees: bool) -> ReplicateRefitter:
        """Return a refitter that keeps the prior, its strength and the effective sample size fixed."""
        matrix = self.design_info_.build_matrix(features)
        coefficient_prior = self._make_coefficient_prior(Findings())

        def refit(replicate: ReplicateTrainingData) -> FloatArray:
            weights = replicate.weights * (self.statistics_["effective_n"] / replicate.weights.sum())
            posterior = compute_posterior(
                matrix,
                replicate.responded,
                weights,
                coefficient_prior,
                self.strength_,
                self.strength == "auto",
                self.standardized_coef_,
            )
            return LINKS["logit"].compute_propensity(matrix @ posterior.coefficients)

        return refit

    def make_block_refitter(self, features: Features, refit_trees: bool) -> BlockRefitter:
        return PropensityModel.make_block_refitter(self, features, refit_trees)

    def _compute_marginals(self, features: Features, cases: TrainingData) -> list[FloatArray]:
        """Add the levels that only the prior describes, with a share of 0, so that they keep their coefficients."""
        marginals = super()._compute_marginals(features, cases)
        if self.prior_ is None or self.strength_ == 0:
            return marginals
        prior_levels = {
            (normalize_name(name), normalize_label(level))
            for column in ("level", "reference")
            for name, level in zip(self.prior_.table["variable"], self.prior_.table[column], strict=True)
        }
        for index, variable in enumerate(features.variables):
            keys = [(normalize_name(variable.name), normalize_label(level)) for level in variable.levels or ()]
            codes = np.setdiff1d(np.flatnonzero([key in prior_levels for key in keys]), marginals[index][0])
            marginals[index] = np.hstack([marginals[index], [codes, np.zeros(len(codes))]])
        return marginals

    def _make_coefficient_prior(self, findings: Findings) -> CoefficientPrior:
        prior = self.prior_.without_correlations() if self.prior_ and self.diagonal else self.prior_
        return CoefficientPrior(self.design_info_, prior, findings, self.weak_sd)

    def _fit(self, features: Features, cases: TrainingData) -> tuple[FloatArray, FloatArray]:
        self.prior_ = None if self.prior is None else Prior.of(self.prior)
        effects = expand_effects(features.variables, validate_effects(self.terms, "terms", features.variables))
        self.design_info_ = DesignInfo.from_features(features, cases.weights, effects)
        self.terms_ = [*map(format_effect, effects)]
        matrix = self.design_info_.build_matrix(features)
        weights = scale_to_effective_size(cases.weights)
        findings = Findings()
        coefficient_prior = self._make_coefficient_prior(findings)
        data = (matrix, cases.responded, weights)
        posterior = fit_posterior(*data, coefficient_prior, None if self.strength == "auto" else float(self.strength))
        self.standardized_coef_ = posterior.coefficients
        self.covariance_ = posterior.covariance
        self.is_estimated_ = posterior.free
        self.df_ = np.inf
        self.strength_ = posterior.strength
        self.raw_unit_transform_ = self.design_info_.to_raw_units()
        self.min_group_sizes_ = self.design_info_.count_supporting_cases(matrix, cases.weights)
        self.waic_, effective_parameter_count = compute_waic(posterior, *data)
        self.statistics_ = self._compute_statistics(matrix, cases) | {
            "waic": self.waic_,
            "waic_parameters": effective_parameter_count,
        }
        self.conflict_ = pd.DataFrame()
        self.conflict_p_value_ = np.nan
        if coefficient_prior.aligned_prior:
            weak_posterior = compute_posterior(*data, coefficient_prior, 0.0, True, posterior.coefficients)
            self.conflict_, self.conflict_p_value_ = compute_prior_conflict(
                coefficient_prior.aligned_prior, weak_posterior
            )
            report_prior_conflict(self.conflict_, self.conflict_p_value_, self.strength_, findings)
        self.findings_ = list(findings)
        link = LINKS["logit"]
        eta = matrix @ self.standardized_coef_
        held_out_eta = compute_held_out_predictor(matrix, link, replace(cases, weights=weights), eta, self.covariance_)
        return link.compute_propensity(eta), link.compute_propensity(held_out_eta)
