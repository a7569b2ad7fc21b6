"""Checks of the predictors for target leakage, and for levels with too few respondents."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaln, erfc

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.messages import format_count, format_list, format_quoted_list
from nonresponse.data.columns import MISSING_LABEL, Categories, format_label
from nonresponse.data.features import Features
from nonresponse.data.rounding import MIN_DISCLOSED_COUNT
from nonresponse.data.suppression import format_case_count, is_small, suppress_rows
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings

MIN_RESPONDENT_COUNT = 20
_MIN_EXPECTED_RESPONDENTS = 6
# A group indicates leakage if it has this share of the cases, and one outcome's rate in it meets all limits below.
_MIN_GROUP_SHARE = 0.1
_MAX_GROUP_RATE = 0.05
_MIN_RATE_DIFFERENCE = 0.1
_MIN_RATE_RATIO = 15
_MAX_P_VALUE = 1e-5
_MAX_LEVEL_P_VALUE = 1e-3
_MAX_ODDS_RATIO = 4


class _CaseGroup(NamedTuple):
    """The cases that meet `condition` on a predictor. `is_missingness` marks a group of missing or present values."""

    predictor: str
    condition: str
    mask: BoolArray
    is_missingness: bool = False


def _iter_case_groups(features: Features) -> Iterator[_CaseGroup]:
    """Yield the groups defined by missingness, and by each frequent level or value."""
    min_size = _MIN_GROUP_SHARE * len(features)
    for variable, categories in features.iter_as_categorical():
        if MISSING_LABEL in categories.labels:
            missing_mask = categories.codes == categories.labels.index(MISSING_LABEL)
            yield _CaseGroup(variable.name, "is missing", missing_mask, is_missingness=True)
            yield _CaseGroup(variable.name, "is present", ~missing_mask, is_missingness=True)
        for level in np.flatnonzero(categories.count_cases() > min_size):
            yield _CaseGroup(variable.name, f"is '{categories.labels[level]}'", categories.codes == level)
    for variable, values in features.iter_numeric():
        codes, distinct = pd.factorize(values)
        counts = np.bincount(codes + 1)[1:]
        frequent = np.flatnonzero(counts > min_size)
        for value in distinct[frequent[np.argsort(-counts[frequent], kind="stable")]]:
            yield _CaseGroup(variable.name, f"is {format_label(value)}", values == value)


def _compute_hypergeometric_cdf(count: int, draw_count: int, success_count: int, population_size: int) -> float:
    """Return P(X <= `count`). This avoids scipy.stats, which takes half a second to import."""

    def compute_log_binomial(n: int, k: IntArray | int) -> FloatArray:
        return np.asarray(-np.log1p(n) - betaln(n - k + 1, k + 1))

    failure_count = population_size - success_count
    counts = np.arange(max(draw_count - failure_count, 0), count + 1)
    log_terms = compute_log_binomial(success_count, counts) + compute_log_binomial(failure_count, draw_count - counts)
    return float(np.exp(log_terms - compute_log_binomial(population_size, draw_count)).sum())


def _is_rare_in_group(outcome: BoolArray, mask: BoolArray) -> bool:
    """Return whether `outcome` is nearly absent in `mask`, and significantly more frequent outside it."""
    size = int(mask.sum())
    count = int((outcome & mask).sum())
    rate = count / size
    if rate > _MAX_GROUP_RATE or outcome[~mask].mean() < max(rate + _MIN_RATE_DIFFERENCE, _MIN_RATE_RATIO * rate):
        return False
    return _compute_hypergeometric_cdf(count, size, int(outcome.sum()), len(outcome)) < _MAX_P_VALUE


def _format_fraction(count: int, size: int) -> str:
    """Format `count` of `size`, with a bound in place of a small count or a small remainder."""
    if is_small(size - count):
        return f"all but at most {MIN_DISCLOSED_COUNT - 1} of {size:,}"
    return f"{format_case_count(count)} of {size:,}"


def check_target_leakage(
    features: Features, responded: BoolArray, allowed: list[str], findings: Findings, early: bool = False
) -> None:
    """Raise `InputError` for predictors that appear to depend on the response, or warn for those in `allowed`.

    The evidence is a large group in which, unlike in the other cases, nearly all or nearly none respond. At an `early`
    stage nearly all cases of a valid group can pass, so there a high rate counts only in groups defined by missingness.
    """
    verb = "passed" if early else "responded"
    evidence_by_predictor: dict[str, str] = {}
    for name, condition, mask, is_missingness in _iter_case_groups(features):
        size = int(mask.sum())
        if name in evidence_by_predictor or not _MIN_GROUP_SHARE * len(features) < size < len(features):
            continue
        outcomes = [responded] if early and not is_missingness else [responded, ~responded]
        if any(_is_rare_in_group(outcome, mask) for outcome in outcomes):
            evidence_by_predictor[name] = (
                f"where '{name}' {condition}, {_format_fraction(int(responded[mask].sum()), size)} cases {verb}, "
                f"against {responded[~mask].mean():.0%} of the rest"
            )
    rejected = {name: evidence for name, evidence in evidence_by_predictor.items() if name not in allowed}
    if rejected:
        raise InputError(
            f"{format_quoted_list(rejected)} {'seems' if len(rejected) == 1 else 'seem'} to be known only because a "
            f"case {verb}: {'; '.join(rejected.values())}. The results would be wrong. Leave such a predictor out or, "
            f"if it truly was known beforehand, use --allow-leak {','.join(rejected)}."
        )
    for name, evidence in evidence_by_predictor.items():
        findings.add_warning(
            FindingCode.ALLOWED_LEAKAGE,
            f"'{name}' is used at your request, though it seems to give the response away: {evidence}.",
        )


def depends_on_response(codes: IntArray, responded: BoolArray) -> bool:
    """Return whether, in some level of `codes`, significantly all or nearly all cases respond, or do not.

    This is stricter than `check_target_leakage`, since it also finds a rare answer whose default is 0 for everybody.
    """
    sizes = np.bincount(codes)
    for outcome in (responded, ~responded):
        counts = np.bincount(codes, outcome)
        for level in np.flatnonzero((counts <= _MAX_GROUP_RATE * sizes) & (sizes > 0) & (sizes < len(codes))):
            p_value = _compute_hypergeometric_cdf(int(counts[level]), sizes[level], int(outcome.sum()), len(codes))
            if p_value * len(sizes) < _MAX_LEVEL_P_VALUE and (
                not counts[level] or _is_rare_in_group(outcome, codes == level)
            ):
                return True
    return False


def predicts_response_strongly(codes: IntArray, responded: BoolArray) -> bool:
    """Return whether `depends_on_response`, or a level's odds of response differ from the rest's by a large factor."""
    # Adding a half to each cell keeps the odds ratios finite.
    respondents, nonrespondents = (np.bincount(codes, outcome) for outcome in (responded, ~responded))
    cells = 0.5 + np.array(
        [respondents, nonrespondents, respondents.sum() - respondents, nonrespondents.sum() - nonrespondents]
    )
    log_odds_ratios = np.abs(np.log(cells[0] * cells[3] / (cells[1] * cells[2])))
    p_values = erfc(log_odds_ratios / np.sqrt(2 * np.sum(1 / cells, axis=0)))
    is_strong = (log_odds_ratios > np.log(_MAX_ODDS_RATIO)) & (p_values * len(p_values) < _MAX_LEVEL_P_VALUE)
    return bool(is_strong.any()) or depends_on_response(codes, responded)


def find_sparse_levels(categories: Categories, responded: BoolArray, among: BoolArray) -> BoolArray:
    """Return the mask of levels with few respondents in `among`, and under a quarter of the expected count."""
    observed = categories.count_cases(responded & among)
    expected = categories.count_cases(among) * responded[among].mean()
    return np.asarray(
        (observed < MIN_RESPONDENT_COUNT) & (expected >= _MIN_EXPECTED_RESPONDENTS) & (observed < expected / 4)
    )


def report_sparse_levels(features: Features, responded: BoolArray, weights: FloatArray, findings: Findings) -> None:
    """Report the levels with almost no respondents or with a constant response, and the constant predictors."""
    has_weight = weights > 0
    # Pairs of the negated size and the description, which sort with the largest level first.
    sparse_levels: list[tuple[float, str]] = []
    constant_levels: list[tuple[float, str]] = []
    small_level_counts: Counter[str] = Counter()
    for variable, categories in features.iter_as_categorical():
        sizes = categories.count_cases(has_weight)
        respondents = categories.count_cases(has_weight & responded)
        is_sparse = find_sparse_levels(categories, responded, has_weight)
        is_suppressed = suppress_rows(np.column_stack([respondents, sizes - respondents]))
        for level in {*np.flatnonzero(is_sparse), *categories.find_constant_levels(responded, has_weight)}:
            if sizes[level] < MIN_DISCLOSED_COUNT:
                small_level_counts[variable.name] += 1
                continue
            text = f"{variable.name} = {categories.labels[level]}"
            if not is_suppressed[level]:
                text += f" ({respondents[level]:,.0f} of {sizes[level]:,.0f})"
            descriptions = sparse_levels if is_sparse[level] else constant_levels
            descriptions.append((-sizes[level], text))
    if sparse_levels:
        findings.add_warning(
            FindingCode.SPARSE_LEVELS,
            f"Almost nobody responded in {format_list(text for _, text in sorted(sparse_levels))}. So few respondents "
            "cannot represent their category, and others represent it instead. If these cases are ineligible, declare "
            "that with --ineligible or --eligible.",
        )
    if constant_levels:
        findings.add_note(
            FindingCode.CONSTANT_RESPONSE_LEVELS,
            f"All or none responded in {format_list(text for _, text in sorted(constant_levels))}.",
        )
    if small_level_counts:
        levels = format_list(f"{format_count(count, 'level')} of {name}" for name, count in small_level_counts.items())
        findings.add_note(
            FindingCode.CONSTANT_RESPONSE_LEVELS,
            f"All or none responded in {levels}, with under {MIN_DISCLOSED_COUNT} cases each.",
        )
    columns = zip(features.variables, features.columns, strict=True)
    constant_names = [variable.name for variable, column in columns if len(pd.unique(column[has_weight])) == 1]
    if constant_names:
        findings.add_note(
            FindingCode.CONSTANT_PREDICTORS,
            f"{format_quoted_list(constant_names)} had the same value for every case, and had no effect.",
        )
