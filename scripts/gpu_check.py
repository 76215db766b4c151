"""Checks all that only a GPU can check, in under 8 minutes. It fails where there is none.

It runs from a plain checkout: the extras `dev` and `torch` must be installed, opwire need not.
Exit status: 0 passed, 1 a check failed, 2 could not run.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
NEEDED = (
    "pytest",
    "hypothesis",
    "mpmath",
    "yaml",
    "fastapi",
    "uvicorn",
    "psutil",
    "torch",
    "triton",
)
PYTEST = ("-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider")
HUGE_TENSORS = "tests/cuda/test_huge_tensors.py"
# A server compiles one op's kernels at a time: at level standard, 2 minutes for a float dtype.
DTYPE_GROUPS = (
    ("float16",),
    ("bfloat16",),
    ("float32",),
    ("float64",),
    ("int8", "int16"),
    ("int32", "int64"),
    ("uint8", "bool", "float8_e4m3fn", "float8_e5m2"),
    ("uint16", "uint32", "uint64"),
)
SEED = 5
CORES_FOR_STANDARD = 12
"""With fewer, the servers and the tests compete for them, and only level quick ends in time."""

PROBE = """
import sys
import opwire as ow
try:
    device = ow.place("cuda").device
except ow.DeviceUnavailable as error:
    sys.exit(str(error))
print(device.name + "".join(f", {name} {version}" for name, version in device.versions.items()))
"""


class Check(NamedTuple):
    title: str
    arguments: Sequence[str]
    """For Python."""
    variables: Mapping[str, str] = {}


class Verdict(NamedTuple):
    title: str
    failure: str | None
    seconds: float
    output: str


class Stage(NamedTuple):
    checks: Sequence[Check]
    """They run side by side, and no other stage's run with them."""
    ends: float
    """The share of the time allowed by which it must be over, so that later stages get theirs."""


def stages(level: str) -> list[Stage]:
    return [
        Stage(correctness_checks(level), 0.6),
        Stage([Check("tensors past 2^32 elements", [*PYTEST, HUGE_TENSORS])], 0.72),
        Stage([Check("times against Triton's", ["-m", "benchmarks.timing"])], 0.84),
        Stage([Check("benchmark", ["-m", "benchmarks.gpu", "--no-compile"])], 1),
    ]


def correctness_checks(level: str) -> list[Check]:
    """These need little of the GPU: most of their time is NVRTC's, on the CPU."""
    pytest = [*PYTEST, f"--ignore={HUGE_TENSORS}"]
    workers = str(min(8, max(1, cores() - 2)))
    spread = ["--numprocesses", workers] if importlib.util.find_spec("xdist") else []
    products = "matmul or matrix or product or attention or conv2d or self_test"
    return [
        Check("tests", [*pytest, *spread]),
        Check(
            "products without tensor cores", [*pytest, "-k", products], {"OPWIRE_TENSOR_CORES": "0"}
        ),
        *(validation(dtypes, level) for dtypes in DTYPE_GROUPS),
    ]


def validation(dtypes: Sequence[str], level: str) -> Check:
    arguments = ["-m", "opwire", "validate", "--device=cuda", f"--level={level}", f"--seed={SEED}"]
    arguments += [f"--dtype={name}" for name in dtypes]
    return Check(f"{level} validation through a server: {', '.join(dtypes)}", arguments)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def environment() -> dict[str, str]:
    """Makes this checkout the opwire of every child, and keeps the caller's servers out of it."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OPWIRE_")}
    if cache := os.environ.get("OPWIRE_CACHE_DIR"):
        kept["OPWIRE_CACHE_DIR"] = cache
    roots = [str(ROOT / folder) for folder in ("kernels", "judge", "server", "client")]
    path = os.pathsep.join(filter(None, [*roots, os.environ.get("PYTHONPATH")]))
    return kept | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "OPWIRE_TEST_REQUIRE": "gpu"}


def run(check: Check, deadline: float) -> Verdict:
    started = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            [sys.executable, *check.arguments],
            cwd=ROOT,
            env=environment() | dict(check.variables),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        try:
            status = process.wait(max(0, deadline - started))
            failure = f"exit status {status}" if status else None
        except subprocess.TimeoutExpired:
            failure = "out of time"
            stop(process)
        log.seek(0)
        return Verdict(check.title, failure, time.monotonic() - started, log.read().strip())


def stop(process: subprocess.Popen[bytes]) -> None:
    """An interrupt first, so that it stops its own children and reports what it has."""
    process.send_signal(signal.SIGINT)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()
    process.wait()


def run_stages(planned: Sequence[Stage], started: float, allowed: float) -> list[Verdict]:
    verdicts = []
    for checks, ends in planned:
        with ThreadPoolExecutor(len(checks)) as pool:
            running = [pool.submit(run, check, started + allowed * ends) for check in checks]
            verdicts += [shown(future.result()) for future in running]
    return verdicts


def shown(verdict: Verdict) -> Verdict:
    print(f"\n## {verdict.title}\n\n{verdict.output}", flush=True)
    return verdict


def commit() -> str:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        return subprocess.check_output(
            command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown (not a git checkout)"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=460, help="the time allowed in all")
    parser.add_argument(
        "--level",
        choices=["quick", "standard", "thorough"],
        default="standard" if cores() >= CORES_FOR_STANDARD else "quick",
        help=f"of the validation: standard with {CORES_FOR_STANDARD} cores or more, else quick",
    )
    options = parser.parse_args()
    allowed, started = options.seconds, time.monotonic()

    card = run(Check("GPU", ["-c", PROBE]), started + allowed)
    if card.failure:
        print(f"gpu-check needs a working GPU: {card.output or card.failure}", file=sys.stderr)
        return 2
    if absent := [name for name in NEEDED if not importlib.util.find_spec(name)]:
        print(f"gpu-check needs {', '.join(absent)}: see the dev and torch extras", file=sys.stderr)
        return 2
    heading = f"card: {card.output}\ncommit: {commit()}"
    print(heading, flush=True)

    verdicts = run_stages(stages(options.level), started, allowed)
    print(f"\n{heading}")
    for title, failure, seconds, _ in verdicts:
        print(f"{title}: {f'FAILED ({failure})' if failure else 'passed'}, {seconds:.0f} s")
    return int(any(verdict.failure for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
