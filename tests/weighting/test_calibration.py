import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import nonresponse as nr
from nonresponse.data.typed import TypedColumns
from nonresponse.findings import Findings
from nonresponse.jobs.weight.pipeline_builder import build_pipeline
from nonresponse.jobs.weight.settings import WeightSettings
from nonresponse.weighting.calibration import calibrator, trimmer
from nonresponse.weighting.sample_reader import read_sample

from support import (
    find_findings,
    get_reference_value,
    get_replicate_matrix,
    load_survey,
    run_command,
    run_weighting,
    simulate_survey,
)

SEX = {"female": 5200, "male": 4800}
REGION = {"north": 2000, "south": 3000, "east": 2400, "west": 2600}
TOTALS = {"sex": SEX, "region": REGION}
CELLS = {("female", "18..49"): 2600, ("female", "50..79"): 2600, ("male", "18..49"): 2800, ("male", "50..79"): 2000}
METHODS = {"raking": {}, "linear": {"calibrate": "linear"}, "logit": {"calibrate": "logit", "bounds": "1,8"}}
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def calibrate(data, totals=TOTALS, **settings):
    return nr.weight(data, **{"method": "none", "base_weight": "w", "replicates": 0, "totals": totals} | settings)


def compute_weights(data, totals=TOTALS, **settings):
    return calibrate(data, totals, **settings).weights["weight"].to_numpy()


def fit_pipeline(data, **options):
    settings = WeightSettings.parse({"method": "none", "base_weight": "w", "replicates": 0} | options)
    sample = read_sample(TypedColumns(data, settings, Findings()), settings, Findings())
    return build_pipeline(settings).fit(sample)


def transform_replicate(pipeline, data, counts):
    """Return the final weights and the fallbacks of the replicate that draws each case `counts` times."""
    responses = [pipeline.full_sample.responses]
    block = nr.ReplicateBlock.from_factors(data["w"].to_numpy(), np.array([counts], float), [0], responses)
    *_, last_block = pipeline.transform(block).values()
    return last_block.weights[0], last_block.fallbacks[0]


def assert_met(data, actual, totals=TOTALS):
    for name, levels in totals.items():
        for level, total in levels.items():
            assert_allclose(actual[(data[name] == level).to_numpy()].sum(axis=0), total, rtol=1e-8)


def make_totals_frame(totals=TOTALS):
    rows = [(name, level, total) for name, levels in totals.items() for level, total in levels.items()]
    return pd.DataFrame(rows, columns=["variable", "level", "total"])


def rake_iteratively(data, totals, low=0, high=np.inf):
    """Raking and trimming, one margin at a time."""
    free = data["w"].to_numpy().copy()
    for _ in range(300):
        for name, levels in totals.items():
            for level, total in levels.items():
                among = (data[name] == level).to_numpy()
                free[among] *= total / np.clip(free, low, high)[among].sum()
    return np.clip(free, low, high)


@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("linear", {"calibrate": "linear"}),
        ("raking", {}),
        ("logit_bounds_0.5_to_1.7", {"calibrate": "logit", "bounds": "0.5,1.7"}),
    ],
)
def test_weights_agree_with_r_survey(key, settings):
    nhis = load_survey("nhis2003_resp.csv")
    totals = {name: nhis.groupby(name)["svywt"].sum() for name in ("sex", "race", "educ_r")}
    actual = compute_weights(nhis[nhis["resp"] == 1], totals, base_weight="svywt", **settings)
    assert_allclose(actual[:10], get_reference_value("nhis_first_calibrated_weights")[key], rtol=0, atol=1e-6)


def test_raking_is_iterative_proportional_fitting(data):
    assert_allclose(compute_weights(data), rake_iteratively(data, TOTALS), rtol=1e-8)


def test_linear_calibration_is_the_regression_estimator(data):
    x, w = np.column_stack([data["sex"] == "female", data["sex"] == "male", data["age"]]), data["w"].to_numpy()
    expected = w * (1 + x @ np.linalg.solve(x.T * w @ x, [5200, 4800, 470_000] - w @ x))
    assert_allclose(compute_weights(data, {"sex": SEX, "age": 470_000}, calibrate="linear"), expected, rtol=1e-8)
    means = pd.concat([make_totals_frame({"sex": SEX}), pd.DataFrame({"variable": ["age"], "mean": [47]})])
    assert_allclose(compute_weights(data, means, calibrate="linear"), expected, rtol=1e-8)


