"""One fitted data set as an ArviZ object."""

from functools import cached_property

import arviz as az
import numpy as np
import xarray as xr

from misspec.errors import InputError
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.posterior.draws import Draws
from misspec.models.math.numeric import Tensor

_MOST_POINTWISE_CELLS = 2 * 10**7  # 160 MB


def thinning(draws: int, observations: int) -> slice:
    """The draws to keep so that a table of draws by observations stays within its limit."""
    return slice(None, None, int(np.ceil(draws * observations / _MOST_POINTWISE_CELLS)))


class Sample:
    """Unweighted draws for one data set, from which variables and likelihood terms can be computed."""

    def __init__(self, draws: Draws) -> None:
        self.draws = draws
        self.problem = draws.problem
        self.rows = draws.rows
        self.points, self.stats = draws.chains()
        self.columns = {name: values[0] for name, values in draws.columns.items()}

    def _by_chain(self, values: np.ndarray) -> np.ndarray:
        return values[0].reshape(len(self.points), -1, *values.shape[2:])

    def _flat(self, kept: slice = slice(None)) -> np.ndarray:
        return self.points[:, kept].reshape(1, -1, self.problem.dimension)

    @cached_property
    def variables(self) -> dict[str, np.ndarray]:
        """Every variable and estimand, with the shape (chain, draw, ...)."""
        values = self.problem.values(self.problem.names, self._flat(), self.rows)
        return {name: self._by_chain(value) for name, value in values.items()}

    @property
    def parameters(self) -> list[str]:
        return self.problem.density.graph.parameters

    def log_prior_and_likelihood(self) -> tuple[np.ndarray, np.ndarray]:
        """Each as (chain, draw). The prior is on the scale on which it was stated, as ArviZ has it."""
        terms = self.problem.likelihood_terms

        def both(graph: ModelGraph) -> list[Tensor]:
            others = [name for name in graph.terms if name not in (*terms, *graph.parameters)]
            return [graph.natural_log_prior + graph.total(others), graph.total(terms)]

        prior, likelihood = self.problem.density.evaluate(("split", terms), both, self._flat(), self.rows)
        return self._by_chain(prior), self._by_chain(likelihood)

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
        return self._by_chain(self.problem.pointwise(self._flat(kept), self.rows)), kept

    def datatree(self) -> xr.DataTree:
        model = self.problem.build(self.rows[0])  # only an ordinary build has the coordinates
        data = self.problem.batch.data[self.rows[0]]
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
        except InputError:  # the model has no clear term for each observation
            pass
        else:
            name = self.problem.likelihood_terms[0]
            places = {"chain": tree.posterior["chain"].values, "draw": tree.posterior["draw"].values[kept]}
            tree["log_likelihood"] = xr.Dataset({name: (("chain", "draw", "observation"), pointwise)}, places)
        tree.attrs |= self.columns | {"parameters": self.parameters}
        return tree
