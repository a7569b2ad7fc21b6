import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2

import nonresponse as nr
from nonresponse.data.columns import Categories
from nonresponse.design.design_names import DESIGN_NAMES, get_cell_layout
from nonresponse.design.sampling_cells import SamplingCells
from nonresponse.design.sampling_plan import SamplingPlan
from nonresponse.design.selection import compute_quotas
from nonresponse.findings import FindingCode

from support import find_findings, run_command


def make_frame(size=2000, seed=0):
    rng = np.random.default_rng(seed)
    region = rng.choice(list("abcd"), size, p=[0.55, 0.3, 0.14, 0.01])
    income = rng.normal(50, np.where(region == "b", 20, 5))
    return pd.DataFrame({"id": range(size), "region": region, "y": (rng.random(size) < 0.2) * 1, "income": income})


@pytest.mark.parametrize("min_count", [0, 2])
@pytest.mark.parametrize("design", DESIGN_NAMES)
def test_inclusion_frequencies_match_the_stated_probabilities(design, min_count):
    units = make_frame(300)
    layout = get_cell_layout(design)
    strata = {"region": Categories.from_column(units["region"])} if layout.uses_strata else {}
    response = {"y": Categories.from_column(units["y"])} if layout.uses_response else {}
    cells = SamplingCells.from_categories(300, strata, response)
    plan = SamplingPlan.from_design(design, cells, 47, min_count, units["income"].to_numpy())
    sample_count = 20_000
    samples = plan.draw_samples(sample_count, np.random.default_rng(1))
    assert samples.shape == (sample_count, 47)
    assert (np.diff(np.sort(samples)) > 0).all()
    expected = plan.probabilities[cells.codes]
    observed = np.bincount(samples.ravel(), minlength=300) / sample_count
    assert expected.min() > 0
    assert (observed[expected == 1] == 1).all()
    variances = expected * (1 - expected) / sample_count
    squared_z_scores = (observed - expected)[expected < 1] ** 2 / variances[expected < 1]
    assert chi2.sf(squared_z_scores.sum(), len(squared_z_scores)) > 1e-4


def test_allocations_match_their_formulas():
    units = make_frame()
    sizes = units.groupby("region").size()
    deviations = units.groupby("region")["income"].std()

    def get_counts(**options):
        return nr.sample(units, size=400, strata=["region"], **options).allocation.set_index("stratum")["drawn"]

    assert (get_counts() - 400 * sizes / 2000).abs().max() < 1
    assert (
        get_counts(design="neyman", outcomes=["income"]) - 400 * sizes * deviations / (sizes @ deviations)
    ).abs().max() < 1
    equal = get_counts(design="stratified-equal")
    assert equal["d"] == sizes["d"]
    assert np.ptp(equal[:3]) <= 1
    assert nr.sample(units, size=400, response="y", design="choice-equal-equal").sample["y"].sum() == 200


def test_sample_is_valid_input_for_weight():
    drawn = nr.sample(make_frame(), size=400, strata=["region"], design="stratified-equal")
    assert find_findings(drawn, FindingCode.CERTAINTY_STRATA, "'d'")
    design = {"base_weight": "base_weight", "strata": "stratum", "fpc": "stratum_size", "replicates": 50}
    result = nr.weight(drawn.sample, id="id", method="none", outcomes=["income"], **design)
    assert result.weights["weight"].sum() == pytest.approx(2000)
    assert abs(result.estimates["estimate"][0] - make_frame()["income"].mean()) < 3 * result.estimates["se"][0]


def test_a_choice_based_design_needs_every_outcome():
    with pytest.raises(nr.InputError, match="known for the whole frame"):
        nr.sample(make_frame().assign(y=lambda units: units["y"].shift()), size=50, response="y")


def test_conflicting_frame_column_is_renamed():
    drawn = nr.sample(
        make_frame().rename(columns={"region": "stratum"}), size=50, strata=["stratum", "income"], seed=1
    ).sample
    assert set(drawn["stratum_frame"]) <= set("abcd")
    assert drawn["stratum"].str.contains("income: band").all()


@given(
    units=st.integers(1, 80),
    size=st.integers(1, 90),
    design=st.sampled_from(DESIGN_NAMES),
    min_count=st.integers(0, 3),
    seed=st.integers(0, 99),
)
def test_any_draw_is_exact_or_refused(units, size, design, min_count, seed):
    options = {"strata": ["region"], "response": "y", "least_per_cell": min_count}
    try:
        result = nr.sample(make_frame(units, seed), size=size, design=design, seed=seed, **options)
    except nr.InputError:
        assert size > units or size < 4
        return
    allocation = result.allocation
    assert result.sample["id"].nunique() == len(result.sample) == size
    assert allocation["inclusion_probability"] @ allocation["stratum_size"] == pytest.approx(size)
    assert allocation["inclusion_probability"].between(1e-4, 1).all()
    assert "Allocation" in result.report()


def test_a_row_of_totals_is_not_drawn_as_a_unit(tmp_path):
    path, rows = tmp_path / "frame.csv", "id,staff\n" + "".join(f"{unit},2\n" for unit in range(20))
    path.write_text(rows + "Total,40\n", encoding="utf-8")
    with pytest.raises(nr.InputError, match="data row 21 is a summary"):
        nr.read(path)
    path.write_text(rows + "Total,7\n", encoding="utf-8")
    assert len(nr.read(path)) == 21


