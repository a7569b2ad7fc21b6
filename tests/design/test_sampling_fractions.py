import numpy as np
import pytest

import nonresponse as nr

from design_inputs import R_VALUES, read_input, simulate_clusters
from support import find_findings

JOB = {"method": "none", "statistics": "mean,total", "variance": "jackknife"}


def test_population_sizes_give_the_base_weights_as_in_r():
    result = nr.weight(read_input("fpc_without_weight"), **JOB, outcomes="y", strata="stratum", fpc="stratum_size")
    assert list(result.estimates["estimate"]) == pytest.approx(R_VALUES["fpc_estimates"])
    assert list(result.estimates["se"]) == pytest.approx(R_VALUES["fpc_standard_errors"])
    assert "1 over the sampling fractions from" in result.report()


def test_two_stages_of_sizes_give_the_base_weights_of_eligible_cases():
    sample = simulate_clusters(3, psus_per_stratum=4, psu_size=10)
    sample = sample.assign(psu_count=20 * (1 + sample["stratum"]), psu_size=30 + sample["psu"], responded=1)
    sample["eligible"] = (sample["id"] % 5 > 0) * 1
    design = {"strata": "stratum", "psu": "psu", "fpc": "psu_count,psu_size", "eligible": "eligible"}
    result = nr.weight(sample, method="none", response="responded", **design, replicates=0)
    expected = sample["psu_count"] / 4 * sample["psu_size"] / 10
    assert list(result.factors["base_weight"]) == pytest.approx(list(expected))
    assert list(result.weights["weight"]) == pytest.approx(list(expected * sample["eligible"]))


@pytest.mark.parametrize(("multiple", "warning_count"), [(1, 0), (1.02, 0), (0.5, 1), (1.3, 1)])
def test_base_weight_that_contradicts_the_population_sizes_gets_a_warning(multiple, warning_count):
    sample = read_input("fpc_without_weight")
    sample["w"] = sample["stratum_size"] / sample.groupby("stratum")["y"].transform("size")
    sample.loc[sample["stratum"] == "a", "w"] *= multiple
    result = nr.weight(sample, method="none", base_weight="w", strata="stratum", fpc="stratum_size", replicates=0)
    assert sum(finding.warning for finding in result.findings) == warning_count
    assert len(find_findings(result, nr.FindingCode.BASE_WEIGHT_CONTRADICTS_FPC, "'a'", "fpc=")) == warning_count


def test_subsampling_that_the_base_weights_show_keeps_its_variance():
    sample = simulate_clusters(4, psus_per_stratum=6).assign(w=20.0, within=0.1)
    job = JOB | {"outcomes": "y0", "base_weight": "w", "strata": "stratum", "psu": "psu"}
    expected = nr.weight(sample, **job, fpc=[0.5, "within"]).estimates["se"]
    assert list(nr.weight(sample, **job, fpc=0.5).estimates["se"]) == pytest.approx(list(expected))
    complete_psus = nr.weight(sample.assign(w=2.0), **job, fpc=0.5).estimates["se"]
    assert expected[0] > 1.05 * complete_psus[0]
    assert np.isfinite(expected).all()
