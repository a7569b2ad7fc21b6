"""One backfitting sweep: a Metropolis-Hastings move for each tree, then new values for its leaves.

Node k has the children 2k and 2k + 1, and a case's label is the index of its leaf, in one byte. Every pass over the
cases is then a branch-free masked sum or addition, which vectorizes. A prunable node is one whose children are both
leaves. Split rules have the same prior at every node, so a leaf may be empty.
"""

from math import exp, log, sqrt
from typing import Any

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, int64, uint8, uint64
from numpy.random import Generator
from numpy.typing import NDArray

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._runtime.jit import jit_inline, jit_kernel, make_array_type
from nonresponse.models.trees.bart.latent import Float32Array
from nonresponse.models.trees.tree import CodeArray, WordArray

LabelArray = NDArray[np.uint8]

MAX_NODE_COUNT = 256
ROOT = 1
LEAF = -1
MISSING_VALUE_TEXT = -2
GROW, PRUNE, CHANGE, ADJUST = range(4)
# The probability of GROW (and of PRUNE), and of CHANGE, which redraws a rule. The other moves are ADJUST.
GROW_PROBABILITY = 0.3
CHANGE_PROBABILITY = 0.2
# For a numeric column with missing values, the prior probability of the rule that separates only those.
MISSING_SPLIT_PROBABILITY = 0.25
MAX_SHIFT = 6
MAX_METROPOLIS_LEVELS = 6
ZERO = uint64(0)
ONE = uint64(1)
WORD_SHIFT = uint64(6)
BIT_INDEX_MASK = uint64(63)


@jit_inline
def _draw_index(rng: Generator, count: int) -> int:
    return int(rng.random() * count)


@jit_inline
def _get_bit(rule: WordArray, code: Any) -> Any:
    return (rule[uint64(code) >> WORD_SHIFT] >> (uint64(code) & BIT_INDEX_MASK)) & ONE


@jit_inline
def _make_threshold_rule(cut: Any, missing_goes_left: Any) -> Any:
    return ((uint64(2) << uint64(cut)) - uint64(2)) | uint64(missing_goes_left)


@jit_inline
def _draw_subset(rng: Generator, probabilities: FloatArray, code_count: int, rule: WordArray) -> bool:
    """Send each level left with its entry in `probabilities`, and return whether both children have a level."""
    rule[:] = ZERO
    left_count = 0
    for level in range(code_count):
        if rng.random() < probabilities[level]:
            rule[level >> 6] |= ONE << uint64(level & 63)
            left_count += 1
    return 0 < left_count < code_count


@jit_inline
def _draw_rule(
    rng: Generator,
    code_count: int,
    is_ordered: bool,
    has_missing: bool,
    prior_probabilities: FloatArray,
    rule: WordArray,
) -> None:
    """Draw `rule` from its prior."""
    if not is_ordered:
        while not _draw_subset(rng, prior_probabilities, code_count, rule):
            pass
    elif has_missing and (code_count == 2 or rng.random() < MISSING_SPLIT_PROBABILITY):
        rule[0] = ONE
    else:
        rule[0] = _make_threshold_rule(1 + _draw_index(rng, code_count - 2), rng.random() < 0.5)


@jit_inline
def _shift_cut(rng: Generator, code_count: int, old_rule: Any, rule: WordArray) -> bool:
    """Set `rule` to `old_rule` with a random shift of its threshold, and return whether that is valid."""
    cut = int64(trailing_zeros(~(old_rule >> ONE)))
    new_cut = cut + (1 + _draw_index(rng, MAX_SHIFT)) * (1 if rng.random() < 0.5 else -1)
    if cut == 0 or not 1 <= new_cut <= code_count - 2:
        return False
    rule[0] = _make_threshold_rule(new_cut, old_rule & ONE)
    return True


