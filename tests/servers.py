"""Real servers on loopback, for tests and benchmarks."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

SERVE = (sys.executable, "-m", "opwire", "serve")


def eventually(condition, seconds=30):
    """The first true value of `condition()`. The bound is generous: it is not a timing."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true after {seconds} s"
        time.sleep(0.01)
    return value


def is_running(pid):
    """Whether the process exists and is more than a zombie that nobody has reaped."""
    if sys.platform != "linux":
        return subprocess.run(["ps", "-p", str(pid)], capture_output=True).returncode == 0
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def clean_environment(**extra):
    """This process's environment, without the variables that configure a server."""
    keep = {"OPWIRE_CACHE_DIR"}
    inherited = {k: v for k, v in os.environ.items() if k in keep or not k.startswith("OPWIRE_")}
    return inherited | extra


@dataclass
class Server:
    process: subprocess.Popen
    output: Path
    url: str = ""

    def log(self, event=None):
        """The JSON lines logged so far, or those of one event."""
        lines = self.output.read_text(errors="replace").split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if event in (None, entry["event"])]

    def workers(self):
        """The process id of each device's latest worker, by device."""
        return {entry["worker"]: entry["pid"] for entry in self.log("worker started")}


@contextlib.contextmanager
def running(*flags, env=None, token=None, command=SERVE):
    """`opwire serve` with `flags`, ready, on a free port and the CPU unless they say otherwise."""
    extra = {"OPWIRE_PORT": "0", "OPWIRE_DEVICE": "cpu", "OPWIRE_TOKEN": token or ""}
    with tempfile.NamedTemporaryFile(suffix=".log") as output:
        process = subprocess.Popen(
            [*command, *map(str, flags)],
            env=clean_environment(**extra | (env or {})),
            stdout=output,
            stderr=output,
        )
        server = Server(process, Path(output.name))
        try:
            eventually(lambda: server.log("listening") or process.poll() is not None, 120)
            assert process.poll() is None, server.output.read_text()
            server.url = server.log("listening")[0]["url"]
            yield server
        finally:
            process.kill()
            process.wait()
