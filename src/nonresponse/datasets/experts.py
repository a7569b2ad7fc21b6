"""Simulates experts' answers and published effects around the true effects of the simulated fieldwork."""

import math

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from nonresponse.datasets.call_records import LEVEL_EFFECTS, SLOPES
from nonresponse.exceptions import InputError
from nonresponse.fieldwork.attempts import FIRST_CALL
from nonresponse.fieldwork.priors.entries import DOUBLING
from nonresponse.fieldwork.priors.workbook import EXPERIENCE_LEVELS

_STEP_SIZES = {"age": ("10", 10.0), "log_attempt": (DOUBLING, math.log(2))}
_ASKED_EFFECTS = {
    name: {level: effect for level, effect in effects.items() if level != FIRST_CALL}
    for name, effects in LEVEL_EFFECTS.items()
}


def simulate_experts(
    size: int = 12, baseline: float = 24, noise: float = 0.25, scale: float = 1.0, skipped: float = 0.05, seed: int = 1
) -> pd.DataFrame:
    """Simulate experts' answers on the effects of `simulate_fieldwork`, in integer percentages.

    Parameters
    ----------
    size : int, default 12
        The number of experts.
    baseline : float, default 24
        The percentage of all calls that end in an interview.
    noise : float, default 0.25
        The sd of an answer's error, in log-odds.
    scale : float, default 1
        The factor by which all experts multiply the true effects; -1 reverses every sign.
    skipped : float, default 0.05
        The share of items that are left empty.
    seed : int, default 1
        The random seed.

    Returns
    -------
    DataFrame
        One row per expert and item, as `prior_experts` reads it.

    Examples
    --------
    >>> nr.simulate_experts(size=5)["expert"].nunique()
    5
    """
    if not (0 < size <= 10_000 and 1 <= baseline < 100 and 0 <= noise <= 10 and abs(scale) <= 10 and 0 <= skipped < 1):
        raise InputError(
            "Simulated experts need a size of 1 to 10,000, a baseline in percent, noise of 0 to 10, a scale of -10 to "
            "10, and a skipped share under 1."
        )
    items = [
        (name, level, "", effect - float(np.mean(list(effects.values()))))
        for name, effects in _ASKED_EFFECTS.items()
        for level, effect in effects.items()
    ]
    items += [(name, "", per, SLOPES[name] * units) for name, (per, units) in _STEP_SIZES.items()]
    rng = np.random.default_rng([seed, 14])
    expert_indices = np.arange(size)
    experts = pd.DataFrame(
        {
            "expert": [f"simulated {index + 1}" for index in expert_indices],
            "organisation": np.array(["office A", "office B"])[expert_indices % 2],
            "experience": np.array(EXPERIENCE_LEVELS)[expert_indices % len(EXPERIENCE_LEVELS)],
        }
    )
    rows = experts.merge(pd.DataFrame(items, columns=["variable", "level", "per", "effect"]), how="cross")
    log_odds = logit(baseline / 100) + scale * rows["effect"].to_numpy() + rng.normal(0, noise, len(rows))
    rate = pd.Series(np.rint(100 * expit(log_odds))).mask(rng.random(len(rows)) < skipped)
    rows = rows.assign(rate=rate.where(rows["level"] != ""), change=(rate - baseline).where(rows["level"] == ""))
    return rows[["expert", "variable", "level", "rate", "change", "per", "organisation", "experience"]]


def simulate_literature(seed: int = 1) -> pd.DataFrame:
    """Simulate odds ratios with 95% limits from three studies, each with different reference levels."""
    rng = np.random.default_rng([seed, 15])
    rows = []
    for study, size in enumerate((4000, 9000, 2500)):
        se = 8 / math.sqrt(size)
        true_effects = []
        for name, effects in _ASKED_EFFECTS.items():
            study_effects = {level: effect + rng.normal(0, 0.08) for level, effect in effects.items()}
            reference = list(study_effects)[study % len(study_effects)]
            true_effects += [
                (name, level, reference, "", study_effects[level] - study_effects[reference], se)
                for level in study_effects
                if level != reference
            ]
        true_effects += [
            (name, "", "", per, SLOPES[name] * units, se / 3) for name, (per, units) in _STEP_SIZES.items()
        ]
        for *term, effect, effect_se in true_effects:
            ratios = np.exp(rng.normal(effect, effect_se) + np.array([0, -1.96, 1.96]) * effect_se)
            rows.append((f"simulated {study + 1}", *term, *ratios.round(3), size))
    columns = ["study", "variable", "level", "reference", "per", "odds_ratio", "ci_low", "ci_high", "n"]
    return pd.DataFrame(rows, columns=columns)
