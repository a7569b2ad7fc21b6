"""Converts timestamps that carry a UTC offset to the respondents' local date and hour."""

import re
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.dates import parse_dates, parse_hour
from nonresponse.exceptions import InputError

AS_WRITTEN = "local"
_TIMESTAMP = re.compile(
    r"(?P<date>.*?)[ T,]*(?P<clock>\d{1,2}:\d\d(?::\d\d)?|(?<=\dT)\d{4}(?:\d\d)?)(?:[.,]\d+)?(?P<meridiem> ?[AP]M)? ?"
    r"(?P<zone>(?:UTC|GMT)? ?(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?|Z|[A-Z]{2,4}T|UTC)(?: ?[\[(].*)?",
    re.IGNORECASE,
)
_UTC_NAMES = ("Z", "UTC", "GMT")
_SECONDS_PER_DAY = 86_400
_SECONDS_PER_HOUR = 3_600
_MIN_SHARE_OF_EQUAL_HOURS = 0.95


class LocalTimes(NamedTuple):
    """`days` counts from 1970. `hours` is NaN except in rows where a time of day was converted."""

    days: FloatArray
    hours: FloatArray
    has_offsets: bool


def validate_timezone(name: str) -> str:
    """Return `name` if it is an IANA time zone or `AS_WRITTEN`. Raise `ValueError` otherwise."""
    if name != AS_WRITTEN:
        try:
            ZoneInfo(name)
        except KeyError, ValueError, OSError:
            raise ValueError(f"give an IANA time zone, such as America/Los_Angeles, or {AS_WRITTEN}") from None
    return name


def parse_local_times(dates: pd.Series, times: pd.Series | None, order: str | None, timezone: str | None) -> LocalTimes:
    """Parse `dates`, converting to `timezone` the rows whose date or time carries a UTC offset.

    Raise `InputError` if there is such a row and `timezone` is None.
    """
    days = parse_dates(dates, order)
    if not any(_has_zone(column) for column in (dates, times) if column is not None):
        return LocalTimes(days, np.full(len(days), np.nan), False)
    date_parts = _split_timestamps(dates)
    has_date_offsets = bool(date_parts["hour"].gt(0).any())
    if not has_date_offsets:
        # Exporters write a plain date as midnight UTC, which must not move to the day before.
        date_parts = date_parts[:0]
    days, hours = _convert_rows(days, date_parts, dates, timezone)
    if times is None or times.name == dates.name:
        return LocalTimes(days, hours, has_date_offsets)

    time_parts = _split_timestamps(times)
    if time_parts.empty:
        if not _repeats_written_hours(times, date_parts):
            hours[:] = np.nan
        return LocalTimes(days, hours, has_date_offsets)
    written_days = parse_dates(dates, order)
    own_days = parse_dates(time_parts["date"].rename(str(times.name)), order)
    written_days[time_parts.index] = np.where(np.isnan(own_days), written_days[time_parts.index], own_days)
    converted_days, hours = _convert_rows(written_days, time_parts, times, timezone)
    days[time_parts.index] = converted_days[time_parts.index]
    return LocalTimes(days, hours, True)


def _has_zone(column: pd.Series) -> bool:
    return any(map(_match_timestamp, column.unique().tolist()))


def _match_timestamp(cell: object) -> re.Match[str] | None:
    return _TIMESTAMP.fullmatch(str(cell).strip())


def _split_timestamps(column: pd.Series) -> pd.DataFrame:
    """Return `date`, `hour`, `zone` and `offset` of each cell that names a zone, indexed by row position.

    `offset` is in hours east of UTC, and NaN for an abbreviation such as CST, which several zones share.
    """
    codes, cells = pd.factorize(column)
    matches = [_match_timestamp(cell) for cell in cells.tolist()]
    parts = pd.DataFrame.from_dict(
        {code: _parse_timestamp(match) for code, match in enumerate(matches) if match},
        orient="index",
        columns=["date", "hour", "zone", "offset"],
    )
    rows = np.flatnonzero(np.isin(codes, parts.index))
    return parts.loc[codes[rows]].set_axis(rows).astype({"hour": float, "offset": float})


