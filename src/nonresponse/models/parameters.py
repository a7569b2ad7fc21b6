"""Predicates for validating parameter values. A boolean does not count as a number."""

from math import inf
from numbers import Integral, Real
from typing import Any


def is_count(value: Any, minimum: int = 1, maximum: float = inf) -> bool:
    """Return whether `value` is an integer from `minimum` to `maximum`, inclusive."""
    return isinstance(value, Integral) and not isinstance(value, bool) and minimum <= int(value) <= maximum


def is_number(value: Any, minimum: float, maximum: float) -> bool:
    """Return whether `value` is a real number from `minimum` to `maximum`, inclusive."""
    return isinstance(value, Real) and not isinstance(value, bool) and minimum <= float(value) <= maximum
