"""The effect of first-visit predictors on the simulated attempts that follow a first visit."""

import math

import numpy as np

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.fieldwork.attempts import LAST_RESULTS, mask_first_visit_predictors
from nonresponse.fieldwork.records import FieldworkRecords

_MIN_DONORS = 20
_MAX_DONORS = 2500


class FirstVisitEffects:
    """The distribution of the change in log-odds when a first visit reveals the predictors in `names`.

    An unvisited case's own values are unknown, or lie in the future. It takes those of a donor: a visited case
    whose first call had the same result. Where there are under `_MIN_DONORS`, every visited case is a donor, and before
    the first visit every case is.
    """

    def __init__(self, records: FieldworkRecords, names: list[str]) -> None:
        attempts = records.attempts
        second_attempts = np.flatnonzero(attempts.get_column("attempt") == 2)
        donor_rows = second_attempts[attempts.is_open(second_attempts)]
        if not len(donor_rows):
            donor_rows = attempts.next_rows
        donor_rows = donor_rows[:: math.ceil(len(donor_rows) / _MAX_DONORS)]
        donor_cases = attempts.case[donor_rows]
        first_results = attempts.get_column("last_result")[donor_rows]
        pools = [np.flatnonzero(first_results == level) for level in range(len(LAST_RESULTS))]
        self._pools = [pool if len(pool) >= _MIN_DONORS else np.arange(len(donor_rows)) for pool in pools]

        case_features = records.caseload.features.take(donor_cases)
        unseen_features = mask_first_visit_predictors(case_features, names, np.ones(len(donor_cases), bool))
        observed = unseen = attempts.features.take(attempts.next_rows[donor_cases])
        for index, variable in enumerate(case_features.variables):
            column_index = attempts.get_column_index(variable.name)
            observed = observed.with_column(column_index, case_features.columns[index])
            unseen = unseen.with_column(column_index, unseen_features.columns[index])
        self._observed = records.design_info.build_matrix(observed)
        self._unseen = records.design_info.build_matrix(unseen)

    def compute_shifts(self, coefficients: FloatArray, first_results: IntArray, quantiles: FloatArray) -> FloatArray:
        """Return the shift in log-odds at `quantiles`, in [0, 1). `first_results` index `LAST_RESULTS`."""
        shifts = self._observed @ coefficients - self._unseen @ coefficients
        sorted_shifts = np.concatenate([np.sort(shifts[pool]) for pool in self._pools])
        sizes = np.array([len(pool) for pool in self._pools])
        starts = sizes.cumsum() - sizes
        return np.asarray(sorted_shifts[starts[first_results] + (quantiles * sizes[first_results]).astype(np.int64)])
