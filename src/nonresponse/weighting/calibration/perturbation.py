"""Perturb control totals that have standard errors, so that the replicates carry their variance."""

import zlib

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray, safe_divide
from nonresponse._runtime.messages import format_count, format_list
from nonresponse.findings import FindingCode, Findings
from nonresponse.weighting.calibration.controls import ControlTotals, StatedTotals
from nonresponse.weighting.calibration.problem import CalibrationProblem
from nonresponse.weighting.calibration.totals import PopulationTotals

# Eigenvalues of a Gram matrix, and singular values, below these shares of the largest are rounding error.
_EIGENVALUE_TOLERANCE = 1e-11
_SINGULAR_VALUE_TOLERANCE = 1e-7
_MAX_SCALING_STEP_COUNT = 200
_SCALING_TOLERANCE = 1e-9
# Published standard errors have two digits or one.
_MAX_RELATIVE_MISMATCH = 0.15
# A perturbed level keeps at least this share of its total.
_MIN_LEVEL_SHARE = 0.05
_MAX_FLOOR_STEP_COUNT = 1000


class TotalsPerturbation:
    """Draws the deviations of totals once, so that every calibration to the same totals gets the same ones.

    They must cancel in a difference between two such calibrations, such as a panel's change between waves.
    """

    def __init__(self) -> None:
        self._stated_deviations: dict[tuple[int, tuple[str, ...]], FloatArray] = {}

    def compute_deviations(
        self,
        totals: PopulationTotals,
        controls: ControlTotals,
        problem: CalibrationProblem,
        scales: FloatArray,
        seed: int,
        findings: Findings,
    ) -> FloatArray:
        """Return what each replicate, with its coefficient in `scales`, adds to the target totals of `problem`."""
        stated = controls.list_stated_totals(problem.target_totals)
        gram = problem.matrix.compute_gram(problem.weights / problem.weights.sum())
        checksum = zlib.crc32(b"".join(item.values.astype("<f8").tobytes() for item in totals.all_margins))
        key = (checksum, tuple(stated.names))
        if key in self._stated_deviations:
            return _match_stated_deviations(gram, stated, self._stated_deviations[key])
        deviations = _draw_deviations(
            problem, gram, stated, scales, np.random.default_rng([seed, 31, checksum]), findings
        )
        self._stated_deviations[key] = deviations @ stated.gradients.T
        return deviations


def _match_stated_deviations(gram: FloatArray, stated: StatedTotals, stated_deviations: FloatArray) -> FloatArray:
    """Return the smallest deviations of the columns' totals that move the stated totals by `stated_deviations`."""
    basis = _compute_gram_root(gram)
    directions = stated.gradients @ basis
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    scores = np.linalg.lstsq(
        safe_divide(directions, lengths, 0.0), safe_divide(stated_deviations.T, lengths, 0.0), _SINGULAR_VALUE_TOLERANCE
    )[0]
    return np.asarray((basis @ scores).T)


def _compute_gram_root(gram: FloatArray) -> FloatArray:
    """Return B of full column rank with B B' = `gram`."""
    norms = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1.0))
    eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(norms, norms))
    is_kept = eigenvalues > _EIGENVALUE_TOLERANCE * eigenvalues[-1]
    return np.asarray(norms[:, None] * eigenvectors[:, is_kept] * np.sqrt(eigenvalues[is_kept]))


def _draw_deviations(
    problem: CalibrationProblem,
    gram: FloatArray,
    stated: StatedTotals,
    scales: FloatArray,
    rng: np.random.Generator,
    findings: Findings,
) -> FloatArray:
    loadings = compute_loadings(gram, stated)
    _report_mismatches(stated, loadings, findings)
    deviations = draw_scores(scales, loadings.shape[1], rng) @ loadings.T
    is_count = problem.is_level | (np.arange(len(loadings)) == 0)
    min_deviations = np.where(is_count, (_MIN_LEVEL_SHARE - 1) * problem.target_totals, -np.inf)
    rows = np.flatnonzero((deviations < min_deviations).any(axis=1))
    if len(rows):
        deviations[rows] = _raise_to_floors(deviations[rows], min_deviations, loadings @ loadings.T)
        findings.add_note(
            FindingCode.PERTURBED_TOTALS_FLOORED,
            f"In {len(rows):,} of {format_count(len(scales), 'replicate')}, a perturbed level of --totals was held at "
            f"{_MIN_LEVEL_SHARE:.0%} of its total, which lowers its variance. Join levels with large standard errors.",
        )
    return deviations


