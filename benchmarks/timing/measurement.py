"""Repetition of quick work, and linear extrapolation of slow work."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

_MAX_RUN_COUNT = 50


class Timing(NamedTuple):
    """Wall time. If it was extrapolated, `measured_count` is the largest size that was run."""

    seconds: float
    measured_count: int | None = None


def time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the wall time and the result of `function()`."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def measure_min_seconds(time_run: Callable[[], float], min_total_seconds: float, min_run_count: int = 1) -> float:
    """Return the minimum of `time_run()`, repeated until the runs add up to `min_total_seconds`."""
    durations = [time_run() for _ in range(min_run_count)]
    while len(durations) < _MAX_RUN_COUNT and sum(durations) < min_total_seconds:
        durations.append(time_run())
    return min(durations)


def measure_scaled(measure: Callable[[int], float], min_count: int, full_count: int, budget_seconds: float) -> Timing:
    """Return `measure(full_count)`, extrapolated if it exceeds `measure(min_count)` by over `budget_seconds`.

    The line passes through two measured sizes, so the fixed cost is counted once and not multiplied.
    """
    count = min(min_count, full_count)
    base_seconds = seconds = measure(count)
    while count < full_count and seconds - base_seconds < budget_seconds:
        growth = max(2, (base_seconds + budget_seconds) / seconds)
        count = min(round(count * growth), full_count)
        seconds = measure(count)
    if count == full_count:
        return Timing(seconds)
    seconds_per_unit = (seconds - base_seconds) / (count - min_count)
    return Timing(seconds + seconds_per_unit * (full_count - count), count)
