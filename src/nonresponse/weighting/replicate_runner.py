"""Draw the replicates of a sample, and pass them through a fitted pipeline."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from math import ceil
from typing import NamedTuple

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.memory import release_freed_memory
from nonresponse._runtime.messages import format_count
from nonresponse._runtime.parallel import run_tasks, split_into_blocks
from nonresponse.design.replicate_scheme import ResponseDraw, ResponseSampler
from nonresponse.design.replicate_weights import ReplicateWeights
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.block import ReplicateBlock
from nonresponse.weighting.pipeline import BlockOutput, FittedPipeline
from nonresponse.weighting.stages import FOLLOWUP

_REDRAWN = "no respondent was drawn, so the replicate was drawn again"
# Matrix products need several replicates to be efficient, and the arrays of a block should fit the cache.
_BLOCK_SIZE_RANGE = (16, 128)
_CACHED_WEIGHT_COUNT = 320_000
_MAX_BLOCK_WEIGHT_COUNT = 2_000_000
# A multiple of this many blocks keeps the cores evenly loaded.
_BLOCK_COUNT_STEP = 4
_LARGE_BYTE_COUNT = 500_000_000


def split_replicates(replicate_count: int, case_count: int, is_solved_in_blocks: bool = True) -> list[range]:
    """Return blocks of replicate indices, which do not depend on the number of cores."""
    block_size = int(np.clip(_CACHED_WEIGHT_COUNT // case_count, *_BLOCK_SIZE_RANGE)) if is_solved_in_blocks else 1
    block_size = max(min(block_size, _MAX_BLOCK_WEIGHT_COUNT // case_count), 1)
    block_count = _BLOCK_COUNT_STEP * ceil(replicate_count / block_size / _BLOCK_COUNT_STEP)
    return split_into_blocks(replicate_count, ceil(replicate_count / block_count)) if replicate_count else []


class _ReplicateDraw(NamedTuple):
    factors: FloatArray
    responses: dict[str, ResponseDraw]
    respondent_weights: FloatArray
    was_redrawn: bool


class ReplicateRunner:
    """Compute the replicates of a fitted pipeline. A replicate depends only on the seed and its index."""

    def __init__(self, pipeline: FittedPipeline) -> None:
        self.pipeline = pipeline
        self.sample = pipeline.sample
        stages = pipeline.full_sample.stages.values()
        responses = [(stage.inputs.responded, stage.response_probability) for stage in stages]
        self._response_names = list(pipeline.adjustments)
        if followup := self.sample.followup:
            # A finite population correction must not remove the subsample's variance either.
            responses.insert(0, (followup.is_retained, followup.retention_probability))
            self._response_names.insert(0, FOLLOWUP)
        self._respondent_base_weights = self.sample.design_weights[self.sample.respondents]
        self._response_sampler = ResponseSampler(self.sample.scheme, responses)

    def run[T](
        self,
        output_weights: FloatArray,
        compute_statistics: Callable[[BlockOutput], T],
        findings: Findings,
        *,
        jobs: int | None,
        cluster: str | None = None,
    ) -> list[T]:
        """Write each replicate's final weights to its row of `output_weights`, and return each block's statistics."""

        def run_block(indices: range) -> tuple[FloatArray, tuple[frozenset[str], ...], T]:
            output = BlockOutput(self.pipeline.transform(self.draw_block(indices)), self.sample.respondents)
            return output.final_weights, output.last_block.fallbacks, compute_statistics(output)

        statistics: list[T] = []
        fallback_counts = Counter[str]()
        tasks = split_replicates(len(output_weights), len(self.sample.rows), self.pipeline.is_solved_in_blocks)
        is_large = output_weights.nbytes > _LARGE_BYTE_COUNT
        if is_large:
            release_freed_memory()
        results = run_tasks(run_block, tasks, jobs, "Replicates", cluster)
        for indices, (final_weights, fallbacks, block_statistics) in zip(tasks, results, strict=True):
            output_weights[indices.start : indices.stop] = final_weights
            statistics.append(block_statistics)
            fallback_counts.update(chain.from_iterable(fallbacks))
        if is_large:
            release_freed_memory()
        for fallback, count in sorted(fallback_counts.items()):
            message = f"In {count:,} of {format_count(len(output_weights), 'replicate')}, {fallback}."
            findings.add_note(FindingCode.REPLICATE_FALLBACK, message)
        return statistics

    def draw_block(self, indices: range) -> ReplicateBlock:
        """Return the replicates with these `indices`, before the first step."""
        draws = [self._draw_replicate(index) for index in indices]
        factors = np.array([draw.factors for draw in draws])
        responses = [draw.responses for draw in draws]
        block = ReplicateBlock.from_factors(self.sample.base_weights, factors, indices, responses)
        return replace(block, fallbacks=tuple(frozenset([_REDRAWN] if draw.was_redrawn else []) for draw in draws))

    def make_unadjusted_weights(self, weights: ReplicateWeights) -> ReplicateWeights:
        """Return `weights` with the respondents' design weights, scaled to the eligible total, in their place."""
        sample = self.sample
        masks = (True, sample.eligible, sample.eligibility_known)
        base_weights = np.array([sample.design_weights * mask for mask in masks])

        def scale_weights(factors: FloatArray, respondent_weights: FloatArray) -> FloatArray:
            total, eligible_total, known_total = base_weights @ factors
            scaled = respondent_weights * (total * eligible_total / known_total / respondent_weights.sum())
            selected = scaled if sample.selection_weights is None else scaled * sample.selection_weights
            return sample.expand_to_units(selected)

        def get_replicate(index: int) -> FloatArray:
            draw = self._draw_replicate(index)
            return scale_weights(draw.factors, draw.respondent_weights)

        full_sample = scale_weights(np.ones(len(sample.rows)), self._respondent_base_weights)
        return replace(weights, full_sample=full_sample, get_replicate=get_replicate)

    def _draw_replicate(self, index: int) -> _ReplicateDraw:
        """Draw the replicate, again and again if necessary, until it holds a respondent."""
        sample = self.sample
        rng = np.random.default_rng([sample.seed, 0, index])
        was_redrawn = False
        while True:
            factors = sample.scheme.draw_factors(index, rng)
            responses = self._response_sampler.draw_responses(index, rng)
            respondents = sample.respondents
            respondent_weights = self._respondent_base_weights * factors.take(respondents)
            if any(isinstance(response.multipliers, np.ndarray) for response in responses):
                for multipliers, passed in responses:
                    respondent_weights *= (multipliers * passed)[respondents]
            if respondent_weights.any():
                responses_by_stage = dict(zip(self._response_names, responses, strict=True))
                return _ReplicateDraw(factors, responses_by_stage, respondent_weights, was_redrawn)
            if not sample.scheme.is_random(index):
                raise InputError(
                    f"Replicate {index + 1} holds no respondent: they all lie in the one PSU that it leaves out."
                )
            was_redrawn = True