@jit_inline
def _compute_level_probabilities(
    codes: CodeArray,
    labels: LabelArray,
    node: int,
    values: FloatArray,
    linear_predictor: Float32Array,
    weights: Float32Array,
    weighted_latent: Float32Array,
    out: FloatArray,
) -> None:
    """Set `out` to each level's probability of being in the left leaf of `node`, given both leaves' values."""
    left_value = values[2 * node]
    right_value = values[2 * node + 1]
    out[:] = 0.0
    for case in range(uint64(len(labels))):
        other_trees_sum = linear_predictor[case] - values[labels[case]]
        gain = weighted_latent[case] - weights[case] * (other_trees_sum + (left_value + right_value) / 2)
        out[codes[case]] += gain * (labels[case] >> 1 == node)
    for level in range(len(out)):
        out[level] = 1 / (1 + exp((right_value - left_value) * out[level]))


@jit_inline
def _relabel_cases(
    codes: CodeArray, rule: WordArray, code_count: int, labels: LabelArray, node: int, is_leaf: bool, out: LabelArray
) -> None:
    """Set `out` to the labels that the cases would have with `rule` at `node`, a leaf or a prunable node."""
    first, second = (uint8(node), uint8(node)) if is_leaf else (uint8(2 * node), uint8(2 * node + 1))
    right = uint8(2 * node + 1)
    word = rule[0]
    if code_count <= 64:
        for case in range(uint64(len(labels))):
            label = labels[case]
            child = uint8(right - uint8((word >> uint64(codes[case])) & ONE))
            out[case] = child if (label == first) | (label == second) else label
    else:
        for case in range(uint64(len(labels))):
            label = labels[case]
            child = uint8(right - uint8(_get_bit(rule, codes[case])))
            out[case] = child if (label == first) | (label == second) else label


@jit_inline
def _sum_leaf(labels: LabelArray, leaf: int, residuals: Float32Array, weights: Float32Array) -> tuple[float, float]:
    """Return the sums of `weights` and of `residuals` in `leaf`."""
    weight_sum = residual_sum = float32(0)
    leaf_label = uint8(leaf)
    for case in range(uint64(len(labels))):
        is_in_leaf = float32(labels[case] == leaf_label)
        weight_sum += is_in_leaf * weights[case]
        residual_sum += is_in_leaf * residuals[case]
    return np.float64(weight_sum), np.float64(residual_sum)


@jit_inline
def _add_leaf_values(
    labels: LabelArray, first: int, second: int, values: FloatArray, sign: float, linear_predictor: Float32Array
) -> None:
    """Add `sign` times the values of the leaves `first` and `second` to `linear_predictor`, in one pass."""
    first_label = uint8(first)
    second_label = uint8(second)
    first_value = float32(sign * values[first])
    second_value = float32(sign * values[second])
    for case in range(uint64(len(labels))):
        label = labels[case]
        linear_predictor[case] += (first_value if label == first_label else float32(0)) + (
            second_value if label == second_label else float32(0)
        )


@jit_inline
def _compute_log_evidence(weight_sum: float, residual_sum: float, precision: float) -> float:
    """Return a leaf's log-likelihood with its value integrated out."""
    return (residual_sum * residual_sum / (weight_sum + precision) - log(1 + weight_sum / precision)) / 2


@jit_inline
def _list_nodes(
    column: NDArray[np.int32], nodes: IntArray, leaves: IntArray, prunable_nodes: IntArray
) -> tuple[int, int]:
    """Fill `nodes`, `leaves` and `prunable_nodes` breadth first, and return the counts of the last two."""
    nodes[0] = ROOT
    visited_count = 0
    node_count = 1
    leaf_count = 0
    prunable_count = 0
    while visited_count < node_count:
        node = nodes[visited_count]
        visited_count += 1
        if column[node] == LEAF:
            leaves[leaf_count] = node
            leaf_count += 1
        else:
            nodes[node_count] = 2 * node
            nodes[node_count + 1] = 2 * node + 1
            node_count += 2
            prunable_nodes[prunable_count] = node
            prunable_count += column[2 * node] == LEAF and column[2 * node + 1] == LEAF
    # Node 0 does not exist and has the value 0, so it completes a last pair of leaves.
    leaves[leaf_count] = 0
    return leaf_count, prunable_count


