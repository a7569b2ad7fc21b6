"""Infers the time order of wave labels. Labels settle it only if all their plausible interpretations agree."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

type SortKeys = list[tuple[float, ...]]

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {spelling: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for spelling in (name, name[:3])}
# Seasons are the northern hemisphere's. Winter is at either end of its year: see `_interpret_fields`.
_MONTHS |= {"sept": 9, "spring": 4, "summer": 7, "autumn": 10, "fall": 10, "winter": 0}
_TOKEN = re.compile(r"(\d+)(?:st|nd|rd|th)?|([^\W\d_]+)|[^\s_.,]")
_YEAR = re.compile(r"(?:18|19|20)\d\d")
_DECIMAL = re.compile(r"[+-]?\d+(?:\.\d+)?")
# Numbers such as 32020 and 15032020, for March 2020.
_PACKED_DATE = re.compile(rf"(\d\d??)(\d\d)?({_YEAR.pattern})")
_QUARTER_WORDS = {"q", "qtr", "quarter"}
# Months and weeks in a year.
_CYCLE_LENGTHS = (12, 52, 53)
# A smaller gap is an ordinary interval between waves, such as 12 months.
_MIN_CENTURY_GAP = 25
_NUMBER_SLOT, _MONTH_SLOT = "<number>", "<month>"


class AmbiguousOrderError(ValueError):
    """The labels do not settle their order. The message says why."""


class NoPatternError(AmbiguousOrderError):
    """The labels are names, such as "pre" and "post", rather than numbers or dates."""


class _ParsedLabel(NamedTuple):
    """`template` has the label's words, with a slot for each of the `numbers` and for the `month` or season name."""

    template: tuple[str, ...]
    numbers: tuple[int, ...]
    month: int | None


def infer_wave_order(labels: Sequence[str]) -> list[int]:
    """Return the indices of `labels` in time order, or raise `AmbiguousOrderError`."""
    orders = set()
    for keys in _interpret_labels(labels):
        if len(set(keys)) < len(keys):
            raise AmbiguousOrderError("two labels stand for the same time")
        orders.add(tuple(sorted(range(len(keys)), key=keys.__getitem__)))
    if len(orders) != 1:
        raise AmbiguousOrderError("their numbers and names can be read as dates in more than one order")
    return list(orders.pop())


def _interpret_labels(labels: Sequence[str]) -> list[SortKeys]:
    if all(map(_DECIMAL.fullmatch, labels)):
        return _interpret_numbers(labels)
    parsed_labels = [_parse_label(label) for label in labels]
    template = parsed_labels[0].template
    if any(parsed.template != template for parsed in parsed_labels):
        # As in "Baseline 2019" and "Follow-up 2021".
        years = [next(filter(_is_year, parsed.numbers), None) for parsed in parsed_labels]
        if None in years or len(set(years)) < len(years):
            raise NoPatternError("they have no common pattern of numbers or dates")
        return [[(year,) for year in years if year is not None]]
    if _MONTH_SLOT not in template and not _QUARTER_WORDS.intersection(template):
        numbers = [re.findall(r"\d+(?:\.\d+)?", label) for label in labels]
        if all(len(matches) == 1 for matches in numbers):
            return _interpret_numbers([matches[0] for matches in numbers])
    return _interpret_fields(parsed_labels)


def _parse_label(label: str) -> _ParsedLabel:
    template = []
    numbers = []
    month = None
    for token in _TOKEN.finditer(label.casefold()):
        digits, word = token.groups()
        if digits:
            template.append(_NUMBER_SLOT)
            numbers.append(int(digits))
        elif word in _MONTHS:
            template.append(_MONTH_SLOT)
            # A range of months, such as "Jan-Mar", is ordered by its start.
            month = _MONTHS[word] if month is None else month
        else:
            template.append(token[0].removesuffix("s"))
    return _ParsedLabel(tuple(template), tuple(numbers), month)


