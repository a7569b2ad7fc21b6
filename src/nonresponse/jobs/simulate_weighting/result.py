"""The result of a weighting study."""

from dataclasses import dataclass

import pandas as pd

from nonresponse._runtime.messages import format_suggestion
from nonresponse._runtime.settings import format_cli_flag
from nonresponse.exceptions import InputError
from nonresponse.io.atomic import FileWriter
from nonresponse.jobs.checkpoint import StudyResult
from nonresponse.jobs.simulate_weighting.settings import TABLE_NAMES, WeightingStudySettings
from nonresponse.reporting.page import ReportPage
from nonresponse.reporting.weighting_study import WeightingStudyTables, build_weighting_study_page
from nonresponse.reporting.weighting_study_summary import summarize_weighting_study
from nonresponse.simulation.weighting.mechanisms import ResponseMechanism
from nonresponse.simulation.weighting.population import SimulatedSample, draw_sample
from nonresponse.simulation.weighting.recipes import NONE, RecipeOptions, WeightingRecipe, format_recipe_label


@dataclass(kw_only=True, repr=False, eq=False)
class WeightingStudyResult(StudyResult):
    """The result of `simulate_weighting`.

    Attributes
    ----------
    results : pandas.DataFrame
        A row for each mechanism, model, method and estimand, with Monte Carlo standard errors.
    summary : pandas.DataFrame
        A row for each mechanism, model and method, averaged over the outcomes.
    mechanisms : dict
        Each response mechanism by name, with its formula in `text` and the true `propensity` of each person.
    size : int
        The number of cases in each sample.
    population_size : int
        The number of rows in the population.

    Examples
    --------
    >>> people = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["x", "y"])
    >>> study = nr.simulate_weighting(people, predictors="x", outcomes="y", models="logit", samples=1, replicates=0)
    >>> list(study.mechanisms), study.size
    (['simple', 'complex'], 250)
    """

    job = "simulate weighting"
    settings: WeightingStudySettings
    results: pd.DataFrame
    summary: pd.DataFrame
    mechanisms: dict[str, ResponseMechanism]
    recipes: list[WeightingRecipe]
    size: int
    population_size: int
    suppressed_outcomes: set[tuple[str, str]]

    def drawn(self, mechanism: str, number: int) -> SimulatedSample:
        """Return one of the study's samples, so that another tool can be run on the same cases.

        Parameters
        ----------
        mechanism : str
            The name of a response mechanism.
        number : int
            The sample's index, from 0.

        Returns
        -------
        rows : numpy.ndarray of int
            The sample's row indices in the population.
        responded : numpy.ndarray of bool
            Whether each case responded.
        seed : int
            The seed of the sample's models and replicates.

        Examples
        --------
        >>> people = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["x", "y"])
        >>> study = nr.simulate_weighting(people, predictors="x", outcomes="y", models="logit", samples=1, replicates=0)
        >>> rows, responded, seed = study.drawn("simple", 0)
        >>> people.iloc[rows].assign(responded=responded).shape
        (250, 3)
        """
        if mechanism not in self.mechanisms:
            raise InputError(f"There is no mechanism '{mechanism}'. {format_suggestion(mechanism, self.mechanisms)}")
        return draw_sample(self.mechanisms[mechanism], self.size, self.settings.seed, number)

    def build_page(self) -> ReportPage:
        weight_options = [
            (format_recipe_label(weighting.name, weighting.method), _format_weight_options(weighting.settings))
            for weighting in self.recipes
            if weighting.method != NONE
        ]
        tables = WeightingStudyTables(
            results=self.results,
            summary=self.summary,
            mechanisms=list(self.mechanisms.values()),
            weight_options=weight_options,
            suppressed_outcomes=self.suppressed_outcomes,
            predictors=self.settings.predictors,
            population_size=self.population_size,
            sample_size=self.size,
            sample_count=self.settings.samples,
            replicate_count=self.settings.replicates,
        )
        return build_weighting_study_page(tables)

    def format_summary(self) -> str:
        columns = ["mechanism", "model", "method", "correlation", "rms_bias", "deff", "relative_mse", "coverage"]
        table = self.summary[columns].to_string(index=False, float_format="{:.2f}".format, na_rep="")
        return "\n\n".join([table, *summarize_weighting_study(self.summary, self.settings.samples)])

    def get_file_writers(self) -> dict[str, FileWriter]:
        return self.get_csv_writers(TABLE_NAMES)


def _format_weight_options(settings: RecipeOptions) -> str:
    """Return the command-line options that give the same weighting in the `weight` job."""
    model = settings.model if isinstance(settings.model, str | None) else type(settings.model).__name__
    values = {"model": model}
    values |= {key: getattr(settings, key) for key in ("method", "classes", "class_cuts", "max_factor")}
    options = [f"{format_cli_flag(key)} {value}" for key, value in values.items() if value is not None]
    options += [f"--set {key}={value}" for key, value in settings.set.items()]
    if settings.shift:
        options.append("--shift")
    return " ".join(options)
