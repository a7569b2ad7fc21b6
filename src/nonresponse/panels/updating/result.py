"""The result of the Bayesian updating, and the columns of its tables."""

from dataclasses import dataclass

import pandas as pd

from nonresponse.models.linear.prior import Prior
from nonresponse.panels.updating.grid import FitKey

CLASSIFICATION_METRICS = ["accuracy", "sensitivity", "specificity", "ppv", "npv"]
_FIT_COLUMNS = ["wave", *FitKey._fields, "cases"]
_TERM_COLUMNS = ["wave", "variable", "level", "cases"]
TABLE_COLUMNS = {
    "selection": ["wave", "variable", "chi_square", "df", "p_value", "cramers_v", "selected", "step"],
    "fits": [*_FIT_COLUMNS, "deviance", "parameters", "aic", "nagelkerke_r2", "waic", "waic_change", "carried_on"],
    "holdout": [*_FIT_COLUMNS, "auc_roc", "log_loss", "brier", "rule", "threshold", "flagged", *CLASSIFICATION_METRICS],
    "conflict": [
        *_TERM_COLUMNS,
        *("prior_mean", "prior_sd", "data_mean", "data_sd", "z", "p_value", "conflict", "wave_p_value"),
    ],
    "coefficients": [*_TERM_COLUMNS, "reference", "mean", "sd", "vague_mean", "vague_sd"],
}


@dataclass(frozen=True, eq=False)
class UpdatingResult:
    """The result of the sequential Bayesian updating. Its attributes are empty if the updating is off.

    Attributes
    ----------
    frames : dict of str to DataFrame
        The tables, by the name of their file without the extension.
    verdict : str
        Whether the priors improved prediction, in two sentences.
    methods : str
        A description of the method and its parameters.
    prior : Prior or None
        The last wave's posterior.
    long_calls : int or None
        If not None, the event modelled is a sequence of more than this many calls, instead of dropout.
    """

    frames: dict[str, pd.DataFrame]
    verdict: str
    methods: str
    prior: Prior | None
    long_calls: int | None = None
