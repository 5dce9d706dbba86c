import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from misspec import HPDSet, hpd_set
from misspec.analysis.posterior.sets import Sets

seeds = st.integers(0, 10**6)


def test_a_set_is_a_readable_value():
    region = HPDSet(((0.0, 0.0), (0.069, 0.426)))
    assert str(region) == "{0} ∪ [0.069, 0.426]"
    assert [value in region for value in (0, 0.03, 0.2, 1)] == [True, False, True, False]
    assert (region.length, region.points) == (pytest.approx(0.357), (0,))


@given(
    seeds,
    st.sampled_from([100, 1000, 20_000]),
    st.sampled_from([stats.norm(), stats.expon(), stats.uniform(), stats.t(2), stats.lognorm(1.5)]),
)
def test_one_mode_gives_one_interval_that_holds_the_level(seed, count, law):
    region = hpd_set(law.rvs(count, random_state=seed))
    assert len(region.pieces) == 1
    assert law.cdf(region.upper) - law.cdf(region.lower) == pytest.approx(0.95, abs=5 * np.sqrt(0.05 / count))


@given(seeds, st.floats(0.2, 0.8))
def test_two_modes_give_two_intervals(seed, share):
    rng = np.random.default_rng(seed)
    region = hpd_set(rng.normal(np.where(rng.random(8000) < share, -5, 5)))
    assert len(region.intervals) == 2
    assert [value in region for value in (-5, 0, 5)] == [True, False, True]


@pytest.mark.parametrize(
    ("atom", "expected"), [(0.97, [0, 0]), (0.3, [0, 0, 8.197, 11.803]), (0.01, [7.951, 12.049])]
)
def test_a_point_mass_is_kept_apart_from_the_slab(atom, expected):
    slab = stats.norm(10).ppf(np.linspace(0, 1, round(20_000 * (1 - atom)) + 2)[1:-1])
    region = hpd_set(np.concatenate([np.zeros(round(20_000 * atom)), slab]))
    assert np.ravel(region.pieces) == pytest.approx(expected, abs=0.05)


def test_a_point_mass_inside_the_slab_does_not_split_it():
    assert (
        len(hpd_set(np.concatenate([np.zeros(3000), np.random.default_rng(0).normal(size=5000)])).pieces) == 1
    )


def test_whole_numbers_give_their_likeliest_values():
    assert hpd_set(np.repeat([0, 1, 2, 3, 7], [2, 40, 38, 1, 19])).pieces == ((1, 2), (7, 7))


@given(
    st.lists(st.tuples(st.floats(-1e6, 1e6), st.floats(0, 1e3)), min_size=1, max_size=5), st.floats(-1e6, 1e6)
)
def test_a_union_survives_being_stored_as_text(spans, probe):
    pieces = np.array([[(low, low + width) for low, width in spans]])
    sets = Sets.union(pieces)
    again = Sets.from_text(sets.lower, sets.upper, sets.gap_text())
    assert again[0] == sets[0]
    for value in (probe, *pieces.ravel(), *(pieces.ravel() + 0.5)):
        assert again.contain(value)[0] == any(low <= value <= high for low, high in pieces[0])
