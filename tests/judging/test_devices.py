"""A server judges its own device, and says what the client would have said."""

import contextlib
import io
import itertools
import socket
import socketserver
import subprocess
import tarfile
import threading
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

import opwire as ow
from opwire.remote import judging
from opwire_judge.tasks import op_tasks
from opwire_kernels.executor import LocalExecutor
from tests.judging import faulty
from tests.judging.helpers import TOKEN, comparable, messages, post, python
from tests.server.clients import SEARCH_PATH, assert_refused, metric
from tests.servers import running
from tests.support import FULL

ROOT = Path(__file__).parents[2]
QUICK = {"level": "quick", "seed": 3}


def executed(server):
    return metric(server, "opwire_jobs_total")


def rows(dtype, width):
    return np.random.randn(3, width).astype(dtype)[::-1], 0


PROGRAM = ow.trace(lambda x: ow.softmax(ow.sin(x) * 2.0), x=ow.Spec((3, 5), "float32"))
VALIDATIONS = {
    "ops": {"ops": ["sin", "sum", "neg", "cast"], "dtypes": ["bfloat16", "int8"]},
    "options": {"ops": "exp", "grad": False, "slack": 2, "allow": ["fast-math"]},
    "examples": {"ops": "softmax", "inputs": rows, "dims": {"width": [5, 33]}, "layouts": True},
    "program": {"ops": PROGRAM},
    "feeds": {"ops": PROGRAM, "feeds": {"x": np.arange(15, dtype=np.float32).reshape(3, 5)}},
}


@pytest.mark.parametrize("name", VALIDATIONS)
def test_the_report_equals_the_clients_and_no_job_travels(roomy, name):
    options, before = VALIDATIONS[name] | QUICK, executed(roomy)
    there = ow.validate(place=roomy.place, **options)
    assert there.ok and executed(roomy) == before
    here = ow.validate(place=roomy.place, judge=" Client", **options)
    assert executed(roomy) > before and comparable(there) == comparable(here)


