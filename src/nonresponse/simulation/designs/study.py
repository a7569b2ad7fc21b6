"""Run the tasks of a design study, tabulate their results, and recommend a plan for each population."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray
from nonresponse._runtime.parallel import split_into_blocks
from nonresponse.design.design_names import DESIGN_NAMES, DesignName, get_cell_layout
from nonresponse.design.sampling_plan import SamplingPlan
from nonresponse.simulation.designs.fits import PERFORMANCE_COLUMNS, SampleFits, compute_performance, fit_samples
from nonresponse.simulation.designs.populations import INTERCEPT, LogitPopulation
from nonresponse.simulation.designs.spec import DesignStudySpec

_MAX_BLOCK_VALUE_COUNT = 500_000
_PLAN_COLUMNS = ("design", "size", "estimator")
_RECOMMENDATION_COLUMNS = ("coefficient", "rmse", "rmse_mc_se", "coverage", "feasible_percent", "feasible", "reached")


class DesignTask(NamedTuple):
    """All samples of one design and size from one population."""

    population_index: int
    design: DesignName
    size: int


@dataclass(frozen=True)
class DesignStudyTables:
    """The output of a design study. `keys` names the columns that identify a population."""

    spec: DesignStudySpec
    results: pd.DataFrame
    recommendations: pd.DataFrame
    keys: list[str]


@dataclass(frozen=True)
class DesignStudy:
    """A simulation of every design and sample size in `spec`, on each of `populations`."""

    populations: list[LogitPopulation]
    spec: DesignStudySpec

    def list_tasks(self) -> list[DesignTask]:
        combinations = product(range(len(self.populations)), self.spec.designs, sorted(self.spec.sizes))
        return [DesignTask(*combination) for combination in combinations]

    def check_plans(self) -> None:
        """Raise `InputError` if a design cannot allocate the smallest sample size."""
        for population, design in product(self.populations, self.spec.designs):
            self._make_plan(population, design, min(self.spec.sizes))

    def run_task(self, task: DesignTask) -> dict[str, FloatArray]:
        """Draw and fit the samples of `task`. Return the estimators' performance and the true coefficients."""
        population = self.populations[task.population_index]
        plan = self._make_plan(population, task.design, task.size)
        # The draws of a design and size do not depend on the study's other tasks.
        rng = np.random.default_rng([self.spec.seed, 19, DESIGN_NAMES.index(task.design), task.size])
        block_size = max(_MAX_BLOCK_VALUE_COUNT // max(task.size, population.matrix.column_count**2), 1)
        block_fits = [
            fit_samples(population, plan, plan.draw_samples(len(block), rng), self.spec.estimators)
            for block in split_into_blocks(self.spec.sample_count, block_size)
        ]
        fits = SampleFits(*map(np.concatenate, zip(*block_fits, strict=True)))
        truth = population.raw_transform @ population.coefficients
        return {"figures": compute_performance(fits, truth), "truth": truth}

    def build_tables(self, outputs: Sequence[dict[str, FloatArray]]) -> DesignStudyTables:
        """Tabulate `outputs`, which has the result of `run_task` for each item of `list_tasks`."""
        rows = []
        for task, output in zip(self.list_tasks(), outputs, strict=True):
            population = self.populations[task.population_index]
            for estimator, performance in zip(self.spec.estimators, output["figures"], strict=True):
                labels = [*population.parameters.values(), task.design, task.size, estimator]
                for name, truth, values in zip(population.coefficient_names, output["truth"], performance, strict=True):
                    rows.append([*labels, name, truth, *values])
        keys = list(self.populations[0].parameters)
        results = pd.DataFrame(rows, columns=[*keys, *_PLAN_COLUMNS, "coefficient", "truth", *PERFORMANCE_COLUMNS])
        results["samples"] = results["samples"].astype(int)
        return DesignStudyTables(self.spec, results, _recommend_plans(results, keys, self.spec), keys)

    def _make_plan(self, population: LogitPopulation, design: str, size: int) -> SamplingPlan:
        cells = population.cells[get_cell_layout(design)]
        return SamplingPlan.from_design(design, cells, size, self.spec.min_cell_count, population.outcome)


def _is_consistent(design: str, estimator: str) -> bool:
    """Return whether `estimator` is consistent under `design`."""
    if estimator == "weighted" or not design.startswith("choice"):
        return True
    return design.endswith("proportional") and (estimator == "corrected" or "equal" not in design)


def _recommend_plans(results: pd.DataFrame, keys: list[str], spec: DesignStudySpec) -> pd.DataFrame:
    """Return for each population the best plan of the smallest size that reaches the target RMSE, or else of any size.

    A plan is judged by its worst slope, and must reach the target by more than its Monte Carlo error. If no plan is
    feasible often enough, the most often feasible is chosen, because an RMSE over a few fits is unreliable.
    """
    slopes = results[results["coefficient"] != INTERCEPT].sort_values("rmse", kind="stable")
    plans = slopes.drop_duplicates([*keys, *_PLAN_COLUMNS], keep="last").sort_index()
    # An inconsistent estimator can have a low RMSE by chance, as when it is biased towards a true slope near zero.
    is_consistent = np.array(list(map(_is_consistent, plans["design"], plans["estimator"], strict=True)))
    is_feasible = is_consistent & (plans["feasible_percent"] >= spec.min_feasible_percent) & plans["rmse"].notna()
    reaches_target = is_feasible & (plans["rmse"] + plans["rmse_mc_se"] <= (spec.target_rmse or 0))
    feasibility_key = np.where(is_feasible, -np.inf, -plans["feasible_percent"])
    size_key = np.where(reaches_target, plans["size"], np.inf)
    order = np.lexsort((plans["rmse"].fillna(np.inf), size_key, feasibility_key, ~is_consistent))
    ranked_plans = plans.assign(feasible=is_feasible, reached=reaches_target).iloc[order]
    best_plans = ranked_plans.drop_duplicates(keys).sort_index()
    return best_plans[[*keys, *_PLAN_COLUMNS, *_RECOMMENDATION_COLUMNS]].reset_index(drop=True)
