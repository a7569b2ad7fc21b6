"""Split a weighting study into tasks, and combine their outputs."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.parallel import split_into_blocks

_MIN_TASK_COUNT = 20


class WeightingTask(NamedTuple):
    """One sample under one mechanism, weighted by the groups of weightings at `group_indices`."""

    sample_index: int
    mechanism_index: int
    group_indices: range


def list_tasks(sample_count: int, mechanism_count: int, group_count: int) -> list[WeightingTask]:
    """Return the tasks, ordered by sample, mechanism and group."""
    # Tasks with all groups take equally long, so the remaining time is predictable. A small study has a task for each
    # group instead, to use all cores.
    block_size = group_count if sample_count * mechanism_count >= _MIN_TASK_COUNT else 1
    combinations = product(range(sample_count), range(mechanism_count), split_into_blocks(group_count, block_size))
    return [WeightingTask(*combination) for combination in combinations]


def stack_outputs(
    tasks: Sequence[WeightingTask], outputs: Sequence[Mapping[str, FloatArray]], mechanism_index: int
) -> dict[str, FloatArray]:
    """Combine the `outputs` of one mechanism's `tasks` into arrays indexed by sample and weighting."""
    outputs_by_sample: dict[int, list[Mapping[str, FloatArray]]] = {}
    for task, output in zip(tasks, outputs, strict=True):
        if task.mechanism_index == mechanism_index:
            outputs_by_sample.setdefault(task.sample_index, []).append(output)
    return {
        key: np.array([np.concatenate([output[key] for output in sample]) for sample in outputs_by_sample.values()])
        for key in outputs[0]
    }
