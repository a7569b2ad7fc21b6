"""Calibrate the full sample's weights, and each replicate's, to control totals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray, safe_divide
from nonresponse._linalg.newton import BOUNDED_LOGIT, LINEAR, RAKING
from nonresponse._runtime.messages import format_count, format_list, format_quoted_list
from nonresponse.data.households import HouseholdColumns
from nonresponse.data.suppression import format_case_count
from nonresponse.data.typed import TypedColumns
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.calibration import infeasibility
from nonresponse.weighting.calibration.block import BlockCalibration
from nonresponse.weighting.calibration.controls import ControlTotals
from nonresponse.weighting.calibration.household_controls import HouseholdControls
from nonresponse.weighting.calibration.margin import MAX_ROUNDING_TOLERANCE, ROUNDING_TOLERANCE, Margin, format_total
from nonresponse.weighting.calibration.perturbation import apply_deviations
from nonresponse.weighting.calibration.problem import CALIBRATION_TOLERANCE, CalibrationProblem
from nonresponse.weighting.calibration.totals import PopulationTotals

# These complete the finding "In 3 of 500 replicates, ...".
EMPTY_LEVEL = "a level of the totals had no respondent, and its total was shared among that margin's other levels"
RELAXED_BOUNDS = "the bounds on the calibration factor were widened to meet the totals"
PENALIZED_TOTALS = "no weights could meet all the totals, so the weight total was kept and the others were approached"
NEGATIVE_WEIGHTS = "linear calibration gave some negative weights, which were kept"

# Each method's distance function, and its verb in the report.
CALIBRATION_METHODS = {
    "raking": (RAKING, "raked"),
    "poststratify": (RAKING, "post-stratified"),
    "linear": (LINEAR, "calibrated by the linear (GREG) method"),
    "logit": (BOUNDED_LOGIT, "calibrated by the logit method"),
}
_MIN_LEVEL_RESPONDENT_COUNT = 10
_EXTREME_FACTOR = 5


@dataclass(frozen=True)
class CalibrationOutput:
    """One solved calibration, from which trimming can continue. `problem` is None if no case had any weight.

    Negative input weights, which only supplied replicates have, are held fixed. `input_weights` are the others.
    """

    input_weights: FloatArray
    fixed_weights: FloatArray | float
    calibrated_weights: FloatArray
    problem: CalibrationProblem | None
    coefficients: FloatArray
    fallbacks: frozenset[str] = frozenset()

    @property
    def weights(self) -> FloatArray:
        return self.calibrated_weights + self.fixed_weights


@dataclass(frozen=True)
class CalibrationBlock:
    """The calibration of a block of replicates, with a row for each. `get_replicate` returns one row's in full.

    The `target_totals` are valid only where `is_regular`: for replicates that needed no safeguard.
    """

    input_weights: FloatArray
    weights: FloatArray
    target_totals: FloatArray
    is_regular: BoolArray
    fallbacks: list[frozenset[str]]
    get_replicate: Callable[[int], CalibrationOutput]


class Calibrator:
    """Calibrate the cases in `rows` to `totals`. `fit` must precede `transform_block`."""

    def __init__(
        self,
        totals: PopulationTotals,
        columns: TypedColumns,
        rows: IntArray,
        findings: Findings,
        *,
        method: str = "raking",
        bounds: Sequence[float] = (),
    ) -> None:
        margins = totals.all_margins
        if method == "poststratify" and totals.persons:
            raise InputError(
                "--calibrate poststratify does not apply to totals of persons with --household, since a household's "
                "members lie in several cells. Use --calibrate raking."
            )
        if method == "poststratify" and margins and (len(margins) > 1 or not margins[0].levels):
            names = format_quoted_list(margin.name for margin in margins)
            raise InputError(
                "--calibrate poststratify takes the levels of one variable or one crossed table, but --totals has "
                f"{names}. Use --calibrate raking, or give each cell's total."
            )
        if isinstance(columns, HouseholdColumns):
            columns = columns.with_remedy("Give its rows of --totals the unit 'person', or correct the data.")
        self.totals = totals
        self.controls = (
            HouseholdControls(totals, columns, rows, findings)
            if totals.persons and isinstance(columns, HouseholdColumns)
            else ControlTotals(totals, columns, rows, findings)
        )
        self.family, self._verb = CALIBRATION_METHODS[method]
        self._given_bounds = list(bounds)
        lower_bound, upper_bound = bounds or (-np.inf if self.family == LINEAR else 0.0, np.inf)
        self.bounds = (lower_bound, upper_bound)
        self._tolerances = np.full(self.controls.matrix.column_count, CALIBRATION_TOLERANCE)
        self._is_independent: BoolArray | None = None
        if not self.controls.fixes_weight_total:
            self._tolerances[0] = np.inf
            self._is_independent = np.isfinite(self._tolerances)

    def fit(self, weights: FloatArray, findings: Findings) -> CalibrationOutput:
        """Calibrate the full sample's `weights`. Raise `InputError` if they cannot meet the totals."""
        self.controls.fit_scale(weights, findings)
        problem = self._build_checked_problem(weights, findings)
        solution = problem.solve()
        if not solution.meets_totals:
            raise infeasibility.make_infeasible_error(self.controls, problem, "--bounds", self._given_bounds)
        self._start_coefficients = solution.coefficients
        self._block_calibration = BlockCalibration(problem, solution)
        calibrated_weights = weights * solution.factors[self.controls.pattern_codes]
        check_nonnegative(calibrated_weights)
        if self.totals.all_margins:
            _report_extreme_factors(weights, calibrated_weights, findings)
        return CalibrationOutput(
            weights, 0.0, calibrated_weights, _fix_total(problem, calibrated_weights), solution.coefficients
        )

    def transform_block(self, weights: FloatArray, deviations: FloatArray | None = None) -> CalibrationBlock:
        """Calibrate each row of `weights`: together where possible, and else one at a time.

        Each row of `deviations` is added to that replicate's target totals.
        """
        controls = self.controls
        problem = self._block_calibration.problem
        pattern_weights = controls.sum_by_pattern(weights)
        # A replicate with no weight or a negative one gets invalid values here, and is solved again below.
        with np.errstate(all="ignore"):
            current_totals = controls.matrix.compute_totals(pattern_weights)
            target_totals, is_empty = controls.compute_target_totals(current_totals)
            if deviations is not None:
                target_totals += deviations
            factors, coefficients, is_regular = self._block_calibration.solve(pattern_weights, target_totals)
            calibrated_weights = weights * factors.take(controls.pattern_codes, axis=1)
        is_regular &= (weights.min(axis=1) >= 0) & ~is_empty.any(axis=1)
        if self.family == LINEAR:
            is_regular &= calibrated_weights.min(axis=1) >= 0
        irregular_outputs = {
            row: self._transform_replicate(weights[row], None if deviations is None else deviations[row])
            for row in np.flatnonzero(~is_regular).tolist()
        }
        fallbacks = [frozenset[str]()] * len(weights)
        for row, output in irregular_outputs.items():
            calibrated_weights[row] = output.weights
            fallbacks[row] = output.fallbacks
        if not problem.fixes_weight_total:
            target_totals[:, 0] = calibrated_weights.sum(axis=1)

        def get_replicate(row: int) -> CalibrationOutput:
            if row in irregular_outputs:
                return irregular_outputs[row]
            replicate_problem = replace(problem, weights=pattern_weights[row], target_totals=target_totals[row])
            replicate_problem = _fix_total(replicate_problem, calibrated_weights[row])
            return CalibrationOutput(weights[row], 0.0, calibrated_weights[row], replicate_problem, coefficients[row])

        return CalibrationBlock(weights, calibrated_weights, target_totals, is_regular, fallbacks, get_replicate)

    def _transform_replicate(self, weights: FloatArray, deviations: FloatArray | None) -> CalibrationOutput:
        """Calibrate a replicate's `weights`, relaxing the problem as far as is necessary."""
        if not weights.sum() > 0:
            return CalibrationOutput(weights, 0.0, weights, None, self._start_coefficients)
        negative_weights = np.minimum(weights, 0) if weights.min() < 0 else None
        positive_weights = weights if negative_weights is None else weights - negative_weights
        problem, empty_levels = self._build_problem(positive_weights, negative_weights, deviations)
        fallbacks = {EMPTY_LEVEL} if len(empty_levels) else set()
        solution = problem.solve(self._start_coefficients)
        if not solution.meets_totals:
            _, problem, solution = problem.relax_bounds()
            fallbacks.add(RELAXED_BOUNDS if solution.meets_totals else PENALIZED_TOTALS)
        if not solution.meets_totals:
            solution = problem.solve_penalized()
            problem = replace(problem, target_totals=solution.achieved_totals)
        calibrated_weights = positive_weights * solution.factors[self.controls.pattern_codes]
        if self.family == LINEAR and calibrated_weights.min() < 0:
            fallbacks.add(NEGATIVE_WEIGHTS)
        fixed_weights = 0.0 if negative_weights is None else negative_weights
        problem = _fix_total(problem, calibrated_weights)
        return CalibrationOutput(
            positive_weights, fixed_weights, calibrated_weights, problem, solution.coefficients, frozenset(fallbacks)
        )

    def describe(self) -> str:
        """Return the sentences for the report's methods section."""
        margins = self.totals.all_margins
        names = _format_margin_names(margins)
        bounds_text = ", with factors between {:g} and {:g}".format(*self.bounds) if self._given_bounds else ""
        target = "totals" if self.totals.has_size else "distribution"
        sentences = [f"The weights were {self._verb} to the population {target} of {names}{bounds_text}."]
        sentences += [
            f"The shares of '{margin.name}' applied within each group of '{':'.join(margin.group_variables)}'."
            for margin in margins
            if margin.group_variables
        ]
        if self.totals.has_errors:
            sentences.append("Totals with a standard error were perturbed in each replicate, to carry their variance.")
        return " ".join(sentences)

    def _build_problem(
        self, weights: FloatArray, fixed_weights: FloatArray | None = None, deviations: FloatArray | None = None
    ) -> tuple[CalibrationProblem, IntArray]:
        """Return the problem and its empty levels. Cases with one pattern get one factor, and are solved as one."""
        controls = self.controls
        pattern_weights = controls.sum_by_pattern(weights)
        fixed_totals: FloatArray | float = 0.0
        if fixed_weights is not None:
            fixed_totals = controls.matrix.compute_totals(controls.sum_by_pattern(fixed_weights))
        target_totals, is_empty = controls.compute_target_totals(
            controls.matrix.compute_totals(pattern_weights) + fixed_totals
        )
        if deviations is not None:
            target_totals = apply_deviations(controls, target_totals, is_empty, deviations)
        problem = CalibrationProblem(
            controls.matrix,
            self.family,
            pattern_weights,
            target_totals - fixed_totals,
            controls.is_level,
            self._tolerances,
            self.bounds,
            free=self._is_independent,
        )
        return problem, np.flatnonzero(is_empty)

    def _build_checked_problem(self, weights: FloatArray, findings: Findings) -> CalibrationProblem:
        problem, empty_levels = self._build_problem(weights)
        if len(empty_levels):
            names = format_list(map(self.controls.format_column_name, empty_levels))
            raise InputError(
                f"Every respondent in {names} has a weight of 0, so --totals cannot be met there. Join levels in one "
                "row, as in 'north|east'."
            )
        if not problem.to_unbounded_linear().solve().meets_totals:
            self._allow_rounded_margins(problem, findings)
        self._report_sparse_levels(weights, findings)
        if self.totals.all_margins and not self.totals.has_size:
            findings.add_note(
                FindingCode.POPULATION_SIZE_UNKNOWN,
                f"--totals gives no population size, so the weights keep their total of "
                f"{format_total(problem.target_totals[0])}. Set another with --population.",
            )
        return replace(problem, tolerances=self._tolerances, free=self._is_independent)

    def _allow_rounded_margins(self, problem: CalibrationProblem, findings: Findings) -> None:
        """Widen the tolerance of totals that other margins determine too, since rounding makes the two differ."""
        controls = self.controls
        is_control = np.isfinite(problem.tolerances)
        self._is_independent = controls.matrix.find_independent_columns(problem.weights, is_control)
        inverse_shares = safe_divide(np.full(len(is_control), problem.target_totals[0]), problem.target_totals, 0.0)
        rounding_errors = np.minimum(ROUNDING_TOLERANCE * inverse_shares, MAX_ROUNDING_TOLERANCE)
        is_implied_level = ~self._is_independent & controls.is_level
        self._tolerances = np.where(
            is_implied_level, np.maximum(rounding_errors, CALIBRATION_TOLERANCE), problem.tolerances
        )
        solution = replace(
            problem.to_unbounded_linear(), tolerances=self._tolerances, free=self._is_independent
        ).solve()
        if not solution.meets_totals:
            raise infeasibility.make_inconsistent_margins_error(controls, problem, solution)
        findings.add_note(
            FindingCode.OVERLAPPING_MARGINS_DIFFER,
            "Margins that overlap differ slightly, as if rounded. The earlier ones were met exactly, so "
            f"{infeasibility.format_discrepancies(controls, problem, solution)}.",
        )

    def _report_sparse_levels(self, weights: FloatArray, findings: Findings) -> None:
        respondent_counts = self.controls.count_respondents(weights)
        has_total = np.zeros(len(respondent_counts), bool)
        for span, levels in self.controls.categorical_controls:
            has_total[span][: len(levels.shares)] = True
        sparse_levels = np.flatnonzero(has_total & (respondent_counts < _MIN_LEVEL_RESPONDENT_COUNT))
        if len(sparse_levels):
            names = format_list(map(self.controls.format_column_name, sparse_levels.tolist()))
            findings.add_warning(
                FindingCode.SPARSE_CONTROL_LEVELS,
                f"Levels of the totals with under {_MIN_LEVEL_RESPONDENT_COUNT} respondents make weights and standard "
                f"errors unstable: {names}. Consider joining them to others.",
            )


