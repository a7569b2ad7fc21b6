"""Totals, trimming and the release file of a panel."""

import numpy as np
import pandas as pd
import pytest

import nonresponse as nr

JOB = {
    "id": "id",
    "response": "responded",
    "predictors": ["age"],
    "outcomes": "income",
    "models": "logit",
    "model": "logit",
    "updating": "off",
    "replicates": 8,
}


@pytest.fixture(scope="module")
def panel():
    return nr.simulate_panel(500, 3, seed=3)


def make_totals(panel):
    return {"sex": dict(zip(sorted(set(panel["sex"].dropna())), (6000, 4000), strict=True))}


def sum_by_wave_and_sex(table, panel, columns):
    sex = table["id"].map(panel.groupby("id")["sex"].first())
    return table[columns].astype(float).groupby([table["wave"], sex], observed=True).sum().sort_index()


def test_every_wave_and_replicate_meets_the_totals_within_the_limits(panel):
    result = nr.panel(panel, **JOB, totals=make_totals(panel), trim=1.6)
    expected = np.tile([[6000], [4000]], (3, 1))
    weights = sum_by_wave_and_sex(result.weights, panel, ["weight", "all_waves_weight"])
    assert np.allclose(weights, expected, rtol=1e-8)
    assert np.allclose(sum_by_wave_and_sex(result.replicates, panel, ["rep_1", "rep_8"]), expected, rtol=1e-6)
    by_wave = result.replicates.groupby("wave")["weight"]
    assert (by_wave.max() / by_wave.mean()).max() == pytest.approx(1.6)
    assert "raked to the population totals of" in result.report()


def test_the_first_wave_equals_the_weight_job(panel):
    result = nr.panel(panel, **JOB, totals=make_totals(panel))
    baseline = panel[(panel["wave"] == panel["wave"].min()) & (panel["responded"] == 1)]
    expected = nr.weight(baseline, totals=make_totals(panel), replicates=0).weights["weight"]
    assert result.weights["weight"][: len(baseline)].to_numpy() == pytest.approx(expected)


def test_members_who_become_ineligible_take_their_share_of_the_totals(panel):
    has_left = (panel["wave"] == panel["wave"].max()) & (panel["id"] % 5 == 0)
    data = panel.assign(responded=panel["responded"].mask(has_left, 2))
    result = nr.panel(data, **JOB, totals=make_totals(panel), respondent=1, nonrespondent=0, ineligible=2)
    totals = result.replicates.groupby("wave")[["weight", "rep_1"]].sum()
    assert totals.iloc[1].tolist() == pytest.approx([10_000, 10_000])
    assert totals["weight"].iloc[2] == pytest.approx(8000, rel=0.02)


def test_normalized_weights_have_a_mean_of_one_in_each_wave(panel):
    result = nr.panel(panel, **JOB, normalize=True)
    assert result.replicates.groupby("wave")["weight"].mean().tolist() == pytest.approx([1, 1, 1])
    pd.testing.assert_frame_equal(result.estimates, nr.panel(panel, **JOB).estimates, rtol=1e-4)


def test_an_error_names_the_wave(panel):
    with pytest.raises(nr.InputError, match=r"in wave '1'.*cannot both hold"):
        nr.panel(panel, **JOB, totals=make_totals(panel), trim=1.01)


def test_the_release_reproduces_the_estimates(panel, tmp_path):
    path = tmp_path / "release.csv"
    result = nr.panel(panel.sample(frac=1, random_state=0), **JOB, release=path, release_columns="income")
    result.save(tmp_path / "out")
    release = pd.read_csv(path).dropna(subset="income")
    assert list(release)[:5] == ["id", "wave", "income", "weight", "rep_1"]
    means = [np.average(rows["income"], weights=rows["weight"]) for _, rows in release.groupby("wave")]
    assert means == pytest.approx(result.estimates.query("statistic == 'mean'")["estimate"].tolist())


def test_a_replaced_id_still_links_a_persons_waves(panel, tmp_path):
    data = panel.assign(id=panel["id"].map("person{}@example.org".format))
    release = pd.read_csv(nr.panel(data, **JOB).release(tmp_path / "release.csv"))
    assert "id" not in release
    assert release.groupby("row")["sex"].nunique().max() == 1
    assert release.groupby("row").size().max() == 3


def test_the_variance_of_estimated_totals_cancels_in_a_change(panel):
    sexes = sorted(set(panel["sex"].dropna()))
    panel = panel.assign(age_group=np.where(panel["id"].astype(int) % 3, "young", "old"))
    totals = pd.DataFrame(
        {
            "variable": ["sex", "sex", "age_group", "age_group"],
            "level": [*sexes, "young", "old"],
            "percent": [51, 49, 70, 30],
            "se": [2.0, 2.0, 3.0, 3.0],
        }
    )
    estimates = nr.panel(panel, **JOB | {"outcomes": "sex,age_group"}, totals=totals).estimates
    standard_errors = estimates.groupby("statistic")["se"].apply(list)
    assert standard_errors["share"] == pytest.approx([0.02, 0.02, 0.03, 0.03] * 3)
    assert max(standard_errors["share change"]) < 1e-6


def test_a_household_release_has_the_household_and_not_the_person(panel, tmp_path):
    path = tmp_path / "release.csv"
    result = nr.panel(panel, **JOB, household="household", unit="household", release=path)
    result.release(path)
    columns = list(pd.read_csv(path))
    assert columns[0] == "household" and "id" not in columns
    assert not [finding for finding in result.findings if "leaves out the design's 'household'" in finding]
