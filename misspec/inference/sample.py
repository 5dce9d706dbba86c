"""One fitted data set as an ArviZ object."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr

from misspec.errors import InputError
from misspec.inference.compiler.graph import variable_names
from misspec.inference.problem import Draws

_MOST_POINTWISE_CELLS = 2 * 10**7  # 160 MB


def thinning(draws: int, observations: int) -> slice:
    """The draws to keep so that a table of draws by observations stays within its limit."""
    return slice(None, None, int(np.ceil(draws * observations / _MOST_POINTWISE_CELLS)))


class Sample:
    """Unweighted draws for one data set, from which variables and likelihood terms can be computed."""

    def __init__(self, draws: Draws, place: int = 0) -> None:
        self.draws = draws.take(np.array([place]))
        self.problem, self.rows = draws.problem, self.draws.rows
        self.points, self.stats = self.draws.chains(0)
        self.columns = {name: values[0] for name, values in self.draws.columns.items()}

    def _by_chain(self, values: np.ndarray) -> np.ndarray:
        return values[0].reshape(len(self.points), -1, *values.shape[2:])

    def _flat(self, kept: slice = slice(None)) -> np.ndarray:
        return self.points[:, kept].reshape(1, -1, self.problem.dimension)

    @cached_property
    def variables(self) -> dict[str, np.ndarray]:
        """Every variable and estimand, with the shape (chain, draw, ...)."""
        names = [*variable_names(self.problem.template.graph.model), *self.problem.derived]
        values = self.problem.values(list(dict.fromkeys(names)), self._flat(), self.rows)
        return {name: self._by_chain(value) for name, value in values.items()}

    @property
    def parameters(self) -> list[str]:
        return [rv.name for rv in self.problem.template.graph.model.free_RVs]

    def log_prior_and_likelihood(self) -> tuple[np.ndarray, np.ndarray]:
        """Each as (chain, draw). The second is all the rest of the log density."""
        (prior,) = self.problem.evaluate("prior", lambda graph: [graph.log_prior], self._flat(), self.rows)
        return self._by_chain(prior), self._by_chain(self.problem.logp(self._flat(), self.rows) - prior)

    def log_likelihood(self) -> tuple[np.ndarray, slice]:
        """Each observation's log-likelihood as (chain, draw, observation), and the draws that it covers."""
        observations = self.problem.pointwise(self._flat(slice(1))[:, :1], self.rows).shape[2]
        kept = thinning(self.points.shape[0] * self.points.shape[1], observations)
        return self._by_chain(self.problem.pointwise(self._flat(kept), self.rows)), kept

    def datatree(self, model: pm.Model, data: Mapping[str, Any]) -> xr.DataTree:
        """`model` is an ordinary build on the same data, which has the coordinates."""
        variables = self.variables
        dims = {name: list(d) for name, d in model.named_vars_to_dims.items() if name in variables and all(d)}
        coords = {name: list(values) for name, values in model.coords.items() if values is not None}
        groups = {"posterior": variables} | ({"sample_stats": self.stats} if self.stats else {})
        tree = az.from_dict(groups, coords=coords, dims=dims)
        arrays = {
            name: np.asarray(value) for name, value in data.items() if np.ndim(value) or np.isscalar(value)
        }
        tree["observed_data"] = xr.Dataset(
            {n: ([f"{n}_dim_{i}" for i in range(a.ndim)], a) for n, a in arrays.items()}
        )
        try:
            pointwise, kept = self.log_likelihood()
        except InputError:  # the model has no term for each observation
            pass
        else:
            name = next((variable.name for variable in model.observed_RVs + model.potentials), "observations")
            places = {"chain": tree.posterior["chain"].values, "draw": tree.posterior["draw"].values[kept]}
            tree["log_likelihood"] = xr.Dataset({name: (("chain", "draw", "observation"), pointwise)}, places)
        tree.attrs |= self.columns | {"parameters": self.parameters}
        return tree
