import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import nonresponse as nr

from support import ROOT, find_findings, get_replicate_matrix, run_weighting

TOTALS = {"sex": {"female": 1600, "male": 1400}}
REGION_TOTALS = {"region": {"north": 900, "south": 700, "east": 800, "west": 600}}
JOB = {"base_weight": "w", "outcomes": "y", "replicates": 12}
ADJUSTMENT = nr.NonresponseAdjustment(model="logit", method="inverse")


def run_steps(data, *steps, **options):
    return run_weighting(data, **JOB | options, pipeline=nr.WeightingPipeline(steps))


@dataclass(frozen=True)
class FunctionStep:
    function: object
    findings: tuple = ()

    def fit(self, sample, weights):
        return self

    def transform(self, block):
        return block.with_weights(self.function(block.weights))


@pytest.mark.parametrize("options", [{}, {"fpc": 0.4, "base_weight": None}, {"selection_weight": "age"}])
def test_explicit_pipeline_gives_the_results_of_the_same_options(data, options):
    expected = run_weighting(data, **JOB | options, model="logit", totals=TOTALS, trim=1.8)
    actual = run_steps(
        data, nr.NonresponseAdjustment(model="logit"), nr.Calibration(TOTALS), nr.Trimming(1.8), **options
    )
    for name in ("weights", "factors", "replicates", "estimates", "steps", "margins", "balance"):
        pd.testing.assert_frame_equal(getattr(actual, name), getattr(expected, name))


def test_calibration_before_the_adjustment_equals_calibrated_base_weights(data):
    result = run_steps(data, nr.Calibration(TOTALS, "poststratify"), ADJUSTMENT)
    factors = data["sex"].map(TOTALS["sex"]) / data.groupby("sex")["w"].transform("sum")
    expected = run_steps(data.assign(w=data["w"] * factors), ADJUSTMENT)
    assert list(result.weights["weight"]) == pytest.approx(list(expected.weights["weight"]), rel=1e-6)
    assert list(result.factors["calibration"]) == pytest.approx(list(factors))
    assert list(result.steps["step"]) == ["base weight", "calibration", "response"]
    assert get_replicate_matrix(result).sum(axis=0) == pytest.approx(3000)


def test_repeated_step_meets_its_own_totals_in_every_replicate(data):
    result = run_steps(data, ADJUSTMENT, nr.Calibration(TOTALS), nr.Calibration(REGION_TOTALS))
    factors = result.factors[data["resp"] == 1]
    assert list(factors) == ["row", "base_weight", "response", "calibration", "calibration_2", "weight"]
    assert list(factors.iloc[:, 1:-1].prod(axis=1)) == pytest.approx(list(factors["weight"]))
    is_north = data.loc[data["resp"] == 1, "region"] == "north"
    assert get_replicate_matrix(result)[is_north].sum(axis=0) == pytest.approx(900)
    assert set(result.margins["variable"]) == {"sex", "region"}


def test_trimming_before_calibration_limits_the_intermediate_weights(data):
    result = run_steps(data, ADJUSTMENT, nr.Trimming(1.5), nr.Calibration(TOTALS))
    trimmed = result.factors[["base_weight", "response", "trimming"]].dropna().prod(axis=1)
    assert trimmed.max() == pytest.approx(1.5 * trimmed.mean())
    assert result.weights["weight"].sum() == pytest.approx(3000)


def test_stages_take_different_methods_and_an_omitted_stage_gets_one_factor(data):
    data["contacted"] = ((data["resp"] == 1) | (data.index % 2 == 0)) * 1
    response_step = nr.NonresponseAdjustment(method="cells", stage="response")
    both = run_steps(data, nr.NonresponseAdjustment(model="logit", stage="contacted"), response_step, stage="contacted")
    assert list(both.models) == ["contacted"]
    only_response = run_steps(data, response_step, stage="contacted")
    assert only_response.factors.loc[data["contacted"] == 1, "contacted"].nunique() == 1
    assert only_response.weights["weight"].sum() == pytest.approx(data["w"].sum())


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_replicate_does_not_depend_on_its_block(data, jobs):
    steps = (nr.NonresponseAdjustment(method="cells"), nr.Calibration(TOTALS), nr.Trimming(2))
    in_blocks = get_replicate_matrix(run_steps(data[:300], *steps, replicates=200, jobs=jobs))
    # Matrix products round differently in blocks of another size, so the solver's tolerance applies.
    assert in_blocks[:, :12] == pytest.approx(get_replicate_matrix(run_steps(data[:300], *steps)), rel=1e-7)


def test_documented_custom_step_reaches_the_replicates_and_the_report(data):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text("utf-8"), re.DOTALL)[1]
    assert len(example.splitlines()) < 30
    namespace = {}
    exec(example[: example.index("calibration = ")], namespace)
    result = run_steps(data, nr.NonresponseAdjustment(method="none"), namespace["Shrinkage"](0.3))

    unshrunk = run_steps(data, nr.NonresponseAdjustment(method="none")).replicates.iloc[:, 1:].to_numpy()
    counts = (
        run_steps(data, nr.NonresponseAdjustment(method="none"), base_weight=None).replicates.iloc[:, 1:].to_numpy()
    )
    expected = 0.7 * unshrunk + 0.3 * counts * unshrunk.sum(axis=0) / counts.sum(axis=0)
    assert result.replicates.iloc[:, 1:].to_numpy() == pytest.approx(expected)
    (finding,) = find_findings(result, "shrinkage")
    assert finding.severity is nr.Severity.NOTE
    assert finding in result.report()
    assert re.search(r">\s*Shrinkage\s*<", result.report())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda weights: np.clip(weights, 1, 5), "gave weight to a case that had none"),
        (lambda weights: weights[:, 1:], "same shape"),
        (lambda weights: weights * np.nan, "missing or infinite"),
    ],
)
def test_step_that_returns_invalid_weights_is_refused(data, function, message):
    with pytest.raises(nr.InputError, match=f"'function_step'.*{message}"):
        run_steps(data, ADJUSTMENT, FunctionStep(function))


def test_step_cannot_change_the_previous_weights_in_place(data):
    with pytest.raises(ValueError, match="read-only"):
        run_steps(data, ADJUSTMENT, FunctionStep(lambda weights: np.multiply(weights, 2, out=weights)))


@pytest.mark.parametrize(
    ("make_steps", "options", "message"),
    [
        (lambda: [ADJUSTMENT, ADJUSTMENT], {}, "twice or out of order"),
        (lambda: [ADJUSTMENT], {"trim": 3}, "does not apply beside a pipeline"),
        (lambda: [nr.Trimming], {}, "must be an object"),
        (lambda: [nr.NonresponseAdjustment(method="invers")], {}, "Did you mean 'inverse'"),
        (lambda: [nr.Trimming(0.95)], {}, "not a quantile"),
    ],
)
def test_invalid_pipeline_is_refused(data, make_steps, options, message):
    with pytest.raises(nr.InputError, match=message):
        run_steps(data, *make_steps(), **options)


def test_job_file_of_a_custom_pipeline_is_refused(data, sample_file, tmp_path):
    directory = run_steps(data, ADJUSTMENT).save(tmp_path / "out")
    assert nr.estimate(directory, data, outcomes="y").estimates["se"][0] > 0
    with pytest.raises(nr.InputError, match="pipeline"):
        nr.run(directory / "job.toml", file=sample_file)
