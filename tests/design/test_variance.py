import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from nonresponse.design.sample_design import SampleDesign
from nonresponse.design.variance import compute_total_covariance
from nonresponse.findings import Findings


@pytest.mark.parametrize("density", [0.01, 0.9])
def test_covariance_of_totals_matches_the_formula(density):
    rng = np.random.default_rng(0)
    strata = np.arange(4500) % 3
    values = rng.normal(1, 1, (4500, 6)) * (rng.random((4500, 6)) < density)
    design = SampleDesign.from_columns(4500, pd.Series(strata), None, [], Findings())
    expected = sum(1500 * np.cov(values[strata == stratum].T) for stratum in range(3))
    np.testing.assert_allclose(compute_total_covariance(design, sparse.csr_array(values)), expected, atol=1e-8)