def compute_loadings(gram: FloatArray, stated: StatedTotals) -> FloatArray:
    """Return L such that the totals' covariance is L L'.

    It starts as that of a sample of cases with the second moments `gram`. Its columns then stay in the span of `gram`,
    so that totals which overlap remain consistent. It is conditioned on the exact totals, and scaled to the others'
    standard errors.
    """
    basis = _compute_gram_root(gram)
    directions = stated.gradients @ basis
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    is_exact = stated.errors == 0
    if is_exact.any():
        _, values, vectors = np.linalg.svd(safe_divide(directions, lengths, 0.0)[is_exact])
        null_space = vectors[np.count_nonzero(values > _SINGULAR_VALUE_TOLERANCE) :].T
        basis = basis @ null_space
        directions = directions @ null_space
    can_vary = ~is_exact & (np.linalg.norm(directions, axis=1) > _SINGULAR_VALUE_TOLERANCE * lengths[:, 0])
    if not can_vary.any():
        return np.zeros((len(gram), 0))

    # In units of each total's standard error, its row of loadings must have length 1.
    left, values, right = np.linalg.svd(directions[can_vary] / stated.errors[can_vary, None])
    rank = np.count_nonzero(values > _SINGULAR_VALUE_TOLERANCE * values[0])
    span, constraints = left[:, :rank], left[:, rank:]
    rows = span * values[:rank]
    for _ in range(_MAX_SCALING_STEP_COUNT):
        previous_rows = rows
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        rows -= constraints @ (constraints.T @ rows)
        if np.abs(rows - previous_rows).max() < _SCALING_TOLERANCE:
            break
    return np.asarray(basis @ (right[:rank].T / values[:rank]) @ (span.T @ rows))


def draw_scores(scales: FloatArray, dimension: int, rng: np.random.Generator) -> FloatArray:
    """Return random Z with Z' diag(`scales`) Z = I: exactly if there are enough replicates, and else on average."""
    scores = rng.standard_normal((len(scales), dimension))
    effective_count = scales.sum() ** 2 / (scales @ scales)
    if dimension > effective_count - 1 + 1e-9:
        return np.asarray(scores / np.sqrt(scales @ scores**2))
    scores -= np.average(scores, axis=0, weights=scales)
    roots = np.sqrt(scales)[:, None]
    left, _, right = np.linalg.svd(roots * scores, full_matrices=False)
    return safe_divide(left @ right, roots, 0.0)


def apply_deviations(
    controls: ControlTotals, target_totals: FloatArray, is_empty: BoolArray, deviations: FloatArray
) -> FloatArray:
    """Return one replicate's perturbed totals. An empty level's deviation goes to the others, as its total did."""
    perturbed = target_totals + np.where(is_empty, 0.0, deviations)
    for span, _ in controls.categorical_controls:
        if is_empty[span].any() and perturbed[span].any():
            perturbed[span] *= (target_totals + deviations)[span].sum() / perturbed[span].sum()
    return perturbed


def _raise_to_floors(deviations: FloatArray, floors: FloatArray, covariance: FloatArray) -> FloatArray:
    """Move each row along columns of `covariance`, which keeps its totals consistent, until none is below `floors`."""
    rows = np.arange(len(deviations))
    for _ in range(_MAX_FLOOR_STEP_COUNT):
        shortfalls = floors - deviations
        columns = shortfalls.argmax(axis=1)
        steps = np.where(shortfalls[rows, columns] > 1e-6 * np.abs(floors[columns]), shortfalls[rows, columns], 0.0)
        if not steps.any():
            break
        deviations = deviations + safe_divide(steps, covariance[columns, columns], 0.0)[:, None] * covariance[columns]
    return deviations


def _report_mismatches(stated: StatedTotals, loadings: FloatArray, findings: Findings) -> None:
    ratios = safe_divide(np.linalg.norm(stated.gradients @ loadings, axis=1), stated.errors, 1.0)
    mismatches = np.flatnonzero(np.abs(ratios - 1) > _MAX_RELATIVE_MISMATCH)
    if len(mismatches):
        descriptions = format_list(f"{stated.names[index]} ({ratios[index]:.2f} times)" for index in mismatches)
        findings.add_warning(
            FindingCode.TOTALS_SE_INCONSISTENT,
            "The standard errors in --totals cannot all hold, since levels must add up and a total without one is "
            f"exact. The replicates have another for {descriptions}. Check them. If the population's size is an "
            "estimate too, add a row 'Total' with its standard error.",
        )
