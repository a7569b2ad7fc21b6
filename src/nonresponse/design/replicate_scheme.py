"""The base class of replication methods, and the redrawing of response under a finite population correction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse.design.psu_layout import PsuLayout


def limit_df(df: int, kind: str, replicate_count: int) -> int:
    """Limit `df` to the replicate count, less 1 for a bootstrap. With no replicates there is no limit."""
    if not replicate_count:
        return df
    return max(min(df, replicate_count - (kind == "bootstrap")), 1)


class ReplicateScheme:
    """Multipliers of the base weights. Variance = the sum of `scales` times (replicate - estimate)².

    Replicates from `first_redrawn` on must add `fpc_variance_share` of each case's response variance, which their
    factors omit. `mean_square` is the expected square of each case's factor.
    """

    kind: str
    scales: FloatArray
    df: int
    layout: PsuLayout
    fay: float | None = None
    first_redrawn_index: int = 0
    fpc_variance_share: FloatArray | float = 0.0
    mean_square: FloatArray | float = 1.0

    def __len__(self) -> int:
        return len(self.scales)

    def draw_factors(self, replicate_index: int, rng: np.random.Generator) -> FloatArray:
        """Return each case's multiplier of the base weight in one replicate."""
        raise NotImplementedError

    def is_random(self, replicate_index: int) -> bool:
        """Return whether the replicate's factors depend on `rng`."""
        return False

    @property
    def variance_scale_sum(self) -> float:
        """The sum of `scales`, which multiplies any independent noise in a replicate, such as a refitted tree's."""
        return float(self.scales.sum())


class ResponseDraw(NamedTuple):
    """One response stage in a replicate: the multiplier of the weights, and the mask of cases that pass."""

    multipliers: FloatArray | float
    passed: BoolArray


class ResponseSampler:
    """Redraws response, to restore the response variance that a finite population correction removes.

    A case that passed a stage is dropped at random, so that its multiplier has mean 1 and variance
    `fpc_variance_share` * (1 - propensity). `stages` holds each stage's mask of passing cases and its propensities.
    """

    def __init__(self, scheme: ReplicateScheme, stages: Sequence[tuple[BoolArray, FloatArray]]) -> None:
        self._first_redrawn_index = scheme.first_redrawn_index if np.any(scheme.fpc_variance_share) else len(scheme)
        self._stages: list[tuple[BoolArray, FloatArray]] = []
        variance_share = scheme.fpc_variance_share
        mean_square = scheme.mean_square
        for passed, propensity in stages:
            multipliers = 1 + variance_share / mean_square * (passed - propensity)
            self._stages.append((passed, multipliers))
            # Redrawing one stage carries a part of the later stages' variance too.
            variance_share = variance_share * propensity
            mean_square = mean_square * np.maximum(multipliers, 1)

    def draw_responses(self, replicate_index: int | None, rng: np.random.Generator) -> list[ResponseDraw]:
        """Return a draw for each stage. A `replicate_index` of None denotes the full sample."""
        if replicate_index is None or replicate_index < self._first_redrawn_index:
            return [ResponseDraw(1.0, passed) for passed, _ in self._stages]
        return [
            ResponseDraw(multipliers, passed & (rng.random(len(multipliers)) * multipliers < 1))
            for passed, multipliers in self._stages
        ]
