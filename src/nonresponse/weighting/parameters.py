"""What reading a sample and planning its replicates need to know. `WeightSettings` documents each field."""

from typing import Literal, Protocol

from nonresponse.data.dispositions import StatusParameters
from nonresponse.design.parameters import DesignParameters


class SampleParameters(StatusParameters, DesignParameters, Protocol):
    @property
    def id(self) -> str | None: ...

    @property
    def selection_weight(self) -> str | None: ...

    @property
    def followup_weight(self) -> str | None: ...

    @property
    def selection_after(self) -> str | None: ...

    @property
    def fpc(self) -> list[str]: ...

    @property
    def stage(self) -> dict[str, list[str]]: ...

    @property
    def allow_leak(self) -> list[str]: ...

    @property
    def outcomes(self) -> list[str]: ...

    @property
    def by(self) -> list[str]: ...

    @property
    def method(self) -> str: ...

    @property
    def variance(self) -> Literal["bootstrap", "jackknife", "brr", "fay", "sdr"] | None: ...

    @property
    def replicates(self) -> int | None: ...

    @property
    def replicate_weights(self) -> list[str]: ...

    @property
    def replicate_scale(self) -> list[float]: ...

    @property
    def fay(self) -> float | None: ...

    @property
    def df(self) -> int | None: ...

    @property
    def seed(self) -> int: ...

    @property
    def jobs(self) -> int | None: ...

    def get_stage_predictors(self, stage: str) -> list[str]: ...
