"""Each change of coordinates keeps the posterior: its density is the base's times the Jacobian."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from misspec.inference.compiler.changes.noncentred import NonCentredGraph
from misspec.inference.compiler.changes.partly_centred import PartlyCentredGraph
from misspec.inference.compiler.changes.summed import Summation, SummedGraph
from misspec.inference.compiler.graph import ModelGraph
from misspec.models.math.numeric import python_function


def three_levels():
    top = pm.Normal("top", pm.Uniform("a", -5, 40), pm.HalfNormal("top_sd"), shape=2)
    middle = pm.StudentT("middle", nu=4, mu=top[[0, 0, 1]], sigma=pm.HalfNormal("middle_sd"))
    by_hand = middle + pm.HalfNormal("low_sd") * pm.Normal("z", shape=3)
    pm.Normal("obs", by_hand, pm.LogNormal("sds", 0, pm.HalfNormal("spread"), shape=3), observed=[1, 2, 4])


def correlated():
    root = pm.LKJCholeskyCov("root", n=3, eta=2, sd_dist=pm.HalfNormal.dist(1))[0]
    own = pm.MvNormal("own", pm.Normal("mu", shape=3), chol=root, shape=(2, 3))
    other = pm.MvNormal("other", own[0], cov=np.eye(3) + pm.HalfNormal("shared"))
    pm.Normal("obs", own + other, observed=np.arange(6).reshape(2, 3))


@cache
def compiled(state, is_partly):
    with pm.Model() as model:
        state()
    graph = NonCentredGraph(ModelGraph(model))
    graph = PartlyCentredGraph(graph) if is_partly else graph
    for slot in graph.slots:
        slot.set_value(np.random.default_rng(0).uniform(0.2, 3, graph.dimension))
    changed = python_function([graph.point], [graph.logp, graph.base_point])
    return graph.dimension, changed, python_function([graph.base.point], [graph.base.logp])


@pytest.mark.parametrize(
    ("state", "is_partly"), [(three_levels, False), (three_levels, True), (correlated, False)]
)
@settings(max_examples=5, deadline=None)
@given(st.integers(0, 2**32))
def test_a_change_keeps_the_density_up_to_a_constant(state, is_partly, seed):
    dimension, changed, base = compiled(state, is_partly)

    def gap(point):
        logp, moved = changed(point)
        jacobian = [(changed(point + step)[1] - moved) / 1e-7 for step in 1e-7 * np.eye(dimension)]
        return logp - base(moved)[0] - np.linalg.slogdet(jacobian)[1]

    first, second = np.random.default_rng(seed).uniform(-1, 1, (2, dimension)) * [[1], [2.1]]
    assert gap(first) == pytest.approx(gap(second), abs=1e-3)


@pytest.mark.parametrize("terms", [(), ((2, 0), (1, 2), (2, 0), (1, 2))])
def test_a_sum_over_units_or_over_joint_states_is_that_over_every_state(terms):
    with pm.Model() as model:
        mu, on = pm.Normal("mu", shape=3), pm.Bernoulli("on", 0.3, shape=2)
        kind = pm.Categorical("kind", [0.2, 0.3, 0.5])
        pm.Normal("first", mu[on], observed=[1, -1])
        pm.Normal("second", mu[kind], observed=0.5)
    base, point = ModelGraph(model), np.array([0.3, -1, 2])
    summed = SummedGraph(base, Summation(((0, 1), (0, 1), (0, 2)), terms))
    whole = python_function([base.point], [base.logp])
    expected = logsumexp([whole(np.r_[point, state])[0] for state in np.ndindex(2, 2, 3)])
    assert python_function([summed.point], [summed.logp])(point)[0] == pytest.approx(expected)
