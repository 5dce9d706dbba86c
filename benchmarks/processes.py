"""Running a job in a fresh process, with its wall time and its peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
SCRATCH = tempfile.TemporaryDirectory()
ONE_CORE = {max(os.sched_getaffinity(0))}


def scratch():
    return Path(tempfile.mkdtemp(dir=SCRATCH.name))


def timed(*arguments, cache=None, cores=None, expect=0):
    """Seconds, peak GB and output of a Python process. `cache` is a folder for all that it compiles."""
    caches = (
        {"MISSPEC_CACHE_DIR": f"{cache}/jax", "PYTENSOR_FLAGS": f"base_compiledir={cache}/pytensor"}
        if cache
        else {}
    )
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | caches | {"PYTHONPATH": str(HERE.parent / "tests")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if expect else subprocess.DEVNULL,
        text=True,
        preexec_fn=(lambda: os.sched_setaffinity(0, cores)) if cores else None,
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == expect, (arguments, output)
    return time.perf_counter() - started, usage.ru_maxrss / 1e6, output


def command(*arguments, **options):
    return timed("-m", "misspec", *arguments, "--out", scratch(), **options)


def inside(setup, statement, **options):
    """Seconds for one statement, and the process's peak GB."""
    _, memory, output = timed(
        "-c",
        (
            f"import time\n{setup}\nstarted = time.perf_counter()\n{statement}\n"
            "print(time.perf_counter() - started)"
        ),
        **options,
    )
    return float(output.split()[-1]), memory
