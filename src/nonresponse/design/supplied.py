"""Replicate weights that the user already has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse._runtime.messages import format_count
from nonresponse.design.psu_inference import find_jackknife_psus, infer_psu_layout
from nonresponse.design.psu_layout import PsuLayout
from nonresponse.design.replicate_columns import check_copied_columns, check_outlying_columns
from nonresponse.design.replicate_scheme import ReplicateScheme, limit_df
from nonresponse.design.supplied_scales import infer_fay_coefficient, infer_jackknife_scales
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings

_MAX_INSPECTED_CASE_COUNT = 50_000
# With the right scale, a case's factors have a variance of 1. A finite population correction lowers it, and
# calibration raises it.
_MIN_FACTOR_VARIANCE, _MAX_FACTOR_VARIANCE = 0.85, 1.5
_MAX_MEAN_BOOTSTRAP_VARIANCE = 0.55


@dataclass(frozen=True)
class SuppliedReplicateSpec:
    """The settings of supplied replicates. `design_df`, `layout` and `strata` come from design columns, if any."""

    names: Sequence[str]
    kind: str
    fay: float | None = None
    scales: Sequence[float] = ()
    df: int | None = None
    design_df: int | None = None
    layout: PsuLayout | None = None
    strata: IntArray | None = None


class SuppliedReplicates(ReplicateScheme):
    """Replicates from columns of the input.

    `columns` has a row for each replicate, of weights or of factors of `base_weights`. It is modified in place.
    """

    def __init__(
        self, columns: FloatArray, base_weights: FloatArray, spec: SuppliedReplicateSpec, findings: Findings
    ) -> None:
        self.kind = spec.kind
        self.factors = columns
        are_weights = _are_weights(columns, base_weights, self.kind)
        if are_weights:
            np.divide(columns, base_weights, out=columns, where=base_weights > 0)
        columns[:, base_weights == 0] = 1
        cases = np.flatnonzero(base_weights > 0)
        cases = cases[:: len(cases) // _MAX_INSPECTED_CASE_COUNT + 1]
        check_outlying_columns(spec.names, columns[:, cases])
        deviations = columns[:, cases] - 1
        is_moved = np.square(deviations).sum(axis=0) > 1e-8
        if not is_moved.any():
            raise InputError("The --replicate-weights all equal the base weight, so they show no variance.")
        deviations = deviations[:, is_moved]

        if self.kind == "fay":
            self.fay = infer_fay_coefficient(deviations + 1) if spec.fay is None else spec.fay
        self.scales = self._choose_scales(spec, base_weights)
        factor_variance = float(np.mean(self.scales @ np.square(deviations)))
        is_integer = np.allclose(deviations, deviations.round(), atol=0.01)
        if self.kind == "bootstrap" and not spec.scales and 0.4 < factor_variance < 0.95 and is_integer:
            self.scales /= factor_variance
            factor_variance = 1.0
            findings.add_note(
                FindingCode.SUPPLIED_BOOTSTRAP_RESCALED,
                "The bootstrap seems to draw n of n PSUs and not n - 1, so its scale was raised to make up.",
            )
        self._check_factor_variance(factor_variance, bool(spec.scales), findings)
        if not spec.scales:
            check_copied_columns(spec.names, deviations + 1, self.kind)
        self._restore_response_variance(has_correction=factor_variance < _MIN_FACTOR_VARIANCE)

        self.df = limit_df(spec.df or self._choose_df(spec, deviations), self.kind, len(self))
        self.layout = spec.layout or self._infer_layout()
        self._report_interpretation(are_weights, findings)

    def draw_factors(self, replicate_index: int, rng: np.random.Generator) -> FloatArray:
        return np.asarray(self.factors[replicate_index])

    def _choose_scales(self, spec: SuppliedReplicateSpec, base_weights: FloatArray) -> FloatArray:
        replicate_count = len(self.factors)
        if len(spec.scales) not in (0, 1, replicate_count):
            raise InputError(
                f"--replicate-scale has {len(spec.scales)} values. Give one, or one for each of {replicate_count}."
            )
        if spec.scales:
            return np.broadcast_to(np.array(spec.scales), replicate_count).copy()
        if self.kind == "jackknife":
            return infer_jackknife_scales(self.factors, base_weights, spec.strata)
        return np.full(replicate_count, (4 if self.kind == "sdr" else 1 / (1 - (self.fay or 0)) ** 2) / replicate_count)

    def _check_factor_variance(self, variance: float, is_scale_declared: bool, findings: Findings) -> None:
        if _MIN_FACTOR_VARIANCE < variance < _MAX_FACTOR_VARIANCE:
            return
        fitting_scale = float(self.scales.mean()) / variance
        advice = "Check --variance and --fay against the survey's documentation."
        if self.kind == "bootstrap" and variance < _MAX_MEAN_BOOTSTRAP_VARIANCE:
            draw_count = _estimate_draw_count(variance / self.variance_scale_sum)
            fitting_scale = draw_count / len(self)
            advice += f" They fit a mean bootstrap, in which each replicate averages {draw_count} draws"
            advice += ", or a bootstrap of 2 from 2 PSUs." if draw_count == 2 else "."
        if variance < 1 and not is_scale_declared:
            advice += (
                " A finite population correction in the weights also lowers the variance, and then the scale stays "
                f"{self.scales.mean():.12g}."
            )
        message = (
            f"As {self.kind} replicates, the --replicate-weights give {variance:.2g} times the variance that sampling "
            f"with replacement has. {advice} The scale that fits sampling with replacement is "
            f"--replicate-scale {fitting_scale:.3g}."
        )
        if not is_scale_declared:
            raise InputError(f"{message} If the documentation states a scale, give that.")
        findings.add_warning(FindingCode.SUPPLIED_SCALE_IMPLAUSIBLE, message)

    def _restore_response_variance(self, has_correction: bool) -> None:
        """Redraw response for the share of a case's variance that a finite population correction has removed."""
        variances = np.zeros(self.factors.shape[1])
        for scale, factors in zip(self.scales, self.factors, strict=True):
            variances += scale * np.square(factors - 1)
        is_corrected = has_correction | (variances < 1e-8)
        # Every replicate redraws, and the scales multiply what it adds by their sum.
        self.fpc_variance_share = np.where(is_corrected, np.maximum(1 - variances, 0), 0) / self.variance_scale_sum
        self.mean_square = 1 + variances / self.variance_scale_sum

    @property
    def _is_unstratified_jackknife(self) -> bool:
        return self.kind == "jackknife" and bool(np.allclose(self.scales, 1 - 1 / len(self), rtol=0.1 / len(self)))

    def _choose_df(self, spec: SuppliedReplicateSpec, deviations: FloatArray) -> int:
        if spec.design_df is None:
            return self._infer_df(deviations)
        if spec.strata is None:
            # The replicates may reflect strata that were not named.
            return min(spec.design_df, self._infer_df(deviations))
        return spec.design_df

    def _infer_df(self, deviations: FloatArray) -> int:
        if self._is_unstratified_jackknife:
            return len(self) - 1
        rank = int(np.linalg.matrix_rank(deviations @ deviations.T, hermitian=True, rtol=1e-7))
        return min(rank, round(self.variance_scale_sum) if self.kind == "jackknife" else len(self) - 1)

    def _infer_layout(self) -> PsuLayout:
        if self._is_unstratified_jackknife:
            return PsuLayout.from_psus(find_jackknife_psus(self.factors))
        return infer_psu_layout(self.factors, self.kind)

    def _report_interpretation(self, are_weights: bool, findings: Findings) -> None:
        scale_range = " to ".join(dict.fromkeys(f"{scale:.4g}" for scale in (self.scales.min(), self.scales.max())))
        reading = "weights" if are_weights else "multipliers of the base weight"
        if self.fay:
            reading += f", with a Fay coefficient of {self.fay:g}"
        findings.add_note(
            FindingCode.SUPPLIED_REPLICATES_READ,
            f"The {len(self):,} {self.kind} replicates were read as {reading}. The variance has the scale "
            f"{scale_range} and {format_count(self.df, 'degree')} of freedom. --replicate-scale and --df change those.",
        )


