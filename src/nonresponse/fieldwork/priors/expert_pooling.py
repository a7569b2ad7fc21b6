"""Converts experts' rates to log odds ratios, and pools them into a prior."""

import numpy as np
import pandas as pd
from scipy.special import logit

from nonresponse._runtime.messages import format_count, format_list
from nonresponse.exceptions import InputError
from nonresponse.fieldwork.priors.answers import ITEM_COLUMNS
from nonresponse.findings import FindingCode, Findings

MIN_ANSWER_COUNT = 3
# The largest percentage that rounds to 0.
_MIN_PERCENT = 0.5


def compute_expert_coefficients(answers: pd.DataFrame, findings: Findings) -> pd.DataFrame:
    """Return each expert's log odds ratio for each item: against the reference level, or per unit of a number."""
    rates = answers["rate"].fillna(answers["baseline"] + answers["change"])
    if clipped_count := ((rates < _MIN_PERCENT) | (rates > 100 - _MIN_PERCENT)).sum():
        findings.add_note(
            FindingCode.EXPERT_RATES_CLIPPED,
            f"{format_count(clipped_count, 'rate')} at or next to 0% or 100% counted as {_MIN_PERCENT:g}% or "
            f"{100 - _MIN_PERCENT:g}%, to have finite odds.",
        )
    tables = []
    for variable, rows in answers.assign(log_odds=_percent_to_log_odds(rates)).groupby("variable", sort=False):
        answered = rows.dropna(subset="log_odds")
        if (rows["level"] == "").all():
            slopes = (answered["log_odds"] - _percent_to_log_odds(answered["baseline"])) / answered["per"]
            tables.append(answered.assign(reference="", coefficient=slopes))
            continue
        reference = _choose_reference_level(str(variable), rows, findings)
        is_reference = answered["level"] == reference
        contrasts = answered[~is_reference]
        reference_by_expert = answered[is_reference].set_index("expert")["log_odds"]
        reference_log_odds = contrasts["expert"].map(reference_by_expert).astype(float)
        if skipped_count := contrasts["expert"][reference_log_odds.isna()].nunique():
            findings.add_note(
                FindingCode.EXPERT_REFERENCE_SKIPPED,
                f"{format_count(skipped_count, 'expert')} skipped '{reference}', the reference of '{variable}', so "
                "their other rates for that variable were ignored.",
            )
        log_odds_ratios = contrasts["log_odds"] - reference_log_odds
        tables.append(contrasts.assign(reference=reference, per=1.0, coefficient=log_odds_ratios))
    coefficients = pd.concat(tables).dropna(subset="coefficient").reset_index(drop=True)
    return coefficients[["expert", *ITEM_COLUMNS, "reference", "per", "coefficient"]]


def pool_expert_coefficients(
    coefficients: pd.DataFrame, answers: pd.DataFrame, findings: Findings, *, pseudo_size: float | None, min_sd: float
) -> pd.DataFrame:
    """Return the prior's mean and sd for each item with at least `MIN_ANSWER_COUNT` coefficients."""
    pooled = coefficients.groupby(ITEM_COLUMNS).agg(
        mean=("coefficient", "mean"),
        expert_sd=("coefficient", "std"),
        n=("coefficient", "size"),
        per=("per", "median"),
        reference=("reference", "first"),
    )
    items = answers[ITEM_COLUMNS].drop_duplicates()
    variable_order = np.argsort(pd.factorize(items["variable"])[0], kind="stable")
    items = items.iloc[variable_order].join(pooled, on=ITEM_COLUMNS)
    has_enough_answers = items["n"] >= MIN_ANSWER_COUNT
    if not has_enough_answers.any():
        raise InputError(
            f"An item needs answers from at least {MIN_ANSWER_COUNT} experts, with its reference level, but none has "
            f"more than {items['n'].fillna(0).max():.0f}. Ask more experts."
        )
    references = items.groupby("variable")["reference"].transform("first")
    is_reference = (items["level"] != "") & (items["level"] == references)
    dropped_items = items[~has_enough_answers & ~is_reference]
    if len(dropped_items):
        findings.add_warning(
            FindingCode.FEW_EXPERT_ANSWERS,
            f"These items have under {MIN_ANSWER_COUNT} usable answers, and get no prior: "
            f"{_format_items(dropped_items)}.",
        )
    table = items[has_enough_answers]
    sd = table["expert_sd"] / (pseudo_size or table["n"]) ** 0.5
    min_sd_per_unit = min_sd / table["per"]
    is_raised = sd < min_sd_per_unit
    if is_raised.any():
        findings.add_note(
            FindingCode.EXPERT_SD_RAISED,
            f"The experts agree so closely on {_format_items(table[is_raised])} that the sd was raised to that of "
            "--min-sd, so that the data can still change the estimate.",
        )
    return table.assign(sd=np.maximum(sd, min_sd_per_unit))


def _percent_to_log_odds(percent: pd.Series) -> pd.Series:
    return pd.Series(logit(percent.clip(_MIN_PERCENT, 100 - _MIN_PERCENT).to_numpy(float) / 100), percent.index)


def _choose_reference_level(variable: str, rows: pd.DataFrame, findings: Findings) -> str:
    """Return the first level with at least `MIN_ANSWER_COUNT` answers, or the first level if there is none."""
    levels = list(rows["level"].unique())
    levels_by_expert = rows.groupby("expert", sort=False)["level"].agg(list)
    # A table may have no row for a skipped item, and so begin with the second level.
    first_level = max(levels_by_expert, key=len)[0]
    if first_level not in levels_by_expert.iloc[0]:
        levels.insert(0, first_level)
    answer_counts = rows.groupby("level")["rate"].count()
    reference = str(next((level for level in levels if answer_counts[level] >= MIN_ANSWER_COUNT), levels[0]))
    if reference != levels[0]:
        findings.add_warning(
            FindingCode.EXPERT_REFERENCE_CHANGED,
            f"Too few experts answered '{levels[0]}', so the reference of '{variable}' is '{reference}'.",
        )
    return reference


def _format_items(items: pd.DataFrame) -> str:
    return format_list(" = ".join(filter(None, pair)) for pair in items[ITEM_COLUMNS].to_numpy())
