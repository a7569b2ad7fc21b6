"""Control totals with standard errors, which the replicates perturb."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.linalg import hadamard

import nonresponse as nr
from nonresponse.weighting.calibration.perturbation import draw_scores

from support import find_findings, simulate_survey

SAMPLE = simulate_survey(960).assign(y=lambda data: data["true_y"])
SIGNS = hadamard(32)[1 + np.arange(960) // 2 % 24] * (np.arange(960) % 2 * 2 - 1)[:, None]
SAMPLE[[f"fay{index}" for index in range(32)]] = SAMPLE[["w"]].to_numpy() * (1 + SIGNS / 2)
COLUMNS = ["variable", "level", "total", "se"]
SEXES = [("sex", "female", 1300, 40), ("sex", "male", 1200, 40)]
REGIONS = [("region", name, 625, se) for name, se in (("north", 30), ("south", 35), ("east", 25), ("west", 40))]
DESIGNS = {
    "bootstrap": {"replicates": 30},
    "jackknife": {"variance": "jackknife", "strata": "stratum", "psu": "psu"},
    "jackknife with redrawn response": {
        **{"variance": "jackknife", "strata": "stratum", "psu": "psu", "fpc": 0.4, "base_weight": None},
        **{"response": "resp", "replicates": 80},
    },
    "supplied": {"variance": "fay", "fay": 0.5, "replicate_weights": "fay*"},
    "trimmed": {"replicates": 30, "trim": 1.5},
}


def calibrate_sample(rows, columns=COLUMNS, **settings):
    job = {"method": "none", "base_weight": "w", "outcomes": "sex,region", "statistics": "total", "jobs": 1}
    return nr.weight(SAMPLE, totals=pd.DataFrame(rows, columns=columns), **job | (settings or {"replicates": 30}))


def get_errors(result):
    return result.estimates.set_index("level")["se"]


def count_reference_totals(names):
    """Return the totals of the first 300 cases, with the standard errors of a simple random sample."""
    reference = SAMPLE[:300].assign(**{"sex:region": SAMPLE["sex"] + ":" + SAMPLE["region"]})
    return [
        (name, level, 2500 * share, 2500 * np.sqrt(share * (1 - share) / 300))
        for name in names
        for level, share in reference[name].value_counts(normalize=True).items()
    ]


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_an_estimated_control_total_has_the_given_standard_error(design):
    rows = [*SEXES, *REGIONS, ("age", "", 125_000, 1500)]
    result = calibrate_sample(rows, **design, outcomes="sex,region,age")
    assert_allclose(get_errors(result)[[row[1] for row in rows]], [row[3] for row in rows], rtol=1e-5)
    assert_allclose(result.replicates.iloc[:, 1:].sum(), 2500)
    assert_frame_equal(result.weights, calibrate_sample([row[:3] for row in rows], COLUMNS[:3], **design).weights)


@pytest.mark.parametrize("design", ["bootstrap", "jackknife", "supplied"])
def test_the_variance_of_a_poststratified_total_gains_that_of_the_totals(design):
    def estimate_variance(rows, seed):
        return calibrate_sample(rows, **DESIGNS[design], outcomes="y", seed=seed).estimates["se"].item() ** 2

    means = SAMPLE.groupby("sex").apply(lambda group: np.average(group["y"], weights=group["w"]))
    exact, uncertain = ([(*row[:3], se) for row in SEXES] for se in (0, 150))
    gains = [estimate_variance(uncertain, seed) - estimate_variance(exact, seed) for seed in range(12)]
    # The cross term of the two deviations has a mean of 0, and here a standard error of about 0.11 of the gain.
    assert np.mean(gains) == pytest.approx((150 * (means["female"] - means["male"])) ** 2, rel=0.35)


def test_overlapping_margins_stay_consistent():
    rows = count_reference_totals(["sex", "region", "sex:region"])
    result = calibrate_sample(rows)
    assert not find_findings(result, nr.FindingCode.REPLICATE_FALLBACK)
    assert not find_findings(result, nr.FindingCode.TOTALS_SE_INCONSISTENT)
    assert_allclose(get_errors(result)[[row[1] for row in rows[:6]]], [row[3] for row in rows[:6]], rtol=0.01)


def test_a_margin_without_standard_errors_stays_exact():
    errors = get_errors(calibrate_sample([*((*row[:3], None) for row in SEXES), *REGIONS]))
    assert_allclose(errors[["female", "north", "west"]], [0, 30, 40], atol=1e-4)


def test_a_total_row_gives_the_population_size_a_standard_error():
    rows = [("sex", "female", 1300, 60), ("sex", "male", 1200, 30)]
    assert find_findings(calibrate_sample(rows), nr.FindingCode.TOTALS_SE_INCONSISTENT, "sex = male")
    for total_row in (("sex", "Total", 2500, 70), ("Total", "", 2500, 70)):
        result = calibrate_sample([*rows, total_row])
        assert_allclose(get_errors(result)[["female", "male"]], [60, 30], rtol=1e-5)
        assert result.replicate_weights.estimate_statistic(np.sum).se == pytest.approx(70, rel=1e-5)


@pytest.mark.parametrize(
    "content",
    [
        "variable,level,share,se\nsex,female,0.52,0.02\nsex,male,0.48,0.02\n",
        "variable,level,share,SE\nsex,female,0.52,2%\nsex,male,0.48,2%\n",
        "variable;level;total;se\nsex;female;52,0%;2,0\nsex;male;48,0%;2,0\n",
        "sex,percent,std_error\nfemale,52,2\nmale,48,2\n",
        "variable,level,total,se\nsex,female,52,2\nsex,male,48,2\n",
    ],
)
def test_a_standard_error_has_the_unit_of_its_value(content, tmp_path):
    (tmp_path / "totals.csv").write_text(content, encoding="utf-8")
    result = nr.weight(SAMPLE, method="none", totals=tmp_path / "totals.csv", outcomes="sex", replicates=10)
    assert_allclose(result.estimates["se"], 0.02, rtol=1e-5)


def test_shares_within_groups_and_means_have_their_standard_errors():
    rows = [
        ("sex within region", f"{sex}:{row[1]}", 0.5, None, row[3] / 2000)
        for row in REGIONS
        for sex in ("female", "male")
    ]
    rows.append(("age", "", None, 50, 0.7))
    columns = ["variable", "level", "share", "mean", "se"]
    job = {"outcomes": "sex,age", "by": "region", "statistics": "mean", "replicates": 50}
    estimates = calibrate_sample(rows, columns, **job).estimates.set_index(["level", "group"])["se"]
    # A group keeps the replicate's own share of the weight, so these hold only to first order.
    assert_allclose(estimates[[("male", "north"), ("male", "west"), ("", "")]], [0.015, 0.02, 0.7], rtol=0.04)


def test_a_rare_level_stays_positive_and_may_be_absent_from_a_replicate():
    data = SAMPLE.assign(region=SAMPLE["region"].mask(SAMPLE.index < 2, "island"))
    rows = [*SEXES, ("region", "island", 8, 7), *(("region", row[1], 623, row[3]) for row in REGIONS)]
    totals = pd.DataFrame(rows, columns=COLUMNS)
    result = nr.weight(data, method="none", totals=totals, outcomes="sex", statistics="total", replicates=60)
    assert find_findings(result, nr.FindingCode.PERTURBED_TOTALS_FLOORED)
    assert len(find_findings(result, nr.FindingCode.REPLICATE_FALLBACK)) == 1
    assert result.replicates.iloc[:, 1:].min(axis=None) >= 0
    assert_allclose(result.estimates["se"], 40, rtol=0.01)


def test_replicates_do_not_depend_on_the_number_of_cores():
    single, several = (calibrate_sample([*SEXES, *REGIONS], replicates=40, jobs=jobs) for jobs in (1, 3))
    assert_frame_equal(single.replicates, several.replicates, check_exact=True)


def test_scores_of_more_totals_than_replicates_have_unit_variance_and_no_mean_covariance():
    scales = np.array([0.5, 0.5, 2.0, 0.1])
    scores = draw_scores(scales, 300, np.random.default_rng(0))
    covariance = scores.T @ (scales[:, None] * scores)
    assert_allclose(np.diag(covariance), 1)
    assert abs(covariance[np.triu_indices(300, 1)].mean()) < 0.01


@pytest.mark.parametrize(
    ("errors", "message"),
    [
        ([40, -1], "standard error of sex male is negative"),
        ([40, None], "only some levels of 'sex'"),
        ([40, "large"], "'se' must hold finite numbers"),
        (["3%", "3%"], "must not be a percentage"),
        ([4000, 4000], "in the same unit"),
    ],
)
def test_invalid_standard_errors_are_refused(errors, message):
    with pytest.raises(nr.InputError, match=message):
        calibrate_sample([(*row[:3], se) for row, se in zip(SEXES, errors, strict=True)])


def test_a_standard_error_beside_two_values_is_refused():
    with pytest.raises(nr.InputError, match="could be either's"):
        calibrate_sample([(*row, row[2] / 25) for row in SEXES], [*COLUMNS, "percent"])
