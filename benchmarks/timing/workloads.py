"""Simulated input of each shape, generated on first use."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import nonresponse as nr

REPLICATE_COUNT = 500
MARGINS = ["c0", "c1", "c2", "c3", "c4", "c5"]
_LEVEL_COUNTS = (2, 7, 12, 5, 3, 4)
_MAX_STUDY_TERMS = 400
_STRATUM_COUNT = 20
_PSU_SIZE = 10


@dataclass(frozen=True)
class Shape:
    cases: int
    predictors: int = 12
    levels: int = 0
    outcomes: int = 3


SHAPES = {
    "small": Shape(1000),
    "usual": Shape(5000),
    "large": Shape(50_000),
    "wide": Shape(10_000, predictors=300),
    "levels": Shape(20_000, levels=1000),
    "outcomes": Shape(5000, outcomes=30),
}


class Workload:
    """Each table is an attribute. `write_file` writes it for the command and the peers."""

    def __init__(self, shape: Shape, seed: int, directory: Path) -> None:
        self.shape = shape
        self.seed = seed
        self.directory = directory
        self.predictors = list(self._simulate_predictors(50, 0))
        self.outcomes = [f"y{index}" for index in range(shape.outcomes)]
        self.margins = MARGINS + ["district"] * bool(shape.levels)
        self.domain = "district" if shape.levels else "c2"

    def write_file(self, name: str) -> Path:
        """Write attribute `name` unless its file exists, and return the path."""
        value = getattr(self, name)
        path = self.directory / (f"{name}.csv" if isinstance(value, pd.DataFrame) else name)
        if not path.exists():
            value.to_csv(path, index=False) if isinstance(value, pd.DataFrame) else value.save(path)
        return path

    def _simulate_predictors(self, case_count: int, stream: int) -> pd.DataFrame:
        """Correlated predictors: half are categories with uneven levels, and every other number is skewed."""
        rng = np.random.default_rng([self.seed, stream])
        columns = {}
        common_factors = rng.normal(size=(4, case_count))
        for index in range(self.shape.predictors // 2):
            number, latent = 0.6 * common_factors[[index % 4, (index + 1) % 4]] + 0.8 * rng.normal(size=(2, case_count))
            columns[f"x{index}"] = (np.exp(0.6 * number) if index % 2 else number).round(3)
            shares = np.linspace(0, 1, _LEVEL_COUNTS[index % len(_LEVEL_COUNTS)] + 1) ** 1.3
            codes = np.searchsorted(np.quantile(latent, shares[1:-1]), latent)
            columns[f"c{index}"] = np.array(list("abcdefghijkl"))[codes]
        if self.shape.levels:
            sizes = np.linspace(1, 2, self.shape.levels)
            columns["district"] = np.char.add(
                "p", rng.choice(len(sizes), case_count, p=sizes / sizes.sum()).astype(str)
            )
        return pd.DataFrame(columns)

    def _simulate_cases(self, case_count: int, stream: int) -> pd.DataFrame:
        table = self._simulate_predictors(case_count, stream)
        rng = np.random.default_rng([self.seed, stream, 1])
        nonlinear_term = np.abs(table.x2)
        interaction = (table.c0 == "a") & (table.x1 > 1)
        truth = expit(
            0.7
            + 0.5 * table.x0
            - 0.5 * nonlinear_term
            - 0.9 * interaction
            + 0.5 * (table.c1 > "d")
            - 0.4 * (table.c3 == "e")
        )
        outcomes = {
            name: (
                np.cos(index) * table.x0 + np.sin(index) * nonlinear_term + interaction + rng.normal(size=case_count)
            ).round(3)
            for index, name in enumerate(self.outcomes)
        }
        psu = np.arange(case_count) // _PSU_SIZE
        design = {"id": np.arange(case_count) + 1, "stratum": psu % _STRATUM_COUNT, "psu": psu}
        design |= {"w": rng.lognormal(5, 0.3, case_count).round(2), "responded": (rng.random(case_count) < truth) * 1}
        return pd.concat([table, pd.DataFrame(design | outcomes | {"truth": truth})], axis=1)

    @cached_property
    def complete(self) -> pd.DataFrame:
        """The sample, with full response, with the true propensities."""
        return self._simulate_cases(self.shape.cases, 1)

    @cached_property
    def sample(self) -> pd.DataFrame:
        table = self.complete.drop(columns="truth")
        return table.assign(**table[self.outcomes].where(table["responded"] == 1, axis=0))

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self._simulate_cases(10 * self.shape.cases, 2).drop(columns="truth")

    @cached_property
    def totals(self) -> pd.DataFrame:
        """Totals that the sample's levels miss by up to a quarter."""
        rng = np.random.default_rng([self.seed, 3])
        tables = []
        for name in self.margins:
            level_totals = self.sample.groupby(name)["w"].sum()
            level_totals *= rng.uniform(0.8, 1.25, len(level_totals))
            level_totals *= self.sample["w"].sum() / level_totals.sum()
            tables.append(
                pd.DataFrame({"variable": name, "level": level_totals.index, "total": level_totals.to_numpy()})
            )
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def weights(self):
        settings = {"id": "id", "method": "none", "base_weight": "w", "strata": "stratum", "psu": "psu"}
        return nr.weight(self.complete, **settings, replicates=REPLICATE_COUNT)

    @cached_property
    def model(self):
        return nr.Forest().fit(self.sample[self.predictors], self.sample["responded"])

    @cached_property
    def _fieldwork(self):
        return nr.simulate_fieldwork(self.shape.cases, seed=self.seed)

    @cached_property
    def calls(self) -> pd.DataFrame:
        return self._fieldwork.calls.drop(columns="true_propensity")

    @cached_property
    def cases(self) -> pd.DataFrame:
        return pd.concat([self._fieldwork.cases, self._simulate_predictors(self.shape.cases, 4)], axis=1)

    @cached_property
    def panel(self) -> pd.DataFrame:
        """Four waves. The outcomes are the panel's own income, with noise."""
        table = nr.simulate_panel(self.shape.cases, 4, seed=self.seed)
        rng = np.random.default_rng([self.seed, 5])
        outcomes = pd.DataFrame(
            {name: (table["income"] + rng.normal(size=len(table))).round(2) for name in self.outcomes}
        )
        predictors = self._simulate_predictors(self.shape.cases, 6).iloc[table["id"] - 1].reset_index(drop=True)
        return pd.concat([table[["id", "household", "wave", "responded"]], predictors, outcomes], axis=1)

    @cached_property
    def _items(self) -> pd.DataFrame:
        levels = {name: sorted(set(self.sample[name])) for name in self.predictors if name[0] != "x"}
        pairs = [(name, level) for name in levels for level in levels[name]]
        return pd.DataFrame(pairs, columns=["variable", "level"])

    @cached_property
    def experts(self) -> pd.DataFrame:
        rows = pd.DataFrame({"expert": [f"simulated {index}" for index in range(self.shape.cases // 500 + 3)]})
        rows = rows.merge(self._items, how="cross")
        return rows.assign(rate=np.random.default_rng([self.seed, 7]).integers(15, 35, len(rows)))

    @cached_property
    def studies(self) -> pd.DataFrame:
        first = self._items.groupby("variable")["level"].transform("first")
        rows = pd.DataFrame({"study": [f"simulated {index}" for index in range(self.shape.cases // 5000 + 3)]})
        rows = rows.merge(
            self._items.assign(reference=first).query("level != reference").head(_MAX_STUDY_TERMS), how="cross"
        )
        return rows.assign(coefficient=np.random.default_rng([self.seed, 8]).normal(0, 0.2, len(rows)), se=0.15)
