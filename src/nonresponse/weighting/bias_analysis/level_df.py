"""Degrees of freedom for the levels of a variable, each taken as a domain of the sample."""

from collections.abc import Iterable

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse.data.columns import Categories
from nonresponse.weighting.pipeline import FittedPipeline


def compute_level_df(pipeline: FittedPipeline, variables: Iterable[Categories], included: BoolArray) -> FloatArray:
    """Return the df of every level of `variables` among the `included` cases: NaN for a level in one PSU."""
    layout = pipeline.scheme.layout
    design_df = pipeline.scheme.df
    included = included & (pipeline.sample.base_weights != 0)
    by_variable = [np.empty(0)]
    for categories in variables:
        domain = np.where(included, categories.codes, -1)
        df, has_variance, _ = layout.compute_domain_df(domain, len(categories.labels))
        # This honours a df that the user gave.
        df[layout.find_spanning_domains(domain, len(df), included)] = design_df
        by_variable.append(np.where(has_variance, np.minimum(df, design_df), np.nan))
    return np.concatenate(by_variable)
