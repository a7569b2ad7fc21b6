"""The `compare` job."""

from typing import Any, Unpack

import numpy as np

from nonresponse.data.frames import to_frame
from nonresponse.data.typed import TypedColumns
from nonresponse.evaluation.comparison.procedure import compare_models
from nonresponse.evaluation.comparison.split import read_split
from nonresponse.evaluation.explanations import get_dependence_indices
from nonresponse.findings import FindingCode, Findings
from nonresponse.jobs.compare.result import CompareResult
from nonresponse.jobs.compare.settings import CompareSettings
from nonresponse.jobs.decorator import declare_job
from nonresponse.jobs.keywords import CompareKeywords
from nonresponse.models.external import CrossFittedClassifier


@declare_job(CompareSettings)
def compare(data: Any, **settings: Unpack[CompareKeywords]) -> CompareResult:
    """Tune propensity models by cross-validation, choose the best, and evaluate and explain all on a test part.

    Parameters
    ----------
    data : pandas or polars data frame
        One row per sampled case. It is not changed.

    Returns
    -------
    CompareResult

    Examples
    --------
    >>> sample = pd.DataFrame({"age": np.arange(400) % 50 + 20})
    >>> sample["responded"] = sample["age"] + np.arange(400) % 61 > 75
    >>> result = nr.compare(sample, response="responded", predictors="age", models="probit", folds=3, replicates=0)
    >>> result.metrics["model"].tolist()
    ['logit', 'probit']
    """
    parsed = CompareSettings.parse(settings)
    findings = Findings()
    columns = TypedColumns(to_frame(data), parsed, findings)
    dependence_indices = [
        get_dependence_indices([name] if name in parsed.predictors else name.split(":"), parsed.predictors)
        for name in parsed.dependence
    ]
    split = read_split(columns, parsed, findings)
    observed_prevalence = float(np.average(~split.training.responded, weights=split.training.weights))
    parsed = parsed.with_observed_prevalence(observed_prevalence)
    comparison = compare_models(split, parsed, dependence_indices, findings)
    comparison.model.training_metadata_["columns"] = {"missing": parsed.missing, "real": parsed.real}
    if isinstance(comparison.model, CrossFittedClassifier):
        findings.add_warning(
            FindingCode.MODEL_NOT_SAVED,
            f"There is no model.zip: only pickle could store '{comparison.winner}'. It is `result.model`.",
        )
    titles = {name: columns.get_title(name) for name in parsed.predictors}
    return CompareResult(settings=parsed, findings=findings, titles=titles, **vars(comparison)).log_findings()
