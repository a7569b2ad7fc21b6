"""Hold-out evaluation of the priors, and the verdict on whether they improve prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._runtime.messages import format_count
from nonresponse.design.kish import scale_to_effective_size
from nonresponse.evaluation.curves import ScoreRanking
from nonresponse.evaluation.scores import MetricScorer
from nonresponse.models.linear.binary import LINKS
from nonresponse.panels.updating.grid import CHOSEN_BY_WAIC, MAXIMUM_LIKELIHOOD, VAGUE, FitKey, PriorGrid
from nonresponse.panels.updating.samples import WaveTrainingData

BALANCED_RULE = "balanced"
ONE_HALF_RULE = "one half"
# The relative decrease in hold-out log loss, and the decrease in WAIC per wave, that count as an improvement.
MIN_LOSS_GAIN = 0.01
MIN_WAIC_GAIN = 2.0


@dataclass(frozen=True)
class HoldoutLosses:
    """Each test case's weighted log loss under the vague prior, and under the prior chosen by WAIC."""

    vague: FloatArray
    chosen: FloatArray
    groups: IntArray


def evaluate_holdout(grid: PriorGrid, test: WaveTrainingData) -> tuple[list[dict[str, Any]], HoldoutLosses | None]:
    """Return a row of metrics for each fit and threshold rule, and the losses if `grid` has a full-wave prior.

    Thresholds are chosen on the training data in `grid`.
    """
    train = grid.sample
    event_rate = float(np.average(~train.outcome, weights=train.weights))
    # At this cost ratio, sensitivity and specificity have equal weight.
    cost_ratio = (1 - event_rate) / event_rate
    rows = []
    scorers = {}
    for key, (train_propensity, test_propensity) in _predict_with_each_fit(grid, test).items():
        scorers[key] = MetricScorer(test_propensity, test.outcome, ["log_loss", "brier"])
        log_loss, brier = scorers[key](test.weights)
        test_curve = ScoreRanking(test_propensity, test.outcome)(test.weights)
        train_curve = ScoreRanking(train_propensity, train.outcome)(train.weights)
        scores = {
            "cases": len(test_propensity),
            "auc_roc": test_curve.compute_auc_roc(),
            "log_loss": log_loss,
            "brier": brier,
        }
        thresholds = {BALANCED_RULE: train_curve.choose_threshold(event_rate, cost_ratio), ONE_HALF_RULE: 0.5}
        for rule, threshold in thresholds.items():
            rates = test_curve.compute_classification_metrics(threshold)
            rows.append({**key._asdict(), **scores, "rule": rule, "threshold": threshold, **rates})
    if not grid.has_full_wave_prior:
        return rows, None
    weights = scale_to_effective_size(test.weights)
    vague_losses, chosen_losses = (weights * scorers[key].case_values["log_loss"] for key in (VAGUE, CHOSEN_BY_WAIC))
    return rows, HoldoutLosses(vague_losses, chosen_losses, test.groups)


def _predict_with_each_fit(grid: PriorGrid, test: WaveTrainingData) -> dict[FitKey, tuple[FloatArray, FloatArray]]:
    """Return each fit's propensities for the training cases and for the test cases."""
    test_matrix = grid.design_info.build_matrix(test.features)
    inverse_link = LINKS["logit"].compute_propensity
    logit = grid.fit_maximum_likelihood()
    test_features = test.select_features(grid.variable_names)
    propensities = {MAXIMUM_LIKELIHOOD: (logit.propensity_, logit.score_encoded(test_features))}
    for key in grid.fits:
        coefficients = grid.compute_predictive_coefficients(key)
        propensities[key] = inverse_link(grid.matrix @ coefficients), inverse_link(test_matrix @ coefficients)
    if grid.has_full_wave_prior:
        propensities[CHOSEN_BY_WAIC] = propensities[grid.select_best_fit()]
    return propensities


def format_verdict(losses: Sequence[HoldoutLosses], waic_changes: Sequence[float]) -> str:
    """State whether the priors improved prediction. The standard error is clustered by group across all waves."""
    if not losses or not waic_changes:
        return "Whether priors from earlier waves help could not be tested: that takes two waves that can be modelled."
    groups = np.unique(np.concatenate([wave.groups for wave in losses]), return_inverse=True)[1]
    vague_losses = np.bincount(groups, np.concatenate([wave.vague for wave in losses]))
    differences = np.bincount(groups, np.concatenate([wave.chosen for wave in losses])) - vague_losses
    change = differences.sum() / vague_losses.sum()
    waic_change = float(np.mean(waic_changes))
    margin = np.inf
    if len(vague_losses) > 1:
        margin = float(2 * np.linalg.norm(differences - change * vague_losses) / vague_losses.sum())

    if change <= -MIN_LOSS_GAIN and change + margin < 0 and waic_change <= -MIN_WAIC_GAIN:
        conclusion = "helped"
    elif change >= MIN_LOSS_GAIN and change - margin > 0:
        conclusion = "did harm"
    elif change - margin <= -MIN_LOSS_GAIN and change < 0:
        conclusion = "gave no clear help"
    else:
        conclusion = "did not help to any useful degree"
    margin_text = f"give or take {margin:,.2%}" if np.isfinite(margin) else "with no standard error"
    return (
        f"Priors from earlier waves {conclusion}. Against a vague prior, over {format_count(len(losses), 'wave')}, "
        f"they changed the hold-out log loss by {change:z,.2%} ({margin_text}) and WAIC by {waic_change:z,.1f} a wave, "
        "where lower is better."
    )
