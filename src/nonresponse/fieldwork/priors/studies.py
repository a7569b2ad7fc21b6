"""Reads published effects, and converts them to log odds ratios of response per unit, with standard errors."""

import re
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from nonresponse._runtime.messages import format_list, format_quoted_list
from nonresponse.data.columns import normalize_label, to_float_array
from nonresponse.data.frames import get_column, normalize_name
from nonresponse.exceptions import InputError
from nonresponse.fieldwork.priors.entries import (
    check_rows,
    get_optional_column,
    parse_number_cells,
    parse_step_sizes,
    to_labels,
    to_strings,
)
from nonresponse.findings import FindingCode, Findings
from nonresponse.models.linear.prior import MAX_TERM_COUNT

_NUMERIC_COLUMN_ALIASES = {
    "coef": ("coef", "mean", "coefficient", "beta", "estimate"),
    "odds_ratio": ("odds_ratio", "or"),
    "se": ("se", "sd", "std_error", "standard_error"),
    "ci_low": ("ci_low", "lower", "ci_lower", "conf_low"),
    "ci_high": ("ci_high", "upper", "ci_upper", "conf_high"),
}
_LABEL_COLUMNS = ("level", "reference", "study")
_INTERCEPT_NAMES = ("intercept", "(intercept)", "constant", "(constant)", "_cons")
_REFERENCE_WORDS = ("ref", "ref.", "(ref)", "(ref.)", "reference")
_MAX_LEVEL_EFFECT = 10


def read_studies(
    frame: pd.DataFrame,
    findings: Findings,
    *,
    outcome: Literal["response", "nonresponse"],
    confidence: float,
    se_of: Literal["log", "ratio"] | None,
) -> pd.DataFrame:
    """Return a row per effect, with its study, variable, level, reference, coefficient, se, n and location."""
    if len(frame) > MAX_TERM_COUNT:
        raise InputError(f"The table has {len(frame):,} rows, over the limit of {MAX_TERM_COUNT:,}.")
    frame = frame.rename(columns=lambda name: re.sub(r"[\s.]+", "_", normalize_name(name)).strip("_"))
    known_columns = {
        "variable",
        "per",
        "n",
        "outcome",
        *_LABEL_COLUMNS,
        *(name for names in _NUMERIC_COLUMN_ALIASES.values() for name in names),
    }
    if unused_columns := [name for name in frame if name not in known_columns]:
        findings.add_note(
            FindingCode.UNUSED_STUDY_COLUMNS, f"These columns were not used: {format_quoted_list(unused_columns)}."
        )
    if not {*_NUMERIC_COLUMN_ALIASES["coef"], *_NUMERIC_COLUMN_ALIASES["odds_ratio"]} & set(frame):
        raise InputError(
            f"The table needs a column 'coef', 'mean' or 'odds_ratio', but has {format_quoted_list(frame)}."
        )
    rows = pd.DataFrame({"variable": to_labels(get_column(frame, "variable", "of a table of published effects"))})
    rows = rows.assign(**{name: to_labels(get_optional_column(frame, name)) for name in _LABEL_COLUMNS})
    rows["location"] = [
        f"data row {row_number} ({name})" if name else f"data row {row_number}"
        for row_number, name in enumerate(rows["variable"], 1)
    ]
    texts = pd.DataFrame(
        {name: to_strings(get_optional_column(frame, *names)) for name, names in _NUMERIC_COLUMN_ALIASES.items()}
    )
    rows = rows.assign(
        **{name: parse_number_cells(rows, texts[name], name, _REFERENCE_WORDS) for name in _NUMERIC_COLUMN_ALIASES}
    )
    rows = rows.assign(
        per=parse_step_sizes(rows, get_optional_column(frame, "per")).fillna(1.0),
        n=to_float_array(get_optional_column(frame, "n")),
    )
    rows["outcome"] = to_labels(get_optional_column(frame, "outcome")).map(
        lambda text: re.sub("[ -]", "", normalize_label(text))
    )
    rows["is_marked_reference"] = texts.map(str.casefold).isin(_REFERENCE_WORDS).any(axis=1)
    rows = rows[(rows["variable"] != "") | (texts != "").any(axis=1)]
    check_rows(rows, rows["variable"] == "", "An effect has no variable", "Name it on every row.")
    is_intercept = rows["variable"].map(normalize_name).isin(_INTERCEPT_NAMES)
    if is_intercept.any():
        findings.add_note(
            FindingCode.STUDY_INTERCEPT_DROPPED,
            "The intercept was left out, since it holds only for a study's own variables and survey.",
        )
    rows = _assign_references(rows[~is_intercept])
    if rows.empty:
        raise InputError("The table has no effects other than intercepts and reference levels.")
    check_rows(rows, (rows["level"] != "") & (rows["per"] != 1), "A level has a 'per'", "Only a number takes one.")
    coefficient, se = _convert_to_log_scale(rows, confidence, se_of, findings)
    signs = _compute_signs(rows, outcome, findings)
    rows = rows.assign(coefficient=coefficient * signs / rows["per"], se=se / rows["per"])
    is_out_of_range = ~rows["se"].between(1e-15, 1e9) | (rows["coefficient"].abs() > 1e9)
    check_rows(rows, is_out_of_range, "An effect or its error has an absurd size", "Check it, and its 'per'.")
    return rows[["study", "variable", "level", "reference", "coefficient", "se", "n", "location"]].reset_index(
        drop=True
    )


