"""Builds the questionnaire's items: a rate for each level, and a change for each numeric predictor."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.messages import format_count, format_suggestion
from nonresponse.data.columns import MISSING_LABEL, Categories, ColumnValues
from nonresponse.data.frames import normalize_name
from nonresponse.data.rounding import MIN_DISCLOSED_COUNT
from nonresponse.data.typed import TypedColumns
from nonresponse.exceptions import InputError
from nonresponse.fieldwork.attempts import DAY_WINDOWS, TIME_WINDOWS, check_reserved_names
from nonresponse.fieldwork.priors.entries import DOUBLING
from nonresponse.findings import FindingCode, Findings
from nonresponse.models.parameters import is_number

_MAX_LEVEL_COUNT = 60
_LAST_RESULT_LABELS = {
    "noncontact": "Nobody was reached",
    "contact": "Someone was reached, who neither refused nor made an appointment",
    "refusal": "Someone refused, but the case may be called again",
    "appointment": "An appointment was made",
}
_TIME_WINDOW_LABELS = ("Weekday, noon to 5 pm", "Weekday, before noon", "Weekday, from 5 pm", "Saturday or Sunday")
_DAY_WINDOW_LABELS = ("Monday to Friday", "Saturday or Sunday")


class QuestionnaireItem(NamedTuple):
    """One question. A categorical item has a `level`, and a numeric item a step size `per`."""

    topic: str
    question: str
    variable: str
    level: str = ""
    per: float | str | None = None


def build_items(
    predictors: dict[str, ColumnValues],
    columns: TypedColumns,
    findings: Findings,
    *,
    history: Literal["times", "dates", "none"],
    per: dict[str, Any],
) -> list[QuestionnaireItem]:
    """Return the items on `predictors` and on the call history. `per` overrides the default step sizes."""
    history_items: list[QuestionnaireItem] = []
    if history != "none":
        check_reserved_names(predictors)
        history_items = _build_history_items(has_times=history == "times")
    items = [*_build_predictor_items(predictors, columns, per, findings), *history_items]
    if not items:
        raise InputError("There is nothing to ask. Name --predictors that vary, or leave out --history none.")
    return items


def _build_history_items(*, has_times: bool) -> list[QuestionnaireItem]:
    # The counts, the day and the first call are omitted: they overlap with the last result and the attempt number.
    levels, labels = (TIME_WINDOWS, _TIME_WINDOW_LABELS) if has_times else (DAY_WINDOWS, _DAY_WINDOW_LABELS)
    windows = zip(levels, labels, strict=True)
    repeat_topic = "Calling again"
    doubling_question = "The call's number doubles: the 4th call against the 2nd, or the 8th against the 4th"
    return [
        *(
            QuestionnaireItem("What happened at the last call", text, "last_result", level)
            for level, text in _LAST_RESULT_LABELS.items()
        ),
        *(QuestionnaireItem("When the call is made", text, "window", level) for level, text in windows),
        QuestionnaireItem(repeat_topic, doubling_question, "log_attempt", per=DOUBLING),
        QuestionnaireItem(
            repeat_topic, "The last call was in another of the periods above, and not in the same", "new_window", per=1
        ),
    ]


def _build_predictor_items(
    predictors: dict[str, ColumnValues], columns: TypedColumns, per: dict[str, Any], findings: Findings
) -> list[QuestionnaireItem]:
    numeric_names = [name for name, values in predictors.items() if not isinstance(values, Categories)]
    for name, step in per.items():
        if normalize_name(name) not in map(normalize_name, numeric_names):
            hint = format_suggestion(name, numeric_names) if numeric_names else "--numeric makes one so."
            raise InputError(f"--per names '{name}', which is not a predictor that is a number. {hint}")
        if not is_number(step, 1e-9, 1e12):
            raise InputError(f"--per {name} must be a number above 0, not {step!r}.")
    step_sizes = {normalize_name(name): step for name, step in per.items()}
    items: list[QuestionnaireItem] = []
    for name, values in predictors.items():
        title = columns.get_title(name)
        predictor_items = []
        if isinstance(values, Categories):
            predictor_items = _build_level_items(name, title, values.with_missing_level(), findings)
        elif default_step := _choose_step_size(values[~np.isnan(values)]):
            step = step_sizes.get(normalize_name(name), default_step)
            predictor_items = [QuestionnaireItem(title, f"'{name}' is higher by {step:,.12g}", name, per=step)]
        if not predictor_items:
            findings.add_warning(
                FindingCode.PREDICTOR_NOT_ASKED, f"'{name}' hardly varies, so the questionnaire does not ask about it."
            )
        items += predictor_items
    return items


def _build_level_items(name: str, title: str, categories: Categories, findings: Findings) -> list[QuestionnaireItem]:
    levels = [
        label
        for label, count in zip(categories.labels, categories.count_cases(), strict=True)
        if count >= MIN_DISCLOSED_COUNT
    ]
    rare_count = len(categories.labels) - len(levels)
    if len(levels) > _MAX_LEVEL_COUNT or (rare_count > _MAX_LEVEL_COUNT and rare_count > len(categories.codes) / 4):
        raise InputError(
            f"'{name}' has {len(categories.labels):,} levels, and a questionnaire asks about {_MAX_LEVEL_COUNT} at "
            "most. Group them, or leave it out."
        )
    if rare_count:
        findings.add_note(
            FindingCode.RARE_LEVELS_NOT_ASKED,
            f"'{name}' has {format_count(rare_count, 'level')} with under {MIN_DISCLOSED_COUNT} cases, not asked "
            "about.",
        )
    items = [
        QuestionnaireItem(title, "Not known" if level == MISSING_LABEL else level, name, level) for level in levels
    ]
    return items if len(items) > 1 else []


def _choose_step_size(values: FloatArray) -> float | None:
    """Return 1, 2 or 5 times a power of ten, at most the winsorized spread of `values`, or None if that is 0."""
    if len(values) < 2 * MIN_DISCLOSED_COUNT:
        return None
    sorted_values = np.sort(values)
    winsorized = np.clip(sorted_values, sorted_values[MIN_DISCLOSED_COUNT - 1], sorted_values[-MIN_DISCLOSED_COUNT])
    if winsorized[0] == winsorized[-1]:
        return None
    spread = float(min(winsorized.std(), np.ptp(np.quantile(winsorized, [0.25, 0.75])) or np.inf))
    if (winsorized == np.rint(winsorized)).all():
        spread = max(spread, 1.0)
    exponent = math.floor(math.log10(spread))
    candidates = [float(f"{digit}e{exponent}") for digit in (0.5, 1, 2, 5)]
    return max(step for step in candidates if step <= spread)
