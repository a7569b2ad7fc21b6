"""A logit or probit whose terms are selected from the data."""

from collections.abc import Sequence
from itertools import combinations
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.messages import format_list, format_quoted_list
from nonresponse.data.features import Features
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.models.base import BlockRefitter, PropensityModel, ReplicateRefitter
from nonresponse.models.linear.bases import CategoricalBasis
from nonresponse.models.linear.binary import LINKS, fit_binary
from nonresponse.models.linear.design_info import DesignInfo
from nonresponse.models.linear.logit import LOGIT_FIELDS, Logit
from nonresponse.models.linear.selection.fits import SubsetFitter
from nonresponse.models.linear.selection.search import BivariateTest, SelectionStep, StepwiseSearch, compute_association
from nonresponse.models.linear.terms import (
    Effect,
    contains_effect,
    expand_effects,
    format_effect,
    parse_effects,
    validate_effects,
)
from nonresponse.models.parameters import is_count
from nonresponse.models.schema import register_estimator
from nonresponse.models.training_data import ReplicateTrainingData, TrainingData

_DIRECTIONS_BY_PARAMETER = {
    "criterion": ("both", "forward"),
    "max_order": ("both",),
    "exclude": ("both",),
    "alpha": ("backward", "forward"),
    "min_level_size": ("forward",),
}
_MAX_TERMS_FOR_INTERACTIONS = 40
# The row count times the cube of the term count: about ten minutes of search.
_MAX_SEARCH_COST = 1e12
_MAIN_EFFECTS_STAGE = "main effects"
_INTERACTIONS_STAGE = "interactions"


class _Selection(NamedTuple):
    design_info: DesignInfo
    first_stage: tuple[Effect, ...]
    steps: list[SelectionStep]
    associations: list[BivariateTest]
    too_large: list[Effect]


