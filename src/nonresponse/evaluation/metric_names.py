"""The metrics that can choose between models. Settings import this module, so it must stay quick to import."""

from typing import Literal, get_args

SelectionMetric = Literal["auc_roc", "auc_pr", "log_loss", "brier"]
SELECTION_METRICS: tuple[str, ...] = get_args(SelectionMetric)
