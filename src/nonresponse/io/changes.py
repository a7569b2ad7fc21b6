"""What an output format cannot hold."""

from enum import Enum


class FormatChange(Enum):
    """Each value is a message template with the fields `file` and `columns`."""

    LABELS_DROPPED = "{file} cannot hold the labels of {columns}. A .sav, .dta or .parquet file keeps them."
    LABEL_TRUNCATED = "In {file}, the variable labels of {columns} are cut to the format's maximum length."
    VALUE_LABELS_TRUNCATED = "In {file}, some value labels of {columns} are cut to the format's maximum length."
    VALUE_LABELS_DROPPED = "{file} can label only whole numbers, so it lacks some value labels of {columns}."
    MISSING_CODES_DROPPED = (
        "{file} cannot mark codes as missing, so the user-missing numbers of {columns} are empty cells there. "
        "A .sav, .dta or .parquet file keeps them."
    )
    MISSING_CODES_AS_LETTERS = "In {file}, the user-missing codes of {columns} are labelled letters such as .a."
    MISSING_CODES_AS_NUMBERS = "In {file}, the user-missing codes of {columns} are labelled negative numbers."
    MISSING_CODES_MERGED = "In {file}, the user-missing codes of {columns} beyond the 25th share the letter .z."
    MISSING_TEXT_UNDECLARED = "{file} cannot declare all the missing text of {columns}, so some of it looks valid."
    MISSING_DATE_CODES_DROPPED = "In {file}, the user-missing dates or times of {columns} are empty, without codes."
    DURATION_AS_SECONDS = "{file} has no type for durations, so {columns} are numbers of seconds there."
    TIME_ZONE_DROPPED = "{file} has no time zones, so it has the local times of {columns}."
    PERIOD_FORMAT_DROPPED = "In {file}, the Stata periods of {columns} are plain counts of periods since 1960."
    WRITTEN_AS_TEXT = "In {file}, the values of {columns} are text, because the format's own type cannot hold them."
