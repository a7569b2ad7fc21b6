"""Build a weighting study's default response mechanisms from its predictors."""

from collections.abc import Mapping
from keyword import iskeyword
from typing import NamedTuple

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.columns import Categories, ColumnValues
from nonresponse.data.rounding import MIN_DISCLOSED_COUNT
from nonresponse.exceptions import InputError
from nonresponse.simulation.weighting.formula import standardize

DEFAULT_RESPONSE_RATE = 0.55
_MAX_TERM_LEVEL_COUNT = 12
_MAIN_EFFECTS = (0.5, 0.35, 0.25)
_INTERACTION_EFFECTS = (0.45, 0.3)


class _FormulaTerm(NamedTuple):
    """A predictor as a standardized score that increases with the first outcome.

    `strength` is the sum of its squared correlations with the outcomes.
    """

    text: str
    strength: float
    is_numeric: bool


def build_default_mechanisms(
    predictors: Mapping[str, ColumnValues], outcomes: Mapping[str, ColumnValues], response_rate: float | None
) -> dict[str, str]:
    """Return a simple and, if possible, a complex formula, by name.

    They use the three predictors that are most correlated with the outcomes, so that there is bias to remove.
    """
    outcome_scores = [_standardize_outcome(values) for values in outcomes.values()]
    candidates = filter(None, (_make_term(name, values, outcome_scores) for name, values in predictors.items()))
    terms = sorted(candidates, key=lambda term: -term.strength)[: len(_MAIN_EFFECTS)]
    if not terms:
        raise InputError("No predictor varies enough to build a response mechanism from. Give one with --mechanism.")
    rate = response_rate or DEFAULT_RESPONSE_RATE
    options = f", rate={rate:g}"
    if 0.2 <= rate <= 0.9:
        options += ", low=0.1, high=0.95"
    main_effects = " + ".join(f"{effect}*{term.text}" for effect, term in zip(_MAIN_EFFECTS, terms, strict=False))
    mechanisms = {"simple": f"logit: {main_effects}{options}"}
    nonlinear_terms = [f" - 0.5*z(abs({term.text}))" for term in terms if term.is_numeric][:1]
    nonlinear_terms += [
        f" + {effect}*{terms[0].text}*{term.text}"
        for effect, term in zip(_INTERACTION_EFFECTS, terms[1:], strict=False)
    ]
    if nonlinear_terms:
        mechanisms["complex"] = f"logit: 0.4*{terms[0].text}{''.join(nonlinear_terms)}{options}"
    return mechanisms


def _standardize_outcome(values: ColumnValues) -> FloatArray:
    """Standardize a numeric outcome, or the indicator of a categorical outcome's mode."""
    if isinstance(values, Categories):
        values = np.where(values.codes < 0, np.nan, values.codes == values.count_cases().argmax())
    return standardize(values)


def _make_term(name: str, values: ColumnValues, outcome_scores: list[FloatArray]) -> _FormulaTerm | None:
    """Return the term for the predictor `name`, or None if its score is constant."""
    is_identifier = name.isascii() and name.isidentifier() and not iskeyword(name)
    reference = name if is_identifier else f"column({name!r})"
    if isinstance(values, Categories):
        levels = _select_levels(values, outcome_scores[0])
        level_names = values.values or values.labels
        text = f"z({reference} in {[level_names[level] for level in levels]!r})"
        score = standardize(np.isin(values.codes, levels).astype(float))
    else:
        score = standardize(values)
        text = f"z(-{reference})" if score @ outcome_scores[0] < 0 else f"z({reference})"
    if not score.any():
        return None
    strength = sum(float(np.mean(score * outcome_score)) ** 2 for outcome_score in outcome_scores)
    return _FormulaTerm(text, strength, not isinstance(values, Categories))


def _select_levels(categories: Categories, outcome_score: FloatArray) -> list[int]:
    """Return the frequent levels whose mean `outcome_score` is positive or, if there are none, the most frequent."""
    counts = categories.count_cases()
    largest_levels = np.argsort(-counts, kind="stable")[:_MAX_TERM_LEVEL_COUNT]
    frequent_levels = [int(level) for level in largest_levels if counts[level] >= MIN_DISCLOSED_COUNT]
    is_above_mean = categories.count_cases(outcome_score) > 0
    return sorted(level for level in frequent_levels if is_above_mean[level]) or frequent_levels[:1]
