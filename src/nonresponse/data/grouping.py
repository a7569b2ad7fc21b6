"""Binning of numeric variables into ordered groups."""

from itertools import pairwise

import numpy as np

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.columns import Categories, format_label
from nonresponse.data.features import Features

BIN_COUNT = 5
_MAX_UNGROUPED_VALUES = 20


def needs_binning(values: FloatArray) -> bool:
    """Return whether `values` has too many distinct values to give each a level."""
    return len(np.unique(values[~np.isnan(values)])) > _MAX_UNGROUPED_VALUES


def bin_values(values: FloatArray) -> Categories:
    """Return a level for each distinct value or, if there are many, for each quintile. Missing is the last level."""
    observed = values[~np.isnan(values)]
    if needs_binning(values):
        upper_bounds = np.unique(np.quantile(observed, np.arange(1, BIN_COUNT + 1) / BIN_COUNT, method="inverted_cdf"))
        # The outer intervals are open, since the minimum and maximum would disclose single cases.
        cuts = [format_label(float(f"{bound:.6g}")) for bound in upper_bounds[:-1]]
        inner_labels = [f"over {low} to {high}" for low, high in pairwise(cuts)]
        labels = [f"up to {cuts[0]}", *inner_labels, f"over {cuts[-1]}"] if cuts else ["all"]
    else:
        upper_bounds = np.unique(observed)
        labels = [format_label(bound) for bound in upper_bounds]
    return Categories(
        np.where(np.isnan(values), -1, np.searchsorted(upper_bounds, values)), tuple(labels)
    ).with_missing_level()


def group_all_variables(features: Features) -> dict[str, Categories]:
    """Return every variable of `features` as categories, binning the numeric ones."""
    categories_by_variable = dict(features.iter_categorical()) | {
        variable: bin_values(values) for variable, values in features.iter_numeric()
    }
    return {variable.name: categories_by_variable[variable] for variable in features.variables}
