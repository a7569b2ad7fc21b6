"""The step that weights a sample to its reference."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.messages import format_quoted_list
from nonresponse._runtime.parallel import split_into_blocks
from nonresponse.data.columns import Categories, ColumnValues
from nonresponse.data.suppression import format_case_count
from nonresponse.estimation.plan import read_outcome
from nonresponse.exceptions import InputError
from nonresponse.findings import Finding, FindingCode, Findings
from nonresponse.models.base import PropensityModel
from nonresponse.models.linear.logit import Logit
from nonresponse.weighting.adjustment import AdjustmentParameters, StageAdjuster, StageOutput
from nonresponse.weighting.block import ReplicateBlock
from nonresponse.weighting.methods.stage_data import StageBlock
from nonresponse.weighting.reference.adjuster import OddsAdjuster
from nonresponse.weighting.reference.domains import find_common_domains, read_common_domain
from nonresponse.weighting.reference.matching import StackedWeights
from nonresponse.weighting.reference.overlap import check_joint_overlap
from nonresponse.weighting.reference.reader import ReferenceSample
from nonresponse.weighting.reference.stacking import StackedCases
from nonresponse.weighting.sample import SurveySample
from nonresponse.weighting.stages import ResponseStage
from nonresponse.weighting.step_parameters import ModelStepParameters

REFERENCE = "reference"
# The pipeline sizes its blocks for the sample alone, and the reference may be far larger.
_MAX_BLOCK_WEIGHT_COUNT = 1_000_000
_PILOT_REPLICATE_COUNT = 25
_PILOT_STREAM = 22
_MAX_LISTED_PREDICTORS = 100
_METHOD_DESCRIPTIONS = {
    "inverse": "Weights were multiplied by the odds against being in the sample, and scaled to the reference's total.",
    "classes": "Cases were sorted into propensity classes, and each class was scaled to its total in the reference.",
    "cells": "Each cell of the sample was scaled to its total in the reference.",
    "none": "All weights were multiplied by one factor, to give the reference's total.",
}


@dataclass(frozen=True, kw_only=True)
class ReferenceAdjustment(ModelStepParameters):
    """Weight the sample to a reference survey or a population file.

    The reference, its design and the predictors are those that `weight` is given.

    Parameters
    ----------
    method : {"balanced", "inverse", "classes", "cells", "none"}, default "balanced"
        How the propensities of being in the sample become adjustment factors.
    model : str or estimator, optional
        The propensity model; by default "stack", except for the methods "cells" and "none".
    model_parameters : dict, optional
        Parameters of `model`.
    balance_on : str or list of str, optional
        The key outcomes that the method "balanced" protects; by default the job's outcomes.
    balance_within : str or list of str, optional
        Domains that get balancing margins of their own; by default the job's `by` columns that the reference holds,
        or none if `balance_on` is given.
    max_factor : float, optional
        The largest factor, as a multiple of the mean factor.
    shift, refit, classes, class_cuts, class_factor
        As the options of `weight` with these names. `class_factor` must be "weighted".

    Examples
    --------
    >>> sample = pd.DataFrame({"sex": ["f", "f", "f", "m"] * 10})
    >>> population = pd.DataFrame({"sex": ["f", "m"] * 300})
    >>> pipeline = nr.WeightingPipeline([nr.ReferenceAdjustment(method="cells")])
    >>> result = nr.weight(sample, reference=population, predictors="sex", pipeline=pipeline, replicates=0)
    >>> list(result.weights["weight"][:4].round(6))
    [10.0, 10.0, 10.0, 30.0]
    """

    name: ClassVar[str] = REFERENCE

    def fit(self, sample: SurveySample, weights: FloatArray) -> FittedReferenceAdjustment:
        return self.prepare(sample, Findings()).fit(sample, weights)

    def prepare(self, sample: SurveySample, findings: Findings) -> PreparedReferenceAdjustment:
        if sample.reference is None:
            raise InputError("A ReferenceAdjustment needs --reference, the file to weight the sample to.")
        if self.class_factor != "weighted":
            raise InputError(f"--class-factor {self.class_factor} does not apply with --reference. Leave it out.")
        estimator = self._make_estimator(sample)
        key_outcomes = {}
        domains = {}
        if self.method == "balanced":
            names = self._get_key_outcome_names(sample)
            key_outcomes = {name: read_outcome(sample.get_columns(), name, sample.rows, findings) for name in names}
            domain_names = self._get_domain_names(lambda: find_common_domains(sample, findings))
            domains = {name: read_common_domain(sample, name, findings) for name in domain_names}
        return PreparedReferenceAdjustment(self, estimator, key_outcomes, domains)


@dataclass(frozen=True)
class PreparedReferenceAdjustment:
    """The adjustment, with its model built and its key outcomes and domains read."""

    name: ClassVar[str] = REFERENCE
    parameters: AdjustmentParameters
    model: PropensityModel | None
    key_outcomes: dict[str, ColumnValues]
    domains: dict[str, Categories]

    def fit(self, sample: SurveySample, weights: FloatArray) -> FittedReferenceAdjustment:
        if (weights < 0).any():
            raise InputError("The step before the ReferenceAdjustment gave negative weights, which no model can use.")
        reference: ReferenceSample = sample.reference
        cases = StackedCases.from_reference(reference, weights)
        block = cases.make_block(weights[None], (weights[None] > 0).astype(float), (None,))
        inputs = block.get_replicate(0)
        features = reference.features.take(cases.rows)
        adjuster = OddsAdjuster(self.parameters, sample.scheme, cases.weight_ratio)
        findings = Findings()
        output = adjuster.fit(
            ResponseStage(REFERENCE, np.ones(len(cases), bool), inputs.responded, features),
            inputs,
            self.model,
            self.key_outcomes,
            {name: replace(domain, codes=domain.codes[cases.rows]) for name, domain in self.domains.items()},
            inputs.responded,
            cases.make_design(sample.design, reference),
            findings,
            seed=sample.seed,
            jobs=sample.jobs,
        )
        if adjuster.needs_centering:
            adjuster.center_replicates(_draw_pilot_blocks(sample, weights, cases), output.propensity)
        if adjuster.model is not None:
            stacked_weights = StackedWeights.from_files(weights, cases.reference_weights)
            check_joint_overlap(features, adjuster.oof_propensity, stacked_weights, findings)
        adjusted_weights = output.weights[: len(weights)]
        _report_lost_cases(int(np.count_nonzero((adjusted_weights == 0) & (weights > 0))), findings)
        description = _describe_adjustment(adjuster, reference)
        return FittedReferenceAdjustment(cases, adjuster, output, description, tuple(findings))


@dataclass(frozen=True)
class FittedReferenceAdjustment:
    """The fitted step. In a replicate it resamples the reference, and redoes the model and the method."""

    cases: StackedCases
    adjuster: StageAdjuster
    stacked_output: StageOutput
    description: str
    findings: tuple[Finding, ...]

    def transform(self, block: ReplicateBlock) -> ReplicateBlock:
        if block.is_full_sample:
            return block.with_weights(self.stacked_output.weights[None, : self.cases.sample_size])
        weights = np.empty(block.weights.shape)
        fallbacks: list[frozenset[str]] = []
        for part in split_into_blocks(len(block), max(_MAX_BLOCK_WEIGHT_COUNT // len(self.cases), 1)):
            rows = slice(part.start, part.stop)
            inputs = self.cases.make_block(block.weights[rows], block.counts[rows], block.indices[rows])
            output = self.adjuster.transform_block(inputs)
            weights[rows] = output.weights[:, : self.cases.sample_size]
            fallbacks += output.factors.fallbacks
        return block.with_weights(weights).with_fallbacks(fallbacks)

    @property
    def is_solved_in_blocks(self) -> bool:
        return self.adjuster.is_solved_in_blocks

    def describe(self) -> str:
        return self.description


def _draw_pilot_blocks(sample: SurveySample, weights: FloatArray, cases: StackedCases) -> Iterator[StageBlock]:
    for index in range(min(_PILOT_REPLICATE_COUNT, len(sample.scheme))):
        factors = sample.scheme.draw_factors(index, np.random.default_rng([sample.seed, _PILOT_STREAM, index]))[None]
        if (weights * factors).any():
            yield cases.make_block(weights * factors, factors, (index,))


def _report_lost_cases(count: int, findings: Findings) -> None:
    if count:
        findings.add_warning(
            FindingCode.POOR_OVERLAP,
            f"The weight is 0 for {format_case_count(count, 'case')} of the sample, in cells or classes that hold no "
            "case of the reference. Use fewer of them, or --method balanced.",
        )


def _describe_adjustment(adjuster: StageAdjuster, reference: ReferenceSample) -> str:
    method = adjuster.method
    predictors = format_quoted_list((item.name for item in reference.features.variables), _MAX_LISTED_PREDICTORS)
    sentences = [f"The sample was weighted to {reference.description}."]
    if adjuster.model is not None:
        sentences.append(
            f"The files were stacked, and being in the sample was predicted from {predictors} by "
            f"{adjuster.model.describe()}."
        )
    elif method:
        sentences.append(f"The cells were the crossed levels of {predictors}.")
    if adjuster.parameters.shift:
        sentences.append("Propensities p were shifted to (1000p + 0.5)/1001.")
    sentences.append(_METHOD_DESCRIPTIONS.get(adjuster.parameters.method) or (method.describe() if method else ""))
    if method and np.isfinite(method.limit):
        sentences.append(f"No factor was allowed above {method.limit:.3g} times the mean.")
    if adjuster.has_replicates:
        sentences.append(reference.variance_description or "The reference was taken to have no sampling variance.")
        is_balanced = adjuster.parameters.method == "balanced"
        if adjuster.model and not adjuster.refits_trees and (is_balanced or type(adjuster.model) is not Logit):
            sentences.append("Replicates kept any trees and chosen terms.")
    return " ".join(sentences)
