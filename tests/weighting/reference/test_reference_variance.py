"""The standard errors hold both files' variance, whatever the kinds of their replicates."""

import numpy as np
import pandas as pd
import pytest

import nonresponse as nr

from reference_inputs import DESIGN, add_replicates, simulate_reference, simulate_sample, weight_to_reference
from support import find_findings, get_replicate_matrix

CELLS = {"method": "cells", "predictors": "sex", "statistics": "total"}


def compute_reference_variance(values):
    """Return the textbook variance of the reference's total of `values`, for two PSUs in each stratum."""
    reference = simulate_reference()
    totals = (reference["w"] * values).groupby([reference["stratum"], reference["psu"]]).sum().unstack()
    return ((totals[0] - totals[1]) ** 2).sum()


def declare_reference(kind):
    if kind == "bootstrap":
        return DESIGN
    reference = add_replicates(simulate_reference(), kind)
    return {"reference": reference, "reference_replicate_weights": "r[0-9]*", "reference_variance": kind}


@pytest.mark.parametrize("kind", ["brr", "fay", "sdr"])
@pytest.mark.parametrize("variance", ["bootstrap", "jackknife"])
def test_total_that_only_the_reference_determines_has_its_exact_variance(kind, variance):
    result = weight_to_reference(
        outcomes="female", replicates=50, variance=variance, **CELLS, **declare_reference(kind)
    )
    expected = compute_reference_variance(simulate_reference()["sex"] == "female")
    assert result.estimates["se"][0] ** 2 == pytest.approx(expected, rel=1e-9)
    assert result.estimates["df"][0] == 15
    assert result.unadjusted["estimate"][0] == pytest.approx(
        simulate_sample()["female"].mean() * simulate_reference()["w"].sum()
    )


@pytest.mark.parametrize("kind", ["bootstrap", "jackknife", "fay"])
@pytest.mark.parametrize("variance", ["bootstrap", "jackknife"])
def test_poststratified_total_has_the_sum_of_both_variances(kind, variance):
    sample = simulate_sample()
    sample["y"] = sample["y"] - 30
    reference = simulate_reference()
    cells = sample.groupby("sex")["y"]
    sample_variance = (reference.groupby("sex")["w"].sum() ** 2 * cells.var() / cells.size()).sum()
    sample["y"] += 5 * sample["female"]
    reference_variance = compute_reference_variance(reference["sex"].map(sample.groupby("sex")["y"].mean()))
    assert 0.3 < reference_variance / (sample_variance + reference_variance) < 0.7
    result = weight_to_reference(
        sample, outcomes="y", replicates=1000, variance=variance, **CELLS, **declare_reference(kind)
    )
    # The Monte Carlo error of a standard error is 2% to 3%.
    assert result.estimates["se"][0] == pytest.approx(np.sqrt(sample_variance + reference_variance), rel=0.08)
    assert get_replicate_matrix(result).min() >= 0


def test_both_files_may_have_supplied_replicates():
    sample = simulate_sample()
    psu = np.arange(len(sample)) % 30
    sample = add_replicates(sample.assign(stratum=psu // 2, psu=psu % 2, w=1.0), "jackknife")
    supplied = {"base_weight": "w", "replicate_weights": "r0..r29", "variance": "jackknife", "replicates": None}
    result = weight_to_reference(sample, outcomes="female", **supplied, **CELLS, **declare_reference("brr"))
    expected = compute_reference_variance(simulate_reference()["sex"] == "female")
    assert result.estimates["se"][0] ** 2 == pytest.approx(expected, rel=1e-9)


def test_replicates_of_the_reference_that_outnumber_the_samples_keep_their_variance():
    settings = {"outcomes": "female", "replicates": 8, **CELLS, **declare_reference("fay")}
    variances = [weight_to_reference(seed=seed, **settings).estimates["se"][0] ** 2 for seed in range(20)]
    expected = compute_reference_variance(simulate_reference()["sex"] == "female")
    assert np.mean(variances) == pytest.approx(expected, rel=0.2)


def test_regrown_forests_are_centered_on_the_full_sample():
    result = weight_to_reference(model="forest", method="inverse", set={"n_estimators": 100}, replicates=30)
    y = simulate_sample()["y"].to_numpy()
    mean = result.replicate_weights.estimate_statistic(lambda weights: np.average(y, weights=weights))
    assert abs(mean.replicates.mean() - mean.estimate) < 0.75 * mean.replicates.std()


def test_population_file_adds_no_variance():
    population = simulate_reference()[["sex"]]
    result = weight_to_reference(reference=population, reference_weight=None, outcomes="female", replicates=20, **CELLS)
    assert result.estimates["estimate"][0] == pytest.approx((population["sex"] == "female").sum())
    assert result.estimates["se"][0] < 1e-9
    assert find_findings(result, nr.FindingCode.REFERENCE_TAKEN_AS_POPULATION)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (DESIGN, 15),
        ({}, 39),
        (DESIGN | {"reference_df": 9}, 9),
        (DESIGN | {"df": 25}, 25),
        (DESIGN | {"psu": "site"}, 5),
    ],
)
def test_degrees_of_freedom_are_the_smaller_of_the_two_files(settings, expected):
    sample = simulate_sample().assign(site=lambda frame: frame.index % 6)
    result = weight_to_reference(sample, outcomes="y", replicates=40, **CELLS, **settings)
    assert result.estimates["df"][0] == expected


def test_replicates_do_not_depend_on_the_number_of_threads():
    first, second = (weight_to_reference(replicates=12, jobs=jobs, **DESIGN).replicates for jobs in (1, 2))
    pd.testing.assert_frame_equal(first, second)
