"""The registry of propensity models, and the conversion between estimators and their names and parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import isqrt
from pkgutil import resolve_name
from typing import Any

from sklearn.base import clone

from nonresponse._runtime.messages import format_suggestion
from nonresponse.exceptions import InputError
from nonresponse.models.base import PropensityModel

ParameterGrid = dict[str, list[Any]]


@dataclass(frozen=True)
class ModelSpec:
    """A registry entry. The class is imported on first use, since that imports its libraries.

    Attributes
    ----------
    class_path : str
        "module:class", relative to `nonresponse.models`.
    parameters : mapping
        The parameters that the model's name implies.
    grid : mapping or callable
        The default tuning grid, or a function of the case count and the predictor count that returns it.
    tuning_parameters : mapping
        Parameters that make fits cheaper during tuning, but still rank the grid points.
    is_compared_by_default : bool
        Whether `compare` includes the model if no models are named.
    """

    class_path: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    grid: ParameterGrid | Callable[[int, int], ParameterGrid] = field(default_factory=dict)
    tuning_parameters: Mapping[str, Any] = field(default_factory=dict)
    is_compared_by_default: bool = True

    def import_class(self) -> type[PropensityModel]:
        model_class: type[PropensityModel] = resolve_name(f"nonresponse.models.{self.class_path}")
        return model_class

    def make_estimator(self) -> PropensityModel:
        return self.import_class()(**self.parameters)

    def make_grid(self, case_count: int, predictor_count: int) -> ParameterGrid:
        return self.grid(case_count, predictor_count) if callable(self.grid) else self.grid


def _make_forest_grid(case_count: int, predictor_count: int) -> ParameterGrid:
    node_size = max(round(2 * case_count**0.5), 8)
    square_root = isqrt(predictor_count)
    return {
        "max_features": sorted({max(square_root // 2, 1), square_root, max(predictor_count // 2, square_root)}),
        "min_samples_split": [max(node_size // 6, 2), node_size, 3 * node_size],
    }


# Ordered from the simplest model, which wins a tie in `compare`.
MODELS = {
    "logit": ModelSpec("linear.logit:Logit"),
    "probit": ModelSpec("linear.logit:Logit", parameters={"link": "probit"}, is_compared_by_default=False),
    "bayes": ModelSpec("linear.bayes:BayesLogit"),
    "stepwise": ModelSpec("linear.stepwise:StepwiseLogit"),
    "cart": ModelSpec("trees.single.cart:CART"),
    "ctree": ModelSpec("trees.single.ctree:CTree", grid={"alpha": [0.01, 0.05, 0.25]}),
    "chaid": ModelSpec("trees.single.chaid:CHAID", grid={"alpha": [0.001, 0.01, 0.05]}),
    "mob": ModelSpec("trees.single.mob:MOB", grid={"alpha": [0.001, 0.05]}),
    "forest": ModelSpec("trees.forest:Forest", grid=_make_forest_grid, tuning_parameters={"n_estimators": 200}),
    "boosting": ModelSpec("boosting:Boosting", grid={"max_depth": [2, 4]}),
    "bart": ModelSpec("trees.bart.model:BART", tuning_parameters={"n_chains": 1, "n_burn": 100, "n_draws": 250}),
    "stack": ModelSpec("stack:Stack", tuning_parameters={"n_estimators": 200}),
}


def get_model_spec(name: str) -> ModelSpec:
    """Return the registry entry for `name`, or raise `InputError`."""
    if name not in MODELS:
        raise InputError(f"There is no model '{name}'. {format_suggestion(name, MODELS)}")
    return MODELS[name]


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, str | int | float) and value == default)


def get_name_and_parameters(model: Any) -> tuple[Any, dict[str, Any]]:
    """Return a registered estimator's name and non-default parameters. Return any other `model` with no parameters."""
    # Comparing paths imports no other model.
    class_path = f"{type(model).__module__}:{type(model).__qualname__}"
    for name, spec in MODELS.items():
        if class_path == f"nonresponse.models.{spec.class_path}":
            defaults = spec.make_estimator().get_params()
            parameters = model.get_params()
            return name, {key: value for key, value in parameters.items() if not _is_default(value, defaults[key])}
    return model, {}


def make_model(
    model: Any, parameters: Mapping[str, Any], seed: int, jobs: int | None, flag: str = "--set"
) -> PropensityModel:
    """Return an unfitted model, given a registered name or a scikit-learn classifier, with `parameters` set.

    `seed` replaces a `random_state` of None. `flag` is the option that `parameters` came from, for error messages.
    """
    if isinstance(model, str):
        estimator = get_model_spec(model).make_estimator()
    elif hasattr(model, "get_params") and not isinstance(model, type):
        estimator = clone(model)
    else:
        raise InputError(f"The model must be a name or a scikit-learn classifier, not {model!r}.")
    valid_keys = estimator.get_params().keys()
    for key in parameters:
        if key not in valid_keys:
            raise InputError(
                f"{type(estimator).__name__} has no parameter '{key}' ({flag}). {format_suggestion(key, valid_keys)}"
            )
    estimator.set_params(**parameters)
    if not isinstance(estimator, PropensityModel):
        # scikit-learn's pipelines and metrics import scipy.stats, which no built-in model needs.
        from nonresponse.models.external import CrossFittedClassifier

        estimator = CrossFittedClassifier(estimator, seed)
    if "random_state" in valid_keys and estimator.random_state is None:
        estimator.set_params(random_state=seed)
    if "n_jobs" in estimator.get_params(deep=False) and "n_jobs" not in parameters:
        estimator.set_params(n_jobs=jobs)
    estimator.check_parameters()
    return estimator
