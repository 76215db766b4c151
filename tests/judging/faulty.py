"""The real server, whose runners get `abs` wrong and crash on `exp`. Its workers are sound."""

import ctypes
import sys

from opwire_kernels.executor import LocalExecutor
from opwire_server.runners.device_runner import main

__all__ = ["main"]

COMMAND = (sys.executable, "-m", "tests.judging.faulty")
_sound = LocalExecutor.run


def run(executor, jobs, *options):
    outcomes = _sound(executor, jobs, *options)
    for job, outcome in zip(jobs, outcomes, strict=True):
        if job.op == "exp":
            ctypes.string_at(0)
        if job.op == "abs":
            outcome.outputs[0][...] += outcome.outputs[0] > 3
    return outcomes


def preload():
    LocalExecutor.run = run


if __name__ == "__main__":
    from opwire_server import Settings, serve
    from opwire_server.validation import devices

    devices.RUNNER = "tests.judging.faulty"
    serve(Settings())
