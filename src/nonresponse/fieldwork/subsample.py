"""A second-phase subsample of the open cases: drawn once, and applied on every later day."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.messages import format_count, format_quoted_list
from nonresponse.data.columns import to_float_array
from nonresponse.data.dates import day_to_date, parse_dates
from nonresponse.data.frames import get_column, to_frame
from nonresponse.data.ids import match_ids
from nonresponse.design.selection import allocate_sample
from nonresponse.exceptions import InputError
from nonresponse.fieldwork.caseload import Caseload
from nonresponse.findings import FindingCode, Findings
from nonresponse.io.read import read

SUBSAMPLE_FILE = "subsample.csv"
SUBSAMPLE_COLUMNS = ("stratum", "selected", "probability", "weight", "drawn_on", "followup_weight")
_MAX_STRATA = 5
_MIN_PER_STRATUM = 2
_UNSAMPLED = {"stratum": 0, "selected": 0, "probability": 1.0}


def draw_subsample(
    caseload: Caseload,
    is_open: BoolArray,
    propensity: FloatArray,
    has_appointment: BoolArray,
    *,
    requested_size: float,
    seed: int,
    day: float,
) -> pd.DataFrame:
    """Draw `requested_size` open cases, or that share of them, and return a row for every case.

    `propensity` and `has_appointment` cover the open cases. `day` is the as-of date, in days since 1970.
    """
    size = round(requested_size * len(propensity) if requested_size < 1 else requested_size)
    appointment_count = int(has_appointment.sum())
    min_size = min(appointment_count + _MIN_PER_STRATUM, max(len(propensity), _MIN_PER_STRATUM))
    if not min_size <= size <= len(propensity):
        raise InputError(
            f"--subsample asks for {format_count(size, 'case')}. It can draw from {min_size:,} to the "
            f"{len(propensity):,} that are open, since every case with an appointment is included."
        )
    strata = np.zeros(len(propensity), np.int64)
    sample_sizes = np.zeros(0, np.int64)
    if not has_appointment.all():
        strata[~has_appointment], sample_sizes = _stratify(propensity[~has_appointment], size - appointment_count)
    strata[has_appointment] = len(sample_sizes)
    sample_sizes = np.append(sample_sizes, appointment_count)

    # A case's random number does not depend on which other cases are open.
    random_numbers = np.random.default_rng([seed, 12]).random(len(caseload.all_ids))[caseload.rows[is_open]]
    ranks = pd.Series(random_numbers).groupby(strata).rank(method="first").to_numpy()
    table = caseload.ids.to_frame().assign(**_UNSAMPLED)
    table.loc[is_open, "stratum"] = strata + 1
    table.loc[is_open, "selected"] = (ranks <= sample_sizes[strata]).astype(int)
    table.loc[is_open, "probability"] = sample_sizes[strata] / np.bincount(strata)[strata]
    return _add_weights(table, caseload, day)


def _stratify(propensity: FloatArray, size: int) -> tuple[IntArray, IntArray]:
    """Return each case's propensity stratum, and the sample size of each stratum."""
    stratum_count = max(min(_MAX_STRATA, size // _MIN_PER_STRATUM), 1)
    cuts = np.quantile(propensity, np.arange(1, stratum_count) / stratum_count)
    strata = np.unique(np.searchsorted(cuts, propensity), return_inverse=True)[1]
    sizes = np.bincount(strata)
    # An interview costs 1/p attempts, and the optimal rate is proportional to the inverse root of the cost.
    shares = sizes * np.sqrt(np.bincount(strata, propensity) / sizes)
    return strata, allocate_sample(size, shares, sizes, _MIN_PER_STRATUM)


def _add_weights(table: pd.DataFrame, caseload: Caseload, day: float) -> pd.DataFrame:
    followup_weights = (table["selected"] / table["probability"]).where(table["stratum"] > 0)
    weights = caseload.weights * followup_weights.fillna(1).to_numpy()
    return table.assign(weight=weights, drawn_on=str(day_to_date(day)), followup_weight=followup_weights)


def read_subsample(source: str | PathLike[str] | pd.DataFrame, id_column: str) -> pd.DataFrame:
    """Read the subsample table of an earlier run from its results directory, its file or its data frame."""
    if not isinstance(source, str | PathLike):
        return to_frame(source)
    path = Path(source) / SUBSAMPLE_FILE if Path(source).is_dir() else Path(source)
    table = read(path, columns=[id_column], text=[id_column], decimal="point")
    progress_file = path.with_name("progress.csv")
    if "drawn_on" not in table and progress_file.is_file():
        # Tables without this column were drawn on the last day of their own run.
        table["drawn_on"] = read(progress_file)["date"].max()
    return table


def get_draw_day(table: pd.DataFrame) -> float:
    """Return the date of the draw in days since 1970, or NaN if `table` does not record it."""
    if "drawn_on" not in table or table.empty:
        return np.nan
    return float(parse_dates(table["drawn_on"][:1], None)[0])


def restore_subsample(stored: pd.DataFrame, caseload: Caseload, first_day: float, today: float) -> pd.DataFrame:
    """Align a `stored` subsample with today's cases. Cases that were added since keep their base weight."""
    role = "in the earlier subsample"
    draw_day = np.nan_to_num(get_draw_day(stored), nan=first_day - 1)
    stored_ids = get_column(stored, str(caseload.ids.name), role)
    rows = match_ids(stored_ids, caseload.ids)
    is_matched = rows >= 0
    remedy = "To run without that subsample, choose another --out and leave out --subsample-from."
    if not is_matched.any():
        raise InputError(
            f"The earlier subsample is of other cases, such as {format_quoted_list(stored_ids[:3])}. {remedy}"
        )
    if not first_day - 1 <= draw_day <= today:
        raise InputError(
            f"The earlier subsample was drawn on {day_to_date(draw_day)}, outside this run's fieldwork from "
            f"{day_to_date(first_day)} to {day_to_date(today)}. {remedy}"
        )
    design = pd.DataFrame({name: to_float_array(get_column(stored, name, role)) for name in _UNSAMPLED})
    is_valid = (design["stratum"] >= 0) & design["selected"].isin([0, 1]) & design["probability"].between(1e-12, 1)
    if not is_valid.all():
        raise InputError(
            f"The earlier subsample is damaged in data row {is_valid.argmin() + 1}: 'stratum' must be 0 or more, "
            "'selected' 0 or 1, and 'probability' above 0 and at most 1."
        )
    design = design[is_matched].set_axis(rows[is_matched]).reindex(range(len(caseload.rows)))
    design = design.fillna(_UNSAMPLED).astype({"stratum": int, "selected": int})
    return _add_weights(pd.concat([caseload.ids, design], axis=1), caseload, draw_day)


def apply_subsample(table: pd.DataFrame, caseload: Caseload, today: float, findings: Findings) -> Caseload:
    """Return `caseload` with the second-phase weights, and with the deselected cases closed."""
    draw_day = get_draw_day(table)
    text = (
        f"The subsample drawn on {day_to_date(draw_day)} is in force: deselected cases are closed, and rates and "
        "priorities use its weights."
    )
    if draw_day == today:
        findings.add_warning(
            FindingCode.SUBSAMPLE_DRAWN,
            f"{text} Later runs keep it if they have the same --out, or the same --subsample and an --out beside this "
            "one. Otherwise, and in Python, they need --subsample-from with this run's results.",
        )
    else:
        findings.add_note(FindingCode.SUBSAMPLE_APPLIED, text)
    is_deselected = ((table["stratum"] > 0) & (table["selected"] == 0)).to_numpy()
    return replace(
        caseload, weights=table["weight"].to_numpy(), deselection_dates=np.where(is_deselected, draw_day, np.inf)
    )


def check_subsample_is_kept(directory: Path, table: pd.DataFrame, id_column: str) -> None:
    """Raise `InputError` if saving `table` in `directory` would discard the subsample that is stored there."""
    if not (directory / SUBSAMPLE_FILE).is_file():
        return
    stored = read_subsample(directory, id_column)
    if not {id_column, *_UNSAMPLED} <= set(stored):
        return
    if not table.empty:
        drawn = stored[stored["stratum"] > 0]
        rows = match_ids(drawn[id_column], table[id_column])
        design_columns = list(_UNSAMPLED)
        if (rows >= 0).all() and np.allclose(drawn[design_columns], table[design_columns].iloc[rows]):
            return
    raise InputError(
        f"{directory} holds a subsample that these results would discard, in whole or in part. Keep it with "
        "--subsample-from and all of its cases, or choose another --out."
    )
