"""Report the progress of long steps on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta

_INITIAL_DELAY_SECONDS = 2.0
_REPORT_INTERVAL_SECONDS = 10.0


def track_progress[T](items: Iterable[T], label: str, total: int) -> Iterable[T]:
    """Yield `items`, with a progress bar on a terminal, or with periodic lines in a log or notebook."""
    if sys.stderr is not None and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import track

        return track(items, label, total, console=Console(stderr=True), transient=True)
    return _print_progress_lines(items, label, total)


def _print_progress_lines[T](items: Iterable[T], label: str, total: int) -> Iterator[T]:
    start_time = time.monotonic()
    next_report_seconds = _INITIAL_DELAY_SECONDS
    for completed_count, item in enumerate(items, 1):
        elapsed_seconds = time.monotonic() - start_time
        if elapsed_seconds >= next_report_seconds and completed_count < total:
            remaining_time = timedelta(seconds=round(elapsed_seconds * (total - completed_count) / completed_count))
            message = f"{label}: {completed_count / total:.0%} done, about {remaining_time} left"
            print(message, file=sys.stderr, flush=True)
            next_report_seconds = elapsed_seconds + _REPORT_INTERVAL_SECONDS
        yield item
