"""Preconditioned L-BFGS steps for a block of independent problems."""

import numpy as np

from nonresponse._linalg.algebra import compute_dot
from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._runtime.jit import jit_inline, jit_kernel, make_array_type

_MAX_PAIR_COUNT = 16
# The vectors that are kept of each iterate, or of the difference between two.
_COEFFICIENTS, _GRADIENT, _PRECONDITIONED = range(3)


class LbfgsState:
    """Each problem's `coefficients`, and its recent changes in them, in the gradient and in the preconditioned one."""

    def __init__(self, start: FloatArray, problem_count: int) -> None:
        self.coefficients = np.tile(start, (problem_count, 1))
        self._previous = np.full((problem_count, 3, len(start)), np.nan)
        self._pairs = np.empty((problem_count, _MAX_PAIR_COUNT, 3, len(start)))
        self._pair_counts = np.zeros(problem_count, np.int64)

    def take_steps(self, rows: IntArray, gradients: FloatArray, preconditioned: FloatArray) -> None:
        """Advance the problems `rows`, given their `gradients` and those times the approximate inverse Hessian."""
        _take_steps(rows, gradients, preconditioned, self.coefficients, self._previous, self._pairs, self._pair_counts)

    def forget_last_gradients(self) -> None:
        """Form no pair from the last gradients, since the next ones have another precision."""
        self._previous[:] = np.nan


@jit_inline
def _add_multiple(vector: FloatArray, multiplier: float, other: FloatArray) -> None:
    for index in range(len(vector)):
        vector[index] += multiplier * other[index]


@jit_kernel(
    make_array_type("int64"),
    *(make_array_type("float64", 2),) * 2,
    *(make_array_type("float64", dimensions, written=True) for dimensions in (2, 3, 4)),
    make_array_type("int64", written=True),
)
def _take_steps(
    rows: IntArray,
    gradients: FloatArray,
    preconditioned: FloatArray,
    coefficients: FloatArray,
    previous: FloatArray,
    pairs: FloatArray,
    pair_counts: IntArray,
) -> None:
    """Take full steps by the two-loop recursion. The preconditioner is linear, so it need not be applied again."""
    size = coefficients.shape[1]
    residual = np.empty(size)
    step = np.empty(size)
    change = np.empty((3, size))
    multipliers = np.empty(_MAX_PAIR_COUNT)
    curvatures = np.empty(_MAX_PAIR_COUNT)
    for index, row in enumerate(rows):
        for column in range(size):
            residual[column] = gradients[index, column]
            step[column] = preconditioned[index, column]
            for kind, value in enumerate((coefficients[row, column], residual[column], step[column])):
                change[kind, column] = value - previous[row, kind, column]
                previous[row, kind, column] = value
        if compute_dot(change[_COEFFICIENTS], change[_GRADIENT]) > 0:
            for kind in range(3):
                for column in range(size):
                    pairs[row, pair_counts[row] % _MAX_PAIR_COUNT, kind, column] = change[kind, column]
            pair_counts[row] += 1
        oldest = max(pair_counts[row] - _MAX_PAIR_COUNT, 0)
        for number in range(pair_counts[row] - 1, oldest - 1, -1):
            slot = number % _MAX_PAIR_COUNT
            pair = pairs[row, slot]
            curvatures[slot] = compute_dot(pair[_COEFFICIENTS], pair[_GRADIENT])
            multipliers[slot] = compute_dot(pair[_COEFFICIENTS], residual) / curvatures[slot]
            _add_multiple(residual, -multipliers[slot], pair[_GRADIENT])
            _add_multiple(step, -multipliers[slot], pair[_PRECONDITIONED])
        for number in range(oldest, pair_counts[row]):
            slot = number % _MAX_PAIR_COUNT
            pair = pairs[row, slot]
            correction = multipliers[slot] - compute_dot(pair[_GRADIENT], step) / curvatures[slot]
            _add_multiple(step, correction, pair[_COEFFICIENTS])
        _add_multiple(coefficients[row], -1.0, step)
