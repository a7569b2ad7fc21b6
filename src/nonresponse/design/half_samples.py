"""Balanced repeated replication, and Fay's variant of it."""

from dataclasses import replace

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.messages import format_count
from nonresponse.design.bootstrap import BootstrapScheme
from nonresponse.design.hadamard import build_hadamard_matrix, find_hadamard_order
from nonresponse.design.jackknife import MAX_BOOTSTRAP_REPLICATES, omits_variance
from nonresponse.design.psu_pairs import PsuPairs
from nonresponse.design.replicate_scheme import ReplicateScheme, limit_df
from nonresponse.design.sample_design import SampleDesign
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings

_MIN_REPLICATE_COUNT = 4


class HalfSampleScheme(ReplicateScheme):
    """At most `max_count` replicates, in which a Hadamard matrix says which side of each pair of PSUs gains weight.

    `fay` is the share of its weight that the other side keeps, or None for plain BRR.
    """

    def __init__(
        self,
        design: SampleDesign,
        max_count: int,
        fay: float | None,
        has_nonresponse: bool,
        seed: int,
        findings: Findings,
    ) -> None:
        self.kind = "brr" if fay is None else "fay"
        self.fay = fay
        if max_count < _MIN_REPLICATE_COUNT:
            raise InputError(f"--variance {self.kind} needs at least {_MIN_REPLICATE_COUNT} --replicates.")
        perturbation = 1 - (fay or 0)
        pairs = PsuPairs.from_stage(design.stages[0], seed)
        redraws_response = omits_variance(design, has_nonresponse) or not pairs.count
        # The first column is constant. Leaving it out makes every PSU gain in exactly half of the replicates.
        min_count = max(pairs.count + 1, MAX_BOOTSTRAP_REPLICATES if redraws_response else 0)
        replicate_count = find_hadamard_order(min_count, max_count)
        column_count = min(pairs.count, replicate_count - 1)
        self._gains = build_hadamard_matrix(replicate_count)[:, 1:] > 0
        self.scales = np.full(replicate_count, 1 / (replicate_count * perturbation**2))
        self.layout = pairs.combine_pairs(max(column_count, 1))
        self.df = limit_df(column_count or design.df, self.kind, replicate_count - 1)
        self._factors = _compute_factors(pairs, perturbation)[:, pairs.stage.unit]
        self._later_stages: BootstrapScheme | None = None
        if redraws_response:
            self._plan_redrawing(design, perturbation)
            findings.add_note(
                FindingCode.HALF_SAMPLES_REDRAWN,
                f"The {replicate_count:,} replicates also vary at random within PSUs, for the variance from response "
                "and from any second stage that the finite population correction would otherwise remove.",
            )
        _report_pairs(pairs, column_count, design.df, findings)

    def _plan_redrawing(self, design: SampleDesign, perturbation: float) -> None:
        """Shrink the random part as much as the pairs' shifts are, so that all replicates keep one scale."""
        stages = [replace(stage, variance_share=stage.variance_share * perturbation**2) for stage in design.stages]
        shrunk_design = replace(design, stages=tuple(stages))
        self._later_stages = BootstrapScheme(shrunk_design, len(self), first_stage=1, multiplies_first_stage=True)
        self.mean_square = self._later_stages.mean_square
        self.fpc_variance_share = design.corrected_share * perturbation**2

    def draw_factors(self, replicate_index: int, rng: np.random.Generator) -> FloatArray:
        factors = np.where(self._gains[replicate_index].take(self.layout.stratum), *self._factors)
        if self._later_stages is not None:
            factors *= self._later_stages.draw_factors(replicate_index, rng)
        return np.asarray(factors)


def _compute_factors(pairs: PsuPairs, perturbation: float) -> FloatArray:
    """Return each PSU's factor if the first side of its pair gains weight, and if it loses weight."""
    deviations = perturbation * pairs.deviations
    # A triple's first PSU may be due to lose more than its weight. It then loses less and gains more, by multipliers
    # whose squares still average 1.
    largest_losses = np.ones(pairs.count + 1)
    np.maximum.at(largest_losses, pairs.pair, deviations)
    loss_multipliers = 1 / largest_losses[pairs.pair]
    gain_multipliers = np.sqrt(2 - loss_multipliers**2)
    return np.array([1 + gain_multipliers * deviations, np.maximum(1 - loss_multipliers * deviations, 0)])


def _report_pairs(pairs: PsuPairs, column_count: int, design_df: int, findings: Findings) -> None:
    if np.any(pairs.stage.expand_to_units(pairs.stage.sizes)[pairs.is_paired] > 2):
        findings.add_note(
            FindingCode.PSUS_PAIRED,
            f"Half-samples need two PSUs in a stratum, so those of larger strata were paired at random. That leaves "
            f"{format_count(pairs.count, 'pair')}, where the design has {format_count(design_df, 'degree')} of "
            "freedom. The bootstrap and the jackknife need no pairs.",
        )
    if column_count < pairs.count:
        findings.add_note(
            FindingCode.HALF_SAMPLES_PARTLY_BALANCED,
            f"The {pairs.count:,} pairs of PSUs were combined into {column_count:,} groups, so the replicates are only "
            "partly balanced. More --replicates than pairs would balance them fully.",
        )
