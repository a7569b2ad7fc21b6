"""Dates, times and durations, which SPSS, Stata, SAS and R store as numbers."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray

TemporalKind = Literal["date", "datetime", "time", "duration"]

SECOND = 1_000_000
DAY = 86_400 * SECOND
_MIN_DATETIME = np.datetime64("0001-01-01", "us")
_MAX_DATETIME = np.datetime64("9999-12-31T23:59:59.999999", "us")
_MAX_MICROSECONDS = 2**62
_KINDS_BY_INFERRED_TYPE: dict[str, TemporalKind] = {
    "date": "date",
    "datetime": "datetime",
    "datetime64": "datetime",
    "time": "time",
    "timedelta": "duration",
    "timedelta64": "duration",
}


@dataclass(frozen=True)
class TemporalEncoding:
    """A program's epoch, its units in microseconds, and the display formats of each kind (first match wins)."""

    epoch: np.datetime64
    date_unit: int
    time_unit: int
    format_patterns: dict[TemporalKind, str]

    def classify_format(self, display_format: str) -> TemporalKind | None:
        patterns = self.format_patterns.items()
        return next((kind for kind, pattern in patterns if re.fullmatch(pattern, display_format)), None)

    def get_unit(self, kind: TemporalKind) -> int:
        return self.date_unit if kind == "date" else self.time_unit

    def decode(self, numbers: FloatArray, kind: TemporalKind) -> Any:
        """Convert `numbers` to values of `kind`. Return None if one of them is outside the years 1 to 9999.

        A date column with times of day becomes datetimes. A time column that exceeds one day becomes durations.
        """
        is_missing = np.isnan(numbers)
        if (np.abs(numbers[~is_missing]) > _MAX_MICROSECONDS / self.get_unit(kind)).any():
            return None
        offsets = _convert_to_offsets(np.where(is_missing, 0, numbers), self.get_unit(kind))
        offsets[is_missing] = np.timedelta64("NaT", "us")
        microseconds = offsets[~is_missing].astype(np.int64)
        if kind == "duration" or (kind == "time" and (microseconds // DAY).any()):
            return offsets
        datetimes = self.epoch + offsets
        if ((datetimes < _MIN_DATETIME) | (datetimes > _MAX_DATETIME)).any():
            return None
        if kind == "time":
            return np.where(is_missing, np.array(None), pd.DatetimeIndex(datetimes).time)
        if kind == "date" and not (microseconds % DAY).any():
            return datetimes.astype("datetime64[D]").astype(object)
        return datetimes

    def encode(self, column: pd.Series, kind: TemporalKind) -> FloatArray:
        """Convert `column` to the program's numbers. A datetime with a time zone keeps its local time."""
        if kind == "time":
            offsets = pd.to_timedelta(column.astype("string")).to_numpy("timedelta64[us]")
        elif kind == "duration":
            offsets = pd.to_timedelta(column).to_numpy("timedelta64[us]")
        else:
            if column.dtype == object and kind == "datetime":
                column = column.map(lambda value: value.replace(tzinfo=None), na_action="ignore")
            offsets = pd.to_datetime(column).dt.tz_localize(None).to_numpy("datetime64[us]") - self.epoch
        unit = self.get_unit(kind)
        whole_units, remainder = np.divmod(offsets.astype(np.int64), unit)
        return np.where(np.isnat(offsets), np.nan, whole_units + remainder / unit)


def _convert_to_offsets(numbers: FloatArray, unit: int) -> Any:
    """Multiply by `unit` in integers, because a count of microseconds since 1582 exceeds a float's precision."""
    whole_units = np.floor(numbers)
    # Digits below the float's own resolution are representation error.
    resolution = 10 ** np.ceil(np.log10(np.maximum(np.spacing(np.abs(numbers)) * unit, 1)))
    remainder = np.rint((numbers - whole_units) * unit / resolution) * resolution
    return (whole_units.astype(np.int64) * unit + remainder.astype(np.int64)).astype("timedelta64[us]")


def get_temporal_kind(column: pd.Series) -> TemporalKind | None:
    return _KINDS_BY_INFERRED_TYPE.get(pd.api.types.infer_dtype(column))


def format_duration(duration: pd.Timedelta) -> str:
    """Format `duration` as hours, minutes and seconds, such as 35:18:00."""
    seconds, microseconds = divmod(abs(int(duration.as_unit("us").to_timedelta64().astype(np.int64))), SECOND)
    sign = "-" if duration < pd.Timedelta(0) else ""
    fraction = f".{microseconds:06}".rstrip("0") if microseconds else ""
    return f"{sign}{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction}"


SPSS = TemporalEncoding(
    epoch=np.datetime64("1582-10-14", "us"),
    date_unit=SECOND,
    time_unit=SECOND,
    format_patterns={
        "date": r"([AEJS]?DATE|MOYR|QYR|WKYR)[\d.]*",
        "datetime": r"(DATETIME|YMDHMS)[\d.]*",
        "time": r"TIME[\d.]*",
        "duration": r"[DM]TIME[\d.]*",
    },
)
STATA = TemporalEncoding(
    epoch=np.datetime64("1960-01-01", "us"),
    date_unit=DAY,
    time_unit=SECOND // 1000,
    format_patterns={"date": r"%-?t?d.*", "time": r"%-?tcHH:MM(:SS(\.s+)?)?", "datetime": r"%-?t[cC].*"},
)
SAS = TemporalEncoding(
    epoch=np.datetime64("1960-01-01", "us"),
    date_unit=DAY,
    time_unit=SECOND,
    format_patterns={
        "date": r"((NL)?DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?|(WEEK|WORD)DAT[EX]|MONYY|YYMON|JULIAN"
        r"|(IS|E|B)8601DA)[\d.]*",
        "datetime": r"(DATETIME|DATEAMPM|MDYAMPM|DTDATE|DTMONYY|NLDATM|(IS|E|B)8601D[TNZ])[\d.]*",
        "time": r"(TIME|HHMM|TOD|TIMEAMPM|(IS|E|B)8601TM)[\d.]*",
        "duration": r"MMSS[\d.]*",
    },
)
R = TemporalEncoding(epoch=np.datetime64("1970-01-01", "us"), date_unit=DAY, time_unit=SECOND, format_patterns={})
