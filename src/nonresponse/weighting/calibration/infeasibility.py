"""Error messages that explain why the control totals cannot be met."""

import numpy as np

from nonresponse._runtime.messages import format_list
from nonresponse.exceptions import InputError
from nonresponse.weighting.calibration.controls import ControlTotals
from nonresponse.weighting.calibration.margin import format_total
from nonresponse.weighting.calibration.problem import CALIBRATION_TOLERANCE, CalibrationProblem, CalibrationSolution

_MAX_LISTED_TOTALS = 3


def _format_limits(limits: list[float]) -> str:
    return ",".join(f"{limit:.4g}" if limit < 1e4 else f"{limit:.0f}" for limit in limits)


def format_discrepancies(controls: ControlTotals, problem: CalibrationProblem, solution: CalibrationSolution) -> str:
    """List the achieved and target totals of the columns with the largest relative errors."""
    relative_errors = np.abs(solution.achieved_totals - problem.target_totals) / np.where(
        problem.is_level, np.abs(problem.target_totals), problem.target_totals[0]
    )
    if not problem.fixes_weight_total:
        relative_errors[0] = 0
    target_totals = controls.to_raw_units(problem.target_totals)
    achieved_totals = controls.to_raw_units(solution.achieved_totals)
    return format_list(
        f"{controls.format_column_name(index)} comes to {format_total(achieved_totals[index])} "
        f"against {format_total(target_totals[index])}"
        for index in np.argsort(-relative_errors, kind="stable")[:_MAX_LISTED_TOTALS].tolist()
        if relative_errors[index] >= relative_errors.max() / 100
    )


def make_inconsistent_margins_error(
    controls: ControlTotals, problem: CalibrationProblem, solution: CalibrationSolution
) -> InputError:
    """Return the error for margins that no weights can meet together, even unbounded ones."""
    has_missing = any(len(levels.sources) for _, levels in controls.categorical_controls)
    imputation_advice = ", or impute the missing values, which can have this effect" if has_missing else ""
    return InputError(
        f"The margins in --totals contradict each other: once the others are met, "
        f"{format_discrepancies(controls, problem, solution)}. "
        "Margins that overlap, or that divide the respondents alike, must agree. Correct or remove one of them"
        f"{imputation_advice}."
    )


def _describe_unreachable_total(controls: ControlTotals, problem: CalibrationProblem, column: int, option: str) -> str:
    """Compare the target total of `column` with the nearest total that the limits of `option` allow."""
    min_totals, max_totals = problem.compute_total_ranges()
    target = problem.target_totals[column]
    requirement = f"{controls.format_column_name(column)} must come to {format_total(target)}"
    if option == "--bounds":
        requirement += f" (a factor of {target / problem.matrix.compute_totals(problem.weights)[column]:.4g})"
    if target > max_totals[column]:
        return f"{requirement} but can reach {format_total(max_totals[column])} at most"
    return f"{requirement} but can reach no less than {format_total(min_totals[column])}"


def make_infeasible_error(
    controls: ControlTotals, problem: CalibrationProblem, option: str, limits: list[float]
) -> InputError:
    """Return the error for an infeasible `problem`. `limits` is the value of the `option` that constrains it."""
    for column, (margin, _, observed_column) in enumerate(controls.numeric_controls, 1):
        values = problem.matrix.dense[problem.weights > 0, column]
        target_mean = problem.target_totals[column] / problem.target_totals[observed_column]
        if not values.min() - CALIBRATION_TOLERANCE <= target_mean <= values.max() + CALIBRATION_TOLERANCE:
            raw_mean = controls.to_raw_units(problem.target_totals)[column] / problem.target_totals[observed_column]
            direction = "above" if target_mean > values.max() else "below"
            return InputError(
                f"No positive weights meet --totals: it gives '{margin.name}' a mean of "
                f"{format_total(raw_mean)}, which is "
                f"{direction} every respondent's value. Check its unit."
            )
    relaxation, relaxed_problem, solution = problem.relax_bounds()
    if not solution.meets_totals:
        discrepancies = format_discrepancies(controls, relaxed_problem, relaxed_problem.solve_penalized())
        return InputError(
            f"No positive weights meet all of --totals: at best, {discrepancies}. The respondents lack the "
            "combinations or values that these totals need. Join levels, or remove a margin."
        )
    is_unreachable = problem.find_unreachable_totals()
    if is_unreachable.any():
        columns = [0] if is_unreachable[0] else np.flatnonzero(is_unreachable).tolist()
        descriptions = (_describe_unreachable_total(controls, problem, column, option) for column in columns)
        cause = format_list(descriptions, _MAX_LISTED_TOTALS)
    else:
        cause = f"at best, {format_discrepancies(controls, problem, problem.solve_penalized())}"
    if relaxation < np.inf:
        relaxed_limits = [*(lower_limit / relaxation for lower_limit in limits[:-1]), limits[-1] * relaxation]
        advice = f"They can be met with {option} {_format_limits(relaxed_limits)}"
    else:
        advice = f"Widen or remove {option}"
    if problem.is_level.any() and not is_unreachable[0]:
        advice += ", or perhaps with fewer levels"
    scope = " within --bounds" if option == "--trim" and problem.is_bounded else ""
    return InputError(f"{option} {_format_limits(limits)} and the totals cannot both hold{scope}: {cause}. {advice}.")
