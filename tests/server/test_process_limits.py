"""Under the limits that `ulimit` sets, a server works, or refuses to start and names the cause."""

import re
import subprocess
import sys

import numpy as np
import pytest

import opwire as ow
from tests.server import clients as c
from tests.servers import SERVE, clean_environment, eventually, running

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's /proc")


def limited(limit):
    return "bash", "-c", f'ulimit {limit} && exec "$@"', "bash", *SERVE


def refusal(limit):
    command = *limited(limit), "--port", "0", "--device", "cpu"
    environment = clean_environment(OPENBLAS_NUM_THREADS="1")
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and "listening" not in done.stderr, done.stderr
    return done.stderr


def test_too_little_address_space_is_named_with_an_amount_that_works():
    message = refusal(f"-v {2 << 20}")
    enough = re.search(r"ulimit -v 2097152\).*raise it to at least (\d+)", message)[1]
    with running(command=limited(f"-v {enough}"), env={"OPENBLAS_NUM_THREADS": "1"}) as server:
        with c.raw(server, c.head(1 << 20)), ow.connect(server.url, retries=0) as place:
            eventually(lambda: c.metric(server, "opwire_buffered_bytes", direction="in"))
            with pytest.raises(ow.Busy, match=r"ulimit -v\) has room for 1 request"):
                place.neg(1)
        with ow.connect(server.url) as place:
            assert place.erf(np.full(1 << 22, 9, "f4")).min() == 1


def test_lower_limits_on_requests_let_it_work_in_2_gibibytes():
    flags = "--max-request-bytes", 32 << 20, "--max-response-bytes", 32 << 20
    command, variables = limited(f"-v {2 << 20}"), {"OPENBLAS_NUM_THREADS": "1"}
    with running(*flags, command=command, env=variables) as server, ow.connect(server.url) as place:
        assert place.erf(np.full(1 << 22, 9, "f4")).min() == 1


def test_a_limit_on_the_size_of_files_is_named():
    assert re.search("File too large; check ulimit -f", refusal("-f 1000000"))