def test_every_form_of_a_crossed_table_gives_the_cells_their_totals(data):
    cell = [data["sex"], np.where(data["age"] < 50, "18..49", "50..79")]
    expected = data["w"] * data["w"].groupby(cell).transform(lambda w: CELLS[w.name] / w.sum())
    table = pd.DataFrame([(*key, total) for key, total in CELLS.items()], columns=["sex", "age", "Freq"])
    for totals in (
        {("sex", "age"): CELLS},
        make_totals_frame({"sex*age": {" * ".join(key).upper(): total for key, total in CELLS.items()}}),
        table,
        pl.from_pandas(table.replace({"18..49": "18-49", "50..79": "50+"})),
        table.replace({"18..49": "..49", "50..79": "50.."}),
    ):
        assert_allclose(compute_weights(data, totals, calibrate="poststratify"), expected, rtol=1e-8)


def test_totals_are_read_from_files(data, tmp_path):
    table = make_totals_frame()
    (tmp_path / "t.csv").write_text(
        "Census\n\n" + table.rename(columns=str.title).to_csv(index=False, sep=";"), encoding="utf-8"
    )
    table.to_excel(tmp_path / "t.xlsx", index=False)
    table.to_parquet(tmp_path / "t.parquet")
    for name in ("t.csv", "t.xlsx", "t.parquet"):
        assert_allclose(compute_weights(data, tmp_path / name), compute_weights(data))


def test_totals_that_may_be_a_thousand_times_too_small_do_not_pass_silently(data, tmp_path):
    (tmp_path / "t.csv").write_text("variable;level;total\nsex;female;255.000\nsex;male;245.500\n", encoding="utf-8")
    with pytest.raises(nr.InputError, match=r"255\.000 could be for decimals or for thousands"):
        calibrate(data, tmp_path / "t.csv")
    assert find_findings(
        calibrate(data, {"sex": {"female": 255, "male": 245.5}}),
        nr.FindingCode.POPULATION_SMALLER_THAN_SAMPLE,
        "smaller than the 1,200",
    )[0].warning


def test_levels_match_by_value_or_label_and_can_be_joined(data):
    coded = data.assign(sex=(data["sex"] == "female") + 1)
    coded.attrs["codebook"] = {"sex": {"values": {"1": "Male", "2": "Female"}}}
    for sex in (SEX, {2: 5200, "01": 4800}):
        assert_allclose(compute_weights(coded, {"sex": sex, "region": REGION}), compute_weights(data))
    joined = compute_weights(data, {"region": {"north | east": 4000, "south|west": 6000}})
    assert_allclose(joined[data["region"].isin(["north", "east"])].sum(), 4000)


@pytest.mark.parametrize(("column", "whole"), [("share", 1), ("percent", 100), ("total", 1), ("total", 100)])
def test_shares_keep_the_weight_total_or_take_the_population(data, column, whole):
    shares = (
        make_totals_frame()
        .assign(total=lambda table: table["total"] / 10_000 * whole)
        .rename(columns={"total": column})
    )
    assert_allclose(compute_weights(data, shares, population=10_000), compute_weights(data))
    assert_allclose(compute_weights(data, shares), compute_weights(data) * data["w"].sum() / 10_000)


def test_rounding_is_reconciled_and_noted(data):
    result = calibrate(data, TOTALS | {"region": REGION | {"west": 2602}})
    assert find_findings(result, nr.FindingCode.MARGIN_SUMS_RESCALED, "rounding", "10,002")
    assert_met(data, result.weights["weight"].to_numpy(), {"sex": SEX})
    assert find_findings(
        calibrate(data, {"region": dict(zip(REGION, (20, 30, 24, 25), strict=True))}),
        nr.FindingCode.SHARES_RESCALED,
        "sum to 99",
    )
    result = calibrate(data, {"sex": {"female": 5201, "male": 4799}, "sex:age": CELLS}, replicates=10)
    assert find_findings(result, nr.FindingCode.OVERLAPPING_MARGINS_DIFFER, "overlap", "2,601") and not find_findings(
        result, nr.FindingCode.REPLICATE_FALLBACK
    )


