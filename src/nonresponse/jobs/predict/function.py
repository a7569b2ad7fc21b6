"""The `predict` job."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from nonresponse.data.case_columns import read_ids
from nonresponse.data.frames import has_column, to_frame
from nonresponse.data.settings import ColumnSettings
from nonresponse.data.typed import TypedColumns
from nonresponse.evaluation.prediction import (
    OUTPUT_COLUMNS,
    encode_new_cases,
    mask_training_missing_codes,
    score_new_cases,
)
from nonresponse.exceptions import InputError
from nonresponse.findings import Findings
from nonresponse.io.atomic import FileWriter
from nonresponse.jobs.compare.settings import PredictSettings
from nonresponse.jobs.decorator import declare_job
from nonresponse.jobs.job_file import JobSource
from nonresponse.jobs.keywords import PredictKeywords
from nonresponse.jobs.result import JobResult
from nonresponse.models.base import PropensityModel
from nonresponse.models.storage import load
from nonresponse.reporting.page import ReportPage
from nonresponse.reporting.prediction import build_prediction_page, format_prediction_summary


@dataclass(kw_only=True, repr=False, eq=False)
class PredictResult(JobResult):
    """The result of `predict`.

    Attributes
    ----------
    predictions : DataFrame
        Each case's id, `propensity` and `risk_rank`. A model from `compare` adds `flagged`, and a Bayesian model
        `ci_low` and `ci_high`.
    model : estimator
        The model that scored the cases.
    findings : list of Finding
        Notes and warnings.

    Examples
    --------
    >>> X = pd.DataFrame({"age": [20, 30, 40, 50, 60, 70]})
    >>> nr.predict(nr.Logit().fit(X, [0, 1, 0, 1, 0, 1]), X).predictions["risk_rank"].tolist()
    [1, 2, 3, 4, 5, 6]
    """

    job = "predict"
    predictions: pd.DataFrame
    model: PropensityModel

    def format_summary(self) -> str:
        return format_prediction_summary(self.predictions)

    def build_page(self) -> ReportPage:
        return build_prediction_page(self.predictions, self.model)

    def get_file_writers(self) -> dict[str, FileWriter]:
        return self.get_csv_writers(["predictions"])


@declare_job(PredictSettings)
def predict(model: Any, data: Any, **settings: Unpack[PredictKeywords]) -> PredictResult:
    """Score a new sample with a fitted propensity model.

    Parameters
    ----------
    model : estimator, CompareResult, str or path-like
        A fitted model, a result of `compare`, or the path of a model.zip or of its directory.
    data : pandas or polars data frame
        One row per case, with the model's predictors. It is not changed.

    Returns
    -------
    PredictResult

    Examples
    --------
    >>> X = pd.DataFrame({"sex": ["female"] * 4 + ["male"] * 4})
    >>> model = nr.Logit().fit(X, [1, 1, 1, 0, 1, 0, 0, 0])
    >>> nr.predict(model, X[3:5]).predictions["propensity"].round(2).tolist()
    [0.75, 0.25]
    """
    parsed = PredictSettings.parse(settings)
    frame = to_frame(data)
    findings = Findings()
    path = Path(model) if isinstance(model, str | PathLike) else None
    fitted = load(path) if path else getattr(model, "model", model)
    if not (isinstance(fitted, PropensityModel) and hasattr(fitted, "variables_")):
        raise InputError("The model must be a fitted one of ours, a result of nonresponse.compare, or a model.zip.")
    if parsed.categorical or parsed.numeric:
        raise InputError("--categorical and --numeric do not apply: the model has fixed each predictor's type.")
    if frame.empty:
        raise InputError("The data have no rows.")
    training_id = fitted.training_metadata_.get("id")
    default_id = training_id if training_id and has_column(frame, training_id) else None
    ids = read_ids(frame, parsed.id or default_id, OUTPUT_COLUMNS)
    columns = TypedColumns(
        mask_training_missing_codes(frame, fitted, parsed.real, findings),
        parsed,
        findings,
        inherited=ColumnSettings.parse(fitted.training_metadata_.get("columns", {})),
        model_numbers=[variable.name for variable in fitted.variables_ if variable.levels is None],
    )
    features = encode_new_cases(columns, fitted, findings)
    predictions = score_new_cases(fitted.with_n_jobs(parsed.jobs), features, ids, findings)
    source = JobSource({"model": path} if path else {})
    return PredictResult(
        settings=parsed, findings=findings, source=source, predictions=predictions, model=fitted
    ).log_findings()
