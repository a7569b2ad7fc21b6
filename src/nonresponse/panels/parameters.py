"""Read-only views of the settings that the panel computations use."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

from nonresponse.data.dispositions import StatusParameters
from nonresponse.design.parameters import DesignParameters


class UpdatingParameters(Protocol):
    """The parameters of the sequential Bayesian updating. `UpdatingSettings` documents each."""

    @property
    def updating(self) -> str: ...

    @property
    def variance_multipliers(self) -> Sequence[float]: ...

    @property
    def prior_subsamples(self) -> Sequence[float]: ...

    @property
    def prior_covariance(self) -> str: ...

    @property
    def vague_sd(self) -> float: ...

    @property
    def select_by(self) -> str: ...

    @property
    def long_calls(self) -> int | None: ...


class PanelParameters(StatusParameters, DesignParameters, Protocol):
    """The parameters of a panel's roster, history features and weights. `PanelSettings` documents each."""

    @property
    def id(self) -> str: ...

    @property
    def wave(self) -> str: ...

    @property
    def waves(self) -> list[str]: ...

    @property
    def baseline(self) -> str | None: ...

    @property
    def exit(self) -> list[str]: ...

    @property
    def household(self) -> str | None: ...

    @property
    def unit(self) -> Literal["person", "household"]: ...

    @property
    def predictors(self) -> list[str]: ...

    @property
    def key_outcomes(self) -> list[str]: ...

    @property
    def balanced_domains(self) -> list[str]: ...

    @property
    def history(self) -> Literal["all", "none"]: ...

    @property
    def calls(self) -> Any: ...

    @property
    def result(self) -> list[str]: ...

    @property
    def method(self) -> Literal["balanced", "inverse", "classes"]: ...

    @property
    def model(self) -> Any: ...

    @property
    def max_factor(self) -> float | None: ...

    @property
    def pool_refreshments(self) -> bool | None: ...

    @property
    def estimate_with(self) -> Literal["weight", "all_waves_weight"]: ...

    @property
    def replicates(self) -> int: ...

    @property
    def seed(self) -> int: ...

    @property
    def jobs(self) -> int | None: ...

    @property
    def cluster(self) -> str | None: ...

    def get_outcome_codes(self) -> dict[str, list[str]]:
        """Return the result codes of each call outcome."""
