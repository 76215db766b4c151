"""The real server, with workers that misbehave on request and can pretend to be GPUs.

`python -m tests.server.rigged` takes its settings from the environment.
"""

import ctypes
import dataclasses
import os
import signal
import sys
import time
from pathlib import Path

from opwire_kernels.errors import DeviceFault, DeviceUnavailable
from opwire_kernels.executor import LocalExecutor
from opwire_kernels.jobs import OpJob
from opwire_server.workers import main as worker

COMMAND = (sys.executable, "-m", "tests.server.rigged")
GPUS = 3
BROKEN_GPU = "cuda:2"


class RiggedExecutor(LocalExecutor):
    """Runs `neg` with the attribute `rig` as a fault of that name, and all else as NumPy."""

    def __init__(self, device, limits):
        if device == BROKEN_GPU or os.path.exists(os.environ.get("RIGGED_UNPLUGGED", "")):
            raise DeviceUnavailable("the device fell off the bus")
        super().__init__("cpu", limits)
        self._name = "cuda:0" if device == "cuda" else device
        self._poisoned = False

    @property
    def device(self):
        real = super().device
        if self._name == "cpu":
            return real
        return dataclasses.replace(real, kind="cuda", name=f"pretend {self._name}")

    def run(self, jobs, *options):
        plain = []
        for job in jobs:
            if isinstance(job, OpJob) and "rig" in job.attrs:
                self._misbehave(**job.attrs)
                job = OpJob(job.op, job.inputs, {})
            plain.append(job)
        # Like a sticky CUDA error: it surfaces late, hides its cause, and never goes away.
        if self._poisoned:
            return [DeviceFault("an illegal address") for _ in jobs]
        return super().run(plain, *options)

    def _misbehave(self, rig, seconds=0, touch=None):
        if touch:
            # By renaming, so that the file never exists without the process id in it.
            Path(f"{touch}.new").write_text(str(os.getpid()))
            os.rename(f"{touch}.new", touch)
        if rig == "sleep":
            time.sleep(seconds)
        elif rig == "wait":
            while os.path.exists(touch):
                time.sleep(0.01)
        elif rig == "hang":
            # In native code, holding the GIL.
            ctypes.PyDLL(None).sleep(600)
        elif rig == "segfault":
            ctypes.string_at(0)
        elif rig == "oom":
            os.kill(os.getpid(), signal.SIGKILL)
        elif rig == "sticky":
            self._poisoned = True


def work(channel):
    worker.count_gpus = lambda: GPUS
    worker.main(channel, RiggedExecutor)


if __name__ == "__main__":
    from opwire_server import Settings
    from opwire_server.running import run
    from opwire_server.service import Service

    run(Service(Settings(), "tests.server.rigged:work"))
