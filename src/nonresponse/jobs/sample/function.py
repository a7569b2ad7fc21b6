"""The `sample` job: draw units from a frame."""

import secrets
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from nonresponse._runtime.messages import format_count
from nonresponse._runtime.settings import format_cli_flag
from nonresponse.data.case_columns import read_ids
from nonresponse.data.frames import to_frame
from nonresponse.data.source_text import get_source_texts
from nonresponse.data.typed import TypedColumns
from nonresponse.design.design_names import get_cell_layout
from nonresponse.design.frame_sample import (
    DESIGN_COLUMNS,
    build_allocation_table,
    build_sample_table,
    list_missing_codes,
    read_first_phase_weights,
    read_neyman_proxy,
    report_allocation_limits,
)
from nonresponse.design.kish import compute_kish_effect
from nonresponse.design.sampling_cells import BandingRule, SamplingCells, read_frame_response, read_strata
from nonresponse.design.sampling_plan import SamplingPlan
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.io.atomic import FileWriter
from nonresponse.io.formats import write_table
from nonresponse.io.pass_through import replace_columns, select_csv_texts
from nonresponse.jobs.decorator import declare_job
from nonresponse.jobs.keywords import SampleKeywords
from nonresponse.jobs.result import JobResult
from nonresponse.jobs.sample.settings import SEED_BITS, SampleSettings
from nonresponse.reporting.page import ReportPage
from nonresponse.reporting.sample import build_sample_page


@dataclass(kw_only=True, repr=False, eq=False)
class SampleResult(JobResult):
    """The result of `sample`.

    Attributes
    ----------
    sample : pandas.DataFrame
        The drawn units in the frame's order, with `stratum`, `stratum_size`, `inclusion_probability` and `base_weight`.
    allocation : pandas.DataFrame
        A row for each stratum, with those four columns and the count `drawn`.
    is_second_phase : bool
        Whether the frame was itself a sample, whose weight is a factor of `base_weight` in `sample`.

    Examples
    --------
    >>> result = nr.sample(pd.DataFrame({"id": range(100)}), size=10, seed=1)
    >>> result.allocation[["stratum_size", "drawn", "base_weight"]]
       stratum_size  drawn  base_weight
    0           100     10         10.0
    """

    job = "sample"
    settings: SampleSettings
    sample: pd.DataFrame
    allocation: pd.DataFrame
    is_second_phase: bool
    # The frame's columns in `sample`, as written in its file.
    source_texts: dict[str, pd.Series] = field(default_factory=dict)

    @property
    def missing_codes(self) -> pd.DataFrame:
        """A row for each user-missing number in `sample`: its `row`, from 1, and its `column`, `code` and `label`."""
        return list_missing_codes(self.sample)

    @property
    def kish(self) -> float:
        """Kish's design effect due to the base weights."""
        return compute_kish_effect(self.sample["base_weight"].to_numpy())

    def format_summary(self) -> str:
        # The second phase's strata and correction would leave out the variance of the first.
        design_options = (
            "with the first phase's --strata and --psu, if any"
            if self.is_second_phase
            else "--strata stratum --fpc stratum_size"
        )
        return (
            f"Drew {len(self.sample):,} of {self.allocation['stratum_size'].sum():,} units by the design "
            f"{self.settings.chosen_design}, in {format_count(len(self.allocation), 'stratum', 'strata')}, with the "
            f"seed {self.settings.seed}. After fieldwork, give 'weight' --base-weight base_weight {design_options}."
        )

    def build_page(self) -> ReportPage:
        return build_sample_page(
            self.allocation,
            self.format_summary(),
            kish_effect=self.kish,
            seed=self.settings.seed,
            is_second_phase=self.is_second_phase,
        )

    def get_file_writers(self) -> dict[str, FileWriter]:
        write_sample = partial(write_table, replace_columns(self.sample, self.source_texts), ".csv")
        names = ["allocation", "missing_codes"] if len(self.missing_codes) else ["allocation"]
        return {"sample.csv": write_sample} | self.get_csv_writers(names)


