"""The parameters that the steps with a propensity model share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nonresponse._runtime.settings import to_list
from nonresponse.exceptions import InputError
from nonresponse.models.base import PropensityModel
from nonresponse.models.registry import make_model
from nonresponse.weighting.adjustment import AdjustmentParameters
from nonresponse.weighting.defaults import add_default_parameters, get_default_model
from nonresponse.weighting.sample import SurveySample


@dataclass(frozen=True, kw_only=True)
class ModelStepParameters(AdjustmentParameters):
    """An adjustment's parameters, with its model, key outcomes and domains as the user named them."""

    model: Any = None
    model_parameters: Mapping[str, Any] = field(default_factory=dict)
    balance_on: str | Sequence[str] | None = None
    balance_within: str | Sequence[str] | None = None

    def _make_estimator(self, sample: SurveySample) -> PropensityModel | None:
        if self.method == "none" and self.model is not None:
            raise InputError("--model does not apply to --method none.")
        model = get_default_model(self.method) if self.model is None else self.model
        parameters = add_default_parameters(model, self.method, self.model_parameters)
        return None if model is None else make_model(model, parameters, sample.seed, sample.jobs)

    def _get_key_outcome_names(self, sample: SurveySample) -> list[str]:
        return list(sample.outcome_names if self.balance_on is None else to_list(self.balance_on))

    def _get_domain_names(self, find_default_names: Callable[[], list[str]]) -> list[str]:
        if self.balance_within is not None:
            return list(to_list(self.balance_within))
        return find_default_names() if self.balance_on is None else []