def _assign_references(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows that mark a reference level, and record it as the `reference` of the study's other levels.

    Published tables print a reference level as a row with no effect and no error.
    """
    has_no_effect = (rows["coef"] == 0) | (rows["odds_ratio"] == 1)
    has_no_error = (rows["se"].fillna(0) == 0) & ~(rows["ci_low"] < rows["ci_high"])
    is_reference_row = (rows["level"] != "") & (rows["is_marked_reference"] | (has_no_effect & has_no_error))
    stated = rows["level"].where(is_reference_row, rows["reference"])
    groups = stated.mask(stated == "").groupby([rows["study"], rows["variable"]])
    unique_reference = groups.transform("first").where(groups.transform("nunique") == 1, "")
    rows = rows.assign(reference=stated.mask(stated == "", unique_reference))
    check_rows(
        rows,
        (rows["reference"] == "") & (groups.transform("nunique") > 1),
        "A variable has several reference levels in one study",
        "Name each row's in a column 'reference', or the studies in a column 'study'.",
    )
    return rows[~is_reference_row]


def _compute_signs(rows: pd.DataFrame, default_outcome: str, findings: Findings) -> pd.Series:
    """Return 1 for each effect on response, and -1 for each effect on nonresponse."""
    stated = rows["outcome"].mask(rows["outcome"] == "")
    # An outcome stated in one row applies to all rows of that study.
    study_outcome = stated.groupby(rows["study"].mask(rows["study"] == "")).transform("first")
    signs = stated.combine_first(study_outcome).fillna(default_outcome).map({"response": 1.0, "nonresponse": -1.0})
    check_rows(rows, signs.isna(), "The outcome is neither response nor nonresponse", "Write one of those.")
    if (signs < 0).any():
        findings.add_note(
            FindingCode.EFFECT_SIGNS_REVERSED,
            f"{(signs < 0).sum():,} of {len(signs):,} effects were on nonresponse, and had their sign reversed.",
        )
    return signs


def _safe_log(values: pd.Series) -> pd.Series:
    """Return the logarithm of `values`, or NaN where they are not positive."""
    return pd.Series(np.log(values.where(values > 0).to_numpy(float)), values.index)


def _convert_to_log_scale(
    rows: pd.DataFrame, confidence: float, se_of: str | None, findings: Findings
) -> tuple[pd.Series, pd.Series]:
    """Return each effect as a log odds ratio, and its standard error."""
    coef, ratio, low, high = (rows[name] for name in ("coef", "odds_ratio", "ci_low", "ci_high"))
    check_rows(rows, ratio <= 0, "An odds ratio is not above 0", "A coefficient goes in a column 'coef'.")
    effect = coef.fillna(_safe_log(ratio))
    check_rows(rows, effect.isna(), "A row has no coefficient and no odds ratio", "Give one, or remove the row.")
    check_rows(
        rows,
        (np.exp(coef.clip(-50, 50)) - ratio).abs() > 0.06 * (1 + ratio),
        "A coefficient is not the log of its odds ratio",
        "Keep one.",
    )
    is_too_large = (effect.abs() > _MAX_LEVEL_EFFECT) & (rows["level"] != "")
    check_rows(rows, is_too_large, "A level's effect is too large for log-odds", "Check its scale.")
    # If a row has both a coefficient and an odds ratio, its limits belong to the one that they are centred on.
    is_centred_on_ratio = ((_safe_log(low) + _safe_log(high)) / 2 - effect).abs() < ((low + high) / 2 - effect).abs()
    has_ratio_limits = ratio.notna() & (coef.isna() | is_centred_on_ratio)
    has_limits = low.notna() & high.notna()
    low = low.mask(has_ratio_limits, _safe_log(low))
    high = high.mask(has_ratio_limits, _safe_log(high))
    centre = effect.mask(has_ratio_limits, _safe_log(ratio))
    check_rows(
        rows,
        has_limits & ~((low <= centre) & (centre <= high) & (low < high)),
        "The confidence limits do not enclose the effect",
        "Give them on the effect's own scale, the lower first, and above 0 for an odds ratio.",
    )
    is_asymmetric = ((low + high) / 2 - centre).abs() > (high - low) / 5
    is_centred_as_ratio = ((_safe_log(low) + _safe_log(high)) / 2 - _safe_log(centre)).abs() < (
        _safe_log(high) - _safe_log(low)
    ) / 20
    check_rows(
        rows,
        is_asymmetric & is_centred_as_ratio & ~has_ratio_limits,
        "A coefficient's limits are symmetric on the log scale, as an odds ratio's are",
        "Move it to a column 'odds_ratio'.",
    )
    if is_asymmetric.any():
        findings.add_warning(
            FindingCode.ASYMMETRIC_CONFIDENCE_LIMITS,
            f"The limits are far from centred on the effect in {format_list(rows['location'][is_asymmetric], 4)}. "
            "Check for a typing error, or for odds ratios in a column of coefficients.",
        )
    se_from_limits = (high - low) / (2 * ndtri(0.5 + confidence / 200))
    is_ratio_without_limits = coef.isna() & ~has_limits
    check_rows(
        rows,
        is_ratio_without_limits & rows["se"].notna() & (se_of is None),
        "An odds ratio's standard error could be that of its log or its own",
        "Say which with --se-of log or, for errors as Stata prints them, --se-of ratio.",
    )
    stated = rows["se"].mask(is_ratio_without_limits & (se_of == "ratio"), rows["se"] / ratio)
    se = stated.mask(coef.isna() & has_limits).fillna(se_from_limits)
    check_rows(rows, ~(se > 0), "An effect has no error above 0", "Give 'se', 'sd', or both 'ci_low' and 'ci_high'.")
    return effect, se
