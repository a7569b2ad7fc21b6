"""Model-based recursive partitioning (Zeileis, Hothorn and Hornik 2008) with a logit in each leaf."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.utils.validation import check_is_fitted

from nonresponse._linalg.arrays import BoolArray, FloatArray, IntArray
from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse._runtime.messages import format_list, format_suggestion
from nonresponse._runtime.settings import split_list
from nonresponse.data.features import Features
from nonresponse.design.sample_design import SampleDesign
from nonresponse.design.variance import compute_total_covariance
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.models.clustering import compute_design_effects
from nonresponse.models.linear.binary import LINKS, BinaryFit, fit_binary
from nonresponse.models.linear.design_info import DesignInfo
from nonresponse.models.parameters import is_count
from nonresponse.models.schema import register_estimator
from nonresponse.models.training_data import TrainingData
from nonresponse.models.trees.binning import RankedFeatures
from nonresponse.models.trees.single.binary_split import find_best_split
from nonresponse.models.trees.single.diagram import plot_leaf_coefficients
from nonresponse.models.trees.single.instability import compute_instability_log_p, standardize_scores
from nonresponse.models.trees.single.likelihood_search import LikelihoodSearch, LogitData
from nonresponse.models.trees.single.model import TreeGrower
from nonresponse.models.trees.single.nodes import TreeNode, grow_top_down
from nonresponse.models.trees.single.p_values import adjust_p_values
from nonresponse.models.trees.single.significance import SIGNIFICANCE_TREE_FIELDS, SignificanceTree

_LOGIT = LINKS["logit"]
_CASES_PER_COEFFICIENT = 10
_MAX_COEFFICIENTS = 500
_MAX_MATRIX_CELLS = 100_000_000
# A smaller residual marks a separated case, whose score is 0 in the limit.
_MIN_RESIDUAL = 1e-6


@register_estimator(
    "mob",
    parameters="regressors min_samples_leaf alpha max_depth",
    fitted={
        **SIGNIFICANCE_TREE_FIELDS,
        "regressor_names": "regressors_",
        "design_info": "design_info_",
        "is_estimated": "is_estimated_",
        "is_separated": "separated_",
        "covariances": "covariances_",
        "df": "df_",
    },
)
class MOB(SignificanceTree):
    """A tree of logits that splits where their coefficients are significantly unstable, like partykit's `glmtree`.

    Parameters
    ----------
    regressors : list of str, str or None, default "auto"
        The columns of the logit. "auto" selects the numeric columns, and "none" or [] only an intercept. The tree
        splits on the other columns.
    min_samples_leaf : int or None, default None
        The minimum number of cases in a leaf, by default 10 per coefficient.
    alpha : float, default 0.05
        The significance level of a node's test, adjusted for the number of variables.
    max_depth : int or None, default None
        The maximum number of splits from the root to a leaf.

    Attributes
    ----------
    propensity_ : ndarray
        The in-sample propensity of each training case.
    root_p_values_ : Series
        The adjusted p-value of each partitioning variable at the root.
    regressors_ : list of str
        The names of the regressors.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"income": rng.normal(size=600), "mode": ["mail", "web"] * 300})
    >>> responded = rng.logistic(size=600) < X["income"] * np.tile([2, -2], 300)
    >>> model = nr.MOB(regressors=["income"]).fit(X, responded)
    >>> model.leaves()["rule"].tolist()
    ['mode = mail', 'mode = web']
    """

    algorithm = "a model-based tree"

    def __init__(
        self,
        regressors: Sequence[str] | str | None = "auto",
        min_samples_leaf: int | None = None,
        alpha: float = 0.05,
        max_depth: int | None = None,
    ) -> None:
        self.regressors = regressors
        self.min_samples_leaf = min_samples_leaf
        self.alpha = alpha
        self.max_depth = max_depth

    def check_parameters(self) -> None:
        super().check_parameters()
        regressors = self.regressors
        min_samples_leaf = self.min_samples_leaf
        is_sequence = isinstance(regressors, Sequence | pd.Index | np.ndarray)
        self._check_parameter(
            "regressors", regressors is None or is_sequence, "a list of column names, 'auto' or 'none'"
        )
        self._check_parameter(
            "min_samples_leaf",
            min_samples_leaf is None or is_count(min_samples_leaf),
            "an integer of at least 1, or none",
        )

    def describe(self) -> str:
        logit = f"a logit on {format_list(self.regressors_)}" if self.regressors_ else "an intercept only"
        return f"{super().describe()} and {logit} in each"

    def get_findings(self) -> Findings:
        findings = Findings()
        if self.root_p_values_.empty:
            findings.add_warning(
                FindingCode.NO_PARTITIONING_VARIABLES,
                "Every predictor is a regressor of MOB, so it had nothing to split on and is one logit. "
                "Name fewer with --set regressors=.",
            )
        separated = np.flatnonzero(self.separated_) + 1
        if len(separated):
            findings.add_note(
                FindingCode.SEPARATION_IN_LEAVES,
                f"The data are separated in {'leaf' if len(separated) == 1 else 'leaves'} {format_list(separated)}, "
                "where the logit was fitted with Firth's penalty to keep it finite.",
            )
        return findings

    def coefficients(self) -> pd.DataFrame:
        """Return each leaf's coefficients in the regressors' units, with 95% intervals conditional on the tree.

        Returns
        -------
        DataFrame
            The columns `leaf`, `variable`, `level`, `coef`, `se`, `ci_low`, `ci_high` and `cases`. A term that is
            not estimable in a leaf has no row.

        Examples
        --------
        >>> rng = np.random.default_rng(0)
        >>> X = pd.DataFrame({"income": rng.normal(size=600), "mode": ["mail", "web"] * 300})
        >>> responded = rng.logistic(size=600) < X["income"] * np.tile([2, -2], 300)
        >>> model = nr.MOB(regressors=["income"]).fit(X, responded)
        >>> model.coefficients()["leaf"].tolist()
        [1, 1, 2, 2]
        """
        check_is_fitted(self)
        transform = self.design_info_.to_raw_units()
        terms = self.design_info_.terms
        leaf_indices, term_indices = np.nonzero(self.is_estimated_)
        coefficient = (self.leaf_parameters_ @ transform.T)[self.is_estimated_]
        se = np.sqrt(np.maximum(np.sum(transform @ self.covariances_ * transform, axis=2), 0))[self.is_estimated_]
        margin = stdtrit(self.df_, 0.975) * se
        return pd.DataFrame(
            {
                "leaf": leaf_indices + 1,
                "variable": [terms[index].variable for index in term_indices],
                "level": [terms[index].level for index in term_indices],
                "coef": coefficient,
                "se": se,
                "ci_low": coefficient - margin,
                "ci_high": coefficient + margin,
                "cases": self.leaf_sums_[0, leaf_indices].astype(int),
            }
        )

    def plot_coefficients(self, min_count: int = 0) -> Any:
        """Plot the coefficients of the first 12 terms in the 20 largest leaves.

        Parameters
        ----------
        min_count : int, default 0
            Omit the leaves with fewer cases, except the largest.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> rng = np.random.default_rng(0)
        >>> X = pd.DataFrame({"income": rng.normal(size=600), "mode": ["mail", "web"] * 300})
        >>> responded = rng.logistic(size=600) < X["income"] * np.tile([2, -2], 300)
        >>> model = nr.MOB(regressors=["income"]).fit(X, responded)
        >>> model.plot_coefficients().savefig("coefficients.png")
        """
        table = self.coefficients()
        return plot_leaf_coefficients(table[table["cases"] >= min(min_count, table["cases"].max())])

    def compute_native_importance(self, features: Features, cases: TrainingData) -> FloatArray:
        table = self.coefficients()
        wald = ((table["coef"] / table["se"].where(table["se"] > 0)) ** 2).groupby(table["variable"]).sum()
        regressor_importance = wald.reindex(self.feature_names_in_, fill_value=0)
        return np.asarray(super().compute_native_importance(features, cases) + regressor_importance, float)

    def use_design(self, features: Features, cases: TrainingData, design: SampleDesign) -> Self:
        matrix = self._build_matrix(features)
        leaf_indices = self.tree_.find_leaves(features)
        eta = self._compute_log_odds(matrix, leaf_indices, self.leaf_parameters_)
        scores = matrix.to_sparse().multiply((cases.weights * (cases.responded - _LOGIT.cdf(eta)))[:, None]).tocsr()
        information = cases.weights * _LOGIT.information(eta)
        # Separated cases have almost no residuals, so a sandwich would give their leaf almost no variance.
        for leaf_index in np.flatnonzero(~self.separated_):
            bread = matrix.compute_inverse_gram(
                information * (leaf_indices == leaf_index), self.is_estimated_[leaf_index]
            )
            meat = compute_total_covariance(design, scores.multiply((leaf_indices == leaf_index)[:, None]))
            self.covariances_[leaf_index] = bread @ meat @ bread
        self.df_ = float(max(design.df + 1 - self.is_estimated_.sum(axis=1).max(), 1))
        return self

    def _fit(self, features: Features, cases: TrainingData) -> tuple[FloatArray, None]:
        self.regressors_ = self._resolve_regressors(features)
        self.design_info_ = DesignInfo.from_features(self._select_regressors(features), cases.weights)
        coefficient_count = int(self.design_info_.find_estimable_columns().sum())
        if self._get_partitioning_columns() and (
            coefficient_count > _MAX_COEFFICIENTS or coefficient_count * len(features) > _MAX_MATRIX_CELLS
        ):
            raise InputError(
                f"MOB's regressors ({format_list(self.regressors_)}) need {coefficient_count:,} coefficients in each "
                f"leaf, too many for a tree of {len(features):,} cases. Name fewer with --set regressors=; it splits "
                "on the others."
            )
        propensity, _ = super()._fit(features, cases)
        self._store_covariances(features, cases)
        return propensity, None

    def _store_covariances(self, features: Features, cases: TrainingData) -> None:
        """Store each leaf's model-based covariance matrix, corrected for unequal weights."""
        leaf_results = []
        leaf_indices = self.tree_.find_leaves(features)
        for matrix, weights, is_estimated, fit in self._fit_leaf_logits(
            features, leaf_indices, self.tree_.leaf_count, cases
        ):
            information = weights * _LOGIT.information(matrix @ fit.coefficients)
            bread = matrix.compute_inverse_gram(information, is_estimated)
            covariance = bread @ matrix.compute_gram(weights * information) @ bread
            leaf_results.append((is_estimated, fit.is_separated, covariance))
        self.is_estimated_, self.separated_, self.covariances_ = map(np.array, zip(*leaf_results, strict=True))
        self.df_ = np.inf

    def _resolve_regressors(self, features: Features) -> list[str]:
        predictor_names = [variable.name for variable in features.variables]
        regressors = self.regressors
        if isinstance(regressors, str) and regressors == "auto":
            return [variable.name for variable, _ in features.iter_numeric()]
        if regressors is None or (isinstance(regressors, str) and regressors.casefold() == "none"):
            return []
        names = split_list(regressors) if isinstance(regressors, str) else [str(name) for name in regressors]
        for name in names:
            if name not in predictor_names:
                raise InputError(
                    f"MOB's regressor '{name}' is not among the predictors. {format_suggestion(name, predictor_names)}"
                )
        return [name for name in predictor_names if name in names]

    def _get_partitioning_columns(self) -> list[int]:
        return [column for column, name in enumerate(self.feature_names_in_) if name not in self.regressors_]

    def _select_regressors(self, features: Features) -> Features:
        columns = [column for column, variable in enumerate(features.variables) if variable.name in self.regressors_]
        return Features(
            tuple(features.variables[column] for column in columns),
            tuple(features.columns[column] for column in columns),
        )

    def _build_matrix(self, features: Features) -> DesignMatrix:
        if not self.regressors_:
            return DesignMatrix.from_columns(len(features), [])
        return self.design_info_.build_matrix(self._select_regressors(features))

    def _make_grower(self, features: Features) -> TreeGrower:
        columns = self._get_partitioning_columns()
        if not columns:
            return lambda _: TreeNode()
        ranked = RankedFeatures.from_features(features)
        matrix = self._build_matrix(features)
        x = (
            matrix.to_sparse()[:, self.design_info_.find_estimable_columns()].toarray()
            if matrix.onehot_indices.size
            else matrix.dense
        )
        min_samples_leaf = self.min_samples_leaf or _CASES_PER_COEFFICIENT * x.shape[1]

        def make_node(cases: TrainingData, rows: IntArray, depth: int) -> TreeNode:
            min_leaf_size = min_samples_leaf * cases.cases_per_effective
            if len(rows) < 2 * min_leaf_size or self._is_at_max_depth(depth):
                return TreeNode()
            node_data = LogitData(x, cases.responded, cases.weights).take(rows)
            start = node_data.fit(np.zeros(x.shape[1])).coefficients
            residuals = node_data.responded - _LOGIT.cdf(node_data.compute_log_odds(start))
            if np.abs(residuals).max() < 0.01:
                return TreeNode()
            residuals[np.abs(residuals) < _MIN_RESIDUAL] = 0
            scores = standardize_scores(node_data.x * residuals[:, None], node_data.weights)
            design_effects = compute_design_effects(cases, rows, residuals, self.likeness_)
            log_p = np.array(
                [
                    compute_instability_log_p(
                        ranked, column, rows, scores, node_data.weights, min_leaf_size, design_effects[column]
                    )
                    for column in columns
                ]
            )
            if np.isnan(log_p).all():
                return TreeNode()
            p_values = _adjust_like_partykit(np.exp(log_p))
            best_index = int(np.nanargmin(log_p.round(8)))
            if p_values[best_index] > self.alpha:
                return TreeNode(diagnostics=p_values)
            column = columns[best_index]
            make_search = partial(LikelihoodSearch, node_data, start, scores, min_leaf_size * design_effects[column])
            split = find_best_split(ranked, column, rows, make_search)
            return TreeNode(split, p_values[best_index], p_values)

        return lambda cases: grow_top_down(features, cases.weights, partial(make_node, cases))

    def _fit_leaf_logits(
        self, features: Features, leaf_indices: IntArray, leaf_count: int, cases: TrainingData
    ) -> Iterator[tuple[DesignMatrix, FloatArray, BoolArray, BinaryFit]]:
        """Yield each leaf's design matrix, weights, estimable terms and fit. An empty leaf uses all cases."""
        full_matrix = self._build_matrix(features)
        is_training = cases.weights > 0
        for leaf_index in range(leaf_count):
            is_in_leaf = is_training & (leaf_indices == leaf_index)
            rows = np.flatnonzero(is_in_leaf if is_in_leaf.any() else is_training)
            matrix = DesignMatrix(full_matrix.dense[rows], full_matrix.onehot_indices[rows], full_matrix.column_count)
            weights = cases.weights[rows] / cases.weights[rows].mean()
            is_estimated = matrix.find_independent_columns(weights, self.design_info_.find_estimable_columns())
            fit = fit_binary(matrix, _LOGIT, cases.responded[rows], weights, is_estimated, None)
            yield matrix, weights, is_estimated, fit

    def _fit_leaves(
        self, features: Features, leaf_indices: IntArray, leaf_count: int, cases: TrainingData
    ) -> FloatArray:
        return np.array(
            [fit.coefficients for *_, fit in self._fit_leaf_logits(features, leaf_indices, leaf_count, cases)]
        )

    def _predict_leaves(self, features: Features, leaf_indices: IntArray, leaf_parameters: FloatArray) -> FloatArray:
        return _LOGIT.compute_propensity(
            self._compute_log_odds(self._build_matrix(features), leaf_indices, leaf_parameters)
        )

    @staticmethod
    def _compute_log_odds(matrix: DesignMatrix, leaf_indices: IntArray, leaf_parameters: FloatArray) -> FloatArray:
        dense_terms = np.einsum(
            "ij,ij->i", matrix.dense, leaf_parameters[:, : matrix.dense.shape[1]].take(leaf_indices, axis=0)
        )
        return np.asarray(dense_terms + leaf_parameters[leaf_indices[:, None], matrix.onehot_indices].sum(axis=1))


def _adjust_like_partykit(p_values: FloatArray) -> FloatArray:
    """Adjust as partykit's MOB does: by Bonferroni's rule for p-values up to 0.001, and by Šidák's above."""
    multiple = np.minimum(np.count_nonzero(~np.isnan(p_values)) * p_values, 1)
    return np.where(p_values > 0.001, adjust_p_values(p_values), multiple)
