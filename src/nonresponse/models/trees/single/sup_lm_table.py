"""Generates sup_lm_table.json: `python -m nonresponse.models.trees.single.sup_lm_table`.

Under the null hypothesis the supLM statistic is the maximum of |B(t)|² / (t (1 - t)) over trim <= t <= 1 - trim, where
B is a Brownian bridge with a dimension per parameter. In the time logit(t) / 2, B(t) / sqrt(t (1 - t)) is a stationary
Ornstein-Uhlenbeck process, so the p-value is the probability that its radius reaches a constant boundary.

The table holds the ratio of that p-value to the chi-square tail, which varies slowly enough to interpolate.
"""

import json
from pathlib import Path

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.special import chdtr, chdtrc, chdtri, gammaln

PARAMETER_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 14, 20, 30, 50, 80, 140, 260, 500)
TRIMS = (0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.43, 0.45, 0.47, 0.48, 0.49, 0.5)
# A tail score is sqrt(-log(chi-square tail)). Beyond the last, rounding error shows in the smallest eigenvalue.
TAIL_SCORES = tuple(step / 5 for step in range(23))
# The bridge is observed at this many points. R's p-values fit this grid, and not the continuous limit.
GRID_POINT_COUNT = 1000
# -zeta(1/2) / sqrt(2 pi): a Gaussian random walk's mean overshoot of a boundary, in standard deviations of a step.
_MEAN_OVERSHOOT = 0.5826
_CELL_COUNT = 400
# The radius has a standard deviation below 0.71, so it has no mass this far below sqrt(parameter_count).
_RADIUS_MARGIN = 5.0


def solve_crossing_probability(statistic: float, parameter_count: int, trim: float) -> float:
    """Return the supLM p-value, from a finite-volume solution of the radius's diffusion with an absorbing boundary."""
    # A maximum over a grid misses crossings between its points, as if the boundary were one overshoot further out.
    times = np.linspace(trim, 1 - trim, 101)
    step_variances = 1 / (GRID_POINT_COUNT * times * (1 - times))
    boundary = np.sqrt(statistic) + _MEAN_OVERSHOOT * np.average(np.sqrt(step_variances), weights=step_variances)

    min_radius = max(np.sqrt(parameter_count) - _RADIUS_MARGIN, 0.0)
    edges, cell_width = np.linspace(min_radius, boundary, _CELL_COUNT + 1, retstep=True)
    masses = np.diff(chdtr(parameter_count, edges**2))
    shape = parameter_count / 2
    upper_edges = edges[1:]
    log_densities = (
        (2 * shape - 1) * np.log(upper_edges) - upper_edges**2 / 2 - (shape - 1) * np.log(2) - gammaln(shape)
    )
    # Nothing flows through the lowest edge, and the absorbing boundary is half a cell from the last cell's centre.
    conductances = np.append(0.0, np.exp(log_densities) / cell_width)
    conductances[-1] *= 2

    diagonal = (conductances[:-1] + conductances[1:]) / masses
    off_diagonal = -conductances[1:-1] / np.sqrt(masses[:-1] * masses[1:])
    decay_rates, modes = eigh_tridiagonal(diagonal, off_diagonal)
    mode_masses = (np.sqrt(masses) @ modes) ** 2
    duration = np.log((1 - trim) / trim)
    absorbed_mass = mode_masses @ -np.expm1(-decay_rates * duration)
    return float(chdtrc(parameter_count, boundary**2) + absorbed_mass)


def compute_tail_ratio(parameter_count: int, trim: float, tail_score: float) -> float:
    """Return one entry of the table."""
    # With a trim of one half there is one point, whose statistic is chi-square.
    if trim == 0.5 or tail_score == 0:
        return 1.0
    tail = np.exp(-(tail_score**2))
    statistic = float(chdtri(parameter_count, tail))
    return float(solve_crossing_probability(statistic, parameter_count, trim) / tail)


def write_table(path: Path) -> None:
    ratios = [
        [[round(compute_tail_ratio(count, trim, score), 3) for score in TAIL_SCORES] for trim in TRIMS]
        for count in PARAMETER_COUNTS
    ]
    table = {"parameter_counts": PARAMETER_COUNTS, "trims": TRIMS, "tail_scores": TAIL_SCORES, "ratios": ratios}
    path.write_text(json.dumps(table, separators=(",", ":")).replace("],", "],\n") + "\n", encoding="utf-8")


if __name__ == "__main__":
    write_table(Path(__file__).with_suffix(".json"))
