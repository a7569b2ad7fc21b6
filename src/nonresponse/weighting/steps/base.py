"""The interfaces of a weighting step, before and after it is fitted."""

from typing import Protocol, runtime_checkable

from nonresponse._linalg.arrays import FloatArray
from nonresponse.findings import Finding, Findings
from nonresponse.weighting.block import ReplicateBlock
from nonresponse.weighting.sample import SurveySample


class FittedStep(Protocol):
    """A fitted weighting step. It must not change its own state, since threads and workers share it.

    It may also have a method ``describe()``, which returns its sentences for the report's methods section.

    Attributes
    ----------
    findings : tuple of Finding
        What the user should know about the fit.

    Examples
    --------
    >>> class FittedScaling:
    ...     findings = ()
    ...     def transform(self, block):
    ...         return block.with_weights(2 * block.weights)
    >>> FittedScaling().transform(nr.ReplicateBlock.from_factors(np.ones(2), np.ones((1, 2)), [None])).weights
    array([[2., 2.]])
    """

    @property
    def findings(self) -> tuple[Finding, ...]: ...

    def transform(self, block: ReplicateBlock) -> ReplicateBlock:
        """Apply the step to the full sample or to several replicates. Anything estimated must be estimated again."""
        ...


class WeightingStep(Protocol):
    """A step of a `WeightingPipeline`. It holds parameters only.

    Its name in the results is its attribute ``name``, or else its class's name in snake case.

    Examples
    --------
    >>> class Doubling:
    ...     findings = ()
    ...     def fit(self, sample, weights):
    ...         return self
    ...     def transform(self, block):
    ...         return block.with_weights(2 * block.weights)
    >>> pipeline = nr.WeightingPipeline([Doubling()])
    >>> list(nr.weight(pd.DataFrame({"y": [1, 2]}), pipeline=pipeline, replicates=0).factors["doubling"])
    [2.0, 2.0]
    """

    def fit(self, sample: SurveySample, weights: FloatArray) -> FittedStep:
        """Fit the step, given each case's full-sample weight after the previous step."""
        ...


@runtime_checkable
class PreparableStep(Protocol):
    """A step that reads and checks its inputs before any step is fitted, so that bad input is refused early."""

    def prepare(self, sample: SurveySample, findings: Findings) -> WeightingStep:
        """Return the step with its inputs read."""
        ...
