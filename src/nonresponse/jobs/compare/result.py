"""The result of the `compare` job."""

from dataclasses import dataclass
from functools import partial

from nonresponse.evaluation.comparison.procedure import ModelComparison
from nonresponse.io.atomic import FileWriter
from nonresponse.jobs.compare.settings import TABLE_NAMES, CompareSettings
from nonresponse.jobs.result import JobResult
from nonresponse.models.archive import MODEL_FILE_NAME, write_model
from nonresponse.models.external import CrossFittedClassifier
from nonresponse.reporting.comparison.page import build_comparison_page
from nonresponse.reporting.comparison.summary import format_comparison_summary
from nonresponse.reporting.page import ReportPage


@dataclass(kw_only=True, repr=False, eq=False)
class CompareResult(JobResult, ModelComparison):
    """The result of `compare`.

    Attributes
    ----------
    winner : str
        The name of the model with the best cross-validated score.
    model : estimator
        The winner, refitted to all cases.
    models : dict of str to estimator
        Every model, fitted to the training part.
    metrics : DataFrame
        Each model's metrics in the test part, their differences from the logit's, and intervals.
    tuning : DataFrame
        The cross-validated score of every grid point.
    thresholds : DataFrame
        Each model's thresholds on the risk of nonresponse, with their classification metrics.
    targeting : DataFrame
        The share of nonrespondents among the riskiest 5%, 10% and 20% of the cases.
    importance : DataFrame
        The permutation importance and the native importance, by model and predictor.
    dependence : DataFrame
        The partial dependence of the winner and of the logit.
    predictions : DataFrame
        Each case's part, fold and held-out propensities.
    correlations : DataFrame
        The correlations between the models' propensities in the test part.
    findings : list of Finding
        Notes and warnings.

    Examples
    --------
    >>> sample = pd.DataFrame({"age": np.arange(400) % 50 + 20})
    >>> sample["responded"] = sample["age"] + np.arange(400) % 61 > 75
    >>> nr.compare(sample, response="responded", predictors="age", models="logit", folds=3, replicates=0).winner
    'logit'
    """

    job = "compare"
    settings: CompareSettings
    titles: dict[str, str]

    def build_page(self) -> ReportPage:
        return build_comparison_page(self, self.settings, self.titles)

    def format_summary(self) -> str:
        return format_comparison_summary(self, self.settings.metric)

    def get_file_writers(self) -> dict[str, FileWriter]:
        writers = self.get_csv_writers(TABLE_NAMES)
        if not isinstance(self.model, CrossFittedClassifier):
            writers[MODEL_FILE_NAME] = partial(write_model, self.model)
        return writers
