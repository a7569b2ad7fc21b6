"""The weights of several replicates, as they pass from one step of a pipeline to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray, expand_columns
from nonresponse.design.replicate_scheme import ResponseDraw


@dataclass(frozen=True)
class ReplicateBlock:
    """The weights of one or more replicates. The full sample is a block of one.

    Every array has a row for each replicate and a column for each case, and must not be modified.

    Attributes
    ----------
    indices : tuple of int or None
        Each replicate's index, or ``(None,)`` for the full sample.
    weights : ndarray
        The weights after the previous step. They are 0 for a case that the replicate did not draw, and for a
        nonrespondent once the nonresponse adjustment has been applied.
    base_weights : ndarray
        The base weights times the replicate factors.
    counts : ndarray
        How often each case counts: 1 in the full sample, and 2 for a case that a bootstrap drew twice.
    responses : tuple of dict
        Each replicate's response at each stage, which is redrawn under a finite population correction.
    fallbacks : tuple of frozenset of str
        For each replicate, clauses that complete the finding "In 3 of 500 replicates, ...".
    details : object
        What the previous step recorded beside the weights, if anything.

    Examples
    --------
    >>> block = nr.ReplicateBlock.from_factors(np.array([10.0, 20.0]), np.array([[2.0, 0.0], [1.0, 1.0]]), [0, 1])
    >>> block.with_weights(block.weights / 10).weights
    array([[2., 0.],
           [1., 2.]])
    """

    indices: tuple[int | None, ...]
    weights: FloatArray
    base_weights: FloatArray
    counts: FloatArray
    responses: tuple[Mapping[str, ResponseDraw], ...]
    fallbacks: tuple[frozenset[str], ...]
    details: Any = None

    def __post_init__(self) -> None:
        # The pipeline keeps each step's block, so a later step must not change it in place.
        for array in (self.weights, self.base_weights, self.counts):
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.indices)

    @classmethod
    def from_factors(
        cls,
        base_weights: FloatArray,
        factors: FloatArray,
        indices: Sequence[int | None],
        responses: Sequence[Mapping[str, ResponseDraw]] = (),
    ) -> Self:
        """Return the block that enters a pipeline: `base_weights` times each row of the replicate `factors`."""
        weights = base_weights * factors
        no_fallbacks = (frozenset[str](),) * len(indices)
        return cls(tuple(indices), weights, weights, factors, tuple(responses), no_fallbacks)

    @property
    def is_full_sample(self) -> bool:
        return self.indices[0] is None

    def stack_responses(self, stage: str) -> tuple[FloatArray | None, BoolArray]:
        """Return the replicates' multipliers at `stage`, or None if all are 1, and the cases that pass it."""
        multipliers, passed = zip(*(responses[stage] for responses in self.responses), strict=True)
        if not any(isinstance(values, np.ndarray) for values in multipliers):
            return None, np.array(passed)
        return np.array([np.broadcast_to(values, len(passed[0])) for values in multipliers]), np.array(passed)

    def with_weights(self, weights: FloatArray, details: Any = None) -> Self:
        """Return a copy with new `weights`, of the same shape, and optionally with `details`."""
        return replace(self, weights=np.asarray(weights, float), details=details)

    def get_case_weights(self, cases: IntArray) -> FloatArray:
        """Return the weights of `cases`, which are distinct and in increasing order."""
        return self.weights if len(cases) == self.weights.shape[1] else self.weights.take(cases, axis=1)

    def with_case_weights(self, cases: IntArray, weights: FloatArray, details: Any = None) -> Self:
        """Return a copy in which `cases`, distinct and in increasing order, have `weights`, and the others 0."""
        return self.with_weights(expand_columns(weights, cases, self.weights.shape[1]), details)

    def with_fallbacks(self, fallbacks: Sequence[frozenset[str]]) -> Self:
        """Return a copy in which each replicate also has its set of `fallbacks`."""
        merged = (earlier | added for earlier, added in zip(self.fallbacks, fallbacks, strict=True))
        return replace(self, fallbacks=tuple(merged))
