"""Every route, and every way to be refused by one."""

import gzip
import re
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest
from fastapi.routing import APIRoute

from opwire_kernels import __version__
from opwire_kernels.ops import OPS
from opwire_server import Settings, create_app
from tests.server import clients as c


def test_ops_and_gradients(plain):
    upstream = np.full_like(c.X, 2)
    reply = c.execute(plain, c.neg(), c.job("sin", c.X) | {"grad_outputs": [c.tensor(upstream)]})
    negated, sine = reply["results"]
    assert reply["device"]["kind"] == "cpu"
    c.assert_negated(negated)
    assert "grads" not in negated
    np.testing.assert_allclose(c.array(sine["grads"][0]), 2 * np.cos(c.X), rtol=1e-6)


def test_a_bad_job_fails_alone(plain):
    short = {"op": "neg", "inputs": [c.tensor(c.X) | {"data": b"abc"}]}
    jobs = [c.job("sine", c.X), c.neg(), short, 7, c.job("sin", np.int8([1])), c.neg()]
    outcomes = c.results(plain, *jobs)
    failures = ["invalid_argument", "invalid_argument", "unsupported_dtype"]
    assert c.codes(outcomes) == ["unknown_op", "ok", *failures, "ok"]
    c.assert_negated(outcomes[-1])


def test_no_jobs_give_the_device(plain):
    reply = c.execute(plain)
    assert (reply["device"]["kind"], reply["results"]) == ("cpu", [])


@pytest.mark.parametrize("size", [0, 8191, 8192, 16_400, 24_600, 262_144, 3_000_001])
@pytest.mark.parametrize("chunked", [False, True])
def test_sizes_around_every_threshold(plain, size, chunked):
    inputs = [np.random.default_rng(seed).random(size, np.float32) for seed in range(3)]
    content = c.body(*map(c.neg, inputs))
    parts = (content[start : start + 50_001] for start in range(0, len(content), 50_001))
    response = c.post(plain, parts if chunked else content)
    for outcome, x in zip(msgpack.unpackb(response.content)["results"], inputs, strict=True):
        c.assert_negated(outcome, x)


def test_a_full_batch_keeps_its_order(plain):
    outcomes = c.results(plain, *(c.neg(np.int32([n])) for n in range(10_000)))
    assert [c.array(outcome["outputs"][0])[0] for outcome in outcomes] == list(
        range(0, -10_000, -1)
    )


def test_32_clients_each_get_their_own_answers(plain):
    def client(seed):
        random = np.random.default_rng(seed)
        for size in random.permutation([1, 100, 20_000, 300_000, 5, 70_000]):
            c.assert_serves(plain, random.random(size, np.float32))

    with ThreadPoolExecutor(32) as threads:
        list(threads.map(client, range(32)))


def test_pipelined_requests_after_a_large_one(plain):
    large = np.arange(1 << 20, dtype=np.float32)
    first, second = c.body(c.job("max", large)), c.body(c.neg())
    with c.raw(
        plain, c.head(len(first)) + first + c.head(len(second), "Connection: close") + second
    ) as s:
        replies = s.makefile("rb").read()
    assert replies.count(b"HTTP/1.1 200") == 2
    assert large[-1].tobytes() in replies and (-c.X).tobytes() in replies


@pytest.mark.parametrize("size", [6, 1 << 18])
def test_an_offer_of_http2_is_ignored(plain, size):
    x = np.arange(size, dtype=np.float32)
    content = c.body(c.neg(x))
    offer = c.head(len(content), "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c")
    with c.raw(plain) as connection:
        for _ in range(2):
            connection.sendall(offer + content)
            c.assert_negated(c.read_results(connection)[0], x)


def test_connect_is_refused(plain):
    with c.raw(plain, b"CONNECT /v1/execute HTTP/1.1\r\nHost: test\r\n\r\n") as connection:
        c.assert_refused(c.answer(connection), 400, "invalid_request", "CONNECT")


def test_expect_continue(plain):
    x = np.ones(1 << 18, np.float32)
    content = c.body(c.neg(x))
    with c.raw(plain, c.head(len(content), "Expect: 100-continue")) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(content)
        c.assert_negated(c.read_results(connection)[0], x)


@pytest.mark.parametrize(
    "label", ["application/x-msgpack", "application/vnd.msgpack", "Application/MsgPack; v=1"]
)
def test_media_type_aliases(plain, label):
    response = c.post(plain, c.body(c.neg()), {"Content-Type": label})
    assert (response.status_code, response.headers["content-type"]) == (200, "application/msgpack")


