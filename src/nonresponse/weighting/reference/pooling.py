"""Replace the levels and the missing values that only one of the two files has, if they are rare."""

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.messages import format_quoted_list
from nonresponse.data.columns import MISSING_LABEL, Categories, ColumnValues
from nonresponse.data.suppression import is_small
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.reference.matching import StackedWeights

# Beyond this share of a file's weight, the likely cause is another coding or another population.
_MAX_UNMATCHED_SHARE = 0.05
# A reference survey has item nonresponse that a panel's profile lacks, and its other cases show the distribution.
_MAX_REFERENCE_MISSING_SHARE = 0.2
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def pool_unmatched_values(name: str, values: ColumnValues, weights: StackedWeights, findings: Findings) -> ColumnValues:
    """Return the stacked `values` with only what both files have. Raise `InputError` if the rest is not rare."""
    if isinstance(values, Categories):
        categories = values.with_missing_level()
    else:
        categories = Categories(np.isnan(values).astype(np.int64), ("(present)", MISSING_LABEL))
    sample_shares = categories.count_cases(weights.sample)
    reference_shares = categories.count_cases(weights.reference)
    is_common = (sample_shares > 0) & (reference_shares > 0)
    _check_unmatched_shares(name, categories.labels, sample_shares * ~is_common, reference_shares * ~is_common)

    is_kept = is_common[categories.codes]
    if isinstance(values, Categories):
        labels = tuple(label for label, flag in zip(categories.labels, is_common, strict=True) if flag)
        mode = int(sample_shares[is_common].argmax())
        codes = _replace_values((np.cumsum(is_common) - 1)[categories.codes], is_kept, mode, weights)
        pooled: ColumnValues = Categories(codes, labels)
        sample_rule = f"Those cases were pooled with its largest level, '{labels[mode]}'"
    else:
        pooled = _replace_values(values, is_kept, np.nanmedian(values[weights.sample > 0]), weights)
        sample_rule = "Those cases were given the sample's median"
    if unmatched := _describe_unmatched(name, categories, is_common, weights.sample):
        findings.add_warning(
            FindingCode.LEVELS_NOT_IN_REFERENCE,
            f"Only the sample has {unmatched}. {sample_rule}. If they are outside the population, remove them.",
        )
    if unmatched := _describe_unmatched(name, categories, is_common, weights.reference):
        findings.add_warning(
            FindingCode.LEVELS_NOT_IN_SAMPLE,
            f"Only the reference has {unmatched}. The sample has no such case, so that weight was spread over the "
            "other values in proportion.",
        )
    return pooled


def _check_unmatched_shares(
    name: str, labels: tuple[str, ...], sample_shares: FloatArray, reference_shares: FloatArray
) -> None:
    """Raise `InputError` if too much of a file is unmatched. The shares are 0 at the levels that both files have."""
    label_array = np.array(labels, object)
    is_missing = label_array == MISSING_LABEL
    if max(sample_shares[~is_missing].sum(), reference_shares[~is_missing].sum()) > _MAX_UNMATCHED_SHARE:
        descriptions = [
            f"only the {file_name} has {format_quoted_list(label_array[shares > 0])} ({shares.sum():.1%} of its weight)"
            for file_name, shares in (("sample", sample_shares), ("reference", reference_shares))
            if shares.any()
        ]
        raise InputError(
            f"In '{name}', {', and '.join(descriptions)}. Over {_MAX_UNMATCHED_SHARE:.0%} cannot be pooled. Give both "
            "files the same levels, or remove the rows that are outside the population of interest."
        )
    for file_name, shares, limit in (
        ("sample", sample_shares, _MAX_UNMATCHED_SHARE),
        ("reference", reference_shares, _MAX_REFERENCE_MISSING_SHARE),
    ):
        if shares[is_missing].sum() > limit:
            raise InputError(
                f"'{name}' is missing for {shares[is_missing].sum():.1%} of the {file_name}, but never in the other "
                f"file. Over {limit:.0%} cannot be pooled. Impute those values first, or leave the column out."
            )


def _replace_values[T: (FloatArray, IntArray)](
    values: T, is_kept: BoolArray, sample_value: float, weights: StackedWeights
) -> T:
    """Give the sample's other cases `sample_value`, and the reference's the distribution of its kept cases."""
    replaced = values.copy()
    replaced[~is_kept & weights.is_sample] = sample_value
    recipients = np.flatnonzero(~is_kept & ~weights.is_sample)
    if len(recipients):
        donors = np.flatnonzero(is_kept & (weights.reference > 0))
        donors = donors[np.argsort(values[donors], kind="stable")]
        # This sequence fills the unit interval evenly, in an order that is unrelated to that of a sorted file.
        probabilities = (0.5 + _GOLDEN_RATIO * np.arange(len(recipients))) % 1
        cumulative = np.cumsum(weights.reference[donors])
        replaced[recipients] = values[donors[np.searchsorted(cumulative, probabilities * cumulative[-1])]]
    return replaced


def _describe_unmatched(name: str, categories: Categories, is_common: BoolArray, file_weights: FloatArray) -> str:
    is_unmatched = ~is_common[categories.codes] & (file_weights > 0)
    if not is_unmatched.any():
        return ""
    labels = format_quoted_list(categories.labels[level] for level in np.unique(categories.codes[is_unmatched]))
    share = "" if is_small(is_unmatched.sum()) else f" ({file_weights[is_unmatched].sum():.1%} of its weight)"
    return f"{labels} in '{name}'{share}"
