"""JAX with the settings that our kernels need, and the user's own left as they were."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import platformdirs
import pytensor
from pytensor.compile import optdb
from pytensor.graph.rewriting.basic import graph_rewriter

_DISK_CACHE_BYTES = 200_000_000
_TRANSLATOR = "pytensor.link.jax.dispatch"
_XLA_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # XLA's own loops beat its calls into YNNPACK on blocks this small, and threads only add overhead.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_multi_thread_eigen": False,
}
_ours: ContextVar[bool] = ContextVar("ours", default=False)


@graph_rewriter
def _set_precision_for_pytensor(fgraph: Any) -> None:
    """Changes no graph. It gives the user's own first use of the JAX back end its usual precision."""
    import jax

    if not _ours.get():
        jax.config.update("jax_enable_x64", pytensor.config.floatX == "float64")


@cache
def _load() -> tuple[Any, Any]:
    """JAX and its CPU. Importing PyTensor's translator sets the precision of the whole process."""
    import jax

    if _TRANSLATOR not in sys.modules:
        precision = jax.config.jax_enable_x64
        __import__(_TRANSLATOR)
        jax.config.update("jax_enable_x64", precision)
        optdb.register("misspec_precision", _set_precision_for_pytensor, "jax", position=0)
    return jax, jax.devices("cpu")[0]


@contextmanager
def running() -> Iterator[Any]:
    """JAX in double precision on the CPU, for this thread and this block alone."""
    jax, cpu = _load()
    with jax.enable_x64(True), jax.default_device(cpu):
        yield jax


@contextmanager
def tracing() -> Iterator[Any]:
    """The same for making a kernel, with JAX's strict and debugging modes off."""
    token = _ours.set(True)
    try:
        with (
            running() as jax,
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
            jax.disable_jit(False),
        ):
            yield jax
    finally:
        _ours.reset(token)


@contextmanager
def _disk_cache(jax: Any) -> Iterator[None]:
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    folder = os.environ.get("MISSPEC_CACHE_DIR", platformdirs.user_cache_dir("misspec"))
    if not folder or jax.config.jax_compilation_cache_dir:
        yield
        return
    ours = {
        "jax_compilation_cache_dir": folder,
        "jax_compilation_cache_max_size": _DISK_CACHE_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    theirs = {name: getattr(jax.config, name) for name in ours}

    def apply(settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        reset_cache()

    apply(ours)
    try:
        yield
    finally:
        apply(theirs)


def compile_kernel(function: Any, *examples: Any) -> Any:
    """Machine code for arguments like the examples, kept on disk between runs. Call it while `running`."""
    with tracing() as jax, jax.debug_nans(False), jax.debug_infs(False), _disk_cache(jax):
        return jax.jit(function).lower(*examples).compile(compiler_options=_XLA_OPTIONS)
