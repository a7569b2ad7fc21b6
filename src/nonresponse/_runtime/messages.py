"""Format counts, lists and suggestions for messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import SupportsFloat


def format_list(items: Iterable[object], max_items: int = 8) -> str:
    """Join `items` as "a, b and c". Those beyond `max_items` are only counted."""
    words = [str(item) for item in items]
    if len(words) > max_items:
        words = [*words[:max_items], f"{len(words) - max_items:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def format_quoted_list(names: Iterable[object], max_items: int = 8) -> str:
    """Join `names` as `format_list` does, with each in single quotes."""
    return format_list((f"'{name}'" for name in names), max_items)


def format_count(count: SupportsFloat, noun: str, plural: str = "") -> str:
    """Return `count` followed by `noun`, or by `plural`, which is `noun` + "s" by default."""
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{float(count):,.0f} {noun}"


def format_suggestion(invalid_name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence with the closest of `valid_names`, or with all of them if none is close."""
    names_by_key = {name.casefold(): name for name in valid_names}
    matches = get_close_matches(invalid_name.casefold(), names_by_key, n=1)
    if matches:
        return f"Did you mean '{names_by_key[matches[0]]}'?"
    return f"The choices are {format_quoted_list(names_by_key.values(), max_items=20)}."
