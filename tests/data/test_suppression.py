"""The suppression primitives, against an independent recovery attempt."""

from itertools import pairwise

import numpy as np
import pytest
from recovery import find_recoverable_cells, make_indicator

from nonresponse.data.suppression import format_case_count, merge_small_bins, suppress_rows, suppress_sums
from nonresponse.data.two_way_suppression import TableMask, suppress_table


def draw_counts(rng, shape):
    counts = rng.poisson(np.exp(rng.normal(rng.uniform(0, 3.5), 1.3, shape)))
    return counts * (rng.random(shape) > rng.uniform(0, 0.6))


def list_published_figures(shape, mask):
    published = [make_indicator(shape)]
    published += [make_indicator(shape, row, column) for row, column in np.argwhere(~mask.cells)]
    published += [make_indicator(shape, row=row) for row in np.flatnonzero(~mask.rows)]
    return published + [make_indicator(shape, column=column) for column in np.flatnonzero(~mask.columns)]


def test_two_way_suppression_leaves_no_small_combination_recoverable():
    rng = np.random.default_rng(0)
    for _ in range(400):
        counts = draw_counts(rng, rng.integers(1, 7, 2))
        if counts.sum() >= 5:
            published = list_published_figures(counts.shape, suppress_table(counts))
            assert find_recoverable_cells(published, counts) is None, counts


def test_two_suppressed_cells_in_every_row_and_column_can_still_be_solved():
    counts = np.full((4, 4), 20)
    counts[:2, :2] = counts[2:, 2:] = 4
    counts[1, 2] = 1
    primary_only = TableMask(counts < 5, np.zeros(4, bool), np.zeros(4, bool))
    assert find_recoverable_cells(list_published_figures((4, 4), primary_only), counts) == [6]
    assert find_recoverable_cells(list_published_figures((4, 4), suppress_table(counts)), counts) is None


def test_one_small_cell_costs_three_complementary_cells():
    counts = np.arange(10, 40).reshape(6, 5)
    assert not suppress_table(counts).cells.any()
    counts[3, 3] = 2
    mask = suppress_table(counts)
    assert np.argwhere(mask.cells).tolist() == [[0, 0], [0, 3], [3, 0], [3, 3]]
    assert not mask.rows.any()


def test_row_suppression_leaves_no_small_combination_recoverable():
    rng = np.random.default_rng(1)
    for _ in range(200):
        counts = draw_counts(rng, (rng.integers(1, 8), 2))
        mask = suppress_rows(counts)
        for column in counts.T[counts.sum(axis=0) >= 5]:
            assert find_recoverable_cells([np.ones(len(column)), *np.eye(len(column))[~mask]], column) is None


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([9, 1, 7, 0], [1, 2]), ([9, 2, 3, 7], [1, 2]), ([9, 2, 2, 7], [1, 2, 3]), ([5, 0, 6], []), ([], [])],
)
def test_row_suppression_adds_the_smallest_row_only_if_needed(counts, expected):
    assert np.flatnonzero(suppress_rows(counts)).tolist() == expected


def test_suppression_of_running_totals_and_increments_leaves_nothing_recoverable():
    rng = np.random.default_rng(2)
    figures = np.vstack([np.tri(7), np.eye(7)])
    for _ in range(200):
        counts = draw_counts(rng, 7)
        mask = suppress_sums(figures, counts)
        assert find_recoverable_cells(figures[~mask], counts) is None
        assert mask.any() == ((counts > 0) & (counts < 5)).any()


def test_merged_bins_cover_the_range_and_none_is_small():
    rng = np.random.default_rng(3)
    for _ in range(200):
        counts = draw_counts(rng, 12)
        edges = merge_small_bins(counts)
        merged = {counts[start:stop].sum() for start, stop in pairwise(edges)}
        assert (edges[0], edges[-1]) == (0, 12)
        assert counts.sum() < 5 or merged.isdisjoint({1, 2, 3, 4})


def test_small_counts_are_formatted_as_a_bound():
    assert [format_case_count(count) for count in (0, 1, 4, 5, 1200)] == ["0", "under 5", "under 5", "5", "1,200"]
    assert format_case_count(1, "person", "people") == "under 5 people"