@pytest.mark.parametrize(
    "device",
    [pytest.param("cuda-sim", marks=pytest.mark.sim), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_the_device_that_is_asked_for_is_judged(device):
    with running("--device", "auto") as server, ow.connect(server.url, device=device) as place:
        there, here = (
            ow.validate("sin", place=place, dtypes=["float32"], judge=judge, **QUICK)
            for judge in ("server", "client")
        )
    assert there.ok and there.device.kind == device and comparable(there) == comparable(here)


@pytest.mark.real_sizes
def test_a_standard_validation_moves_under_5_mb(roomy):
    """One op in all its dtypes gets its share of that, unless the whole matrix is asked for."""
    sample = {} if FULL else {"ops": "neg"}
    before = metric(roomy, "opwire_body_bytes_total")
    report = ow.validate(place=roomy.place, seed=1, **sample)
    moved = metric(roomy, "opwire_body_bytes_total") - before
    assert report.ok and moved < 5e6 * len(report.cells) / len(op_tasks([], None))


def test_failures_come_back_whole_and_a_crash_is_left_to_the_client(monkeypatch, tmp_path):
    options = {"dtypes": ["float32"], **QUICK}
    with (
        running(env={"PYTHONPATH": SEARCH_PATH}, command=faulty.COMMAND) as server,
        ow.connect(server.url) as place,
    ):
        wrong = ow.validate(["abs", "neg"], place=place, **options)
        crashed = ow.validate(["exp", "neg"], place=place, **options)
        assert metric(server, "opwire_runners_lost_total", kind="devices", cause="crash") == 1
    assert crashed.ok and [cell.op for cell in crashed.cells] == ["exp", "neg"]
    assert crashed.notes == [
        "judged by the client, since the server's runner was killed by SIGSEGV (exp float32)"
    ]
    monkeypatch.setattr(LocalExecutor, "run", faulty.run)
    local = ow.validate(["abs", "neg"], place="cpu", **options)
    assert wrong.failures and comparable(wrong) == comparable(local)
    files = [report.save_failures(tmp_path)[0] for report in (wrong, local)]
    assert files[0] == files[1]


@contextlib.contextmanager
def balancer(*servers):
    """Hands each new connection to the next of the servers."""
    turns = itertools.cycle(urlsplit(server.url).port for server in servers)

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def relay(client, *_):
        with socket.create_connection(("127.0.0.1", next(turns))) as upstream:
            threading.Thread(target=copy, args=(client, upstream), daemon=True).start()
            copy(upstream, client)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        yield f"127.0.0.1:{proxy.server_address[1]}"
        proxy.shutdown()


def test_replicas_share_the_work_though_one_has_no_queue(roomy, tight, monkeypatch):
    shown = []
    monkeypatch.setattr(judging, "progress_bar", lambda _: contextlib.nullcontext(shown.append))

    def answered():
        return [metric(x, "opwire_validations_total", kind="devices") for x in (roomy, tight)]

    before, options = answered(), {"ops": ["neg", "abs"], **QUICK}
    with balancer(roomy, tight) as url, ow.connect(url, token=TOKEN, retries=1) as place:
        report = ow.validate(place=place, **options)
    assert all(new > old for new, old in zip(answered(), before, strict=True))
    assert comparable(report) == comparable(
        ow.validate(place=roomy.place, judge="client", **options)
    )
    assert all(each.total == len(report.cells) >= each.done for each in shown)


def test_one_request_takes_several_runners_and_streams_its_progress(roomy):
    tasks = [{"type": "op", "op": op, "dtype": "float32"} for op in ("sum", "sin", "no_such_op")]
    *early, last = messages([post(roomy, tasks=tasks).content])
    assert {each["type"] for each in early} <= {"progress", "heartbeat"}
    assert (last["type"], last["device"]["kind"]) == ("report", "cpu")
    assert [each["cells"][0]["op"] for each in last["findings"][:2]] == ["sum", "sin"]
    assert "no_such_op" in last["findings"][2]["unjudged"]
    assert metric(roomy, "opwire_runners_busy") == 0


def test_examples_past_the_limit_on_a_request_are_judged_by_the_client(tight):
    examples = [(np.linspace(1, 2, 150_000, dtype=np.float32),)] * 2
    assert ow.validate("neg", place=tight.place, inputs=examples, grad=False, **QUICK).ok


@pytest.mark.parametrize(
    ("request_", "status", "code", "words"),
    [
        ({}, 400, "invalid_request", "either `tasks` or a `function`"),
        ({"task": []}, 400, "invalid_request", "unknown field `task`"),
        ({"tasks": [{}], "device": "cuda:77"}, 409, "device_unavailable", "cuda:77"),
    ],
)
def test_a_bad_request_is_refused(roomy, request_, status, code, words):
    assert_refused(post(roomy, **request_), status, code, words)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"level": "hard"}, "expected level among"),
        ({"tasks": [{"type": "script"}]}, "script"),
        ({"tasks": [7]}, "got `int`"),
        ({"tasks": [{"type": "examples", "op": "neg", "examples": [[{"number": 0}]]}]}, "sizes"),
    ],
)
def test_a_bad_task_ends_the_stream_with_an_error(roomy, change, words):
    request = {"tasks": [{"type": "op", "op": "neg", "dtype": "int8"}]} | change
    *_, last = messages([post(roomy, **request).content])
    assert last["type"] == "error" and words in last["error"]["message"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"judge": "sever"}, "did you mean 'server'"),
        ({"judge": "server", "place": "cpu"}, "needs a remote place"),
        ({"time": True}, "need a PyTorch specification"),
    ],
)
def test_a_keyword_that_cannot_apply_is_refused(options, words):
    with pytest.raises(ow.InvalidArgument, match=words):
        ow.validate("neg", **options)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The search path of the first release's own source."""
    roots, folder = ["kernels", "server", "client"], tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", "7f4ffc6", *roots], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout does not have the release in its history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as source:
        source.extractall(folder, filter="data")
    return ":".join(str(folder / root) for root in roots)


def test_the_released_client_judges_todays_server(roomy, released):
    code = "import opwire as ow; print(ow.__file__, ow.validate('sin', place=ow.connect(), level='quick', seed=1).ok)"  # noqa: E501
    path, ok = python(roomy, "-c", code, PYTHONPATH=released).stdout.split()
    assert "released" in path and ok == "True"


def test_the_released_server_gets_every_tensor_and_no_code(released, project):
    with running(env={"PYTHONPATH": released}) as server, ow.connect(server.url) as place:
        assert ow.validate("sin", place=place, dtypes=["float32"], **QUICK).ok and executed(server)
        with pytest.raises(ow.DeviceUnavailable, match="upgrade it"):
            ow.validate("sin", place=place, judge="server")
        with pytest.raises(ow.DeviceUnavailable, match="upgrade it"):
            ow.validate("spec.py:double", candidate="spec.py:double", place=place)