def test_the_earlier_of_two_rounded_margins_is_met_also_if_the_later_is_large(data):
    data = data.assign(area=data["sex"] + (data.index % 25).astype(str))
    areas = {f"{sex}{at}": total / 25 for sex, total in SEX.items() for at in range(25)}
    result = calibrate(data, {"sex": {"female": 5201, "male": 4799}, "area": areas}, replicates=10)
    assert find_findings(result, nr.FindingCode.OVERLAPPING_MARGINS_DIFFER, "overlap") and not find_findings(
        result, nr.FindingCode.REPLICATE_FALLBACK
    )
    assert_met(data, result.weights["weight"].to_numpy(), {"sex": {"female": 5201, "male": 4799}})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"totals": {"region": REGION | {"isles": 100}}}, r"'region'.*No respondent is in 'isles' \(0.99%"),
        ({"totals": {"sex": {"female": 5200, "mael": 4800}}}, r"no total above 0 for 'male' \(\d+ resp.*mean 'male'"),
        ({"totals": {"sex": {"female": 5200, "male": 0}}}, "no total above 0 for 'male'"),
        ({"totals": TOTALS | {"sex": SEX | {"male": 4700}}}, "differ by 100: 9,900 for 'sex' and 10,000 for 'region'"),
        ({"population": 12_000}, "differ by 2,000"),
        ({"totals": {"variable": ["sex"] * 2, "level": [*SEX], "share": [0.52, 0.4]}}, "'sex'.*sum to 0.92"),
        ({"totals": {"sex": {"female": 6000, "male": 4000}, "sex:age": CELLS}}, "contradict.*3,400 against 2,600"),
        ({"totals": {"age": {"18..50": 500, "50..79": 500}}}, "'18..50' and '50..79' of 'age' overlap"),
        ({"totals": {"sex": SEX, "age": 900_000}}, "No positive weights.*'age'"),
        ({"totals": {"sex": SEX, "age": 700_000}, "calibrate": "linear"}, "negative weight"),
        ({"totals": {"sex": SEX | {"male": -1}}}, "not negative"),
        ({"totals": {"sex": SEX | {"male": "many"}}}, "'many'"),
        ({"totals": {"sex": SEX | {"male": None}}}, "no value for sex male"),
        ({"totals": {"sexx": SEX}}, "no column 'sexx'.*'sex'"),
        ({"totals": {"sex:age": SEX}}, "needs 2 parts"),
        ({"totals": pd.DataFrame({"sex": ["male"], "people": [3]})}, "must have the columns"),
        ({"totals": "absent.csv"}, "absent.csv"),
        ({"totals": 3}, "give a file"),
        ({"bounds": "0.5,2"}, r"weight total must come to 10,000 \(a factor of 3\.\d+\) but can reach"),
        ({"totals": {"sex": {"female": 0.5, "male": 0.5}}, "bounds": "2,3"}, "can reach no less than"),
        ({"bounds": "1,3.6", "calibrate": "logit"}, "region = south must come to 3,000.*can be met with bounds="),
        ({"trim": 1.1}, "trim=1.1 and the totals cannot both hold: region = south"),
        ({"totals": None, "trim": 2, "trim_unit": "absolute"}, "weight total must come to.*2,400 at most"),
        ({"calibrate": "poststratify"}, "one variable or one crossed table"),
        ({"calibrate": "logit"}, "needs finite bounds="),
        ({"bounds": "2,1"}, "LOW < HIGH"),
        ({"trim": 0.99}, "not a quantile"),
        ({"trim_unit": "median"}, "only with trim="),
        ({"totals": None, "trim": 3, "bounds": "0.5,2"}, "only with totals="),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(data, settings, message):
    with pytest.raises(nr.InputError, match=message):
        calibrate(data, **settings)


