"""The worker's side of `processes.Worker`."""

import json
import sys
from collections.abc import Callable
from typing import Any

from timing.measurement import time_call


def serve_requests(prepare: Callable[[dict[str, Any]], Callable[[], Any]]) -> Any:
    """Time the function that `prepare(settings)` returns for each line of standard input. Return its last result."""
    previous_line = run = result = None
    for line in sys.stdin:
        if line != previous_line:
            run = prepare(json.loads(line))
            previous_line = line
        print("ready", flush=True)
        seconds, result = time_call(run)
        print(seconds, flush=True)
    return result
