import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import nonresponse as nr
from nonresponse.estimation.cell_sums import CellSums, StackedSums
from nonresponse.weighting.weights_directory import StoredWeights

from support import run_weighting


def test_stacked_sums_match_masked_products():
    rng = np.random.default_rng(0)
    group = rng.integers(-1, 3, 40)
    level = np.where(group >= 0, rng.integers(0, 2, 40), -1)
    values = rng.normal(size=40)
    overall = CellSums(level, 2, values)
    overall.by_group = CellSums(np.where(group >= 0, 2 * group + level, -1), 6, values)
    all_sums = [overall, CellSums(group, 4), CellSums(np.minimum(group, 0), 1, values)]
    block = rng.random((5, 40))
    results = StackedSums(all_sums)(block)
    for sums in all_sums:
        indicators = sums.cell == np.arange(sums.cell_count)[:, None]
        expected = (indicators * (1 if sums.values is None else sums.values)) @ block.T
        assert_allclose(results[sums], expected)
        assert_allclose(sums(block[0]), expected[:, 0])


def test_estimates_depend_on_neither_blocks_nor_threads(data, monkeypatch):
    result = run_weighting(data, method="none", replicates=21)
    options = {"outcomes": "y,smokes", "by": "region,sex", "statistics": "mean,total,median"}
    expected = nr.estimate(result, data, **options, jobs=1).estimates
    monkeypatch.setattr("nonresponse.estimation.table._BLOCK_WEIGHT_COUNT", 1)
    assert_frame_equal(nr.estimate(result, data, **options, jobs=3).estimates, expected, check_exact=True)


def test_block_is_a_view_and_follows_a_replaced_accessor(data):
    result = run_weighting(data, method="none", replicates=6)
    weights = result.replicate_weights
    block = weights.get_block(range(2, 4))
    assert_array_equal(block.T, result.replicates[["rep_3", "rep_4"]])
    assert np.shares_memory(block, result.replicates["rep_3"].to_numpy())
    assert_array_equal(weights.get_replicate(-1), result.replicates["rep_6"])
    doubled = replace(weights, get_replicate=lambda index: 2 * weights.get_replicate(index))
    assert_array_equal(doubled.get_block(range(2, 4)), 2 * block)
    with pytest.raises(nr.InputError, match=r"range\(6\)"):
        weights.get_block(range(5, 7))


def test_saving_loading_and_estimating_never_copy_all_replicates(data, tmp_path, monkeypatch):
    monkeypatch.setattr("nonresponse.estimation.table._BLOCK_WEIGHT_COUNT", 1)
    monkeypatch.setattr("nonresponse.weighting.weights_directory._MAX_READ_WEIGHT_COUNT", 50_000)
    data = data.sample(10_000, replace=True, random_state=0, ignore_index=True).assign(id=np.arange(10_000))
    result = run_weighting(data, method="none", replicates=300)
    matrix_size = 8 * result.replicates.size
    result.save(tmp_path)

    def measure_peak_memory(function):
        tracemalloc.start()
        try:
            function()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    writer = result.get_file_writers()["replicates.parquet"]
    assert measure_peak_memory(lambda: writer(tmp_path / "replicates.parquet")) < matrix_size / 2
    assert measure_peak_memory(lambda: nr.estimate(result, data, outcomes="y", jobs=1)) < matrix_size / 2
    assert measure_peak_memory(lambda: StoredWeights.load(tmp_path).to_replicate_weights()) < 1.5 * matrix_size
    arrow_size = pa.total_allocated_bytes()
    stored = StoredWeights.load(tmp_path)
    assert pa.total_allocated_bytes() - arrow_size < matrix_size / 2
    assert_frame_equal(stored.replicates, result.replicates)