def test_zero_weights_stay_zero_and_cannot_fill_a_level(data):
    data.loc[:99, "w"] = 0
    actual = compute_weights(data, trim="0.6,1.6")
    assert (actual[:100] == 0).all() and actual[100:].min() == pytest.approx(0.6 * 10_000 / 1100)
    with pytest.raises(nr.InputError, match="region = west has a weight of 0"):
        fit_pipeline(data.assign(w=data["w"] * (data["region"] != "west")), totals=TOTALS)


def test_respondents_with_missing_values_keep_their_share(data):
    data.loc[:59, ["region", "age"]] = None
    share, result = data["w"][:60].sum() / data["w"].sum(), calibrate(data, TOTALS | {"age": 470_000})
    actual = result.weights["weight"].to_numpy()
    assert find_findings(result, nr.FindingCode.MISSING_CALIBRATION_VALUES, "'region' is missing for 60 respondents")[
        0
    ].warning
    assert_met(data, actual, {"sex": SEX, "region": {level: total * (1 - share) for level, total in REGION.items()}})
    assert_allclose(np.average(data["age"][60:], weights=actual[60:]), 47)
    assert_met(data, compute_weights(data, {"sex:age": CELLS}), {"sex": SEX})
    assert_allclose(compute_weights(data, {"region": REGION | {"(missing)": 700}})[:60].sum(), 700)


def test_trimming_agrees_with_trimming_and_raking_by_turns(data):
    mean = 10_000 / len(data)
    assert_allclose(
        compute_weights(data, trim="0.5,1.5"), rake_iteratively(data, TOTALS, 0.5 * mean, 1.5 * mean), rtol=1e-7
    )
    assert compute_weights(data, trim=12, trim_unit="absolute").max() == 12
    assert_allclose(compute_weights(data, trim=1.5, trim_unit="median").max(), 1.5 * np.median(compute_weights(data)))
    alone = rake_iteratively(data.assign(all=1), {"all": {1: data["w"].sum()}}, high=1.3 * data["w"].mean())
    assert_allclose(compute_weights(data, None, trim=1.3), alone, rtol=1e-7)


def test_bounds_still_hold_after_trimming_or_the_run_says_not(data):
    factors = compute_weights(data, bounds="2,4.4", trim=1.58) / data["w"]
    assert factors.min() >= 2 and factors.max() == pytest.approx(4.4)
    data.loc[0, "w"] = 50
    assert find_findings(
        calibrate(data, bounds="2,5", trim=2),
        nr.FindingCode.TRIMMING_OVERRIDES_BOUNDS,
        "cannot both hold for under 5 respondents",
    )[0].warning


@every_method
def test_totals_hold_in_every_replicate_after_nonresponse(data, method):
    totals = {name: {level: total / 2 for level, total in levels.items()} for name, levels in TOTALS.items()}
    result = run_weighting(data, model="logit", base_weight="w", totals=totals, trim=2, replicates=20, **method)
    assert_met(data[data["resp"] == 1], get_replicate_matrix(result), totals)
    assert result.weights["weight"].max() == pytest.approx(2 * 5000 / data["resp"].sum())


@every_method
@given(seed=st.integers(0, 999), high=st.floats(2, 3), scale=st.sampled_from([1e-3, 1, 1e6]))
def test_a_replicate_is_the_fit_to_its_copied_rows_at_any_scale(method, seed, high, scale):
    data, counts = simulate_survey(400, seed % 3), np.random.default_rng(seed).poisson(1, 400)
    settings = {"totals": TOTALS, "trim": [0.3, high], **method}
    if "bounds" in method:
        settings["bounds"] = [2 / scale, 40 / scale]
    data["w"] *= scale
    actual, fallbacks = transform_replicate(fit_pipeline(data, **settings), data, counts)
    rows = np.repeat(np.arange(400), counts)
    copied = fit_pipeline(data.iloc[rows].reset_index(drop=True), **settings).full_sample.final_weights
    assert_met(data, actual)
    assert_allclose(actual, np.bincount(rows, copied, 400), rtol=1e-6)
    assert not fallbacks


