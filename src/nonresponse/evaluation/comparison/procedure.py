"""Tunes the candidate models, chooses the best, and evaluates all of them on the test part."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.cluster import ClusterError
from nonresponse.design.bootstrap import BootstrapScheme
from nonresponse.evaluation.comparison.candidates import BASELINE, make_candidates
from nonresponse.evaluation.comparison.parameters import ComparisonParameters
from nonresponse.evaluation.comparison.split import DataSplit, Partition
from nonresponse.evaluation.comparison.tables import (
    choose_dependence_indices,
    compute_dependence_table,
    compute_importance_table,
    concat_by_model,
    make_prediction_table,
)
from nonresponse.evaluation.comparison.tuning import TuningResult, format_parameters, tune_candidate
from nonresponse.evaluation.curves import RocCurve, ScoreRanking
from nonresponse.evaluation.scores import compute_metrics_table, negate_losses
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.models.base import PropensityModel


@dataclass(kw_only=True, repr=False, eq=False)
class ModelComparison:
    """The models and tables of a comparison. `CompareResult` documents the public attributes."""

    winner: str
    model: PropensityModel
    models: dict[str, PropensityModel]
    metrics: pd.DataFrame
    tuning: pd.DataFrame
    thresholds: pd.DataFrame
    targeting: pd.DataFrame
    importance: pd.DataFrame
    dependence: pd.DataFrame
    predictions: pd.DataFrame
    split: DataSplit
    curves: dict[str, RocCurve]
    tuning_results: dict[str, TuningResult]

    @property
    def test_propensities(self) -> pd.DataFrame:
        """The propensities in the test part, with a column for each model."""
        return self.predictions.loc[self.predictions["part"] == "test", list(self.models)]

    @property
    def correlations(self) -> pd.DataFrame:
        """The correlations between the models' propensities in the test part."""
        return self.test_propensities.corr()


def compare_models(
    split: DataSplit, settings: ComparisonParameters, dependence_indices: list[tuple[int, ...]], findings: Findings
) -> ModelComparison:
    """Run the comparison. Without `dependence_indices`, partial dependence is on the most important predictors."""
    tuning_results, models = _tune_and_fit_candidates(split, settings, findings)
    scores = {
        name: float(negate_losses(settings.metric, np.array(result.cv_score)))
        for name, result in tuning_results.items()
    }
    winner = max(scores, key=lambda name: round(scores[name], 12))

    test = split.test
    propensities = {name: model.score_encoded(test.features) for name, model in models.items()}
    bootstrap = BootstrapScheme(test.design, settings.replicates)
    metrics = compute_metrics_table(
        propensities, test.responded, test.weights, bootstrap, BASELINE, settings.seed, settings.jobs
    )
    metrics["cv_score"] = [result.cv_score for result in tuning_results.values()]
    metrics["parameters"] = [format_parameters(result.best_parameters) for result in tuning_results.values()]
    metrics["chosen"] = metrics["model"] == winner

    curves = {name: ScoreRanking(propensity, test.responded)(test.weights) for name, propensity in propensities.items()}
    threshold_rows = []
    for name, model in models.items():
        thresholds = _choose_thresholds(model, split.training, tuning_results[name].oof_propensity, split, settings)
        for rule, threshold in thresholds.items():
            classification = curves[name].compute_classification_metrics(threshold)
            threshold_rows.append({"model": name, "rule": rule, "threshold": threshold, **classification})

    importance = compute_importance_table(models, split, settings)
    dependence = compute_dependence_table(
        {name: models[name] for name in (winner, BASELINE)},
        dependence_indices or choose_dependence_indices(importance, winner),
        split.training,
        settings,
    )
    final_model = _fit_final_model(tuning_results[winner], split, settings)
    findings.add_all(final_model.get_findings(), f"The saved {winner}: ")
    return ModelComparison(
        winner=winner,
        model=final_model,
        models=models,
        metrics=metrics,
        tuning=pd.concat([result.to_frame() for result in tuning_results.values()], ignore_index=True),
        thresholds=pd.DataFrame(threshold_rows),
        targeting=concat_by_model({name: curve.compute_targeting() for name, curve in curves.items()}),
        importance=importance,
        dependence=dependence,
        predictions=make_prediction_table(split, tuning_results, propensities),
        split=split,
        curves=curves,
        tuning_results=tuning_results,
    )


def _tune_and_fit_candidates(
    split: DataSplit, settings: ComparisonParameters, findings: Findings
) -> tuple[dict[str, TuningResult], dict[str, PropensityModel]]:
    """Return each candidate's tuning result and its fit to the training part."""
    tuning_results = {}
    models = {}
    for candidate in make_candidates(settings, len(split.training.rows)):
        try:
            result = tune_candidate(candidate, split.training, split.folds, settings.metric, settings.cluster)
            models[candidate.name] = split.training.fit_model(result.make_best_estimator())
            tuning_results[candidate.name] = result
        except InputError as error:
            # Only a model that the user did not name may reject the data without ending the comparison.
            if settings.models or candidate.name == BASELINE or isinstance(error, ClusterError):
                raise
            findings.add_warning(FindingCode.MODEL_SKIPPED, f"The model '{candidate.name}' was left out. {error}")
    return tuning_results, models


def _fit_final_model(result: TuningResult, split: DataSplit, settings: ComparisonParameters) -> PropensityModel:
    """Fit the winner to all cases, and attach the metadata that `predict` uses."""
    model = split.full_sample.fit_model(result.make_best_estimator())
    thresholds = _choose_thresholds(model, split.full_sample, result.oof_propensity, split, settings)
    model.training_metadata_ = {
        "name": result.candidate.name,
        "id": settings.id,
        "threshold": thresholds["optimal"],
        "prevalence": settings.prevalence,
        "response_rate": float(split.full_sample.responded.mean()),
    }
    return model


def _choose_thresholds(
    model: PropensityModel,
    fitted_cases: Partition,
    oof_propensity: FloatArray,
    split: DataSplit,
    settings: ComparisonParameters,
) -> dict[str, float]:
    """Choose thresholds on the training part's `oof_propensity`, since in-sample propensities are optimistic.

    A single tree uses its own `fitted_cases` instead: it flags entire leaves, whose rates differ between fits.
    """
    if hasattr(model, "tree_"):
        curve = ScoreRanking(model.propensity_, fitted_cases.responded)(fitted_cases.weights)
    else:
        curve = ScoreRanking(oof_propensity, split.training.responded)(split.training.weights)
    assert settings.prevalence is not None
    costs = {"optimal": 1.0, "restrictive": settings.cost}
    return {rule: curve.choose_threshold(settings.prevalence, cost) for rule, cost in costs.items()}
