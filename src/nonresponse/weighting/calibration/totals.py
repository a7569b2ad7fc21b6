"""Population totals on one scale: the population size, and each margin's shares."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from nonresponse._runtime.messages import format_list, format_quoted_list
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.calibration.margin import (
    ROUNDING_TOLERANCE,
    SUM_BY_KIND,
    Margin,
    format_total,
    is_rounded_sum,
)
from nonresponse.weighting.calibration.total_rows import drop_total_rows, find_size_error

_MAX_GROUP_VARIABLES = 3
# A level that rests on one case has a standard error as large as its total.
_MAX_RELATIVE_ERROR = 2


@dataclass(frozen=True)
class PopulationTotals:
    """Margins whose levels hold shares of the population. `population_size` is None if it is unknown.

    If the cases are households, `persons` has any totals of their members.
    """

    margins: list[Margin]
    population_size: float | None
    size_error: float = 0.0
    persons: PopulationTotals | None = None

    @property
    def all_margins(self) -> list[Margin]:
        """The margins of both units."""
        return [*self.margins, *(self.persons.margins if self.persons else [])]

    @property
    def has_size(self) -> bool:
        """Whether the population's size is known, in either unit."""
        return bool(self.population_size or (self.persons and self.persons.population_size))

    @property
    def has_errors(self) -> bool:
        """Whether any total has a positive standard error."""
        has_own = self.size_error or any(margin.errors is not None and margin.errors.any() for margin in self.margins)
        return bool(has_own or (self.persons and self.persons.has_errors))


def normalize_margins(
    margins: list[Margin],
    sample: pd.DataFrame,
    respondent_count: int,
    population: float | None,
    findings: Findings,
    population_name: str = "--population",
) -> PopulationTotals:
    """Validate the `margins` of one unit, and convert the levels' values to shares."""
    size_error = find_size_error(margins, sample)
    margins = list(map(_check_errors, drop_total_rows(margins, sample, findings)))
    for margin in margins:
        if not margin.levels and (len(margin.values) > 1 or margin.kind in SUM_BY_KIND):
            raise InputError(
                f"In --totals, '{margin.name}' has an empty level, which is for a number's one total or mean. "
                "Name the level; that of missing values is (missing)."
            )
    min_population = max(respondent_count, population or 0)
    margins = [_infer_scale(margin, min_population, findings) if margin.levels else margin for margin in margins]
    size = _compute_population_size(margins, population, population_name, findings)
    if size and size < respondent_count and not population:
        findings.add_warning(
            FindingCode.POPULATION_SMALLER_THAN_SAMPLE,
            f"--totals describes a population of {format_total(size)}, which is smaller than the {respondent_count:,} "
            "respondents. If the totals are in thousands, so are the weights and all estimated totals.",
        )
    return PopulationTotals(
        [_convert_to_shares(margin, findings) if margin.levels else margin for margin in margins],
        size,
        size_error if size else 0.0,
    )


def _check_errors(margin: Margin) -> Margin:
    """Return `margin` with a standard error for every value or for none. Raise `InputError` for an implausible one."""
    if margin.errors is None or np.isnan(margin.errors).all():
        return replace(margin, errors=None)
    errors = np.where(margin.values == 0, 0.0, margin.errors) if margin.levels else margin.errors
    if np.isnan(errors).any():
        raise InputError(
            f"In --totals, only some levels of '{margin.name}' have a standard error. Give one for each, and 0 for a "
            "level that is known exactly."
        )
    if margin.levels and (errors > _MAX_RELATIVE_ERROR * margin.values).any():
        raise InputError(
            f"In --totals, a level of '{margin.name}' has a standard error of over {_MAX_RELATIVE_ERROR} times its "
            f"{margin.kind}. Write both in the same unit."
        )
    return replace(margin, errors=errors)