def test_a_level_that_a_replicate_lacks_is_shared_out_and_counted(data):
    actual, fallbacks = transform_replicate(
        fit_pipeline(data, totals=TOTALS), data, (data["region"] != "north").to_numpy()
    )
    assert_met(data, actual, {"sex": SEX, "region": {"south": 3750, "east": 3000, "west": 3250}})
    assert fallbacks == {calibrator.EMPTY_LEVEL}
    data.loc[0, "region"] = "isles"
    result = calibrate(data, {"region": REGION | {"isles": 10}}, replicates=30)
    lacking = (get_replicate_matrix(result)[0] == 0).sum()
    assert find_findings(
        result, nr.FindingCode.REPLICATE_FALLBACK, f"{lacking} of 30 replicates", calibrator.EMPTY_LEVEL
    ) and find_findings(result, nr.FindingCode.SPARSE_CONTROL_LEVELS, "under 10", "region = isles")
    assert_allclose(get_replicate_matrix(result).sum(axis=0), 10_010)


def test_a_replicate_out_of_reach_keeps_the_totals_or_at_least_their_sum(data):
    thinned = (data["sex"] == "male").to_numpy() | (np.arange(len(data)) % 4 == 0)
    for settings, fallback in (({"bounds": "2,5"}, calibrator.RELAXED_BOUNDS), ({"trim": 1.5}, trimmer.RELAXED_LIMITS)):
        actual, fallbacks = transform_replicate(fit_pipeline(data, totals=TOTALS, **settings), data, thinned)
        assert_met(data, actual)
        assert fallbacks == {fallback}
    confounded = ((data["sex"] == "male") == (data["region"] == "north")).to_numpy()
    actual, fallbacks = transform_replicate(fit_pipeline(data, totals=TOTALS, trim=5), data, confounded)
    assert calibrator.PENALIZED_TOTALS in fallbacks and actual.sum() == pytest.approx(10_000) and actual.min() >= 0


def test_negative_replicate_weights_count_towards_the_totals(data):
    counts = np.where(np.arange(len(data)) % 50, 1.0, -0.4)
    assert_met(data, transform_replicate(fit_pipeline(data, totals=TOTALS, trim=1.6), data, counts)[0])


def test_the_table_shows_each_total_before_and_after(data):
    table = fit_pipeline(data, totals={"sex": SEX, "age": 470_000}).build_margins_table().set_index("level")
    male = data["sex"] == "male"
    assert_allclose(table.loc["male"].iloc[1:5].astype(float), [male.sum(), 4800, data["w"][male].sum(), 4800])
    assert_allclose(table.loc[""].iloc[1:5].astype(float), [len(data), 470_000, data["w"] @ data["age"], 470_000])
    assert_allclose(table.loc["male"].iloc[5:].astype(float), [male.mean(), 0.48, 0.48])


def test_standard_errors_match_the_spread_of_trimmed_calibrated_means():
    people, rng = simulate_survey(50_000), np.random.default_rng(1)
    totals = {"sex": people["sex"].value_counts(), "age": people["age"].sum()}
    chance = 1 / people["w"] ** 2 / (1 / people["w"] ** 2).sum()
    means, variances = [], []
    for _ in range(150):
        sample = people.assign(w=1 / chance).iloc[rng.choice(len(people), 400, p=chance)].reset_index(drop=True)
        pipeline = fit_pipeline(sample, totals=totals, trim=2)
        draws = rng.multinomial(399, np.full(400, 1 / 400), 10) * 400 / 399
        means.append(np.average(sample["true_y"], weights=pipeline.full_sample.final_weights))
        again = [
            np.average(sample["true_y"], weights=transform_replicate(pipeline, sample, counts)[0]) for counts in draws
        ]
        variances.append(np.mean(np.square(np.subtract(again, means[-1]))))
    # 150 samples give the spread to about 6%.
    assert 0.85 < np.sqrt(np.mean(variances)) / np.std(means) < 1.15


def test_a_saved_job_with_a_frame_of_totals_runs_again(sample_file, tmp_path):
    result = calibrate(nr.read(sample_file), make_totals_frame(), trim=1.6, bounds="0,inf")
    result.save(tmp_path / "out")
    job = tmp_path / "out/job.toml"
    assert run_command("run", job, "--file", sample_file, "--out", tmp_path / "again") == 0
    assert_allclose(pd.read_csv(tmp_path / "again/weights.csv")["weight"], result.weights["weight"])
