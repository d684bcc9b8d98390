"""`tflower benchmark`."""

from __future__ import annotations

import functools
import time
from argparse import Namespace
from collections.abc import Callable

import numpy as np

from tflower import UnsupportedError
from tflower_tools import inputs, reports
from tflower_tools.profiles import measure_profile, print_profile
from tflower_tools.subject import Subject

_WARM_UP_SECONDS = 0.2
_MEASURED_SECONDS = 2.0
_FEWEST_RUNS = 5


def main(options: Namespace) -> int:
    if options.profile and options.backend != "cpu":
        raise UnsupportedError(f"--profile times the kernels of cpu, not of {options.backend}")
    start = time.perf_counter()
    subject = Subject(options)
    read_seconds = time.perf_counter() - start
    arrays = inputs.gather(subject.inputs, options, subject.spans)
    args, kwargs = subject.arguments(arrays)

    start = time.perf_counter()
    module = subject.compile(options.backend, options.threads, arrays)
    compile_seconds = time.perf_counter() - start

    call = functools.partial(module, *args, **kwargs)
    with reports.progress(f"Timing {subject.source.name}"), subject.source.named_in_errors():
        [first_call] = _time(call, 1, 0)
        _time(call, 0, _WARM_UP_SECONDS)
        times = _time(call, options.runs or _FEWEST_RUNS, 0 if options.runs else _MEASURED_SECONDS)

    seconds = {
        "read": read_seconds,
        "compile": compile_seconds,
        "first_call": first_call,
        "fastest": min(times),
        "median": float(np.median(times)),
        "percentile_90": float(np.percentile(times, 90)),
    }
    settings = {"backend": options.backend, "threads": options.threads, "runs": len(times)}
    profile = options.profile and measure_profile(subject, arrays, options.threads, options.runs)
    if options.json:
        details = {"profile": profile} if profile else {}
        reports.print_json({**settings, "seconds": seconds, **details})
    else:
        rows = [(name, value or "default") for name, value in settings.items()]
        rows += [(name.replace("_", " "), reports.duration(time)) for name, time in seconds.items()]
        reports.print_table(rows)
        if profile:
            print_profile(profile)
    return reports.SUCCESS


def _time(call: Callable[[], object], runs: int, seconds: float) -> list[float]:
    """The time of each call, over at least so many runs and so many seconds."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < runs or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times
