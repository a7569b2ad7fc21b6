"""Samples with a known truth. Each depends only on its scenario and index, so every method gets the same ones."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.ensemble import HistGradientBoostingClassifier

from populations import DATA_DIRECTORY, MECHANISM, Population, draw_clustered_sample, load_brfss, load_nhanes

_SIMULATED_POPULATION_SIZE = 200_000
_DROPOUT_FILES = {
    "CCES 2016": "cces2016_post",
    "GSS 2006": "gss2006_wave3",
    "GSS 2016": "gss2016_to_2020",
    "GSS 2018": "gss2018_to_2020",
}


@dataclass(frozen=True)
class Trial:
    """One sample, with the outcomes of nonrespondents too, and the options that describe its design.

    An error is an estimate less the `reference` mean, over the `error_unit`. By default these are the sample's own mean
    with nobody missing, and the standard error of a simple random sample of the respondents' size. Intervals should
    cover the mean of the `population`, if there is one.
    """

    sample: pd.DataFrame
    predictors: list[str]
    outcomes: list[str]
    domain: str | None = None
    population: pd.DataFrame | None = None
    design: dict[str, str] = field(default_factory=dict)
    reference: np.ndarray | None = None
    error_unit: np.ndarray | None = None

    @property
    def responded(self) -> np.ndarray:
        return self.sample["responded"].to_numpy() == 1

    @property
    def base_weights(self) -> np.ndarray:
        name = self.design.get("base_weight")
        return self.sample[name].to_numpy(float) if name else np.ones(len(self.sample))

    @property
    def observed(self) -> pd.DataFrame:
        """The sample as an analyst has it."""
        return self.sample.assign(**self.sample[self.outcomes].where(self.sample["responded"] == 1, axis=0))


@dataclass(frozen=True)
class Scenario:
    """`draw` takes a sample's index. Real data have a fixed `sample_count`."""

    draw: Callable[[int], Trial]
    sample_count: int | None = None


def _draw_trial(
    load: Callable[[], Population], mechanism: str, size: int, domain: str, index: int, *, is_clustered: bool = False
) -> Trial:
    population = load()
    people = population.people
    rng = np.random.default_rng([size, index])
    rows = rng.integers(len(people), size=size)
    design = {}
    covered = people
    if is_clustered:
        rows, population_rows, design = draw_clustered_sample(people, rng)
        covered = people.loc[population_rows]
    responded = rng.random(len(rows)) < np.asarray(population.mechanisms[mechanism])[rows]
    sample = people.loc[rows, [*population.predictors, *population.outcomes]].reset_index(drop=True)
    sample = sample.assign(responded=responded * 1, **design)
    return Trial(sample, population.predictors, population.outcomes, domain, covered, {key: key for key in design})


def _make_scenario(
    load: Callable[[], Population], mechanism: str, size: int, domain: str, is_clustered: bool = False
) -> Scenario:
    return Scenario(partial(_draw_trial, load, mechanism, size, domain, is_clustered=is_clustered))


@cache
def _load_opposite_nhanes() -> Population:
    """Response rises with education and work among women, and falls with them among men."""
    population = load_nhanes()
    people = population.people
    education = people.Education.map({"8th Grade": 0, "9 - 11th Grade": 1, "Some College": 3, "College Grad": 4})
    score = 0.45 * (education.fillna(2) - 2.4) + 1.1 * ((people.Work == "Working") - 0.5)
    predictors = [name for name in population.predictors if name not in ("Poverty", "HHIncome")]
    mechanisms = {"": expit(0.2 + np.where(people.Gender == "female", score, -score))}
    return Population(people, predictors, ["Poverty", "BPSysAve", "Smoke100", "Diabetes"], mechanisms)


@cache
def _load_opposite_brfss() -> Population:
    """Response rises with age and income among those with home internet, and falls with them among the others."""
    population = load_brfss()
    people = population.people
    age = people.AGECAT.astype(float)
    score = 0.25 * (age - age.mean()) + 0.15 * (people.INCOMC3.astype(float) - 3)
    return replace(population, mechanisms={"": expit(0.2 + np.where(people.INETHOME == "1", score, -score))})


@cache
def _load_learned_nhanes(variable: str, level: str) -> Population:
    """Half of the population, whose propensities come from a model of a real variable in the other half."""
    population = load_nhanes()
    people = population.people
    predictors = [name for name in population.predictors if name != variable]
    encoded = pd.get_dummies(people[predictors])
    is_training = np.random.default_rng(0).random(len(people)) < 0.5
    model = HistGradientBoostingClassifier(max_depth=4, learning_rate=0.05, max_iter=150, random_state=0)
    model.fit(encoded[is_training], people[variable][is_training] == level)
    log_odds = logit(model.predict_proba(encoded[~is_training])[:, 1])
    propensity = expit(log_odds - log_odds.mean()).clip(0.05, 0.95)
    return Population(people[~is_training].reset_index(drop=True), predictors, population.outcomes, {"": propensity})


