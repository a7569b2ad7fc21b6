"""BRR and Fay replicates that the package makes itself."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nonresponse as nr
from nonresponse.design.hadamard import build_hadamard_matrix, find_hadamard_order

from support import find_findings, get_replicate_matrix, run_command, run_weighting

DIRECTORY = Path(__file__).parent
R_VALUES = json.loads((DIRECTORY / "half_samples.json").read_text(encoding="utf-8"))
DESIGN = {"strata": "stratum", "psu": "psu", "base_weight": "w"}
KINDS = {"brr": {"variance": "brr"}, "fay": {"variance": "fay", "fay": 0.3}}
every_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(scope="module")
def paired_sample():
    sample = pd.read_csv(DIRECTORY / "inputs/domain_df.csv")
    return sample.assign(w=sample["w"] * (1 + sample["stratum"] * sample["psu"] % 3))


def estimate_y(sample, **settings):
    return nr.weight(sample, **{"method": "none", "outcomes": "y", "statistics": "mean,total"} | settings)


def get_se(result, statistic):
    return result.estimates.set_index("statistic")["se"][statistic]


def compute_variance_matrix(result):
    """Return the matrix A for which the variance of a total is t'At, where t holds the weighted values."""
    deviations = get_replicate_matrix(result) / result.replicates[["weight"]].to_numpy() - 1
    return deviations * result.replicate_weights.scales @ deviations.T


def test_hadamard_matrices_are_orthogonal_and_balanced():
    for order in {find_hadamard_order(min_order, 500) for min_order in range(1, 210)}:
        matrix = build_hadamard_matrix(order).astype(float)
        assert np.array_equal(matrix.T @ matrix, order * np.eye(order))
        assert (matrix[:, 0] == 1).all() and (np.abs(matrix) == 1).all()
    assert [find_hadamard_order(*limits) for limits in ((28, 500), (49, 500), (900, 500), (9, 11))] == [28, 56, 500, 8]


@every_kind
def test_standard_errors_agree_with_r_survey(paired_sample, kind):
    result = estimate_y(paired_sample, **DESIGN, **KINDS[kind])
    expected = R_VALUES[kind]
    assert get_se(result, "total") == pytest.approx(expected["total"], rel=1e-9)
    assert expected["mean_range"][0] < get_se(result, "mean") < expected["mean_range"][1]
    assert result.design["df"] == expected["df"]
    factors = get_replicate_matrix(result) / paired_sample[["w"]].to_numpy()
    assert np.unique(factors.round(9)).tolist() == ([0, 2] if kind == "brr" else [0.3, 1.7])
    assert factors.mean(axis=1) == pytest.approx(1)


@every_kind
def test_the_finite_population_correction_agrees_with_r_survey(paired_sample, kind):
    sample = paired_sample.assign(psu_count=3 + paired_sample["stratum"] % 5)
    # Base weights under 1 over the fraction imply no second stage, as R assumes.
    result = estimate_y(sample.assign(w=sample["w"] / 1e6), **DESIGN, **KINDS[kind], fpc="psu_count")
    assert 1e6 * get_se(result, "total") == pytest.approx(R_VALUES["fpc"]["total"], rel=1e-9)


