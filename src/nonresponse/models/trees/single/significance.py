"""The base class of the trees that split by significance tests: CTree, MOB and CHAID."""

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import FloatArray
from nonresponse.data.features import Features
from nonresponse.models.clustering import compute_intraclass_correlation
from nonresponse.models.parameters import is_count, is_number
from nonresponse.models.training_data import TrainingData
from nonresponse.models.trees.single.model import MAX_DEPTH, TREE_FIELDS, SingleTree
from nonresponse.models.trees.single.nodes import TreeNode

SIGNIFICANCE_TREE_FIELDS = {**TREE_FIELDS, "root_p_values": "root_p_values_"}


class SignificanceTree(SingleTree):
    """A tree whose nodes have the partitioning variables' p-values as their `diagnostics`.

    Each variable's test statistic is divided by its design effect, and the minimum leaf size is multiplied by it.
    """

    alpha: float
    max_depth: int | None

    def check_parameters(self) -> None:
        depth = self.max_depth
        self._check_significance_level("alpha")
        self._check_parameter(
            "max_depth", depth is None or is_count(depth, 1, MAX_DEPTH), f"from 1 to {MAX_DEPTH}, or none"
        )

    def _check_significance_level(self, name: str) -> None:
        level = getattr(self, name)
        self._check_parameter(name, is_number(level, 0, 1) and 0 < level < 1, "above 0 and below 1")

    def _is_at_max_depth(self, depth: int) -> bool:
        return depth >= (self.max_depth or MAX_DEPTH)

    def _get_partitioning_columns(self) -> list[int]:
        return list(range(self.n_features_in_))

    def _fit(self, features: Features, cases: TrainingData) -> tuple[FloatArray, None]:
        self.likeness_ = compute_intraclass_correlation(features, cases.groups)
        return super()._fit(features, cases)

    def _store_diagnostics(self, root: TreeNode) -> None:
        p_values = np.nan if root.diagnostics is None else root.diagnostics
        self.root_p_values_ = pd.Series(p_values, list(self.feature_names_in_[self._get_partitioning_columns()]), float)