def test_units_without_a_stratifier_are_counted():
    units = make_frame(200)
    units.loc[:29, "region"] = None
    assert find_findings(
        nr.sample(units, size=50, strata="region"), FindingCode.MISSING_STRATIFIER, "'region'", "30 units"
    )


def test_numeric_stratifier_with_non_ascii_digit_is_rejected():
    units = pd.DataFrame({"age": [*map(str, range(20, 60))] * 2 + ["2\N{FULLWIDTH DIGIT ONE}"]})
    with pytest.raises(nr.InputError, match="looks like numbers"):
        nr.sample(units, size=20, strata="age")


@given(st.integers(0, 10_000))
def test_quotas_are_proportional_to_the_weights_within_their_bounds(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 40, 12)
    weights = rng.lognormal(0, 3, 12)
    lower_bounds = np.minimum(seed % 4, sizes)
    total = int(rng.choice([lower_bounds.sum(), sizes.sum(), *rng.integers(lower_bounds.sum(), sizes.sum(), 4)]))
    quotas = compute_quotas(total, weights, sizes, seed % 4)
    scale = (quotas / weights)[quotas > lower_bounds + 1e-9].max(initial=0)
    assert quotas.sum() == pytest.approx(total)
    assert quotas == pytest.approx(np.clip(scale * weights, lower_bounds, sizes))


def test_minimum_per_cell_is_lowered_only_as_far_as_the_size_requires():
    result = nr.sample(make_frame(), size=400, strata="region", least_per_cell=10**6)
    remaining_count = 400 - (make_frame()["region"] == "d").sum()
    assert find_findings(result, FindingCode.MIN_ALLOCATION_LOWERED, f"is {remaining_count // 3}.")


def test_banding_finding_gives_cut_points_unless_an_end_band_is_sparse():
    units = pd.DataFrame({"state": np.arange(410) % 41, "staff": [*range(409), 987_654]})
    assert find_findings(
        nr.sample(units, size=100, strata="state"),
        FindingCode.STRATIFIER_BANDED,
        "at about 10, 20 and 30",
        'categorical="state"',
    )
    assert len(nr.sample(units, size=100, strata="state", categorical="state").allocation) == 41
    (skewed,) = find_findings(nr.sample(units, size=100, strata="staff"), FindingCode.STRATIFIER_BANDED)
    assert 'band_cuts="quantile"' in skewed
    # The cut points would disclose the largest value. The only number left is the count of bands.
    assert re.findall(r"\d+", skewed) == ["4"]


def test_option_unused_by_the_design_is_reported():
    result = nr.sample(make_frame(), size=50, design="srs", strata="region")
    assert find_findings(result, FindingCode.OPTION_UNUSED_BY_DESIGN, "strata=")
    result = nr.sample(make_frame(), size=50, design="neyman", strata="region", response="y")
    assert not find_findings(result, FindingCode.OPTION_UNUSED_BY_DESIGN)


def test_each_draw_has_a_new_seed_that_repeats_it():
    units = make_frame()
    first, second = (nr.sample(units, size=100) for _ in range(2))
    assert len(set(first.sample["id"]) & set(second.sample["id"])) < 30
    assert nr.sample(units, size=100, seed=first.settings.seed).sample.equals(first.sample)
    assert nr.sample(units, size=100, seed=0).settings.seed == 0


def test_the_seed_is_printed_and_stored_so_that_run_repeats_the_draw(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_frame().to_csv("frame.csv", index=False)
    assert run_command("sample", "frame.csv", "--size", 100, "--strata", "region", "--out", "command") == 0
    seed = tomllib.loads(Path("command/job.toml").read_text(encoding="utf-8"))["seed"]
    assert f"seed {seed}" in capsys.readouterr().out
    nr.sample(nr.read("frame.csv"), size=100, strata="region").save("python")

    for directory in ("command", "python"):
        nr.run(directory, file="frame.csv", out="again")
        assert Path("again/sample.csv").read_bytes() == Path(directory, "sample.csv").read_bytes()
    assert Path("command/sample.csv").read_bytes() != Path("python/sample.csv").read_bytes()


def test_a_second_phase_keeps_the_weights_of_the_first():
    first_phase = nr.sample(make_frame(), size=400, strata="region", design="stratified-equal", seed=1).sample
    result = nr.sample(first_phase, size=100, strata="stratum", seed=2)
    region_totals = result.sample.groupby("region")["base_weight"].sum()
    assert region_totals.to_dict() == pytest.approx(make_frame()["region"].value_counts().to_dict())
    assert "--fpc" not in result.format_summary()

    renamed = first_phase.rename(columns={"base_weight": "w"})
    with pytest.raises(nr.InputError, match="base_weight="):
        nr.sample(renamed, size=100)
    assert nr.sample(renamed, size=100, strata="region", base_weight="w").sample["base_weight"].sum() == pytest.approx(
        2000
    )
    assert nr.sample(first_phase, size=100, base_weight="none").sample["base_weight"].sum() == pytest.approx(400)
