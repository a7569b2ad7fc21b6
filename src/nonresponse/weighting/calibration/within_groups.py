"""Conversion of shares within groups to shares of the population, for one set of weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from nonresponse._linalg.arrays import FloatArray, IntArray, safe_divide
from nonresponse.weighting.calibration.levels import MarginLevels

_MAX_SWEEPS = 200


class _MarginLink(NamedTuple):
    """A partition of the respondents that both the groups and another margin's levels refine."""

    other_span: slice
    other_components: IntArray
    group_components: IntArray


class GroupedMargin:
    """A margin of shares within groups, in columns `span` of the calibration matrix.

    A group keeps its share of the weights, except as far as the margins in `others` determine it.
    """

    def __init__(self, span: slice, levels: MarginLevels, others: Sequence[tuple[slice, MarginLevels]]) -> None:
        self.span = span
        self.conditional_shares = levels.shares
        group_codes = levels.group_codes.tolist()
        # A level of respondents with missing values forms its own group, unless their group is known.
        for source in levels.sources:
            candidates = np.unique(levels.group_codes[source > 0])
            group_codes.append(int(candidates[0]) if len(candidates) == 1 else max(group_codes) + 1)
        self.group_codes = np.array(group_codes)
        links = [self._link_margin(levels, other_span, other) for other_span, other in others]
        self.links = [link for link in links if link.group_components.any()]

    def _link_margin(self, levels: MarginLevels, other_span: slice, other: MarginLevels) -> _MarginLink:
        # This is slow to import, and few jobs have shares within groups.
        from scipy.sparse.csgraph import connected_components

        group_count = self.group_codes.max() + 1
        node_count = group_count + len(other.labels)
        edges = (self.group_codes[levels.codes], group_count + other.codes)
        graph = coo_array((np.ones(len(levels.codes)), edges), shape=(node_count, node_count))
        components = connected_components(graph, directed=False)[1].astype(np.int64)
        return _MarginLink(other_span, components[group_count:], components[:group_count])

    def compute_shares(self, current_shares: FloatArray, target_shares: FloatArray) -> FloatArray:
        """Return the target share of each level, given all columns' current shares and the other margins' targets."""
        listed_count = len(self.conditional_shares)
        shares = current_shares[self.span].copy()
        listed_groups = self.group_codes[:listed_count]
        # A level that is empty in a replicate passes its share to the other levels of its group.
        conditional_shares = np.where(shares[:listed_count] == 0, 0.0, self.conditional_shares)
        group_factors = safe_divide(
            np.bincount(listed_groups, shares[:listed_count]), np.bincount(listed_groups, conditional_shares), 0.0
        )
        shares[:listed_count] = conditional_shares * group_factors[listed_groups]
        for _ in range(_MAX_SWEEPS):
            previous_shares = shares.copy()
            for link in self.links:
                components = link.group_components[self.group_codes]
                targets = np.bincount(link.other_components, target_shares[link.other_span])
                missing_shares = np.bincount(components[listed_count:], shares[listed_count:], len(targets))
                listed_shares = np.bincount(components[:listed_count], shares[:listed_count], len(targets))
                factors = safe_divide(targets - missing_shares, listed_shares, 0.0)
                shares[:listed_count] *= factors[components[:listed_count]]
            if np.allclose(shares, previous_shares, rtol=1e-13, atol=0):
                break
        return shares
