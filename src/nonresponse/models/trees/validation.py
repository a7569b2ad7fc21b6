"""Validates trees that were loaded from a model file."""

from collections.abc import Iterable

from nonresponse.data.features import Variable
from nonresponse.models.trees.binning import FeatureBinner
from nonresponse.models.trees.tree import TreeArrays


def check_tree_arrays(batches: Iterable[TreeArrays], binner: FeatureBinner, variables: tuple[Variable, ...]) -> None:
    """Raise `ValueError` if traversing a tree could read out of bounds or never end. The kernels do not check."""
    code_counts = binner.count_codes(variables)
    if not all(trees.is_valid(code_counts) for trees in batches):
        raise ValueError("its tree arrays are inconsistent")
