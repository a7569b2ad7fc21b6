"""Build the populations of a design study: generated from a logit, or read from a frame."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse._runtime.messages import format_list, format_quoted_list
from nonresponse.data.case_columns import read_predictors
from nonresponse.data.codes import match_codes
from nonresponse.data.columns import Categories, ColumnValues
from nonresponse.data.dispositions import parse_boolean_column
from nonresponse.data.features import Features
from nonresponse.data.typed import TypedColumns
from nonresponse.design.design_names import CellLayout, get_cell_layout
from nonresponse.design.sampling_cells import SamplingCells, read_frame_response, read_strata, to_strata
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.models.linear.binary import LINKS, fit_binary
from nonresponse.models.linear.design_info import DesignInfo
from nonresponse.simulation.designs.spec import DesignStudySpec

INTERCEPT = "intercept"
SLOPE = "slope"
MAX_COEFFICIENT_COUNT = 200
# With this expected count, a level is absent from one sample in twenty.
_MIN_EXPECTED_LEVEL_COUNT = 3


@dataclass(frozen=True)
class LogitPopulation:
    """A finite population with a binary outcome. `parameters` identifies it in the results.

    `coefficients` is the logit fitted to all units, on the scale of `matrix`. `raw_transform` maps coefficients to
    the predictors' units, with a row for each of `coefficient_names`.
    """

    parameters: dict[str, float]
    matrix: DesignMatrix
    outcome: FloatArray
    is_estimable: BoolArray
    coefficients: FloatArray
    raw_transform: FloatArray
    coefficient_names: list[str]
    cells: dict[CellLayout, SamplingCells]

    @classmethod
    def from_values(
        cls,
        parameters: dict[str, float],
        predictors: dict[str, ColumnValues],
        outcome: BoolArray,
        strata: dict[str, Categories],
        spec: DesignStudySpec,
    ) -> Self:
        """Fit the population's logit, and form the sampling cells of each design in `spec`."""
        features = Features.from_values(predictors)
        unit_weights = np.ones(len(outcome))
        design_info = DesignInfo.from_features(features, unit_weights)
        matrix = design_info.build_matrix(features)
        is_estimable = design_info.find_estimable_columns()
        names = [INTERCEPT, *(str(term) for term in design_info.terms[1:] if not term.reference)]
        if not 1 < len(names) <= MAX_COEFFICIENT_COUNT:
            raise InputError(f"The logit must have 2 to {MAX_COEFFICIENT_COUNT} coefficients, but has {len(names):,}.")
        is_aliased = ~matrix.find_independent_columns(unit_weights, is_estimable)[is_estimable]
        if is_aliased.any():
            aliased_names = format_quoted_list(np.array(names)[is_aliased])
            raise InputError(f"The other predictors determine {aliased_names}. Leave it out.")
        census_fit = fit_binary(matrix, LINKS["logit"], outcome.astype(float), unit_weights, is_estimable, firth=False)
        if census_fit.is_separated:
            raise _make_separation_error(parameters, features, outcome)
        response = {"": Categories(outcome.astype(np.int64), ("0", "1"))}
        cells = {
            layout: SamplingCells.from_categories(
                len(outcome), strata if layout.uses_strata else {}, response if layout.uses_response else {}
            )
            for layout in set(map(get_cell_layout, spec.designs))
        }
        return cls(
            parameters=parameters,
            matrix=matrix,
            outcome=outcome.astype(float),
            is_estimable=is_estimable,
            coefficients=census_fit.coefficients,
            raw_transform=design_info.to_raw_units()[is_estimable],
            coefficient_names=[INTERCEPT, SLOPE] if matrix.column_count == 2 else names,
            cells=cells,
        )

    def list_data_arrays(self) -> list[np.ndarray]:
        """Return the arrays that determine a study's results, for use in a checkpoint's key."""
        cell_codes = [self.cells[layout].codes for layout in sorted(self.cells)]
        return [self.matrix.dense, self.matrix.onehot_indices, self.outcome, *cell_codes]


def generate_population(parameters: dict[str, float], spec: DesignStudySpec) -> LogitPopulation:
    """Generate a population with one normal predictor, from its `odds_ratio`, `prevalence`, `x_mean` and `x_sd`."""
    # Common random numbers make the populations of a study comparable.
    rng = np.random.default_rng([spec.seed, 18])
    z_scores = rng.standard_normal(spec.population_size)
    uniforms = rng.random(spec.population_size)
    linear_predictor = np.log(parameters["odds_ratio"]) * parameters["x_sd"] * z_scores

    def compute_prevalence_error(intercept: float) -> float:
        return float(expit(linear_predictor + intercept).mean() - parameters["prevalence"])

    bound = np.abs(linear_predictor).max() + 50
    intercept = brentq(compute_prevalence_error, -bound, bound, xtol=1e-6)
    outcome = uniforms < expit(linear_predictor + intercept)
    x = parameters["x_mean"] + parameters["x_sd"] * z_scores
    return LogitPopulation.from_values(parameters, {"x": x}, outcome, {"x": to_strata(x, spec.banding)}, spec)


def read_population(columns: TypedColumns, spec: DesignStudySpec, findings: Findings) -> LogitPopulation:
    """Read a population from the columns of a frame."""
    outcome = _read_outcome(columns.get_cells(str(spec.response), "the response"), spec.respondent_codes)
    predictors = read_predictors(columns, spec.predictors, spec.response, np.arange(len(outcome)), findings)
    _report_rare_levels(Features.from_values(predictors), max(spec.sizes), findings)
    strata = read_strata(columns, spec.strata or spec.predictors[:1], spec.banding, findings)
    return LogitPopulation.from_values({"prevalence": float(outcome.mean())}, predictors, outcome, strata, spec)


def _read_outcome(column: pd.Series, respondent_codes: list[str]) -> BoolArray:
    categories = read_frame_response(column)
    outcome: BoolArray
    if respondent_codes:
        outcome = match_codes(respondent_codes, categories)[categories.codes]
    else:
        outcome = parse_boolean_column(column, categories.codes >= 0, "response")
    if outcome.all() or not outcome.any():
        raise InputError(f"The response '{column.name}' must have both outcomes. Check --respondent.")
    return outcome


def _make_separation_error(parameters: dict[str, float], features: Features, outcome: BoolArray) -> InputError:
    description = ", ".join(f"{key} {value:g}" for key, value in parameters.items())
    message = (
        f"The predictors separate the outcome in the whole population ({description}), so the logit has no true value."
    )
    constant_levels = [
        f"{variable.name} = {categories.labels[level]}"
        for variable, categories in features.iter_as_categorical()
        for level in categories.find_constant_levels(outcome, np.ones(len(outcome), bool))
    ]
    if constant_levels:
        message += f" There is only one outcome in {format_list(constant_levels)}: merge such a level with another."
    return InputError(message)


def _report_rare_levels(features: Features, size: int, findings: Findings) -> None:
    rare_levels = [
        f"{variable.name} = {label}"
        for variable, categories in features.iter_as_categorical()
        for label, count in zip(categories.labels, categories.count_cases(), strict=True)
        if count * size / len(features) < _MIN_EXPECTED_LEVEL_COUNT
    ]
    if rare_levels:
        findings.add_warning(
            FindingCode.RARE_POPULATION_LEVELS,
            f"A simple random sample of {size:,} expects under {_MIN_EXPECTED_LEVEL_COUNT} units with "
            f"{format_list(rare_levels)}. A sample that lacks a level gives no fit, so merge such a level with "
            "another, or try larger --sizes.",
        )
