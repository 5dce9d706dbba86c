"""How much of a study to run, and where. It imports no sampler, so a refusal is quick."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from misspec.analysis.performance.measures import MEASURES
from misspec.errors import InputError, check_choice, check_count, check_kind, check_positive


def check_workers(workers: int | None) -> None:
    if workers is not None:
        check_count("workers", workers, 1, 1024)


@dataclass
class Options:
    replicates: int
    workers: int | None
    executor: Any
    mcse: Mapping[str, float]
    progress: bool

    @classmethod
    def checked(
        cls,
        replicates: int,
        workers: int | None,
        executor: Any,
        mcse: Mapping[str, float] | None,
        progress: bool,
    ) -> Options:
        check_count("replicates", replicates, 1, 2**62)
        check_workers(workers)
        if executor is not None and not hasattr(executor, "submit"):
            raise InputError(f"`executor` must be a Dask client, not a {type(executor).__name__}.")
        check_kind("`mcse`", mcse, Mapping | None, "a dict, such as {'coverage': 0.005}")
        for measure, target in (mcse or {}).items():
            check_choice("measure", measure, MEASURES)
            check_positive(f"The Monte Carlo SE to reach for {measure}", target)
        return cls(int(replicates), workers, executor, mcse or {}, progress)