def _fix_total(problem: CalibrationProblem, calibrated_weights: FloatArray) -> CalibrationProblem:
    """Return `problem` with a free weight total fixed at that of `calibrated_weights`, which trimming then keeps."""
    return problem if problem.fixes_weight_total else problem.with_weight_total(calibrated_weights.sum())


def _format_margin_names(margins: list[Margin]) -> str:
    if not margins:
        return "households"
    names_by_unit = {
        unit: format_quoted_list(dict.fromkeys(margin.name for margin in margins if margin.unit == unit), 30)
        for unit in dict.fromkeys(margin.unit for margin in margins)
    }
    if "household" not in names_by_unit:
        return format_list(names_by_unit.values())
    return ", and of ".join(f"{names} for {unit}s" for unit, names in names_by_unit.items())


def check_nonnegative(weights: FloatArray) -> None:
    if negative_count := np.count_nonzero(weights < 0):
        raise InputError(
            f"Linear calibration gives {format_count(negative_count, 'respondent')} a negative weight. Use --calibrate "
            "raking, or keep the factors above 0 with --bounds, such as 0.1,inf."
        )


def _report_extreme_factors(weights: FloatArray, calibrated_weights: FloatArray, findings: Findings) -> None:
    has_weight = weights > 0
    relative_factors = calibrated_weights[has_weight] / weights[has_weight] * weights.sum() / calibrated_weights.sum()
    is_extreme = (relative_factors > _EXTREME_FACTOR) | (relative_factors < 1 / _EXTREME_FACTOR)
    if is_extreme.any():
        findings.add_warning(
            FindingCode.EXTREME_CALIBRATION_FACTORS,
            f"For {format_case_count(is_extreme.sum(), 'respondent')} the calibration factor is over {_EXTREME_FACTOR} "
            f"times the average, or under 1/{_EXTREME_FACTOR} of it. Check that the totals and the sample define "
            "their levels alike, and consider --bounds.",
        )
