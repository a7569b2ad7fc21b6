"""The weighting step that adjusts one wave of a panel for nonresponse."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray, safe_divide
from nonresponse._runtime.messages import format_count
from nonresponse.data.columns import Categories, ColumnValues, is_answered
from nonresponse.data.features import Features
from nonresponse.findings import Finding, FindingCode, Findings
from nonresponse.models.base import PropensityModel
from nonresponse.panels.domains import read_domain
from nonresponse.panels.history import LAST_WAVE, PanelHistory
from nonresponse.weighting.adjustment import AdjustmentParameters, StageAdjuster
from nonresponse.weighting.block import ReplicateBlock
from nonresponse.weighting.methods.stage_data import StageBlock, StageInput
from nonresponse.weighting.sample import SurveySample
from nonresponse.weighting.stages import RESPONSE, ResponseStage

# A returner represents about this many absentees, and the previous wave's respondents represent the rest.
_ABSENTEES_PER_RETURNER = 2
# A length of absence with a lower rate or count of returns is pooled with shorter ones.
_MIN_RETURN_RATE = 0.15
_MIN_RETURN_COUNT = 20
_MAX_ABSENCE_LENGTH = 4
# These features would single out long absentees, of whom too few respond.
_EXCLUDED_FEATURES = (
    LAST_WAVE,
    "log_waves_missed",
    "log_unbroken_run",
    "recent_share",
    "waves_in_panel",
    "household_last_wave",
    "household_share",
)


@dataclass(frozen=True)
class WaveCases:
    """The cohort members `cases` that a wave adjusts, and which of them `responded`.

    They start from the share `direct_share` of their base weight, and take the rest from the previous wave's weight.
    """

    cases: IntArray
    is_eligible: BoolArray
    responded: BoolArray
    direct_share: float

    def make_inputs(self, block: ReplicateBlock) -> tuple[StageBlock, IntArray]:
        """Return the input of the adjustment, and its rows in `block`: those in which a case with weight responds."""
        base_weights = block.base_weights
        carried_totals = (block.weights @ self.is_eligible)[:, None]
        eligible_totals = (base_weights @ self.is_eligible)[:, None]
        # After a wave in which nobody responded, the returners represent everybody.
        shares = np.where((carried_totals == 0) & (self.direct_share > 0), 1.0, self.direct_share)
        rescaling = safe_divide(eligible_totals, carried_totals, 0.0)
        weights = block.get_case_weights(self.cases) * ((1 - shares) * rescaling)
        if self.direct_share:
            weights += shares * base_weights.take(self.cases, axis=1)
        responded = np.broadcast_to(self.responded, weights.shape)
        inputs = StageBlock(weights, weights, responded, block.counts.take(self.cases, axis=1), indices=block.indices)
        rows = np.flatnonzero(inputs.respondent_weights.any(axis=1))
        return inputs if len(rows) == len(block) else inputs.take(rows), rows


@dataclass(frozen=True)
class FittedWave:
    """A fitted wave. `weights` are the full sample's after it, and `previous_weights` those before it."""

    # A member who returns after a missed wave had no weight before this step.
    restores_cases: ClassVar[bool] = True
    wave_cases: WaveCases
    adjuster: StageAdjuster
    previous_weights: FloatArray
    weights: FloatArray
    findings: tuple[Finding, ...]

    def transform(self, block: ReplicateBlock) -> ReplicateBlock:
        if block.is_full_sample:
            return block.with_weights(self.weights[None])
        inputs, rows = self.wave_cases.make_inputs(block)
        weights = np.zeros((len(block), len(self.wave_cases.cases)))
        if len(rows) and self.weights.any():
            weights[rows] = self.adjuster.transform_block(inputs).weights
        return block.with_case_weights(self.wave_cases.cases, weights)

    @property
    def is_solved_in_blocks(self) -> bool:
        return self.adjuster.is_solved_in_blocks


