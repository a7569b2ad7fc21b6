"""Parser for model terms such as "age:sex, log(income), spline(age, 4)". It never evaluates the text."""

import re
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from nonresponse._runtime.messages import format_suggestion
from nonresponse.data.features import Variable
from nonresponse.exceptions import InputError
from nonresponse.models.schema import register_record

SPLINE = "spline"
_DEFAULT_SPLINE_DF = 4
_MAX_SPLINE_DF = 10
_MAX_INTERACTION_ORDER = 5
_NAME = r"`[^`]+`|[^`,:*()+\s][^`,:*()+]*"
_FACTOR = re.compile(
    rf"\s*(?:(?P<function>log|log1p|{SPLINE})\(\s*(?P<argument>{_NAME})(?:,\s*(?P<df>\d{{1,9}})\s*)?\)|(?P<name>{_NAME}))"
    r"\s*(?P<operator>[,+:*]|\Z)"
)


@register_record("factor", variable="variable", function="function", df="df")
class Factor(NamedTuple):
    """A predictor and its optional transformation. `df` is a spline's degrees of freedom."""

    variable: str
    function: str = ""
    df: int = 0

    def __str__(self) -> str:
        if not self.function:
            return self.variable
        arguments = f"{self.variable}, {self.df}" if self.df else self.variable
        return f"{self.function}({arguments})"


# A model term: a main effect, or the interaction of several factors.
Effect = tuple[Factor, ...]


def format_effect(effect: Effect) -> str:
    return ":".join(map(str, effect))


def parse_effects(specification: Any, parameter: str) -> list[Effect]:
    """Parse a string or a list of strings into effects. `parameter` names the source in error messages."""
    if specification is None:
        return []
    parts = [specification] if isinstance(specification, str) else specification
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str) for part in parts):
        raise InputError(f"{parameter} must be a text such as 'age:sex, log(income)', not {specification!r}.")
    text = ", ".join(parts).strip()
    offset = 0
    operator = ""
    effects: list[Effect] = []
    while offset < len(text) or operator in (":", "*"):
        match = _FACTOR.match(text, offset)
        if not match:
            raise InputError(
                f"Cannot read {parameter} '{text}' from character {offset + 1} on. Write terms such as a:b, log(x), "
                "log1p(x) or spline(x, 4) with commas between them, and `backticks` around a name with punctuation."
            )
        previous_factors = effects.pop() if operator in (":", "*") else ()
        effects.append((*previous_factors, _parse_factor(match, parameter)))
        offset = match.end()
        operator = match["operator"]
    for effect in effects:
        if len(effect) > min(len({factor.variable for factor in effect}), _MAX_INTERACTION_ORDER):
            raise InputError(
                f"'{format_effect(effect)}' in {parameter} must join up to {_MAX_INTERACTION_ORDER} different "
                "predictors. For a curve, use spline(x, 4)."
            )
    return effects


def _parse_factor(match: re.Match[str], parameter: str) -> Factor:
    name = (match["name"] or match["argument"]).strip().strip("`")
    function = match["function"] or ""
    df = int(match["df"] or (_DEFAULT_SPLINE_DF if function == SPLINE else 0))
    if function == SPLINE and not 2 <= df <= _MAX_SPLINE_DF:
        raise InputError(f"The spline of '{name}' in {parameter} needs 2 to {_MAX_SPLINE_DF} degrees of freedom.")
    if function != SPLINE and match["df"]:
        raise InputError(f"{function}({name}) in {parameter} takes no second argument.")
    return Factor(name, function, df)


def validate_effects(specification: Any, parameter: str, variables: Sequence[Variable]) -> list[Effect]:
    """Parse `specification`, and raise `InputError` for a term that does not apply to `variables`."""
    variables_by_name = {variable.name: variable for variable in variables}
    effects = parse_effects(specification, parameter)
    for factor in (factor for effect in effects for factor in effect):
        if factor.variable not in variables_by_name:
            advice = format_suggestion(factor.variable, variables_by_name)
            raise InputError(f"'{factor.variable}' in {parameter} is not one of the predictors. {advice}")
        if factor.function and variables_by_name[factor.variable].levels is not None:
            raise InputError(
                f"{factor} in {parameter} needs a number, but '{factor.variable}' is a category. "
                "If it is a number, declare it with --numeric."
            )
    return effects


def expand_effects(variables: Sequence[Variable], stated_effects: Sequence[Effect] = ()) -> list[Effect]:
    """Return each variable's main effects, then the stated interactions with all their lower-order terms.

    A variable that `stated_effects` does not mention enters untransformed.
    """
    factors_by_variable: dict[str, dict[Factor, None]] = {variable.name: {} for variable in variables}
    for factor in (factor for effect in stated_effects for factor in effect):
        factors_by_variable[factor.variable][factor] = None
    factors = [
        factor for name, stated_factors in factors_by_variable.items() for factor in stated_factors or [Factor(name)]
    ]
    effects: dict[Effect, None] = {(factor,): None for factor in factors}
    for effect in stated_effects:
        for order in range(2, len(effect) + 1):
            effects |= dict.fromkeys(combinations(sorted(effect, key=factors.index), order))
    splines = [effect for effect in effects if any(factor.function == SPLINE for factor in effect)]
    return sorted((effect for effect in effects if not _find_containing_spline(effect, splines)), key=len)


def _find_containing_spline(effect: Effect, candidates: Collection[Effect]) -> Effect | None:
    """Return the candidate of the same order that contains `effect` as the linear part of a spline, if any."""
    for candidate in candidates:
        if len(candidate) == len(effect) and candidate != effect and contains_effect(candidate, effect):
            return candidate
    return None


def contains_effect(outer: Effect, inner: Effect) -> bool:
    """Return whether every factor of `inner` is in `outer`, or is the linear part of a spline in `outer`."""
    linear_factors = [Factor(factor.variable) for factor in outer if factor.function == SPLINE]
    return all(factor in outer or factor in linear_factors for factor in inner)


def get_marginal_effects(effect: Effect, scope: Collection[Effect]) -> list[Effect]:
    """Return the terms that marginality requires a model to have before it may have `effect`."""
    lower_effects = combinations(effect, len(effect) - 1) if len(effect) > 1 else ()
    return [margin if margin in scope else _find_containing_spline(margin, scope) or margin for margin in lower_effects]
