"""Bivariate screening and forward selection. Each variable is tested once, in the first wave where it varies."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from nonresponse.models.linear.binary import LINKS
from nonresponse.models.linear.design_info import DesignInfo
from nonresponse.models.linear.selection.fits import SubsetFitter
from nonresponse.models.linear.selection.search import StepwiseSearch, compute_association
from nonresponse.panels.parameters import UpdatingParameters
from nonresponse.panels.updating.grid import VAGUE, PriorGrid, make_main_effects
from nonresponse.panels.updating.samples import WaveTrainingData

ALPHA = 0.05
MAX_LEVEL_COUNT = 100
_MIN_CASE_COUNT = 20
_MIN_CASE_SHARE = 0.05
_AIC_PENALTY = 2.0
# A duplicate of a selected variable changes WAIC by less than this.
_WAIC_TOLERANCE = 0.01


def find_high_cardinality_variables(sample: WaveTrainingData) -> list[str]:
    """Return the names of the variables with over `MAX_LEVEL_COUNT` levels."""
    return [variable.name for variable in sample.features.variables if len(variable.levels or ()) > MAX_LEVEL_COUNT]


def find_candidates(sample: WaveTrainingData, tested_names: Collection[str]) -> list[str]:
    """Return the variables outside `tested_names` in which enough cases differ from the mode."""
    excluded_names = {*tested_names, *find_high_cardinality_variables(sample)}
    candidates = []
    for variable, column in zip(sample.features.variables, sample.features.columns, strict=True):
        if variable.name in excluded_names:
            continue
        mode_count = np.unique(column, return_counts=True)[1].max()
        if len(column) - mode_count >= _get_min_case_count(sample):
            candidates.append(variable.name)
    return candidates


def select_variables(
    sample: WaveTrainingData, selected: Sequence[str], candidates: Sequence[str], settings: UpdatingParameters
) -> tuple[list[str], list[dict[str, Any]]]:
    """Return `selected` extended by the `candidates` that enter the model, and a row with each candidate's test."""
    if not candidates or not sample.has_both_outcomes:
        return list(selected), []
    initial = [variable.name for variable in sample.features.variables if variable.name in selected]
    effects = make_main_effects([*initial, *candidates])
    design_info = DesignInfo.from_features(sample.features, sample.weights, effects, _get_min_case_count(sample))
    fitter = SubsetFitter(design_info, sample.features, sample.training_data, LINKS["logit"])
    tests = {
        name: compute_association(fitter, effect)
        for name, effect in zip(candidates, make_main_effects(candidates), strict=True)
    }
    significant = [name for name, test in tests.items() if test.p_value < ALPHA]
    if settings.select_by == "aic":
        search = StepwiseSearch(fitter, make_main_effects(initial), make_main_effects(initial), "")
        search.select_by_criterion(make_main_effects(significant), _AIC_PENALTY, allow_drops=False)
        added = [effect[0].variable for effect in search.fit.effects[len(initial) :]]
    elif settings.select_by == "waic":
        added = _select_by_waic(sample, initial, significant, settings.vague_sd)
    else:
        added = list(candidates)
    steps = {name: step for step, name in enumerate(added, 1)}
    rows = [
        test._asdict() | {"variable": name, "selected": name in steps, "step": steps.get(name, np.nan)}
        for name, test in tests.items()
    ]
    return [*selected, *added], rows


def _get_min_case_count(sample: WaveTrainingData) -> float:
    return min(_MIN_CASE_COUNT, _MIN_CASE_SHARE * len(sample.outcome))


def _select_by_waic(
    sample: WaveTrainingData, initial: Sequence[str], candidates: Sequence[str], vague_sd: float
) -> list[str]:
    """Return the `candidates` that forward selection by WAIC adds to `initial`, in order."""

    def compute_criterion(names: Sequence[str]) -> float:
        return PriorGrid(sample, [*initial, *names], vague_sd).get_waic(VAGUE)[0]

    added: list[str] = []
    current_waic = compute_criterion(added)
    while len(added) < len(candidates):
        waic_by_name = {name: compute_criterion([*added, name]) for name in candidates if name not in added}
        best_name = min(waic_by_name, key=waic_by_name.__getitem__)
        if waic_by_name[best_name] > current_waic - _WAIC_TOLERANCE:
            break
        added.append(best_name)
        current_waic = waic_by_name[best_name]
    return added