def test_other_media_types(plain):
    content = c.body(c.neg())
    for headers in ({}, {"Content-Type": "application/json"}):
        c.assert_refused(c.post(plain, content, headers), 415, "unsupported_media_type", "msgpack")
    zipped = c.post(plain, gzip.compress(content), c.MSGPACK | {"Content-Encoding": "gzip"})
    c.assert_refused(zipped, 415, "unsupported_media_type", "gzip")


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"", "msgpack"),
        (b'{"jobs": []}', "msgpack"),
        (c.body(c.neg())[:-1], "truncated"),
        (c.body(devise="cpu"), "devise"),
        (c.body(device="cudo"), "did you mean 'cuda'"),
        (b"\x81\xa4jobs" + b"\x91" * 4_000_000 + b"\xc0", "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bytes_that_are_no_request(plain, content, word):
    c.assert_refused(c.post(plain, content), 400, "invalid_request", word)


def test_bytes_that_are_not_http(plain):
    with c.raw(plain, b"\x16\x03\x01 hello\r\n\r\n") as connection:
        c.assert_refused(c.answer(connection), 400, "invalid_request", "HTTP")


def test_wrong_routes_and_methods(plain):
    c.assert_refused(c.get(plain, "/v1/exec"), 404, "not_found", "did you mean '/v1/execute'")
    assert c.HTTP.head(f"{plain.url}/v1/execute").headers["allow"] == "POST"
    for method, path, allowed in [
        ("GET", "/v1/execute", "POST"),
        ("PUT", "/v1/ops", "GET, HEAD"),
        ("POST", "/docs", "GET, HEAD"),
    ]:
        response = c.HTTP.request(method, plain.url + path)
        c.assert_refused(response, 405, "method_not_allowed", allowed.split(",")[0])
        assert response.headers["allow"] == allowed


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/metrics", "/v1/info", "/v1/ops"])
def test_head_is_get_without_the_body(plain, path):
    request = f"HEAD {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n"
    with c.raw(plain, request.encode()) as connection:
        reply = connection.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 200") and reply.endswith(b"\r\n\r\n")


def test_a_misspelt_key_gets_the_near_one(plain):
    c.assert_refused(c.post(plain, c.body(devise="cpu")), 400, "invalid_request", "mean 'device'")
    jobs = {
        "grad_outputs": c.neg() | {"grad_output": []},
        "inputs": c.neg() | {"input": []},
        "shape": c.neg() | {"inputs": [c.tensor(c.X) | {"shap": []}]},
    }
    for key, outcome in zip(jobs, c.results(plain, *jobs.values()), strict=True):
        assert outcome["error"]["message"].endswith(f"did you mean {key!r}?")


@pytest.mark.parametrize("device_last", [False, True])
def test_cuda_never_falls_back(plain, device_last):
    fields = [("device", "cuda"), ("jobs", [c.neg()])]
    response = c.post(plain, msgpack.packb(dict(fields[::-1] if device_last else fields)))
    c.assert_refused(response, 409, "device_unavailable", "--device cpu")


@pytest.mark.sim
def test_the_simulator_starts_when_asked_for(plain):
    reply = msgpack.unpackb(
        c.post(plain, msgpack.packb({"jobs": [c.neg()], "device": "cuda-sim"})).content
    )
    assert reply["device"]["kind"] == "cuda-sim"
    c.assert_negated(reply["results"][0])
    assert set(c.get(plain, "/v1/info").json()["devices"]) == {"cpu", "cuda-sim"}


def test_info_and_ops(plain):
    info = c.get(plain, "/v1/info").json()
    assert (info["version"], info["device"]["kind"]) == (__version__, "cpu")
    assert info["allow_kernels"] is False
    assert info["limits"] == {
        "max_request_bytes": 1 << 30,
        "max_response_bytes": 1 << 30,
        "max_job_memory_bytes": 4 << 30,
        "max_jobs": 10_000,
        "max_program_nodes": 10_000,
        "job_timeout": 300,
        "max_source_bytes": 16 << 20,
        "max_runner_memory_bytes": 16 << 30,
        "max_runner_file_bytes": 2 << 30,
        "max_output_bytes": 16 << 10,
        "case_timeout": 300,
        "validation_timeout": 3600,
    }
    assert [op["name"] for op in c.get(plain, "/v1/ops").json()["ops"]] == list(OPS)


def test_the_document_follows_from_the_routes():
    app = create_app(Settings(device="cpu"))
    assert app.openapi_schema is None
    routes = {route.path: route.methods for route in app.routes if isinstance(route, APIRoute)}
    assert routes["/v1/execute"] == {"POST"}
    assert list(app.openapi()["paths"]) == list(routes)


def test_openapi_describes_execute(plain):
    response = c.get(plain, "/openapi.json")
    document = response.json()
    operation = document["paths"]["/v1/execute"]["post"]
    assert list(operation["requestBody"]["content"]) == ["application/msgpack"]
    assert {"200", "400", "413", "503"} <= set(operation["responses"])
    titles = set(re.findall(r'"title":"(\w+)"', response.text))
    assert {"Request", "OpJob", "ProgramJob", "KernelJob", "Tensor", "Result", "Refusal"} <= titles
    assert "$ref" not in response.text
    assert operation["security"] == document["paths"]["/v1/ops"]["get"]["security"]
    assert operation["security"] == [
        {name: []} for name in document["components"]["securitySchemes"]
    ]
    assert "openapi.json" in c.get(plain, "/docs").text
