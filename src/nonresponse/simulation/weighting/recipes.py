"""The combinations of a model and a method that a weighting study compares."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from nonresponse._runtime.messages import format_suggestion
from nonresponse.evaluation.comparison.candidates import group_parameters_by_model, resolve_model_names
from nonresponse.exceptions import InputError
from nonresponse.models.base import PropensityModel
from nonresponse.models.registry import MODELS, get_name_and_parameters, make_model
from nonresponse.models.trees.single.model import SingleTree
from nonresponse.weighting.adjustment import AdjustmentParameters
from nonresponse.weighting.defaults import add_default_parameters

NONE = "none"
METHODS = ("balanced", "inverse", "classes", "cells")
# The forests of Buskirk and Kolenikov (2015).
FORESTS: dict[str, dict[str, Any]] = {
    "forest-vote": {"n_estimators": 1000, "max_features": 3, "vote": True},
    "forest-frequency": {"n_estimators": 1000, "max_features": 3, "min_samples_split": 21},
}
DEFAULT_RECIPE = ("stack", "balanced")
_DEFAULT_MODELS = ["logit", "stepwise", *FORESTS]
_DEFAULT_METHODS = ["inverse", "classes"]


class RecipeParameters(Protocol):
    """The settings of a study that determine its recipes."""

    @property
    def models(self) -> Any: ...

    @property
    def methods(self) -> list[str]: ...

    @property
    def set(self) -> dict[str, Any]: ...

    @property
    def max_factor(self) -> float | None: ...

    @property
    def classes(self) -> int | None: ...

    @property
    def class_cuts(self) -> Literal["quantile", "width"] | None: ...

    @property
    def replicates(self) -> int: ...

    @property
    def seed(self) -> int: ...


@dataclass(frozen=True)
class RecipeOptions:
    """The options with which `weight` gives a recipe's weights. None means that an option does not apply."""

    method: str
    replicates: int
    model: Any = None
    set: dict[str, Any] = field(default_factory=dict)
    max_factor: float | None = None
    shift: bool | None = None
    classes: int | None = None
    class_cuts: str | None = None

    def to_adjustment_parameters(self) -> AdjustmentParameters:
        names = ("method", "max_factor", "shift", "classes", "class_cuts")
        return AdjustmentParameters(**{name: getattr(self, name) for name in names if getattr(self, name) is not None})


@dataclass(frozen=True)
class WeightingRecipe:
    """A model and a method. `name` is the model's name in the results."""

    name: str
    settings: RecipeOptions

    @property
    def method(self) -> str:
        return self.settings.method

    def make_model(self, seed: int) -> PropensityModel | None:
        options = self.settings
        return None if options.model is None else make_model(options.model, options.set, seed, 1)


def format_recipe_label(model: str, method: str) -> str:
    """Return the name of a recipe in reports."""
    if method == NONE:
        return "unadjusted"
    return "crossed cells" if model == NONE else f"{model}, {method}"


def build_recipes(study: RecipeParameters) -> list[list[WeightingRecipe]]:
    """Return the recipes, grouped by model. Every setting is checked here, before any model is fitted."""
    for method in study.methods:
        if method not in METHODS:
            raise InputError(f"There is no method '{method}' (--methods). {format_suggestion(method, METHODS)}")
    models = resolve_model_names(study.models or _DEFAULT_MODELS)
    methods_by_model = dict.fromkeys(models, study.methods or _DEFAULT_METHODS)
    if not (study.models or study.methods):
        default_model, default_method = DEFAULT_RECIPE
        models[default_model] = default_model
        methods_by_model[default_model] = [default_method]
    if NONE in models:
        raise InputError(f"A model cannot be called '{NONE}'. The unadjusted estimates are always among the results.")
    parameters_by_model = group_parameters_by_model(study.set, list(models), "--set")

    groups = [[_make_recipe(study, NONE, NONE, None, {})]]
    needs_crossed_cells = False
    for name, given_model in models.items():
        model, parameters = _resolve_model(given_model)
        parameters = parameters | parameters_by_model[name]
        has_leaves = isinstance(make_model(model, parameters, study.seed, 1), SingleTree)
        methods = [method for method in methods_by_model[name] if method != "cells"]
        if "cells" in methods_by_model[name]:
            if has_leaves:
                methods.append("cells")
            else:
                needs_crossed_cells = True
        if methods:
            groups.append([_make_recipe(study, name, method, model, parameters) for method in methods])
    if needs_crossed_cells:
        groups.append([_make_recipe(study, NONE, "cells", None, {})])
    return groups


def _resolve_model(given_model: Any) -> tuple[Any, dict[str, Any]]:
    """Return the model and its parameters, where `given_model` may also name one of `FORESTS`."""
    model, parameters = get_name_and_parameters(given_model)
    if not isinstance(model, str) or model in MODELS:
        return model, parameters
    if model not in FORESTS:
        raise InputError(f"There is no model '{model}'. {format_suggestion(model, [*MODELS, *FORESTS])}")
    return "forest", FORESTS[model]


def _make_recipe(
    study: RecipeParameters, name: str, method: str, model: Any, parameters: dict[str, Any]
) -> WeightingRecipe:
    uses_classes = method == "classes"
    options = RecipeOptions(
        method=method,
        replicates=study.replicates,
        model=model,
        set=add_default_parameters(model, method, parameters),
        max_factor=None if method == NONE else study.max_factor,
        shift=True if method in _DEFAULT_METHODS else None,
        classes=(study.classes or AdjustmentParameters.classes) if uses_classes else None,
        class_cuts=(study.class_cuts or "width") if uses_classes else None,
    )
    return WeightingRecipe(name, options)