def _interpret_numbers(texts: Sequence[str]) -> list[SortKeys]:
    """Return the interpretations of labels that hold one number each."""
    values = [float(text) for text in texts]
    interpretations: list[SortKeys] = [[(value,) for value in values]]
    integer_parts, _, fractions = zip(*(text.partition(".") for text in texts), strict=True)
    _check_no_wraparound([int(integer_part) for integer_part in integer_parts])
    if any(fractions):
        # A column of numbers has lost trailing zeros: 3.202 may be March 2020.
        if all(_YEAR.fullmatch(fraction.ljust(4, "0")) for fraction in fractions):
            years = [int(fraction.ljust(4, "0")) for fraction in fractions]
            interpretations.append(list(zip(years, values, strict=True)))
        # 2020.9 may precede 2020.11, unless months are padded with zeros.
        if all(int(fraction or 0) <= 12 and not fraction.startswith("0") for fraction in fractions):
            interpretations.append(
                list(zip(map(int, integer_parts), (int(part or 0) for part in fractions), strict=True))
            )
        return interpretations
    packed_dates = [match for text in texts if (match := _PACKED_DATE.fullmatch(text))]
    if len(packed_dates) == len(texts) and not all(map(_YEAR.match, texts)):
        fields = [tuple(int(field) for field in match.groups() if field) for match in packed_dates]
        return _interpret_fields([_ParsedLabel((), numbers, None) for numbers in fields])
    # 1219 and 120 may be December 2019 and January 2020.
    short_years = [value % 100 for value in values]
    year_span = max(short_years) - min(short_years)
    if all(100 <= value < 1300 for value in values) and year_span < len(texts):
        interpretations.append(list(zip(short_years, values, strict=True)))
    return interpretations


def _interpret_fields(parsed_labels: Sequence[_ParsedLabel]) -> list[SortKeys]:
    """Return the interpretations of labels with one template: each ranks their fields by significance."""
    template = parsed_labels[0].template
    columns = list(zip(*(parsed.numbers for parsed in parsed_labels), strict=False))
    year_index = next((index for index, column in enumerate(columns) if all(map(_is_year, column))), None)
    if year_index is None:
        if _MONTH_SLOT in template or _QUARTER_WORDS.intersection(template):
            raise AmbiguousOrderError("they name months, quarters or seasons without a four-digit year")
        return _interpret_fields_without_year(columns)

    years = columns.pop(year_index)
    months = [parsed.month for parsed in parsed_labels if parsed.month is not None]
    if months:
        rankings = [[months, *columns], [[month or 13 for month in months], *columns]]
    elif year_index == 2:
        # Month first and day first, where the values allow it.
        candidates = [columns, [columns[1], columns[0], *columns[2:]]]
        rankings = [list(ranking) for ranking in candidates if max(ranking[0]) <= 12]
    else:
        rankings = [list(columns)]
    return [list(zip(years, *ranking, strict=True)) for ranking in rankings]


def _interpret_fields_without_year(columns: Sequence[tuple[int, ...]]) -> list[SortKeys]:
    if not columns:
        raise NoPatternError("they hold no numbers or dates")
    for column in columns:
        _check_no_wraparound(column)
    rankings = [list(columns)]
    # The last field may be a two-digit year, after a month or after a day and a month.
    if max(columns[-1]) >= 10 or len(columns) > 2:
        rankings += [[columns[-1], *columns[:-1]], list(reversed(columns))]
    return [list(zip(*ranking, strict=True)) for ranking in rankings]


def _check_no_wraparound(numbers: Sequence[int]) -> None:
    """Raise `AmbiguousOrderError` if `numbers` may restart part-way, as years do at a century or months at a year."""
    distinct = sorted(set(numbers))
    smallest, largest = distinct[0], distinct[-1]
    if len(distinct) < 2 or smallest < 0:
        return
    gaps = [later - earlier for earlier, later in pairwise(distinct)]
    modulus = 10 ** len(str(largest))
    # Longer numbers can start with a two-digit year too, as 9912 and 0001 do.
    may_be_years = largest < 100 or largest >= 0.9 * modulus
    if may_be_years and max(gaps) >= max(modulus - largest + smallest, _MIN_CENTURY_GAP):
        raise AmbiguousOrderError("they may be two-digit years from two centuries")
    if _is_year(largest) and all(number < 100 or _is_year(number) for number in distinct) and smallest < 100:
        raise AmbiguousOrderError("they mix four-digit years with shorter numbers")
    if smallest == 1 and largest in _CYCLE_LENGTHS and sum(gap > 1 for gap in gaps) == 1:
        raise AmbiguousOrderError("they may be months or weeks from two years")


def _is_year(number: int) -> bool:
    return bool(_YEAR.fullmatch(str(number)))