def _estimate_draw_count(mean_square_deviation: float) -> int:
    """Return the number of draws that each replicate of a mean bootstrap averages."""
    # Averaging C draws divides the factors' variance by C. Surveys choose a multiple of 5, if over 10.
    estimate = 1 / mean_square_deviation
    nearest_multiple = 5 * round(estimate / 5)
    return nearest_multiple if abs(nearest_multiple - estimate) < 0.06 * estimate else round(estimate)


def _are_weights(columns: FloatArray, base_weights: FloatArray, kind: str) -> bool:
    """Return whether `columns` hold weights rather than factors."""
    # Over the replicates, a case's weights average its base weight, and its factors average 1.
    noise = 1.3 / len(columns) ** 0.5 if kind == "bootstrap" else 0.0
    # Columns on another scale than the rest, such as flags, are refused by name later.
    column_means = columns.mean(axis=1)
    is_typical = np.abs(column_means - np.median(column_means)) <= 0.6 * np.median(column_means)
    means = (is_typical @ columns / np.maximum(is_typical.sum(), 1))[base_weights > 0]
    ratios = (means / base_weights[base_weights > 0], means)
    error_as_weights, error_as_factors = (np.median(np.abs(ratio - 1)) for ratio in ratios)
    mean_ratio = ratios[int(error_as_weights > error_as_factors)].mean()
    if min(error_as_weights, error_as_factors) > 0.07 + noise or abs(mean_ratio - 1) > 0.05 + noise / 4:
        raise InputError(
            "The --replicate-weights average neither the base weight nor 1. Name the full-sample weight that they "
            "belong to with --base-weight."
        )
    return bool(error_as_weights <= error_as_factors)
