"""What is asked of every kind of deployment."""

import contextlib
import subprocess

import httpx
import numpy as np
import pytest

import opwire as ow
from tests.servers import clean_environment

TOKEN = "secret"
MAX_JOBS = 200
"""A limit that turns a validation's few large requests into enough to reach every server."""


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


def validate(url):
    """Every op, which must pass. Gives the counts of cases."""
    with ow.connect(url, token=TOKEN) as place:
        report = ow.assert_valid(place=place, level="quick", seed=1)
    assert not report.counts["not run"], report
    print(f"{url}: {report.counts['passed']} cases passed")
    return report.counts


def check_a_large_tensor(url):
    x = np.arange(16 << 20, dtype=np.int32)
    with ow.connect(url, token=TOKEN) as place:
        assert np.array_equal(place.neg(x), -x)


def check_a_wrong_token(url):
    """Gives the id of the refused request."""
    with ow.connect(url, token="wrong") as place, pytest.raises(ow.Unauthorized) as caught:
        place.neg([1.0])
    return caught.value.request_id