@every_kind
@pytest.mark.parametrize("psu_count", [3, 4, 5])
def test_larger_strata_have_the_textbook_variance_on_average(kind, psu_count):
    stratum_count = 100
    sample = pd.DataFrame({"stratum": np.repeat(np.arange(stratum_count), psu_count)})
    result = nr.weight(sample, method="none", strata="stratum", **KINDS[kind])
    assert get_replicate_matrix(result).min() >= 0
    assert get_replicate_matrix(result).sum(axis=0) == pytest.approx(len(sample))
    blocks = compute_variance_matrix(result).reshape(stratum_count, psu_count, stratum_count, psu_count)
    within_strata = np.einsum("sisj->sij", blocks)
    # With the rows summing to 0 and the PSUs in random order, this trace makes the variance unbiased.
    assert np.trace(within_strata, axis1=1, axis2=2) == pytest.approx(psu_count)
    expected = (psu_count * np.eye(psu_count) - 1) / (psu_count - 1)
    assert within_strata.mean(axis=0) == pytest.approx(expected, abs=0.25)
    assert result.design["df"] == stratum_count * (psu_count // 2)
    assert find_findings(result, "psus_paired")


def test_many_strata_share_columns(paired_sample):
    results = [estimate_y(paired_sample, **DESIGN, variance="brr", replicates=14, seed=seed) for seed in range(60)]
    assert (results[0].design["replicates"], results[0].design["df"]) == (12, 11)
    assert find_findings(results[0], "half_samples_partly_balanced")
    mean_variance = np.mean([get_se(result, "total") ** 2 for result in results])
    assert mean_variance**0.5 == pytest.approx(R_VALUES["brr"]["total"], rel=0.06)


@every_kind
@pytest.mark.parametrize("fraction", [0.5, 1])
def test_response_variance_survives_the_correction(data, kind, fraction):
    population_size = len(data) / fraction
    result = estimate_y(data, response="resp", fpc=population_size, **KINDS[kind])
    answers = data["y"].dropna()
    expected = answers.std() * np.sqrt(1 / len(answers) - 1 / population_size)
    assert get_se(result, "mean") == pytest.approx(expected, rel=0.12)
    assert not result.design["rscales"]


@every_kind
def test_a_second_stage_within_certainty_psus_keeps_its_variance(data, kind):
    result = estimate_y(data.assign(y=data["true_y"], f1=1, f2=0.2), psu="stratum", fpc="f1,f2", **KINDS[kind])
    expected = 5 * np.sqrt(0.8 * 200 * data.groupby("stratum")["true_y"].var().sum())
    assert get_se(result, "total") == pytest.approx(expected, rel=0.12)


def test_the_command_saves_the_default_coefficient(sample_file, data, tmp_path):
    options = ["--response=resp", "--predictors=age", "--model=logit", "--method=inverse", "--outcomes=y", "--id=id"]
    design = ["--strata=stratum", "--psu=psu", "--variance=fay"]
    assert run_command("weight", sample_file, *options, *design, "--out", tmp_path / "out") == 0
    metadata = json.loads((tmp_path / "out/design.json").read_text(encoding="utf-8"))
    assert [metadata[key] for key in ("variance", "fay", "replicates", "df", "supplied")] == ["fay", 0.5, 28, 24, False]
    assert "fay = 0.5" in (tmp_path / "out/job.toml").read_text(encoding="utf-8")
    expected = pd.read_csv(tmp_path / "out/estimates.csv")["se"][0]
    assert nr.estimate(tmp_path / "out", data, outcomes="y").estimates["se"][0] == pytest.approx(expected)


@pytest.fixture
def adjusted_results(data):
    job = DESIGN | {"model": "logit", "method": "inverse", "outcomes": "y", "replicates": None}
    return [run_weighting(data, **job, **settings) for settings in (*KINDS.values(), KINDS["fay"] | {"fpc": 0.4})]


def test_stata_and_sas_get_the_native_declaration(adjusted_results):
    for result in adjusted_results:
        design = result.design
        fay = design["fay"] or 0
        method = f"vce(brr) brrweight(rep_1-rep_{design['replicates']}){' fay(0.3)' if fay else ''}\n"
        assert result.declarations["stata"].endswith(f"mse dof({design['df']}) {method}")
        coefficient = float(re.search(r"jkcoefs=(.*);", result.declarations["sas"])[1])
        assert coefficient == pytest.approx(1 / (design["replicates"] * (1 - fay) ** 2))


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R with the survey package")
def test_r_survey_gives_our_standard_errors_from_the_release(adjusted_results, tmp_path):
    script = ""
    for index, result in enumerate(adjusted_results):
        result.release(tmp_path / f"{index}.csv")
        script += f"data <- read.csv('{index}.csv')\n{result.declarations['r']}"
        script += "cat(format(survey::SE(survey::svymean(~y, design)), digits = 15), '')\n"
    (tmp_path / "all.R").write_text(script, encoding="utf-8")
    printed = subprocess.run(["Rscript", "all.R"], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    expected = [get_se(result, "mean") for result in adjusted_results]
    assert list(map(float, printed.split())) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"variance": "brr", "replicates": 3}, "at least 4"),
        ({"variance": "brr", "fay": 0.5}, "applies only"),
        ({"variance": "sdr"}, "replicates that you have"),
        ({"variance": "fay", "refit": "all", "replicates": 8}, "magnify"),
    ],
)
def test_contradictory_options_are_refused(data, settings, message):
    with pytest.raises(nr.InputError, match=message):
        run_weighting(data, **settings)
