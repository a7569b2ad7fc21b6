import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nonresponse as nr
from nonresponse.design.psu_layout import PsuLayout

from design_inputs import R_VALUES, read_input, simulate_clusters
from support import run_weighting

DESIGN = {"method": "none", "base_weight": "w", "strata": "stratum", "psu": "psu"}
JK1 = {"method": "none", "base_weight": "weight", "replicate_weights": "rep*", "replicate_scale": 0.95}


def make_mean_function(values):
    return lambda weights: weights @ np.asarray(values) / weights.sum() if weights.any() else np.nan


@pytest.fixture(scope="module")
def weights():
    return nr.weight(simulate_clusters(5), **DESIGN, replicates=10).replicate_weights


@pytest.mark.parametrize(
    ("input_name", "settings", "key"), [("calibrated_jk1", JK1, "jk1_moments"), ("domain_df", DESIGN, "jkn_moments")]
)
def test_estimate_and_covariance_match_r_with_replicates(input_name, settings, key):
    sample = read_input(input_name)
    y = sample["y"].to_numpy()

    def compute_moments(weights):
        mean = np.average(y, weights=weights)
        return [mean, np.sqrt(np.average((y - mean) ** 2, weights=weights)), np.log(weights @ y)]

    moments = nr.weight(sample, **settings, variance="jackknife").replicate_weights.estimate_statistic(compute_moments)
    np.testing.assert_allclose(moments.estimate, R_VALUES[key]["estimate"], rtol=1e-9)
    np.testing.assert_allclose(moments.covariance, R_VALUES[key]["covariance"], rtol=1e-7)
    np.testing.assert_allclose(moments.se**2, np.diag(R_VALUES[key]["covariance"]), rtol=1e-7)


@pytest.mark.parametrize("options", [{"replicates": 50}, {"replicates": 50, "df": 25}, {"variance": "jackknife"}])
def test_domain_means_match_the_table_of_estimates(options):
    sample = simulate_clusters(10)
    sample["area"] = np.select([sample["psu"] == 0, sample["psu"] < 6], ["one", "few"], "many")
    result = nr.weight(sample, **DESIGN, **options, outcomes="y0", by="area")
    assert result.estimates["se"].isna().sum() == 1
    for row in result.estimates.itertuples():
        domain = sample["area"] == row.group if row.by else None
        mean = result.replicate_weights.estimate_statistic(make_mean_function(sample["y0"]), domain=domain)
        assert isinstance(mean.estimate, float) and isinstance(mean.se, float)
        assert (mean.estimate, mean.se, mean.df) == pytest.approx((row.estimate, row.se, row.df), nan_ok=True)
        np.testing.assert_allclose(mean.covariance, [[row.se**2]])


def test_weights_follow_the_row_order_of_each_jobs_input(data, tmp_path):
    design = {"id": "id", "strata": "stratum", "psu": "psu", "model": "logit", "replicates": 50}
    result = run_weighting(data, **design, outcomes="y")
    shuffled = data.sample(frac=1, random_state=0)
    reloaded = nr.estimate(result.save(tmp_path), shuffled, outcomes="y")
    for job_result, frame in ((result, data), (reloaded, shuffled)):
        respondents = frame[frame["resp"] == 1]
        compute_mean = make_mean_function(respondents["y"])
        mean = job_result.replicate_weights.estimate_statistic(compute_mean)
        assert [mean.estimate, mean.se] == pytest.approx(list(result.estimates.loc[0, ["estimate", "se"]]))
        assert job_result.replicate_weights.estimate_statistic(compute_mean, domain=respondents["stratum"] == 0).df == 7


def test_function_may_modify_its_argument_and_reuse_its_output(weights):
    output = np.empty(1)

    def sum_in_place(values):
        output[0] = values[:20].sum()
        values[:] = 0
        return output

    expected = weights.estimate_statistic(lambda values: values[:20].sum())
    assert expected.se > 0
    for _ in range(2):
        total = weights.estimate_statistic(sum_in_place)
        assert (total.estimate[0], total.se[0]) == (expected.estimate, expected.se)


def test_no_replicates_give_no_standard_error():
    total = nr.weight(simulate_clusters(5), method="none", replicates=0).replicate_weights.estimate_statistic(np.sum)
    assert total.estimate == pytest.approx(80)
    assert np.isnan(total.se) and np.isnan(total.covariance).all()


@given(st.integers(0, 1000))
def test_covariance_with_undefined_replicates_is_positive_semidefinite(seed):
    rng = np.random.default_rng(seed)
    scales = rng.uniform(0.1, 1, 8)
    values = np.where(rng.random((8, 4)) < 0.4, np.nan, rng.normal(size=(8, 4)))
    values[0] = 1
    weights = nr.ReplicateWeights(np.ones(2), np.ones((8, 2)).__getitem__, scales, 7, PsuLayout.from_psus(np.arange(2)))
    summary = weights.summarize_replicates(np.zeros(4), values)
    expected = scales.sum() * np.ma.average(np.ma.masked_invalid(values**2), axis=0, weights=scales).data
    np.testing.assert_allclose([summary.se**2, np.diag(summary.covariance)], [expected, expected])
    assert np.linalg.eigvalsh(summary.covariance).min() > -1e-10


@pytest.mark.parametrize(
    ("function", "domain", "message"),
    [
        (np.sum, [True, False], "each of the 80 respondents"),
        (np.sum, np.arange(80), "dtype int"),
        (np.sum, np.zeros(80, bool), "selects no respondent"),
        (np.diag, None, r"shape \(80, 80\)"),
        (lambda _: None, None, "NoneType"),
        (np.flatnonzero, None, "for replicate 1"),
    ],
)
def test_invalid_function_or_domain_raises(weights, function, domain, message):
    with pytest.raises(nr.InputError, match=message):
        weights.estimate_statistic(function, domain=domain)


def test_transposed_replicate_values_raise(weights):
    with pytest.raises(nr.InputError, match=r"shape \(10, 3\)"):
        weights.summarize_replicates(np.zeros(3), np.zeros((3, 10)))
