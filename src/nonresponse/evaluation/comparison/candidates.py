"""The models to compare, each with its tuning grid."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from nonresponse._runtime.messages import format_quoted_list, format_suggestion
from nonresponse.data.case_columns import ROW_NUMBER_COLUMN
from nonresponse.evaluation.comparison.parameters import ComparisonParameters
from nonresponse.exceptions import InputError
from nonresponse.models.base import PropensityModel
from nonresponse.models.registry import MODELS, ParameterGrid, get_name_and_parameters, make_model

BASELINE = "logit"
PREDICTION_COLUMNS = ("part", "fold", "responded")
MAX_GRID_SIZE = 1000


@dataclass(frozen=True)
class Candidate:
    """A model to tune. `model` is a registered name or an estimator, and `name` its label in the results."""

    name: str
    model: Any
    fixed_parameters: dict[str, Any]
    grid: ParameterGrid
    seed: int
    jobs: int | None

    @property
    def grid_points(self) -> list[dict[str, Any]]:
        return [dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values())]

    @property
    def tuning_parameters(self) -> dict[str, Any]:
        """The parameters that make fits cheaper during tuning, except any that the user set."""
        defaults = MODELS[self.model].tuning_parameters if isinstance(self.model, str) else {}
        return {key: value for key, value in defaults.items() if key not in self.fixed_parameters | self.grid}

    def make_estimator(self, grid_point: Mapping[str, Any], for_tuning: bool = False) -> PropensityModel:
        """Return the unfitted model for `grid_point`."""
        parameters = {**self.fixed_parameters, **grid_point}
        if for_tuning:
            parameters |= self.tuning_parameters
        return make_model(self.model, parameters, self.seed, self.jobs, "--grid")


def resolve_model_names(models: list[Any] | dict[str, Any]) -> dict[str, Any]:
    """Return `models` by name. An estimator in a list gets its registered name, or else its class's."""
    if isinstance(models, dict):
        return dict(models)
    models_by_name: dict[str, Any] = {}
    for model in models:
        registered_name, parameters = get_name_and_parameters(model)
        name = registered_name if isinstance(registered_name, str) else type(model).__name__
        if name == BASELINE and parameters:
            name = "probit" if parameters.get("link") == "probit" else "own_logit"
        if name in models_by_name:
            raise InputError(f"--models names '{name}' twice. In Python, a dict gives each estimator its own name.")
        models_by_name[name] = model
    return models_by_name


def group_parameters_by_model(parameters: Mapping[str, Any], names: list[str], flag: str) -> dict[str, dict[str, Any]]:
    """Convert {"model.key": value} to {"model": {"key": value}}, with an entry for each of `names`."""
    grouped: dict[str, dict[str, Any]] = {name: {} for name in names}
    for key, value in parameters.items():
        name, separator, parameter = key.partition(".")
        if not separator:
            raise InputError(f"{flag} needs the model's name before the parameter, as in {flag} forest.{key}=...")
        if name not in grouped:
            raise InputError(
                f"{flag} names the model '{name}', which is not compared. {format_suggestion(name, names)}"
            )
        grouped[name][parameter] = value
    return grouped


def make_candidates(settings: ComparisonParameters, case_count: int) -> list[Candidate]:
    """Return the candidates, starting with the baseline. Every grid point is validated before any model is fitted."""
    default_names = [name for name, spec in MODELS.items() if spec.is_compared_by_default]
    models = {BASELINE: BASELINE} | resolve_model_names(settings.models or default_names)
    _check_model_names(models, settings.id or ROW_NUMBER_COLUMN)
    set_parameters = group_parameters_by_model(settings.set, list(models), "--set")
    grids = group_parameters_by_model(settings.grid, list(models), "--grid")
    candidates = []
    for name, estimator in models.items():
        model, fixed_parameters = get_name_and_parameters(estimator)
        grid = grids[name]
        if conflicts := [f"{name}.{key}" for key in set_parameters[name] if key in grid]:
            raise InputError(f"--set and --grid both name {format_quoted_list(conflicts)}. Keep one.")
        fixed_parameters |= set_parameters[name]
        # Validate the fixed parameters first, so that an error in them names --set.
        make_model(model, fixed_parameters, settings.seed, settings.jobs)
        if not grid and isinstance(model, str):
            default_grid = MODELS[model].make_grid(case_count, len(settings.predictors))
            grid = {key: values for key, values in default_grid.items() if key not in fixed_parameters}
        grid_size = prod(map(len, grid.values()))
        if not 0 < grid_size <= MAX_GRID_SIZE:
            raise InputError(
                f"The --grid of '{name}' has {grid_size:,} combinations. It may have 1 to {MAX_GRID_SIZE:,}."
            )
        candidate = Candidate(name, model, fixed_parameters, grid, settings.seed, settings.jobs)
        for grid_point in candidate.grid_points:
            candidate.make_estimator(grid_point)
        candidates.append(candidate)
    return candidates


def _check_model_names(models: dict[str, Any], id_column: str) -> None:
    if get_name_and_parameters(models[BASELINE]) != (BASELINE, {}):
        raise InputError(f"'{BASELINE}' is the plain logit, which is the baseline. Give your model another name.")
    if reserved_names := [name for name in models if name in (*PREDICTION_COLUMNS, id_column)]:
        raise InputError(
            f"A model cannot be called {format_quoted_list(reserved_names)}, as the results use that name. Rename it."
        )