@dataclass(frozen=True)
class WaveAdjustment:
    """Adjust the cohort of `units` at `wave`.

    With `cross_sectional`, the same wave's step for its own weights, this is the step for the all-waves weights, which
    returners do not get.
    """

    history: PanelHistory
    units: IntArray
    wave: int
    parameters: AdjustmentParameters
    model: PropensityModel
    domain_names: Sequence[str]
    cross_sectional: FittedWave | None = None

    def fit(self, sample: SurveySample, weights: FloatArray) -> FittedWave:
        twin = self.cross_sectional
        if twin and not twin.wave_cases.direct_share and np.array_equal(twin.previous_weights, weights):
            # Until somebody returns, both kinds of weight are the same.
            return replace(twin, findings=())
        roster = self.history.roster
        base_weights = sample.base_weights
        is_eligible = roster.eligible[self.wave, self.units]
        responded = roster.responded[self.wave, self.units]
        direct_share = 0.0 if twin else _compute_direct_share(base_weights, is_eligible & (weights == 0), responded)
        cases = np.flatnonzero(is_eligible & ((base_weights if direct_share else weights) > 0))
        wave_cases = WaveCases(cases, is_eligible, responded[cases], direct_share)
        adjuster = StageAdjuster(self.parameters, sample.scheme, keeps_total=True)

        findings = Findings()
        adjusted_weights = np.zeros(len(weights))
        full_sample = ReplicateBlock.from_factors(base_weights, np.ones((1, len(weights))), [None])
        inputs, _ = wave_cases.make_inputs(full_sample.with_weights(weights[None]))
        if len(inputs):
            adjusted_weights[cases] = self._fit_adjuster(adjuster, inputs.get_replicate(0), cases, sample, findings)
        elif (responded & is_eligible & (base_weights > 0)).any():
            message = "Nobody has responded in every wave so far, so nobody has an all_waves_weight."
            findings.add_warning(FindingCode.NO_ALL_WAVES_RESPONDENTS, message)
        else:
            members = format_count(is_eligible.sum(), "eligible member")
            findings.add_warning(
                FindingCode.NO_WAVE_RESPONDENTS, f"None of the {members} responded, so nobody has a weight."
            )
        return FittedWave(wave_cases, adjuster, weights, adjusted_weights, tuple(findings))

    def _fit_adjuster(
        self, adjuster: StageAdjuster, inputs: StageInput, cases: IntArray, sample: SurveySample, findings: Findings
    ) -> FloatArray:
        units = self.units[cases]
        responded = inputs.responded
        features = self._build_features(units, responded)
        stage_findings = Findings()
        output = adjuster.fit(
            ResponseStage(RESPONSE, np.ones(len(units), bool), responded, features),
            inputs,
            self.model,
            self._read_key_outcomes(units[responded]),
            self._read_domains(units),
            responded,
            sample.design.take(cases),
            stage_findings,
            seed=sample.seed,
            jobs=sample.jobs,
            predicts_out_of_fold=False,
        )
        if features is not None:
            # The history features overlap by design, and dropping a collinear column changes no propensity.
            findings.add_all(finding for finding in stage_findings if finding.code != FindingCode.ALIASED_COLUMNS)
        return output.weights

    def _build_features(self, units: IntArray, responded: BoolArray) -> Features | None:
        history = self.history
        names = dict.fromkeys([*history.settings.predictors, *history.settings.key_outcomes])
        blocks = [(self.wave, units)]
        values = history.get_last_observed(list(names), blocks)
        values |= history.get_history_features(blocks, [*_EXCLUDED_FEATURES, *history.departures])
        values["absence"] = _categorize_absence(history.missed_wave_count[self.wave - 1, units], responded)
        varying = {name: column for name, column in values.items() if not _is_constant(column)}
        return Features.from_values(varying, screened=False) if varying and not responded.all() else None

    def _read_domains(self, units: IntArray) -> dict[str, Categories]:
        domains = {name: read_domain(self.history, name, self.wave, units) for name in self.domain_names}
        return {name: categories for name, categories in domains.items() if not _is_constant(categories)}

    def _read_key_outcomes(self, respondent_units: IntArray) -> dict[str, ColumnValues]:
        history = self.history
        rows = history.roster.answer_rows[self.wave, respondent_units]
        outcomes = {
            name: history.columns.get_values(name, "an outcome", rows, few_values_are_codes=False)
            for name in history.settings.key_outcomes
        }
        return {name: values for name, values in outcomes.items() if is_answered(values).any()}


def _compute_direct_share(base_weights: FloatArray, was_absent: BoolArray, responded: BoolArray) -> float:
    """Return the share of the weight that starts from the base weights, which grows with the rate of return."""
    was_absent = was_absent & (base_weights > 0)
    return_rate = base_weights[was_absent & responded].sum() / (base_weights[was_absent].sum() or 1)
    return min(float(return_rate) * _ABSENTEES_PER_RETURNER, 1.0)


def _is_constant(values: ColumnValues) -> bool:
    return len(np.unique(values.codes if isinstance(values, Categories) else values)) <= 1


def _categorize_absence(missed_counts: IntArray, responded: BoolArray) -> Categories:
    """Return the waves missed since the last response. Long absences join shorter ones until enough of them return."""
    max_length = _MAX_ABSENCE_LENGTH
    while max_length > 1:
        is_long = missed_counts >= max_length
        if responded[is_long].sum() >= np.maximum(_MIN_RETURN_COUNT, _MIN_RETURN_RATE * is_long.sum()):
            break
        max_length -= 1
    labels = (*map(str, range(max_length)), f"{max_length} or more")
    return Categories(np.minimum(missed_counts, max_length), labels)
