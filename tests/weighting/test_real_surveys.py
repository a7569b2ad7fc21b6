import pytest

import nonresponse as nr

from support import NHIS_CODES, find_findings, get_reference_value, load_survey

ESS = {"response": "resp", "predictors": "type,access,physa,littera,vandaa", "outcomes": "y_agea,y_health"}
RHFS = {"response": "OUTCOME", "respondent": "501..504", "nonrespondent": "513..519", "ineligible": "521..547"}
RHFS |= {"predictors": "SAMPSTRATA,FMR22012"}
NHIS = {
    "response": "resp",
    "predictors": ["age", *NHIS_CODES],
    "base_weight": "svywt",
    "strata": "stratum",
    "psu": "psu",
}
NHANES = {"response": "ridstatr", "respondent": 2, "base_weight": "wtint2yr", "strata": "sdmvstra", "psu": "sdmvpsu"}
NHANES |= {"predictors": "ridageyr,riagendr,ridreth3,dmdeduc2,dmdfmsiz,indfmpir", "outcomes": "bmxbmi,sbp,lbxtc"}


@pytest.mark.parametrize(
    ("file", "job"),
    [
        ("nhis2003_resp.csv", NHIS),
        ("nhanes2015_exam.csv", NHANES),
        ("rhfs2012.csv", RHFS | {"outcomes": "NUMUNITS_R,MRKTVAL_R", "missing": "MRKTVAL_R=-9"}),
        ("ess7_uk_cases.csv.gz", ESS | {"eligible": "eligible"}),
        ("ess7_uk_cases.csv.gz", ESS),
    ],
)
def test_no_factor_runs_away(file, job):
    data = load_survey(file)
    result = nr.weight(data, **job, replicates=10)
    factors = (result.weights["weight"] / data.get(job.get("base_weight"), 1))[result.weights["weight"] > 0]
    assert factors.max() <= 8 * factors.median()
    assert (result.estimates["se"] > 0).all()


def test_the_jobs_logit_is_rs_design_based_one():
    summary = nr.weight(load_survey("nhis2003_resp.csv"), **NHIS, model="logit", replicates=0).model.summary()
    for column, expected in get_reference_value("nhis_design_logit").items():
        assert summary[column].tolist() == pytest.approx(list(expected.values()), abs=1e-5)


def test_estimates_are_close_to_those_of_the_official_nhanes_weight():
    data = load_survey("nhanes2015_exam.csv")
    official = (data["bmxbmi"] * data["wtmec2yr"]).sum() / data["wtmec2yr"][data["bmxbmi"].notna()].sum()
    assert nr.weight(data, **NHANES, replicates=0).estimates["estimate"][0] == pytest.approx(official, abs=0.05)


@pytest.mark.parametrize(
    ("file", "job", "leak"),
    [
        ("ess7_uk_cases.csv.gz", ESS | {"eligible": "eligible"}, "telnum"),
        ("ess7_uk_cases.csv.gz", ESS | {"eligible": "eligible"}, "nhhmem"),
        ("rhfs2012.csv", RHFS, "PROPTYPE"),
        ("nhanes2015_exam.csv", NHANES, "sbp"),
    ],
)
def test_real_leaks(file, job, leak):
    with pytest.raises(nr.InputError, match=f"^'{leak}' seems"):
        nr.weight(load_survey(file), **job | {"predictors": f"{job['predictors']},{leak}"})


def test_market_values():
    job = RHFS | {"outcomes": "MRKTVAL_R", "statistics": "median", "replicates": 0}
    with pytest.raises(nr.InputError, match='missing="MRKTVAL_R=-9"'):
        nr.weight(load_survey("rhfs2012.csv"), **job)
    assert nr.weight(load_survey("rhfs2012.csv"), **job, missing="MRKTVAL_R=-9").estimates["estimate"][0] == 3_000_000


def test_the_category_is_named():
    assert find_findings(
        nr.weight(load_survey("ess7_uk_cases.csv.gz"), **ESS, replicates=0),
        nr.FindingCode.SPARSE_LEVELS,
        "Almost nobody responded",
        "type = (missing),",
    )


def test_libraries_with_and_without_their_population_sizes():
    data = load_survey("library_stsys_sample.csv").eval("base = 1 / SAMPLING_PROB")
    job = {"response": "RESPONSE_STATUS", "respondent": "Survey Respondent", "nonrespondent": "Survey Nonrespondent"}
    job |= {"ineligible": "Closed", "predictors": "TOTSTAFF", "base_weight": "base", "strata": "SAMPLING_STRATUM"}
    assert find_findings(
        nr.weight(data, **job, replicates=20), nr.FindingCode.SINGLE_PSU_STRATA, "6 strata have only one PSU"
    )
    assert find_findings(
        nr.weight(data, **job, replicates=20, fpc="STRATUM_POP_SIZE"),
        nr.FindingCode.CERTAINTY_PSUS,
        "6 PSUs were taken with certainty",
    )