def _parse_timestamp(match: re.Match[str]) -> tuple[str, float, str, float]:
    clock = match["clock"] if ":" in match["clock"] else match["clock"][:4]
    zone = match["zone"].upper()
    offset = 0.0 if zone in _UTC_NAMES else np.nan
    if match["sign"]:
        offset = int(match["hours"]) + int(match["minutes"] or 0) / 60
        offset = -offset if match["sign"] == "-" else offset
    return match["date"], parse_hour(clock + (match["meridiem"] or "")), zone, offset


def _repeats_written_hours(times: pd.Series, date_parts: pd.DataFrame) -> bool:
    """Return whether `times`, which has no offsets, was extracted from the timestamps and so shares their zone."""
    if date_parts.empty:
        return False
    hours = times.iloc[date_parts.index].dropna().astype(str).map(parse_hour).astype(float)
    written_hours = date_parts["hour"].to_numpy()[times.iloc[date_parts.index].notna().to_numpy()]
    is_equal = np.floor(hours.to_numpy()) == np.floor(written_hours)
    return bool(is_equal.sum() >= _MIN_SHARE_OF_EQUAL_HOURS * max(len(is_equal), 1))


def _convert_rows(
    days: FloatArray, parts: pd.DataFrame, column: pd.Series, timezone: str | None
) -> tuple[FloatArray, FloatArray]:
    """Return a copy of `days` with the rows of `parts` moved to `timezone`, and those rows' local hours."""
    days = days.copy()
    hours = np.full(len(days), np.nan)
    if parts.empty:
        return days, hours
    if timezone is None:
        raise InputError(
            f"Column '{column.name}' has times in UTC or with an offset, such as '{column.iloc[parts.index[0]]}', but "
            "days and calling windows depend on the respondents' local time. Name their zone with --timezone, as "
            f"in --timezone America/Los_Angeles, or use --timezone {AS_WRITTEN} if each time is local as written."
        )
    if np.isinf(parts["hour"]).any():
        invalid_rows = parts.index[np.isinf(parts["hour"].to_numpy())]
        raise InputError(f"Column '{column.name}' has the invalid time '{column.iloc[invalid_rows[0]]}'.")
    if timezone == AS_WRITTEN:
        hours[parts.index] = parts["hour"]
        return days, hours

    # An abbreviation is accepted only where it is the zone's own, so its clock time is already local.
    abbreviated = parts[parts["offset"].isna()]
    _check_abbreviations(set(abbreviated["zone"]), days, column, timezone)
    hours[abbreviated.index] = abbreviated["hour"]
    parts = parts[parts["offset"].notna() & ~np.isnan(days[parts.index])]
    seconds = days[parts.index] * _SECONDS_PER_DAY + (parts["hour"] - parts["offset"]).to_numpy() * _SECONDS_PER_HOUR
    moments = pd.DatetimeIndex(np.rint(seconds).astype(np.int64).astype("datetime64[s]"), tz="UTC")
    local_seconds = moments.tz_convert(timezone).tz_localize(None).to_numpy().astype(np.int64)
    days[parts.index] = local_seconds // _SECONDS_PER_DAY
    hours[parts.index] = local_seconds % _SECONDS_PER_DAY / _SECONDS_PER_HOUR
    return days, hours


def _check_abbreviations(abbreviations: set[str], days: FloatArray, column: pd.Series, timezone: str) -> None:
    if not abbreviations:
        return
    midnights = pd.to_datetime(np.unique(days[~np.isnan(days)]), unit="D", utc=True)
    moments = midnights.union(midnights + pd.Timedelta(days=1)).tz_convert(timezone)
    if unknown := abbreviations - {moment.tzname() for moment in moments}:
        raise InputError(
            f"Column '{column.name}' has times in {min(unknown)}, which is not a time of {timezone}. Write them with "
            f"an offset such as -05:00, or use --timezone {AS_WRITTEN} if each time is local as written."
        )