@cache
def _load_kang_schafer() -> Population:
    """Kang and Schafer's (2007) design, in which the analyst sees transformations of the true predictors."""
    rng = np.random.default_rng(2007)
    z1, z2, z3, z4 = rng.normal(size=(4, _SIMULATED_POPULATION_SIZE))
    predictors = {
        "x1": np.exp(z1 / 2),
        "x2": z2 / (1 + np.exp(z1)) + 10,
        "x3": (z1 * z3 / 25 + 0.6) ** 3,
        "x4": (z2 + z4 + 20) ** 2,
    }
    people = pd.DataFrame(predictors | {"y": 210 + 27.4 * z1 + 13.7 * (z2 + z3 + z4) + rng.normal(size=len(z1))})
    return Population(people, list(predictors), ["y"], {"": expit(-z1 + 0.5 * z2 - 0.25 * z3 - 0.1 * z4)})


@cache
def _load_one_interaction() -> Population:
    """Sixty normal predictors, of which one product drives both the response and the outcomes."""
    rng = np.random.default_rng(60)
    x = rng.normal(size=(60, _SIMULATED_POPULATION_SIZE))
    product = x[0] * x[1]
    predictors = {f"x{index}": values for index, values in enumerate(x)}
    outcomes = {
        f"y{index}": slope * product + 0.5 * x[2 + index] + rng.normal(size=len(product))
        for index, slope in enumerate((0.5, 0.3))
    }
    propensity = expit(0.2 + 0.5 * product + 0.3 * x[2])
    return Population(pd.DataFrame(predictors | outcomes), list(predictors), list(outcomes), {"": propensity})


def _draw_acic_trial(index: int) -> Trial:
    predictors = pd.read_csv(DATA_DIRECTORY / "acic2016_predictors.csv.gz")
    truth = pd.read_csv(DATA_DIRECTORY / "acic2016_truth.csv").iloc[index]
    y = pd.read_csv(DATA_DIRECTORY / "acic2016_outcomes.csv.gz", usecols=[truth.outcome])[truth.outcome]
    reference, error_unit = np.array([[truth.true_total], [truth.error_unit]]) / len(y)
    sample = predictors.assign(y=y, responded=y.notna() * 1)
    return Trial(sample, list(predictors), ["y"], reference=reference, error_unit=error_unit)


def _draw_dropout_trial(file_name: str, _: int) -> Trial:
    """Real dropout. Errors are in percent of a standard deviation."""
    sample = pd.read_csv(DATA_DIRECTORY / f"{file_name}.csv.gz")
    outcomes = [name for name in sample if name.startswith("y_")]
    design = {"strata": "stratum", "psu": "psu"} if "psu" in sample else {}
    design["base_weight"] = "base_weight"
    predictors = [name for name in sample if name not in ("id", "responded", *design.values(), *outcomes)]
    sample = sample.assign(**{name: sample[name].astype(str) for name in ("urbanicity", "race") if name in sample})
    return Trial(sample, predictors, outcomes, design=design, error_unit=sample[outcomes].std().to_numpy() / 100)


_SIMPLE = "simple: age, sex, race"
SCENARIOS = {
    "simple": _make_scenario(load_nhanes, _SIMPLE, 2000, "Gender"),
    "simple-brfss": _make_scenario(load_brfss, "simple: age, schooling", 2000, "GENDER"),
    "simple-300": _make_scenario(load_nhanes, _SIMPLE, 300, "Gender"),
    "complex-300": _make_scenario(load_nhanes, MECHANISM, 300, "Gender"),
    "complex": _make_scenario(load_nhanes, MECHANISM, 2000, "Gender"),
    "small-domains": _make_scenario(load_nhanes, MECHANISM, 1500, "HHIncome"),
    "complex-clustered": _make_scenario(load_nhanes, MECHANISM, 2000, "Gender", is_clustered=True),
    "opposite": _make_scenario(_load_opposite_nhanes, "", 1500, "Gender"),
    "opposite-brfss": _make_scenario(_load_opposite_brfss, "", 1500, "INETHOME"),
    "opposite-clustered": _make_scenario(_load_opposite_nhanes, "", 2000, "Gender", is_clustered=True),
    "learned-activity": _make_scenario(partial(_load_learned_nhanes, "PhysActive", "Yes"), "", 2000, "Gender"),
    "learned-marriage": _make_scenario(partial(_load_learned_nhanes, "MaritalStatus", "Married"), "", 2000, "Gender"),
    "interaction": _make_scenario(_load_one_interaction, "", 2000, ""),
    "kang-schafer": _make_scenario(_load_kang_schafer, "", 1000, ""),
    "acic": Scenario(_draw_acic_trial, 77),
    **{name: Scenario(partial(_draw_dropout_trial, file_name), 1) for name, file_name in _DROPOUT_FILES.items()},
}
