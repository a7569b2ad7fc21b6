import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

from nonresponse.data.leakage import _compute_hypergeometric_cdf


@given(st.integers(2, 5000), st.floats(0, 1), st.floats(0, 1), st.floats(0, 1))
def test_hypergeometric_cdf_matches_scipy(population_size, draw_count, success_count, count):
    draw_count = int(draw_count * population_size)
    success_count = int(success_count * population_size)
    count = int(count * min(draw_count, success_count))
    expected = hypergeom.cdf(count, population_size, success_count, draw_count)
    assert _compute_hypergeometric_cdf(count, draw_count, success_count, population_size) == pytest.approx(
        expected, rel=1e-8, abs=1e-200
    )
