"""Checks all that only a GPU can check, in under 8 minutes. It fails where there is none.

It runs from a plain checkout: opwire's dependencies and pytest must be installed, opwire need not.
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
TENSOR_CORES = {"OPWIRE_TENSOR_CORES": "1"}
NEEDED = ("pytest", "hypothesis", "mpmath", "yaml", "fastapi", "uvicorn")
# A server compiles one op's kernels at a time, which for all dtypes would take minutes.
DTYPE_GROUPS = (
    ("float16", "bfloat16"),
    ("float32", "float64"),
    ("int8", "int16", "int32", "int64", "uint8", "bool"),
)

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


def correctness_checks() -> list[Check]:
    """These run side by side: most of their time is NVRTC's, on the CPU."""
    pytest = ["-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider"]
    workers = str(min(8, max(1, (os.cpu_count() or 1) - 2)))
    spread = ["--numprocesses", workers] if importlib.util.find_spec("xdist") else []
    products = "matmul or matrix or product or attention or conv2d or self_test"
    return [
        Check("tests", [*pytest, *spread]),
        Check("half types on tensor cores", [*pytest, "-k", products], TENSOR_CORES),
        *map(validation, DTYPE_GROUPS),
    ]


def validation(dtypes: Sequence[str]) -> Check:
    arguments = ["-m", "opwire", "validate", "--device", "cuda", "--level", "quick"]
    arguments += [f"--dtype={name}" for name in dtypes]
    return Check(f"validation through a server: {', '.join(dtypes)}", arguments)


def benchmarks() -> list[Check]:
    """Each has the GPU to itself. A wrong answer fails; a missed target is only reported."""
    halves = ["matmul, float16", "matmul, bfloat16"]
    return [
        Check("benchmark", ["-m", "benchmarks.gpu"]),
        Check("benchmark on tensor cores", ["-m", "benchmarks.gpu", *halves], TENSOR_CORES),
    ]


def environment() -> dict[str, str]:
    """Makes this checkout the opwire of every child, and keeps the caller's servers out of it."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OPWIRE_")}
    if cache := os.environ.get("OPWIRE_CACHE_DIR"):
        kept["OPWIRE_CACHE_DIR"] = cache
    roots = [str(ROOT / folder) for folder in ("kernels", "server", "client")]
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
    allowed, started = parser.parse_args().seconds, time.monotonic()

    card = run(Check("GPU", ["-c", PROBE]), started + allowed)
    if card.failure:
        print(f"gpu-check needs a working GPU: {card.output or card.failure}", file=sys.stderr)
        return 2
    if absent := [name for name in NEEDED if not importlib.util.find_spec(name)]:
        print(f"gpu-check needs {', '.join(absent)}: see the dev extra", file=sys.stderr)
        return 2
    heading = f"card: {card.output}\ncommit: {commit()}"
    print(heading, flush=True)

    # The benchmarks get at least the last third, whatever the others do.
    with ThreadPoolExecutor() as pool:
        running = [pool.submit(run, x, started + allowed * 2 / 3) for x in correctness_checks()]
        verdicts = [shown(future.result()) for future in running]
    verdicts += [shown(run(check, started + allowed)) for check in benchmarks()]

    print(f"\n{heading}")
    for title, failure, seconds, _ in verdicts:
        print(f"{title}: {f'FAILED ({failure})' if failure else 'passed'}, {seconds:.0f} s")
    return int(any(verdict.failure for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
