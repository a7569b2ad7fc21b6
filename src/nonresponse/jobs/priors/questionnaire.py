"""The `questionnaire` job."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from nonresponse.data.case_columns import read_predictors
from nonresponse.data.frames import to_frame
from nonresponse.data.typed import TypedColumns
from nonresponse.fieldwork.priors.questions import QuestionnaireItem, build_items
from nonresponse.fieldwork.priors.workbook import write_questionnaire
from nonresponse.findings import Findings
from nonresponse.io.atomic import FileWriter
from nonresponse.jobs.decorator import declare_job
from nonresponse.jobs.keywords import QuestionnaireKeywords
from nonresponse.jobs.priors.settings import QuestionnaireSettings
from nonresponse.jobs.result import JobResult
from nonresponse.reporting.page import ReportPage
from nonresponse.reporting.questionnaire import build_questionnaire_page, format_summary_sentences


@dataclass(kw_only=True, repr=False, eq=False)
class QuestionnaireResult(JobResult):
    """The result of `questionnaire`. Its `save` method writes the workbook.

    Attributes
    ----------
    questions : DataFrame
        One row per answer that the workbook asks for.

    Examples
    --------
    >>> nr.questionnaire(nr.simulate_fieldwork(size=200).cases, baseline=24).questions.columns.tolist()
    ['topic', 'question', 'variable', 'level', 'per']
    """

    job = "questionnaire"
    settings: QuestionnaireSettings
    items: list[QuestionnaireItem]

    @property
    def questions(self) -> pd.DataFrame:
        return pd.DataFrame(self.items)

    def format_summary(self) -> str:
        return " ".join(format_summary_sentences(self.items))

    def get_file_writers(self) -> dict[str, FileWriter]:
        settings = self.settings
        return {"questionnaire.xlsx": partial(write_questionnaire, self.items, settings.baseline, settings.survey)}

    def build_page(self) -> ReportPage:
        return build_questionnaire_page(self.items, self.settings.baseline, self.settings.survey)


@declare_job(QuestionnaireSettings)
def questionnaire(cases: Any, **settings: Unpack[QuestionnaireKeywords]) -> QuestionnaireResult:
    """Build a questionnaire that asks experts how the predictors and the call history affect the interview rate.

    Parameters
    ----------
    cases : DataFrame
        One row per sampled case.

    Returns
    -------
    QuestionnaireResult
        The questions. Its `save` method writes the workbook.

    Examples
    --------
    >>> cases = nr.simulate_fieldwork(size=200).cases
    >>> nr.questionnaire(cases, predictors="area", baseline=24, history="none").questions["level"].tolist()
    ['rural', 'suburban', 'urban']
    """
    parsed = QuestionnaireSettings.parse(settings)
    findings = Findings()
    frame = to_frame(cases)
    columns = TypedColumns(frame, parsed, findings)
    predictors = read_predictors(columns, parsed.predictors, None, np.arange(len(frame)), findings)
    items = build_items(predictors, columns, findings, history=parsed.history, per=parsed.per)
    return QuestionnaireResult(settings=parsed, findings=findings, items=items).log_findings()