@register_estimator(
    "stepwise",
    parameters="link firth terms direction criterion max_order exclude keep alpha min_level_size",
    fitted={
        **LOGIT_FIELDS,
        "main_effects": "main_effects_",
        "steps": "steps_",
        "aic": "aic_",
        "bivariate_tests": "bivariate_",
        "skipped_interactions": "skipped_interactions_",
    },
)
class StepwiseLogit(Logit):
    """Logit or probit regression whose terms are selected by the unpenalized likelihood.

    The selected model is fitted as by `Logit`, and has its attributes and methods.

    Parameters
    ----------
    link, firth, terms
        As for `Logit`. The stated `terms` are candidates.
    direction : {"both", "backward", "forward"}, default "both"
        "both" drops and adds main effects by `criterion`, then also interactions of those kept. "backward" drops terms
        by Wald tests. "forward" adds, by `criterion`, terms that pass a bivariate test.
    criterion : {"aic", "bic"}, default "aic"
        The information criterion.
    max_order : {1, 2, 3}, default 3
        The maximum number of predictors in an interaction, for "both".
    exclude : str or list of str, optional
        Interactions never to try, such as "age:sex". A single name is excluded from all interactions.
    keep : str or list of str, optional
        Terms that are always in the model.
    alpha : float, default 0.05
        The significance level of the Wald and bivariate tests.
    min_level_size : int, default 20
        "forward" pools levels with fewer cases.

    Attributes
    ----------
    main_effects_ : list of str
        The main effects after the first stage.
    aic_ : float
        The AIC of the unpenalized fit.
    steps_ : DataFrame
        Each drop or addition, with its degrees of freedom, deviance, AIC and BIC.
    bivariate_ : DataFrame
        For "forward", the bivariate tests.

    Examples
    --------
    >>> X = pd.DataFrame({"area": ["city"] * 80 + ["town"] * 80, "sex": (["f"] * 4 + ["m"] * 4) * 20})
    >>> y = [0, 1] * 40 + [0, 1, 1, 1] * 20
    >>> nr.StepwiseLogit().fit(X, y).terms_
    ['area']
    """

    def __init__(
        self,
        link: str = "logit",
        firth: bool | str = "auto",
        terms: str | Sequence[str] | None = None,
        direction: str = "both",
        criterion: str = "aic",
        max_order: int = 3,
        exclude: str | Sequence[str] | None = None,
        keep: str | Sequence[str] | None = None,
        alpha: float = 0.05,
        min_level_size: int = 20,
    ) -> None:
        super().__init__(link, firth, terms)
        self.direction = direction
        self.criterion = criterion
        self.max_order = max_order
        self.exclude = exclude
        self.keep = keep
        self.alpha = alpha
        self.min_level_size = min_level_size

    def check_parameters(self) -> None:
        super().check_parameters()
        self._check_parameter(
            "direction", self.direction in ("both", "backward", "forward"), "'both', 'backward' or 'forward'"
        )
        self._check_parameter("criterion", self.criterion in ("aic", "bic"), "'aic' or 'bic'")
        self._check_parameter("max_order", is_count(self.max_order, 1, 3), "1, 2 or 3")
        self._check_parameter("alpha", isinstance(self.alpha, Real) and 0 < self.alpha <= 1, "above 0 and at most 1")
        self._check_parameter("min_level_size", is_count(self.min_level_size, 0), "an integer, 0 or more")
        parse_effects(self.exclude, "exclude")
        parse_effects(self.keep, "keep")
        default_model = StepwiseLogit()
        for name, directions in _DIRECTIONS_BY_PARAMETER.items():
            if self.direction not in directions and getattr(self, name) != getattr(default_model, name):
                raise InputError(
                    f"StepwiseLogit's {name} applies to direction {format_quoted_list(directions)}, "
                    f"not to '{self.direction}'. Leave it out, or change the direction."
                )

    def describe(self) -> str:
        criterion = self.criterion.upper()
        interaction_clause = f", with interactions of up to {self.max_order} predictors" if self.max_order > 1 else ""
        procedure = {
            "both": f"stepwise selection by {criterion}{interaction_clause}",
            "backward": f"backward selection by Wald tests at the {self.alpha:g} level",
            "forward": f"forward selection by {criterion} after bivariate tests at the {self.alpha:g} level",
        }[self.direction]
        penalty = " with Firth's penalty" if self.firth_ else ""
        return f"a {self.link} model{penalty} from {procedure}, which kept {format_list(self.terms_, 20) or 'no term'}"

    def get_findings(self) -> Findings:
        findings = super().get_findings()
        if not self.terms_:
            findings.add_warning(
                FindingCode.NO_TERM_SELECTED,
                "The selection kept no predictor, so the model gives every case the same propensity.",
            )
        if self.skipped_interactions_:
            skipped = format_list(self.skipped_interactions_)
            findings.add_note(
                FindingCode.INTERACTIONS_SKIPPED,
                f"These interactions have too many cells and were not tried: {skipped}.",
            )
        pooled_factors = [
            basis.factor
            for basis in self.design_info_.bases
            if isinstance(basis, CategoricalBasis) and len(basis.labels) < len(basis.label_indices)
        ]
        if pooled_factors:
            findings.add_note(
                FindingCode.SMALL_LEVELS_POOLED,
                f"Levels with under {self.min_level_size} cases were merged in {format_quoted_list(pooled_factors)}.",
            )
        return findings

    def make_block_refitter(self, features: Features, refit_trees: bool) -> BlockRefitter:
        if refit_trees:
            return PropensityModel.make_block_refitter(self, features, refit_trees)
        return super().make_block_refitter(features, refit_trees)

    def make_replicate_refitter(self, features: Features, refit_trees: bool) -> ReplicateRefitter:
        if not refit_trees:
            return super().make_replicate_refitter(features, refit_trees)
        link = LINKS[self.link]

        def refit(replicate: ReplicateTrainingData) -> FloatArray:
            design_info = self._select_terms(features, replicate).design_info
            matrix = design_info.build_matrix(features)
            free = matrix.find_independent_columns(replicate.weights, design_info.find_estimable_columns())
            firth = None if self.firth == "auto" or not self.firth else True
            fit = fit_binary(matrix, link, replicate.responded, replicate.weights, free, firth)
            return link.compute_propensity(matrix @ fit.coefficients)

        return refit

    def _fit(self, features: Features, cases: TrainingData) -> tuple[FloatArray, None]:
        selection = self._select_terms(features, cases)
        self.main_effects_ = [format_effect(effect) for effect in selection.first_stage if len(effect) == 1]
        self.steps_ = pd.DataFrame(selection.steps)
        self.aic_ = selection.steps[-1].aic
        self.bivariate_ = pd.DataFrame(selection.associations, columns=list(BivariateTest._fields))
        self.skipped_interactions_ = [format_effect(effect) for effect in selection.too_large]
        matrix = self._fit_design(selection.design_info, features, cases)
        # Leaving a case out of the final fit alone would ignore that its response helped to choose the terms.
        return LINKS[self.link].compute_propensity(matrix @ self.standardized_coef_), None

    def _select_terms(self, features: Features, cases: TrainingData) -> _Selection:
        scope, keep = self._get_scope(features)
        min_level_size = self.min_level_size * cases.cases_per_effective if self.direction == "forward" else 0
        design_info = DesignInfo.from_features(features, cases.weights, scope, min_level_size)
        fitter = SubsetFitter(design_info, features, cases, LINKS[self.link])
        # Under about seven effective cases, BIC's penalty would be below AIC's, or even negative.
        penalty = 2.0 if self.criterion == "aic" else max(float(np.log(fitter.effective_size)), 2.0)
        search = StepwiseSearch(fitter, keep if self.direction == "forward" else scope, keep, _MAIN_EFFECTS_STAGE)
        associations = []
        too_large = []
        if self.direction == "backward":
            search.eliminate_by_wald_tests(self.alpha)
        elif self.direction == "forward":
            tests = {effect: compute_association(fitter, effect) for effect in scope if len(effect) == 1}
            significant_effects = [
                effect for effect in scope if effect not in tests or tests[effect].p_value < self.alpha
            ]
            search.select_by_criterion(significant_effects, penalty, allow_drops=False)
            associations = list(tests.values())
        else:
            search.select_by_criterion(scope, penalty)
        first_stage = search.fit.effects
        if self.direction == "both" and self.max_order > 1:
            interactions = self._list_interactions(first_stage, features)
            search.stage = _INTERACTIONS_STAGE
            too_large = [effect for effect in interactions if design_info.is_too_large(effect, len(features))]
            search.select_by_criterion(
                [*first_stage, *(effect for effect in interactions if effect not in too_large)], penalty
            )
        selected_design = design_info.with_effects(_sort_factors(search.fit.effects))
        return _Selection(selected_design, first_stage, search.steps, associations, too_large)

    def _get_scope(self, features: Features) -> tuple[list[Effect], list[Effect]]:
        """Return the candidate terms of the first stage, and those of them that must not be dropped."""
        variables = features.variables
        stated = validate_effects(self.terms, "terms", variables)
        forced = validate_effects(self.keep, "keep", variables)
        # A bare name keeps the predictor in whichever form it was stated.
        kept_names = {effect[0].variable for effect in forced if len(effect) == 1 and not effect[0].function}
        forced = [effect for effect in forced if len(effect) > 1 or effect[0].function]
        scope = expand_effects(variables, [*stated, *forced])
        if self.direction == "both" and self.max_order > 1 and len(scope) > _MAX_TERMS_FOR_INTERACTIONS:
            raise InputError(
                f"{len(scope):,} terms are too many to search for interactions; the limit is "
                f"{_MAX_TERMS_FOR_INTERACTIONS}. Set max_order=1, name fewer predictors, or use a forest."
            )
        if len(features) * len(scope) ** 3 > _MAX_SEARCH_COST:
            raise InputError(
                f"Selecting among {len(scope):,} terms in {len(features):,} cases would take too long. "
                "Name fewer predictors, or use a logit or a forest."
            )
        keep = [
            effect
            for effect in scope
            if (len(effect) == 1 and effect[0].variable in kept_names)
            or any(
                contains_effect(forced_effect, effect) or _contains_margin(effect, forced_effect)
                for forced_effect in forced
            )
        ]
        return scope, keep

    def _list_interactions(self, selected: Sequence[Effect], features: Features) -> list[Effect]:
        """Return the interactions of the `selected` main effects that are neither excluded nor already selected."""
        exclusions = [
            {factor.variable for factor in effect}
            for effect in validate_effects(self.exclude, "exclude", features.variables)
        ]
        # Candidates must equal the stated interactions, whose factors are in the order of the scope.
        scope_factors = [effect[0] for effect in self._get_scope(features)[0] if len(effect) == 1]
        factors = sorted((effect[0] for effect in selected if len(effect) == 1), key=scope_factors.index)
        interactions: list[Effect] = []
        for order in range(2, self.max_order + 1):
            for effect in combinations(factors, order):
                names = {factor.variable for factor in effect}
                is_excluded = any(exclusion <= names for exclusion in exclusions)
                if len(names) == order and effect not in selected and not is_excluded:
                    interactions.append(effect)
        return interactions


def _contains_margin(effect: Effect, interaction: Effect) -> bool:
    """Return whether `effect` contains a margin of `interaction`, as a spline contains its linear term."""
    return any(contains_effect(effect, part) for part in combinations(interaction, len(effect)))


def _sort_factors(effects: Sequence[Effect]) -> list[Effect]:
    """Sort the factors of each interaction in the order of the main effects, as R does."""
    names = [effect[0].variable for effect in effects if len(effect) == 1]
    return [tuple(sorted(effect, key=lambda factor: names.index(factor.variable))) for effect in effects]
