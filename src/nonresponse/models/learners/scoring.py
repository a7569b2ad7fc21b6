"""The cross-fitted learners of all folds as one model, which scores new cases and is stored in model.zip."""

from dataclasses import dataclass, replace

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.data.features import ColumnPredictor, ColumnPredictorFactory, Features, Variable
from nonresponse.models.bins import compute_bin_codes
from nonresponse.models.learners.additive import AdditiveModel
from nonresponse.models.learners.basis import AdditiveBasis, BasisMatrix
from nonresponse.models.learners.cross_fit import CrossFit
from nonresponse.models.schema import register_record
from nonresponse.models.trees.binning import BinnedFeatures, FeatureBinner
from nonresponse.models.trees.tree import TreeArrays
from nonresponse.models.trees.validation import check_tree_arrays


@register_record("learner_ensemble", basis="basis", additive_model="additive_model", binner="binner", trees="trees")
@dataclass(frozen=True)
class LearnerEnsemble:
    """The sum of an additive model and of trees."""

    basis: AdditiveBasis
    additive_model: AdditiveModel
    binner: FeatureBinner
    trees: list[TreeArrays]

    @classmethod
    def from_cross_fit(
        cls, fit: CrossFit, basis: AdditiveBasis, binner: FeatureBinner, additive_share: float, boosted_share: float
    ) -> LearnerEnsemble:
        """Average the folds' models, and combine both learners with these shares."""
        fold_count = len(fit.additive_models)
        factors, coefficients = map(np.concatenate, zip(*fit.additive_models, strict=True))
        factors, columns = np.unique(factors, axis=0, return_inverse=True)
        coefficients = np.bincount(columns, coefficients) * (additive_share + boosted_share) / fold_count
        trees = [batch._replace(value=batch.value * boosted_share / fold_count) for batch in fit.trees]
        return cls(basis, AdditiveModel(factors, coefficients), binner, trees if boosted_share else [])

    def check_state(self, variables: tuple[Variable, ...]) -> None:
        """Raise `ValueError` if the arrays that were loaded from a model file are inconsistent."""
        check_tree_arrays(self.trees, self.binner, variables)
        factors, coefficients = self.additive_model
        row_counts = [
            len(variable.levels or ()) if table.knots is None else len(table.knots) + 1
            for variable, table in zip(variables, self.basis.tables, strict=True)
        ]
        shapes = [(count, len(table.terms)) for count, table in zip(row_counts, self.basis.tables, strict=True)]
        if (
            shapes != [table.values.shape for table in self.basis.tables]
            or factors.shape != (len(coefficients), 3)
            or not np.isin(factors, np.arange(len(self.basis.variables))).all()
        ):
            raise ValueError("its additive model is inconsistent")

    def predict(self, features: Features) -> FloatArray:
        parts = map(features.take, self.basis.split_rows(len(features)))
        return np.concatenate(
            [self._predict_encoded(self.basis.build_matrix(part), self.binner.transform(part)) for part in parts]
        )

    def make_column_predictor(self, features: Features) -> ColumnPredictorFactory:
        """Return a factory of functions that predict with one variable replaced, and encode only that variable."""
        matrix = self.basis.build_matrix(features)
        binned = self.binner.transform(features)

        def make_predictor(index: int) -> ColumnPredictor:
            def predict(values: FloatArray | IntArray) -> FloatArray:
                new_matrix = matrix.copy()
                new_matrix[:, self.basis.variables == index + 1] = self.basis.tables[index].evaluate(values)
                codes = binned.codes.copy()
                codes[index] = compute_bin_codes(values, self.binner.edges[index])
                return self._predict_encoded(new_matrix, replace(binned, codes=codes))

            return predict

        return make_predictor

    def _predict_encoded(self, matrix: BasisMatrix, binned: BinnedFeatures) -> FloatArray:
        return sum((batch.sum_leaf_values(binned) for batch in self.trees), self.additive_model.predict(matrix))
