"""Times one peer in a process of its own."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from timing.measurement import Timing, measure_min_seconds, measure_scaled
from timing.processes import BENCHMARKS_DIRECTORY, Worker, WorkerError

MIN_TOTAL_SECONDS = 0.5
_SCALING_BUDGET_SECONDS = 1.5
_DESIGNS_SCRIPT = BENCHMARKS_DIRECTORY.parent / "tests" / "simulation" / "designs" / "designs.R"
_PROGRAMS = {
    "R": [os.environ.get("RSCRIPT", "Rscript"), BENCHMARKS_DIRECTORY / "timing" / "peers.R"],
    "py": [sys.executable, "-m", "timing.peers"],
}
# The settings in which a peer's time is linear, with the smallest value to run.
_MIN_COUNTS = {"replicates": 2, "trees": 20, "days": 4, "samples": 10}


class PeerResult(NamedTuple):
    """If `timed_out`, the time is a lower bound. If the peer failed, it is infinite."""

    name: str
    timing: Timing
    timed_out: bool = False
    propensities: np.ndarray | None = None


def time_peer(
    peer: str, directory: Path, settings: dict[str, Any], scaled_setting: str | None, timeout: float
) -> PeerResult:
    """Time `peer` on the files in `directory`. If it is slow, extrapolate from lower values of `scaled_setting`."""
    name, language = peer.split(".")
    propensity_path = directory / "propensities.txt"
    propensity_path.unlink(missing_ok=True)

    def measure(overrides: dict[str, int]) -> float:
        request = settings | overrides | {"designs_script": _DESIGNS_SCRIPT}
        return measure_min_seconds(lambda: worker.time_run(request, timeout), MIN_TOTAL_SECONDS)

    try:
        with Worker([*_PROGRAMS[language], name, directory]) as worker:
            if scaled_setting is None:
                timing = Timing(measure({}))
            else:
                counts = _MIN_COUNTS[scaled_setting], settings[scaled_setting]
                timing = measure_scaled(
                    lambda count: measure({scaled_setting: count}), *counts, _SCALING_BUDGET_SECONDS
                )
    except TimeoutError:
        return PeerResult(name, Timing(timeout), timed_out=True)
    except WorkerError:
        return PeerResult(name, Timing(np.inf))
    has_propensities = propensity_path.exists() and timing.measured_count is None
    return PeerResult(name, timing, propensities=np.loadtxt(propensity_path) if has_propensities else None)