@declare_job(SampleSettings)
def sample(frame: Any, **settings: Unpack[SampleKeywords]) -> SampleResult:
    """Draw a sample of exact size, without replacement.

    Without a `seed`, a new one is generated. It is in the result's `settings.seed`, and in the saved job file.

    Parameters
    ----------
    frame : pandas.DataFrame or polars.DataFrame
        One row per unit of the population. It is not modified.

    Returns
    -------
    SampleResult
        The drawn units with their base weights, and the allocation.

    Examples
    --------
    >>> frame = pd.DataFrame({"id": range(1000), "region": ["north"] * 750 + ["south"] * 250})
    >>> result = nr.sample(frame, size=100, strata="region", seed=1)
    >>> result.allocation["drawn"].tolist()
    [75, 25]
    """
    parsed = SampleSettings.parse(settings)
    frame = to_frame(frame)
    if frame.empty:
        raise InputError("The frame has no rows.")
    read_ids(frame, parsed.id, DESIGN_COLUMNS)
    seed = secrets.randbits(SEED_BITS) if parsed.seed is None else parsed.seed
    parsed = parsed.model_copy(update={"seed": seed})
    findings = Findings()
    first_phase_weights = read_first_phase_weights(frame, parsed.base_weight, findings)
    plan = _make_plan(TypedColumns(frame, parsed, findings), parsed, findings)
    report_allocation_limits(plan, parsed.size, parsed.least_per_cell, findings)

    unit_indices = np.sort(plan.draw_samples(1, np.random.default_rng([seed, 17]))[0])
    allocation = build_allocation_table(plan, unit_indices)
    table = build_sample_table(frame.take(unit_indices), plan.cells.codes[unit_indices], allocation, findings)
    if first_phase_weights is not None:
        table["base_weight"] *= first_phase_weights[unit_indices]
    texts = select_csv_texts(frame, get_source_texts(frame, frame.columns), findings)
    output_names = dict(zip(frame.columns, table.columns, strict=False))
    source_texts = {output_names[name]: text.take(unit_indices).reset_index(drop=True) for name, text in texts.items()}
    return SampleResult(
        settings=parsed,
        findings=findings,
        sample=table,
        allocation=allocation,
        is_second_phase=first_phase_weights is not None,
        source_texts=source_texts,
    ).log_findings()


def _make_plan(columns: TypedColumns, settings: SampleSettings, findings: Findings) -> SamplingPlan:
    design = settings.chosen_design
    layout = get_cell_layout(design)
    _report_unused_options(settings, findings)
    banding = BandingRule(settings.bands, settings.band_cuts)
    strata = read_strata(columns, settings.strata if layout.uses_strata else [], banding, findings)
    response = {}
    if layout.uses_response and settings.response:
        response[settings.response] = read_frame_response(columns.get_cells(settings.response, "the response"))
    proxy = None
    if design == "neyman":
        proxy = read_neyman_proxy(columns, settings.outcomes[0] if settings.outcomes else str(settings.response))
    cells = SamplingCells.from_categories(len(columns.frame), strata, response)
    return SamplingPlan.from_design(design, cells, settings.size, settings.least_per_cell, proxy)


def _report_unused_options(settings: SampleSettings, findings: Findings) -> None:
    design = settings.chosen_design
    layout = get_cell_layout(design)
    usage = {
        "strata": layout.uses_strata,
        "response": layout.uses_response or (design == "neyman" and not settings.outcomes),
        "outcomes": design == "neyman",
    }
    for key, is_used in usage.items():
        if getattr(settings, key) and not is_used:
            findings.add_warning(
                FindingCode.OPTION_UNUSED_BY_DESIGN, f"{format_cli_flag(key)} is not used by the design {design}."
            )
