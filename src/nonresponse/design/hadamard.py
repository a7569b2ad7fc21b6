"""Hadamard matrices, by Paley's two constructions for primes and by doubling."""

from math import isqrt

import numpy as np
from numpy.typing import NDArray

type SignMatrix = NDArray[np.int8]

_ORDER_TWO = np.array([[1, 1], [1, -1]], np.int8)


def find_hadamard_order(min_order: int, max_order: int) -> int:
    """Return the smallest order from `min_order` on that can be built, or else the largest up to `max_order`."""
    orders: list[int] = [*range(max(min_order, 4), max_order + 1), *range(max_order, 3, -1)]
    return next(order for order in orders if _is_constructible(order))


def build_hadamard_matrix(order: int) -> SignMatrix:
    """Return a square matrix of 1 and -1 with orthogonal columns, of which the first is all 1."""
    if _is_paley_prime(order - 1, remainder=3):
        matrix = _build_conference_matrix(order - 1) + np.eye(order, dtype=np.int8)
    elif _is_paley_prime(order // 2 - 1, remainder=1):
        diagonal = np.kron(np.eye(order // 2, dtype=np.int8), np.array([[1, -1], [-1, -1]], np.int8))
        matrix = np.kron(_build_conference_matrix(order // 2 - 1), _ORDER_TWO) + diagonal
    else:
        matrix = np.kron(_ORDER_TWO, build_hadamard_matrix(order // 2))
    return np.asarray(matrix * matrix[:, :1], np.int8)


def _is_constructible(order: int) -> bool:
    if order % 4:
        return False
    is_paley_order = _is_paley_prime(order - 1, remainder=3) or _is_paley_prime(order // 2 - 1, remainder=1)
    return is_paley_order or _is_constructible(order // 2)


def _is_paley_prime(number: int, *, remainder: int) -> bool:
    """Return whether `number` is a prime that leaves `remainder` when divided by 4."""
    return number > 2 and number % 4 == remainder and all(number % factor for factor in range(2, isqrt(number) + 1))


def _build_conference_matrix(prime: int) -> SignMatrix:
    """Return the circulant matrix of the quadratic character modulo `prime`, with a border."""
    character = np.full(prime, -1, np.int8)
    character[np.arange(prime) ** 2 % prime] = 1
    character[0] = 0
    matrix = np.zeros((prime + 1, prime + 1), np.int8)
    matrix[0, 1:] = 1
    matrix[1:, 0] = character[-1]
    for row in range(prime):
        matrix[row + 1, 1:] = np.roll(character, row)
    return matrix
