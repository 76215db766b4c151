"""What the benchmarks share: interleaved timing with checked answers, and Markdown tables.

Run a benchmark from the repository's root, as `python -m benchmarks.remote`.
"""

import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any


def interleaved(
    contenders: Mapping[str, Callable[[], Any]],
    check: Callable[[str, Any], None],
    rounds: int = 9,
    calls: int = 1,
) -> dict[str, float]:
    """Each contender's median seconds per call.

    In each round every contender makes `calls` calls, and a different one goes first, so that
    a machine's drift falls on all alike. A first round warms up and is not counted.
    `check(name, answer)` sees every answer, off the clock, and must raise for a wrong one.
    """
    names = list(contenders)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for round_number in range(rounds + 1):
        first = round_number % len(names)
        for name in names[first:] + names[:first]:
            for _ in range(calls):
                started = time.perf_counter()
                answer = contenders[name]()
                seconds = time.perf_counter() - started
                check(name, answer)
                del answer
                if round_number:
                    samples[name].append(seconds)
    return {name: statistics.median(times) for name, times in samples.items()}


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def milliseconds(seconds: float) -> str:
    value = seconds * 1000
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ratio(value: float) -> str:
    return f"{value:.2f}×"


def machine() -> str:
    """The hardware and Python, for the line above a table."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    name = model[1] if model else platform.machine()
    return f"{name}, {cores} cores, {platform.system()}, Python {platform.python_version()}"
