"""Matching the two files, bad input, the report and the job file."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import nonresponse as nr

from reference_inputs import DESIGN, add_replicates, simulate_reference, simulate_sample, weight_to_reference
from support import find_findings, read_directory, run_command

Code = nr.FindingCode


def replace_values(frame, column, count, value):
    return frame.assign(**{column: frame[column].mask(frame.index < count, value)})


def write_labelled(frame, path, codes):
    labels = {"sex": {code: label for label, code in codes.items()}}
    write = pyreadstat.write_sav if path.suffix == ".sav" else pyreadstat.write_dta
    write(frame.assign(sex=frame["sex"].map(codes)), path, variable_value_labels=labels)
    return nr.read(path)


def test_levels_are_matched_by_label_across_formats(tmp_path):
    sample = simulate_sample()
    reference = simulate_reference()
    codes = {"female": 1, "male": 2}
    labelled_sample = write_labelled(sample, tmp_path / "sample.sav", codes)
    labelled_reference = write_labelled(reference, tmp_path / "reference.dta", {"male": 1, "female": 2})
    respelled = reference.assign(sex=pd.Categorical(reference["sex"].str.upper(), ["MALE", "FEMALE"]))
    expected = weight_to_reference().weights["weight"]
    for files, is_matched_by_code in (
        ((labelled_sample, tmp_path / "reference.dta"), False),
        ((labelled_sample, reference), False),
        ((sample, labelled_reference), False),
        ((sample, respelled.rename(columns=str.upper)), False),
        ((labelled_sample, reference.assign(sex=reference["sex"].map(codes))), True),
        ((sample.assign(sex=sample["sex"].map({"male": 1, "female": 2})), labelled_reference), True),
    ):
        result = weight_to_reference(*files)
        np.testing.assert_allclose(result.weights["weight"], expected, rtol=1e-6)
        assert bool(find_findings(result, Code.REFERENCE_MATCHED_BY_CODE, "sex")) == is_matched_by_code


def test_rare_level_that_the_reference_lacks_is_pooled_with_the_largest():
    sample = replace_values(simulate_sample(), "sex", 9, "other")
    result = weight_to_reference(sample)
    assert find_findings(result, Code.LEVELS_NOT_IN_REFERENCE, "'other'", "'female'", "1.5%")
    expected = weight_to_reference(replace_values(sample, "sex", 9, "female"))
    np.testing.assert_allclose(result.weights["weight"], expected.weights["weight"])


@pytest.mark.parametrize(("value", "count"), [("islands", 30), (None, 150)])
def test_level_that_the_sample_lacks_is_spread_in_proportion(value, count):
    reference = replace_values(simulate_reference(), "region", count, value)
    result = weight_to_reference(reference=reference)
    assert find_findings(result, Code.LEVELS_NOT_IN_SAMPLE, value or "(missing)")
    expected = reference[count:].groupby("region")["w"].sum() * reference["w"].sum() / reference["w"][count:].sum()
    np.testing.assert_allclose(result.weights["weight"].groupby(simulate_sample()["region"]).sum(), expected, rtol=0.02)


def test_numbers_that_are_missing_in_one_file_keep_every_row():
    reference = replace_values(simulate_reference(), "age", 90, -9)
    with pytest.raises(nr.InputError, match=r"In the reference: .*-9"):
        weight_to_reference(reference=reference)
    result = weight_to_reference(reference=reference, missing="age=-9")
    assert find_findings(result, Code.LEVELS_NOT_IN_SAMPLE, "age")
    assert abs(result.reference.table["gap_after"][0]) < 0.02
    result = weight_to_reference(replace_values(simulate_sample(), "age", 12, np.nan))
    assert find_findings(result, Code.LEVELS_NOT_IN_REFERENCE, "age")
    assert (result.weights["weight"] > 0).all()


def test_poor_overlap_is_named():
    sample = simulate_sample(1200)
    assert not find_findings(weight_to_reference(sample), Code.POOR_OVERLAP)
    assert find_findings(weight_to_reference(sample.query("age < 65")), Code.POOR_OVERLAP, "range of 'age'")
    without_combination = sample.query("sex == 'female' or region == 'east'")
    result = weight_to_reference(without_combination, model="forest", set={"n_estimators": 50})
    assert find_findings(result, Code.POOR_OVERLAP, "sex = male")


def test_cell_that_the_reference_lacks_is_reported():
    reference = simulate_reference().query("sex == 'female' or region != 'east'")
    assert find_findings(
        weight_to_reference(None, reference, method="cells", predictors="sex,region"), Code.POOR_OVERLAP
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(sex=frame["sex"].str[0]), "no level of 'sex' in common"),
        (
            lambda frame: frame.replace({"east": "eastern"}),
            "only the sample has 'east'.*only the reference has 'eastern'",
        ),
        (lambda frame: frame.assign(age=frame["age"] * 12), "range of 'age'"),
        (lambda frame: frame.assign(age=np.nan), "missing for every case of the reference"),
        (lambda frame: replace_values(frame, "age", 300, np.nan), "'age' is missing for 3"),
        (lambda frame: frame.assign(age="18-29"), "In the reference: Column 'age' must hold finite numbers"),
        (lambda frame: frame.rename(columns={"region": "regio"}), "In the reference: .*Did you mean 'regio'"),
        (lambda frame: replace_values(frame, "w", 1, -1), "In the reference: The weight 'w' is negative"),
        (lambda frame: replace_values(frame, "w", 1, np.nan), "In the reference: The weight 'w' is missing"),
        (lambda frame: replace_values(frame, "psu", 1, np.nan), "In the reference: The design column 'psu'"),
        (lambda frame: frame.assign(psu=1, stratum=1), "one PSU.*reference_psu="),
        (lambda frame: frame[:0], "0 rows"),
        (lambda frame: "absent.csv", "In the reference: .*absent.csv"),
    ],
)
def test_reference_that_does_not_fit_is_refused(change, message):
    with pytest.raises(nr.InputError, match=message):
        weight_to_reference(reference=change(simulate_reference()), **DESIGN)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"response": "female"}, "response= does not apply"),
        ({"fpc": "0.1"}, "fpc= does not apply"),
        ({"predictors": []}, "needs predictors="),
        ({"method": "classes", "class_factor": "unweighted"}, "class_factor="),
        ({"reference_variance": "none", "reference_psu": "psu"}, "reference_psu= does not apply"),
        ({"reference_variance": "brr"}, "Name them with reference_replicate_weights="),
        ({"reference_replicate_weights": "r0..r15"}, "Say what kind"),
        ({"reference_replicate_weights": "r0..r15", "reference_variance": "sdr"}, "reference_replicate_scale=0.0625"),
        ({"reference_replicate_weights": "q*", "reference_variance": "brr"}, "reference_replicate_weights="),
        ({"reference_fay": 0.5}, "reference_fay="),
        ({"reference_weight": None, "sample": simulate_sample(1000)}, "cannot be the population"),
    ],
)
def test_contradictory_options_are_refused(settings, message):
    with pytest.raises(nr.InputError, match=message):
        weight_to_reference(reference=add_replicates(simulate_reference(), "brr"), **settings)


def test_reference_option_needs_a_reference():
    with pytest.raises(nr.InputError, match="reference_weight= applies only with reference="):
        nr.weight(simulate_sample(), method="none", reference_weight="w")


def test_comparison_has_both_files_and_the_weighted_sample():
    sample = simulate_sample()
    reference = simulate_reference()
    result = weight_to_reference(predictors="sex", check_on="age")
    row = result.tables()["reference"].set_index("variable").loc["age"]
    expected = [
        sample["age"].mean(),
        np.average(reference["age"], weights=reference["w"]),
        np.average(sample["age"], weights=result.weights["weight"]),
    ]
    assert list(row[["sample", "reference", "weighted"]]) == pytest.approx(expected)
    assert find_findings(result, Code.RESIDUAL_IMBALANCE, "age")


def test_report_has_no_response_rate_and_no_small_level(tmp_path):
    sample = replace_values(simulate_sample(), "region", 2, "islands")
    weight_to_reference(sample, outcomes="y").save(tmp_path / "results")
    html = (tmp_path / "results/report.html").read_text("utf-8")
    assert "response rate" not in html.casefold().replace("item response rate", "")
    section = html.partition("Weighted sample")[2].partition("</table>")[0]
    assert f"{sample['female'].mean():.1%}" in section
    assert "islands" not in section
    assert sum(region in section for region in ("north", "south", "east")) == 2


def test_job_file_repeats_the_run_and_estimate_has_its_standard_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulate_sample().to_csv("sample.csv", index=False)
    add_replicates(simulate_reference(), "jackknife").to_parquet("reference.parquet")
    options = (
        "--reference reference.parquet --reference-weight w --reference-replicate-weights r0..r29 --reference-variance "
        "jackknife --predictors age,sex --outcomes y --by region --model logit --replicates 20 --out first"
    )
    assert run_command("weight", "sample.csv", *options.split()) == 0
    assert run_command("run", "first/job.toml", "--out", "second") == 0
    first, second = (read_directory(tmp_path / name) for name in ("first", "second"))
    assert all(first[name] == second[name] for name in ("weights.csv", "estimates.csv", "replicates.parquet"))
    assert run_command("estimate", "first", "sample.csv", "--outcomes", "y", "--by", "region", "--out", "third") == 0
    pd.testing.assert_frame_equal(pd.read_csv("third/estimates.csv"), pd.read_csv("first/estimates.csv"))
