"""Whole jobs with their replicates solved in blocks, against the same jobs with the safeguarded solver alone."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from nonresponse._linalg import block_solver

from support import FEW_TREES, get_replicate_matrix, run_weighting, simulate_survey

TOTALS = {"sex": {"female": 1600, "male": 1400}, "region": {"north": 900, "south": 800, "east": 700, "west": 600}}
LOGIT = {"model": "logit", "method": "inverse"}
JOBS = {
    "default": {"set": FEW_TREES, "by": "sex"},
    "clustered": {"set": FEW_TREES, "strata": "stratum", "psu": "psu", "totals": TOTALS},
    "jackknife": {"set": FEW_TREES, "variance": "jackknife"},
    "census": {**LOGIT, "fpc": 1, "base_weight": None},
    "raking": {**LOGIT, "totals": TOTALS},
    "linear": {**LOGIT, "totals": TOTALS, "calibrate": "linear"},
    "bounded": {**LOGIT, "totals": TOTALS, "bounds": [0.8, 1.3]},
    "bounded-logit": {**LOGIT, "totals": TOTALS, "calibrate": "logit", "bounds": [0.5, 1.8]},
    "trimmed": {**LOGIT, "totals": TOTALS, "trim": [0.5, 1.8]},
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_blocks_give_the_standard_errors_of_the_safeguarded_solver(job, monkeypatch):
    data = simulate_survey()
    job = {"base_weight": "w", "outcomes": "y,smokes", "replicates": 40} | job
    outcomes = Counter()
    solve = block_solver.BlockSolver.solve

    def solve_and_count(solver, problem):
        solution = solve(solver, problem)
        outcomes.update(solution.converged.tolist())
        return solution

    monkeypatch.setattr(block_solver.BlockSolver, "solve", solve_and_count)
    result = run_weighting(data, **job, jobs=1)
    assert outcomes[True] > 3 * outcomes[False]
    assert np.array_equal(get_replicate_matrix(run_weighting(data, **job, jobs=2)), get_replicate_matrix(result))

    monkeypatch.setattr(block_solver, "MAX_COLUMN_COUNT", 0)
    outcomes.clear()
    expected = run_weighting(data, **job, jobs=1)
    assert not outcomes[True]
    assert_allclose(result.estimates["se"], expected.estimates["se"], rtol=1e-4, atol=1e-9)
    for name, totals in job.get("totals", {}).items():
        actual = pd.DataFrame(get_replicate_matrix(result)).groupby(data[name][data["resp"] == 1].to_numpy()).sum()
        assert_allclose(actual.loc[list(totals)].T, np.tile(list(totals.values()), (40, 1)), rtol=1e-8)
