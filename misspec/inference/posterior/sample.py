"""One fitted data set as an ArviZ object."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm

from misspec.errors import InputError
from misspec.inference.compiler.graph import ModelGraph, random_deterministics
from misspec.inference.compiler.idioms.precision import double_precision
from misspec.inference.density import Density
from misspec.inference.posterior.draws import Draws
from misspec.models.math.numeric import PYTHON_MODE, Tensor

if TYPE_CHECKING:
    import xarray as xr

_MOST_POINTWISE_CELLS = 2 * 10**7  # 160 MB


def thinning(draws: int, observations: int) -> slice:
    """The draws to keep so that a table of draws by observations stays within its limit."""
    return slice(None, None, int(np.ceil(draws * observations / _MOST_POINTWISE_CELLS)))


def _arrays(data: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """A data set's arrays by name, with each column of a DataFrame apart."""
    frames = {name: value for name, value in data.items() if isinstance(value, pd.DataFrame)}
    columns = {str(name): column for frame in frames.values() for name, column in frame.items()}
    values = columns | {name: value for name, value in data.items() if name not in frames}
    return {name: np.asarray(value) for name, value in values.items() if np.ndim(value) or np.isscalar(value)}


class Sample:
    """Unweighted draws for one data set, from which variables and likelihood terms can be computed."""

    def __init__(self, draws: Draws) -> None:
        self.draws = draws
        self.problem = draws.problem
        self.rows = draws.rows
        density = Density(draws.problem.density.template, draws.problem.density.datasets, is_quick=True)
        self._uncompiled = replace(draws.problem, density=density)
        self.points, self.stats = draws.chains()
        self.columns = {name: values[0] for name, values in draws.columns.items()}

    def _by_chain(self, values: np.ndarray) -> np.ndarray:
        return values[0].reshape(len(self.points), -1, *values.shape[2:])

    def _flat(self, kept: slice = slice(None)) -> np.ndarray:
        return self.points[:, kept].reshape(1, -1, self.problem.dimension)

    @cached_property
    def variables(self) -> dict[str, np.ndarray]:
        """Every variable and estimand, with the shape (chain, draw, ...)."""
        return {name: self._by_chain(value) for name, value in self.values_at(self._flat()[0]).items()}

    def values_at(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The same at points[point, parameter], with the shape (1, point, ...)."""
        return self._uncompiled.values(self.problem.names, points[None], self.rows)

    @property
    def parameters(self) -> list[str]:
        return self.problem.density.graph.parameters

    @cached_property
    def log_prior(self) -> np.ndarray:
        """As (chain, draw), on the scale on which the prior was stated, as ArviZ has it."""
        terms = self.problem.likelihood_terms

        def total(graph: ModelGraph) -> list[Tensor]:
            others = [name for name in graph.terms if name not in (*terms, *graph.parameters)]
            return [graph.natural_log_prior + graph.total(others)]

        (found,) = self._uncompiled.density.evaluate(("prior", terms), total, self._flat(), self.rows)
        return self._by_chain(found)

    @cached_property
    def total_log_likelihood(self) -> np.ndarray:
        """As (chain, draw)."""
        return self._by_chain(self.problem.log_likelihood(self._flat(), self.rows))

    def prior_shares(self) -> dict[str, float]:
        """For each parameter, the largest ratio of a posterior SD to the prior's, in unconstrained space."""
        density = self.problem.density
        prior = np.nan_to_num(density.prior_draws(self.rows[0], 200))
        ratios = self.points.std(axis=(0, 1)) / prior.std(axis=0)
        return {name: ratios[density.graph.owners == i].max() for i, name in enumerate(self.parameters)}

    def log_likelihood(self) -> tuple[np.ndarray, slice]:
        """Each observation's log-likelihood as (chain, draw, observation), and the draws that it covers."""
        observations = self.problem.pointwise(self._flat(slice(1))[:, :1], self.rows).shape[2]
        kept = thinning(self.points.shape[0] * self.points.shape[1], observations)
        pointwise = self._by_chain(self.problem.pointwise(self._flat(kept), self.rows))
        if kept.step == 1:  # which spares a second pass over the data
            self.total_log_likelihood = pointwise.sum(axis=2)
        return pointwise, kept

    @double_precision()
    def _predictions(self, model: pm.Model) -> dict[str, np.ndarray]:
        """The deterministics that have a random draw in them, drawn from this data set's own seed."""
        if not (drawn := random_deterministics(model)):
            return {}
        graph = ModelGraph(model)
        outputs = graph.variables([variable.name for variable in drawn])
        seed = int(self.problem.rng(self.rows[0], 4).integers(2**62))
        draw = pm.compile([graph.point], outputs, seed, mode=PYTHON_MODE, on_unused_input="ignore")
        columns = zip(*map(draw, self._flat()[0][:, ~self.problem.is_spare]), strict=True)
        return {v.name: self._by_chain(np.array([own])) for v, own in zip(drawn, columns, strict=True)}

    def datatree(self) -> "xr.DataTree":
        import arviz as az  # which takes a second, and which a study seldom needs
        import xarray as xr

        model = self.problem.build(self.rows[0])  # only an ordinary build has the coordinates
        data = self.problem.batch.data[self.rows[0]]
        variables = self.variables | self._predictions(model)
        dims = {name: list(d) for name, d in model.named_vars_to_dims.items() if name in variables and all(d)}
        coords = {name: list(values) for name, values in model.coords.items() if values is not None}
        groups = {"posterior": variables} | ({"sample_stats": self.stats} if self.stats else {})
        tree = az.from_dict(groups, coords=coords, dims=dims)
        tree["observed_data"] = xr.Dataset(
            {n: ([f"{n}_dim_{i}" for i in range(a.ndim)], a) for n, a in _arrays(data).items()}
        )
        try:
            pointwise, kept = self.log_likelihood()
        except InputError:  # the model has no clear term for each observation
            pass
        else:
            name = self.problem.likelihood_terms[0]
            places = {"chain": tree.posterior["chain"].values, "draw": tree.posterior["draw"].values[kept]}
            tree["log_likelihood"] = xr.Dataset({name: (("chain", "draw", "observation"), pointwise)}, places)
        tree.attrs |= self.columns | {"parameters": self.parameters}
        return tree
