"""What is asked of every kind of deployment."""

import contextlib
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
import numpy as np
import pytest

import opwire as ow
from tests.deploy_live import containers
from tests.servers import clean_environment, eventually

TOKEN = "secret"
MAX_JOBS = 200
"""A limit that turns a validation's few large requests into enough to reach every server."""
CANDIDATES = Path(__file__).with_name("candidates")
TORCH_PACKAGES = sysconfig.get_path(
    "purelib", "venv", {"base": containers.STORE / "gpu-torch" / "opt" / "opwire"}
)
"""On its PYTHONPATH, this gives a server PyTorch. The tests, as its clients, have none."""


@contextlib.contextmanager
def started(command, log, **options):
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=clean_environment(), **options
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()


def get(url, headers=None):
    """The body if the answer is 200, else None."""
    with contextlib.suppress(httpx.TransportError):
        reply = httpx.get(url, headers=headers, trust_env=False, timeout=30)
        return reply.text if reply.status_code == 200 else None


def validate(url, judge):
    """Every op, which must pass. Gives the counts of cases."""
    with ow.connect(url, token=TOKEN) as place:
        report = ow.assert_valid(place=place, level="quick", seed=1, judge=judge)
    assert not report.counts["not run"], report
    print(f"{url}: {report.counts['passed']} cases passed")
    return report.counts


def validate_candidate(place, specification, candidate, inputs=None):
    """It must pass. Gives the report."""
    options = {"dtypes": ["float32"], "level": "quick", "seed": 1, "grad": False}
    report = ow.assert_valid(
        specification, candidate=candidate, inputs=inputs, place=place, **options
    )
    assert report.counts["passed"] and not report.counts["unsupported"], report
    return report


class HeldCandidate:
    """A PyTorch candidate that is right, but does not return until it is released."""

    def __init__(self, folder):
        self._folder, self._file = folder, folder / "held.py"
        source = (CANDIDATES / "held.py").read_text()
        self._file.write_text(source.replace("{folder}", str(folder)))

    def validate(self, url, **options):
        """With no second attempt, which would hide a broken stream."""
        with ow.connect(url, token=TOKEN, retries=0, **options) as place:
            return validate_candidate(place, *self._names())

    def command(self, url):
        """Validates it from a client of its own."""
        specification, candidate, inputs = self._names()
        names = ("--spec", specification, "--candidate", candidate, "--inputs", inputs)
        return [sys.executable, "-m", "opwire", "validate", "--url", url, *names]

    def runner(self):
        """Waits until the candidate has been called, and gives its process's id."""
        (file,) = eventually(lambda: list(self._folder.glob("*.runner")), 240)
        return int(file.stem)

    def release(self):
        (self._folder / "release").touch()

    def _names(self):
        return [f"{self._file}:{name}" for name in ("twice", "held", "make")]


def check_a_large_tensor(url):
    x = np.arange(16 << 20, dtype=np.int32)
    with ow.connect(url, token=TOKEN) as place:
        assert np.array_equal(place.neg(x), -x)


def check_a_wrong_token(url):
    """Gives the id of the refused request."""
    with ow.connect(url, token="wrong") as place, pytest.raises(ow.Unauthorized) as caught:
        place.neg([1.0])
    return caught.value.request_id
