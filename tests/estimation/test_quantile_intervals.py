import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nonresponse as nr

from design_inputs import R_VALUES, read_input
from support import find_findings


def estimate_quantiles(sample, probabilities, **options):
    result = nr.weight(sample, method="none", outcomes="y", quantiles=probabilities, **options)
    return result, result.estimates.query("statistic == 'quantile'")


@pytest.mark.parametrize("variance", ["bootstrap", "jackknife"])
def test_woodruff_limits_match_r(variance):
    _, estimates = estimate_quantiles(read_input("skewed_income"), [0.1, 0.5, 0.95], variance=variance)
    expected = np.array(R_VALUES["quantile_limits"], float)
    np.testing.assert_array_equal(estimates[["ci_low", "ci_high"]].to_numpy(), expected)


def test_quantile_at_the_maximum_has_a_lower_limit_and_no_standard_error():
    sample = read_input("skewed_income")
    result, estimates = estimate_quantiles(sample, [0.99])
    row = estimates.iloc[0]
    assert (row["estimate"], row["ci_low"]) == tuple(sample["y"].nlargest(3)[::2])
    assert np.isnan(row["se"]) and np.isnan(row["ci_high"])
    assert [finding for finding in result.findings if finding.warning] == find_findings(
        result, nr.FindingCode.UNBOUNDED_QUANTILE_INTERVAL
    )


def test_tied_quantile_has_that_value_as_both_limits():
    result, estimates = estimate_quantiles(pd.DataFrame({"y": np.repeat([1, 2, 3], [50, 200, 50])}), [0.5])
    assert list(estimates.iloc[0][["estimate", "se", "ci_low", "ci_high"]]) == [2, 0, 2, 2]
    assert find_findings(result, nr.FindingCode.TIED_QUANTILE)


@pytest.mark.parametrize("case_count", [60, 250])
def test_quantile_intervals_of_skewed_data_cover(case_count):
    rng = np.random.default_rng(case_count)
    sample = pd.DataFrame({"domain": np.arange(1000 * case_count) // case_count})
    sample["y"] = rng.lognormal(0, 1.2, len(sample))
    sample["w"] = rng.uniform(1, 3, len(sample))
    _, estimates = estimate_quantiles(sample, [0.1, 0.5, 0.9, 0.95], base_weight="w", by="domain", replicates=30)
    estimates = estimates.query("by == 'domain'")
    truth = np.exp(1.2 * stats.norm.ppf(estimates["level"].astype(float)))
    is_missed = (estimates["ci_low"] > truth) | (estimates["ci_high"] < truth)
    assert is_missed.groupby(estimates["level"]).mean().between(0.01, 0.08).all()
    assert estimates["ci_low"].min() > 0