@jit_inline
def _compute_log_growth_odds(
    node: int, old_leaf_count: int, new_prunable_count: int, log_split_odds: FloatArray
) -> float:
    """Return the log of the prior ratio times the proposal ratio for splitting the leaf `node`."""
    return float(
        log_split_odds[node] + log(old_leaf_count / new_prunable_count * (GROW_PROBABILITY if node == ROOT else 1.0))
    )


@jit_kernel(
    numba.typeof(np.random.default_rng(0)),
    make_array_type("uint16", 2),
    make_array_type("int64"),
    make_array_type("boolean"),
    make_array_type("boolean"),
    make_array_type("int64"),
    make_array_type("float64"),
    "float64",
    make_array_type("float32"),
    make_array_type("float32"),
    make_array_type("float32", written=True),
    make_array_type("uint8", 2, written=True),
    make_array_type("int32", 2, written=True),
    make_array_type("uint64", 3, written=True),
    make_array_type("float64", 2, written=True),
)
def run_sweep(
    rng: Generator,
    codes: CodeArray,
    code_counts: IntArray,
    is_ordered: BoolArray,
    has_missing: BoolArray,
    splittable_columns: IntArray,
    log_split_odds: FloatArray,
    precision: float,
    weights: Float32Array,
    weighted_latent: Float32Array,
    linear_predictor: Float32Array,
    all_labels: LabelArray,
    columns: NDArray[np.int32],
    rules: WordArray,
    all_values: FloatArray,
) -> None:
    """Update the trees and `linear_predictor` in place.

    `log_split_odds` is the log of the prior ratio for splitting each node, and `precision` is the prior precision of
    a leaf value.
    """
    nodes = np.empty(MAX_NODE_COUNT, np.int64)
    leaves = np.empty(MAX_NODE_COUNT, np.int64)
    prunable_nodes = np.empty(MAX_NODE_COUNT, np.int64)
    weight_sum = np.empty(MAX_NODE_COUNT)
    residual_sum = np.empty(MAX_NODE_COUNT)
    residuals = np.empty_like(linear_predictor)
    proposed_labels = np.empty(len(linear_predictor), np.uint8)
    rule = np.zeros(rules.shape[2], np.uint64)
    prior_probabilities = np.full(code_counts.max(), 0.5)
    probabilities = np.empty(code_counts.max())
    for tree in range(len(columns)):
        labels = all_labels[tree]
        column = columns[tree]
        values = all_values[tree]
        leaf_count, prunable_count = _list_nodes(column, nodes, leaves, prunable_nodes)
        uniform = rng.random() if leaf_count > 1 else 0.0
        move = (
            int(uniform >= GROW_PROBABILITY)
            + int(uniform >= 2 * GROW_PROBABILITY)
            + int(uniform >= 2 * GROW_PROBABILITY + CHANGE_PROBABILITY)
        )
        node = (
            leaves[_draw_index(rng, leaf_count)] if move == GROW else prunable_nodes[_draw_index(rng, prunable_count)]
        )
        left = 2 * node
        right = 2 * node + 1
        variable = int64(column[node])

        is_valid_move = len(splittable_columns) > 0 and right < MAX_NODE_COUNT
        is_gibbs_step = False
        if is_valid_move and move != PRUNE:
            if move == ADJUST and is_ordered[variable]:
                is_valid_move = _shift_cut(rng, code_counts[variable], rules[tree, node, 0], rule)
            elif move == ADJUST and code_counts[variable] > MAX_METROPOLIS_LEVELS:
                # A Gibbs step, because proposals from the prior rarely find a good subset of many levels.
                _compute_level_probabilities(
                    codes[variable],
                    labels,
                    node,
                    values,
                    linear_predictor,
                    weights,
                    weighted_latent,
                    probabilities[: code_counts[variable]],
                )
                is_valid_move = is_gibbs_step = _draw_subset(rng, probabilities, code_counts[variable], rule)
            else:
                variable = variable if move == ADJUST else splittable_columns[_draw_index(rng, len(splittable_columns))]
                _draw_rule(
                    rng, code_counts[variable], is_ordered[variable], has_missing[variable], prior_probabilities, rule
                )

        for index in range(0, leaf_count, 2):
            _add_leaf_values(labels, leaves[index], leaves[index + 1], values, -1.0, linear_predictor)
        for case in range(uint64(len(linear_predictor))):
            residuals[case] = weighted_latent[case] - weights[case] * linear_predictor[case]
        for index in range(leaf_count):
            leaf = leaves[index]
            weight_sum[leaf], residual_sum[leaf] = _sum_leaf(labels, leaf, residuals, weights)

        if is_valid_move:
            if move == GROW:
                old_log_density = _compute_log_evidence(weight_sum[node], residual_sum[node], precision)
            else:
                weight_sum[node] = weight_sum[left] + weight_sum[right]
                residual_sum[node] = residual_sum[left] + residual_sum[right]
                old_log_density = _compute_log_evidence(weight_sum[left], residual_sum[left], precision)
                old_log_density += _compute_log_evidence(weight_sum[right], residual_sum[right], precision)
            if move == PRUNE:
                new_log_density = _compute_log_evidence(weight_sum[node], residual_sum[node], precision)
                log_growth_odds = _compute_log_growth_odds(node, leaf_count - 1, prunable_count, log_split_odds)
                if log(rng.random()) < new_log_density - old_log_density - log_growth_odds:
                    column[node] = LEAF
                    column[left] = MISSING_VALUE_TEXT
                    column[right] = MISSING_VALUE_TEXT
                    for case in range(uint64(len(labels))):
                        labels[case] = uint8(node) if uint8(labels[case] >> 1) == uint8(node) else labels[case]
            else:
                _relabel_cases(
                    codes[variable], rule, code_counts[variable], labels, node, move == GROW, proposed_labels
                )
                left_weight, left_residual = _sum_leaf(proposed_labels, left, residuals, weights)
                right_weight = max(weight_sum[node] - left_weight, 0.0)
                right_residual = residual_sum[node] - left_residual
                new_log_density = _compute_log_evidence(left_weight, left_residual, precision)
                new_log_density += _compute_log_evidence(right_weight, right_residual, precision)
                if move == GROW:
                    new_prunable_count = prunable_count + int(column[node ^ 1] != LEAF)
                    new_log_density += _compute_log_growth_odds(node, leaf_count, new_prunable_count, log_split_odds)
                if is_gibbs_step or log(rng.random()) < new_log_density - old_log_density:
                    column[node] = variable
                    column[left] = LEAF
                    column[right] = LEAF
                    weight_sum[left] = left_weight
                    residual_sum[left] = left_residual
                    weight_sum[right] = right_weight
                    residual_sum[right] = right_residual
                    for word in range(len(rule)):
                        rules[tree, node, word] = rule[word]
                    for case in range(uint64(len(labels))):
                        labels[case] = proposed_labels[case]

        leaf_count, _ = _list_nodes(column, nodes, leaves, prunable_nodes)
        for index in range(leaf_count):
            leaf = leaves[index]
            posterior_precision = weight_sum[leaf] + precision
            values[leaf] = residual_sum[leaf] / posterior_precision + rng.standard_normal() / sqrt(posterior_precision)
        for index in range(0, leaf_count, 2):
            _add_leaf_values(labels, leaves[index], leaves[index + 1], values, 1.0, linear_predictor)