def _infer_scale(margin: Margin, min_population: float, findings: Findings) -> Margin:
    """Return `margin` with the kind and the groups for which its values sum to 1 or 100, if there are any."""
    # No population is smaller than its respondents, so only totals below `min_population` may be shares.
    if margin.kind == "total" and margin.values.sum() >= min_population and not margin.group_variables:
        return margin
    for kind in sorted(SUM_BY_KIND, key=lambda kind: kind != margin.kind):
        groupings = _find_groupings(margin, SUM_BY_KIND[kind])
        if not groupings or (margin.kind == "total" and min_population <= SUM_BY_KIND[kind]):
            continue
        if len(groupings) > 1:
            group_name = ":".join(groupings[0])
            inner_name = ":".join(name for name in margin.variables if name not in groupings[0])
            raise InputError(
                f"The {kind}s of '{margin.name}' in --totals sum to {SUM_BY_KIND[kind]:.0f} within each of "
                f"{format_quoted_list(map(':'.join, groupings))}. Name the groups in the variable column, as in "
                f"'{inner_name} within {group_name}', and write the parts of each level in that order."
            )
        if kind != margin.kind:
            findings.add_note(
                FindingCode.TOTALS_KIND_INFERRED,
                f"The {margin.kind}s of '{margin.name}' sum to {SUM_BY_KIND[kind]:.0f}, so they were read as {kind}s.",
            )
        if groupings[0]:
            findings.add_note(
                FindingCode.TOTALS_WITHIN_GROUPS,
                f"The {kind}s of '{margin.name}' apply within each group of '{':'.join(groupings[0])}'. Each group "
                "keeps its share of the weight total, unless another margin sets it.",
            )
        return replace(margin, kind=kind, group_variables=groupings[0])
    if margin.kind == "total" and margin.group_variables:
        raise InputError(f"In --totals, 'within' applies to shares and percents, but '{margin.name}' has totals.")
    return margin


def _find_groupings(margin: Margin, expected_sum: float) -> list[tuple[str, ...]]:
    """Return the smallest sets of variables within whose groups the values sum to `expected_sum`."""
    if margin.group_variables:
        return [margin.group_variables] if margin.has_group_sums(expected_sum) else []
    for variable_count in range(min(len(margin.variables), _MAX_GROUP_VARIABLES + 1)):
        groupings = [
            names
            for names in combinations(margin.variables, variable_count)
            if replace(margin, group_variables=names).has_group_sums(expected_sum)
        ]
        if groupings:
            return groupings
    return []


def _compute_population_size(
    margins: list[Margin], population: float | None, population_name: str, findings: Findings
) -> float | None:
    """Return `population` or the margins' common sum, if any. Raise `InputError` if they differ beyond rounding."""
    sums = {
        f"'{margin.name}'": float(margin.values.sum()) for margin in margins if margin.levels and margin.kind == "total"
    }
    if population:
        sums = {population_name: population} | sums
    if not sums:
        return None
    size = next(iter(sums.values()))
    max_difference = max(sums.values()) - min(sums.values())
    listed_sums = format_list((f"{format_total(total)} for {name}" for name, total in sums.items()), 20)
    if max_difference > ROUNDING_TOLERANCE * size:
        raise InputError(
            f"The margins in --totals must describe one population, but their sums differ by "
            f"{format_total(max_difference)}: {listed_sums}. "
            "Correct the totals, or give the less reliable margins as shares."
        )
    if max_difference > 1e-9 * size:
        findings.add_note(
            FindingCode.MARGIN_SUMS_RESCALED,
            f"The margins' sums differ by rounding ({listed_sums}). All were scaled to {format_total(size)}.",
        )
    return size


def _convert_to_shares(margin: Margin, findings: Findings) -> Margin:
    """Scale the values of `margin` to sum to 1 in each of its groups."""
    group_codes = margin.get_group_codes()
    group_sums = np.bincount(group_codes, margin.values)
    if expected_sum := SUM_BY_KIND.get(margin.kind):
        for code, label in dict(zip(group_codes.tolist(), margin.get_group_labels(), strict=True)).items():
            scope = f" for '{label}'" if label else ""
            description = (
                f"The {margin.kind}s of '{margin.name}' in --totals sum to {format_total(group_sums[code])}{scope}, "
                f"not {expected_sum:.0f}"
            )
            if not is_rounded_sum(margin.values[group_codes == code], expected_sum):
                may_have_groups = len(margin.variables) > 1 and not label
                hint = f" Within groups, they must sum to {expected_sum:.0f} in every group." if may_have_groups else ""
                raise InputError(f"{description}. Correct them, or add the level that is left out.{hint}")
            if abs(group_sums[code] / expected_sum - 1) > 1e-9:
                findings.add_note(
                    FindingCode.SHARES_RESCALED,
                    f"{description}, as if rounded. They were scaled to {expected_sum:.0f}.",
                )
    sums = group_sums[group_codes]
    errors = None if margin.errors is None else margin.errors / sums
    return replace(
        margin, kind="share", values=margin.values / sums, errors=errors, holds_counts=margin.kind == "total"
    )
