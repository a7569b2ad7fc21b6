"""Response mechanisms: compute each person's true propensity from a column or a formula."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.messages import format_count, format_quoted_list, format_suggestion
from nonresponse.data.frames import has_column, normalize_name
from nonresponse.data.leakage import MIN_RESPONDENT_COUNT
from nonresponse.data.typed import TypedColumns
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.simulation.weighting.formula import ResponseFormula

type InverseLink = Callable[[FloatArray], Any]

_INVERSE_LINKS: dict[str, InverseLink] = {"logit": expit, "probit": ndtr, "linear": np.asarray}
_FORMULA_OPTIONS = ("rate", "low", "high")
# Beyond this absolute score, every inverse link is saturated.
_SATURATION_SCORE = 40


@dataclass(frozen=True)
class ResponseMechanism:
    """The true propensities that `text` defines, and the `columns` that its formula uses.

    `shift` was added to the formula, or to a column's log-odds, to reach a response rate.
    """

    name: str
    text: str
    propensity: FloatArray
    shift: float
    columns: tuple[str, ...]


def read_mechanism(name: str, text: str, columns: TypedColumns, response_rate: float | None) -> ResponseMechanism:
    """Evaluate `text`, which is a column of propensities or "LINK: FORMULA". Its own rate overrides `response_rate`."""
    try:
        if has_column(columns.frame, text) or ":" not in text:
            propensity, shift = _read_propensity_column(text, columns, response_rate)
            return ResponseMechanism(name, text, propensity, shift, ())
        link_name, _, expression = (part.strip() for part in text.partition(":"))
        if link_name not in _INVERSE_LINKS:
            raise InputError(f"There is no link '{link_name}'. {format_suggestion(link_name, _INVERSE_LINKS)}")
        formula = ResponseFormula(expression, columns)
        propensity, shift = _compute_propensities(_INVERSE_LINKS[link_name], formula, response_rate)
        return ResponseMechanism(name, text, propensity, shift, tuple(dict.fromkeys(formula.column_names)))
    except InputError as error:
        raise InputError(f"In the mechanism '{name}': {error}") from None


def check_mechanism(
    mechanism: ResponseMechanism, sample_size: int, predictor_names: list[str], findings: Findings
) -> None:
    """Raise `InputError` if a sample has too few expected respondents. Report dependence on non-predictors."""
    expected_count = sample_size * mechanism.propensity.mean()
    if expected_count < MIN_RESPONDENT_COUNT:
        raise InputError(
            f"Under the mechanism '{mechanism.name}', a sample of {sample_size:,} has about {expected_count:.0f} "
            f"respondents, and weighting needs {MIN_RESPONDENT_COUNT}. Use a larger --size, or check the formula."
        )
    predictor_keys = set(map(normalize_name, predictor_names))
    unobserved_names = [name for name in mechanism.columns if normalize_name(name) not in predictor_keys]
    if unobserved_names:
        findings.add_note(
            FindingCode.NONIGNORABLE_MECHANISM,
            f"The mechanism '{mechanism.name}' depends on {format_quoted_list(unobserved_names)}, which the weights "
            "cannot use. Some bias may remain under every method.",
        )


def _read_propensity_column(name: str, columns: TypedColumns, response_rate: float | None) -> tuple[FloatArray, float]:
    role = "of true propensities; a formula starts with 'logit:'"
    propensity = columns.get_numbers(name, role, np.arange(len(columns.frame)))
    _check_propensities(propensity, "")
    if response_rate is None:
        return propensity, 0.0
    return _shift_to_rate(expit, logit(np.minimum(propensity, 1 - 1e-12)), response_rate)


def _compute_propensities(
    inverse_link: InverseLink, formula: ResponseFormula, response_rate: float | None
) -> tuple[FloatArray, float]:
    options = formula.options
    for key, value in options.items():
        if key not in _FORMULA_OPTIONS:
            raise InputError(f"There is no option '{key}'. {format_suggestion(key, _FORMULA_OPTIONS)}")
        if not 0 < value <= 1:
            raise InputError(f"{key} must be a share above 0 and up to 1, not {value:g}.")
    undefined_count = np.count_nonzero(~np.isfinite(formula.values))
    if undefined_count:
        raise InputError(
            f"The formula has no finite value for {format_count(undefined_count, 'person', 'people')}. If a number is "
            "missing, fill(x, 0) replaces it."
        )
    low = options.get("low", -np.inf)
    high = options.get("high", np.inf)
    if low >= high:
        raise InputError("low must be below high.")
    propensity, shift = _shift_to_rate(
        lambda scores: np.clip(inverse_link(scores), low, high), formula.values, options.get("rate", response_rate)
    )
    _check_propensities(propensity, " End the formula with limits, such as ', low=0.05, high=0.95'.")
    return propensity, shift


def _shift_to_rate(inverse_link: InverseLink, scores: FloatArray, rate: float | None) -> tuple[FloatArray, float]:
    """Return `inverse_link(scores + shift)` and the `shift` that makes its mean `rate`, or 0 if `rate` is None."""
    if rate is None:
        return inverse_link(scores), 0.0

    def compute_rate_error(shift: float) -> float:
        return float(inverse_link(scores + shift).mean() - rate)

    min_shift = -_SATURATION_SCORE - scores.max()
    max_shift = _SATURATION_SCORE - scores.min()
    if not compute_rate_error(min_shift) < 0 < compute_rate_error(max_shift):
        raise InputError(f"A response rate of {rate:g} is unattainable. It must lie between low and high, and below 1.")
    shift = float(brentq(compute_rate_error, min_shift, max_shift, maxiter=2000))
    return inverse_link(scores + shift), shift


def _check_propensities(propensity: FloatArray, remedy: str) -> None:
    invalid_count = np.count_nonzero(~((propensity > 0) & (propensity <= 1)))
    if invalid_count:
        raise InputError(
            "A propensity must be above 0 and at most 1, but is missing or outside that range for "
            f"{format_count(invalid_count, 'person', 'people')}.{remedy}"
        )
