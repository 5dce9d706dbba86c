"""The peers, each in its best form. Each returns its seconds for a fit and its smallest bulk ESS."""

import logging
import time

import numpy as np
import pymc as pm
import pytensor
from arviz_stats.base import array_stats

CHAINS, TUNE, DRAWS = 2, 400, 1000


def summarise(draws):
    """ArviZ's bulk and tail ESS, R-hat and HDI of draws[chain, draw, parameter]."""
    series = np.moveaxis(np.asarray(draws), 2, 0)
    array_stats.ess(series, method="tail", prob=(0.05, 0.95))
    array_stats.rhat(series)
    array_stats.hdi(series.reshape(len(series), -1), 0.95)
    array_stats.ess(series)


def smallest_ess(draws):
    return array_stats.ess(np.moveaxis(np.asarray(draws), 2, 0)).min()


def blackjax_nuts(log_density, dimension, datasets, summaries=True):
    """NUTS written directly in JAX, jitted once, in float64, and looped with `lax.map`."""
    import blackjax
    import jax

    jax.config.update("jax_enable_x64", True)

    def chain(key, data):
        def target(point):
            return log_density(point, **data)

        start_key, tune_key, draw_key = jax.random.split(key, 3)
        warm_up = blackjax.window_adaptation(
            blackjax.nuts, target, adaptation_info_fn=blackjax.adaptation.base.get_filter_adapt_info_fn()
        )
        (state, settings), _ = warm_up.run(tune_key, 0.1 * jax.random.normal(start_key, (dimension,)), TUNE)
        kernel = blackjax.nuts(target, **settings).step

        def step(state, key):
            state, _ = kernel(key, state)
            return state, state.position

        return jax.lax.scan(step, state, jax.random.split(draw_key, DRAWS))[1]

    def fit(pair):
        return jax.lax.map(lambda key: chain(key, pair[1]), jax.random.split(pair[0], CHAINS))

    given = (
        jax.random.split(jax.random.key(0), len(datasets)),
        {name: np.array([d[name] for d in datasets]) for name in datasets[0]},
    )
    compiled = jax.jit(lambda given: jax.lax.map(fit, given)).lower(given).compile()
    return _timed(lambda: np.asarray(compiled(given)), summaries)


def _with_shared_data(factory, data):
    shared = {name: pytensor.shared(value, name=name, shape=np.shape(value)) for name, value in data.items()}
    return factory(**shared), shared


def _joined(trace, model):
    arrays = [trace.posterior[rv.name].to_numpy() for rv in model.free_RVs]
    return np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=2)


def nutpie_loop(factory, datasets, summaries=True):
    """nutpie compiled once, and fed by `with_data`."""
    import nutpie

    model, _ = _with_shared_data(factory, datasets[0])
    compiled = nutpie.compile_pymc_model(model)
    used = {variable.name for variable in compiled.shared_var_keys}

    def fit(data):
        trace = nutpie.sample(
            compiled.with_data(**{name: data[name] for name in data if name in used}),
            chains=CHAINS,
            tune=TUNE,
            draws=DRAWS,
            cores=1,
            seed=1,
            save_warmup=False,
            progress_bar=False,
        )
        return _joined(trace, model)

    fit(datasets[0])
    return _timed(lambda: list(map(fit, datasets)), summaries)


def pm_sample_loop(factory, datasets):
    """`pm.sample` with its defaults, on one model whose data are swapped."""
    logging.getLogger("pymc").setLevel(logging.ERROR)
    model, shared = _with_shared_data(factory, datasets[0])

    def fit(data):
        for name, value in data.items():
            shared[name].set_value(value)
        trace = pm.sample(DRAWS, tune=TUNE, chains=CHAINS, cores=1, model=model, progressbar=False)
        return _joined(trace, model)

    fit(datasets[0])
    return _timed(lambda: list(map(fit, datasets)), summaries=True)


def _timed(fit_all, summaries):
    started = time.process_time()
    fits = fit_all()
    for draws in fits if summaries else ():
        summarise(draws)
    return (time.process_time() - started) / len(fits), np.mean(list(map(smallest_ess, fits)))
