"""Tokens, TLS, and the settings under which the server will not start."""

import shlex
import shutil
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import msgpack
import numpy as np
import pytest

from opwire_kernels.errors import DeviceUnavailable, InvalidArgument, Unauthorized
from opwire_server import Settings, background, create_app, serve
from opwire_server.access import TokenCheck
from tests.server import clients as c
from tests.servers import eventually, running
from tests.support import missing

TOKEN = "s3cret-Token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def kernel(source):
    out = {"out": {"dtype": "float32", "shape": [1]}}
    return {"kernel": "k", "source": source, "grid": [1], "block": [1], "args": [out]}


GOOD_KERNEL = kernel("__global__ void k(float* y) { y[0] = 3; }")


@pytest.fixture(autouse=True)
def no_ambient_token(monkeypatch):
    monkeypatch.delenv("OPWIRE_TOKEN", raising=False)


@pytest.fixture(scope="module")
def guarded():
    with running("--allow-kernels", "--log-level", "debug", token=TOKEN) as server:
        yield server


@pytest.mark.parametrize(
    "header",
    [None, b"Bearer", b"Bearer wrong", b"Bearer \xff", f"Basic {TOKEN}", f"Bearer {TOKEN}x"],
)
def test_a_wrong_token_is_refused(guarded, header):
    headers = {} if header is None else {"Authorization": header}
    responses = [c.get(guarded, path, headers=headers) for path in ("/v1/info", "/v1/ops")]
    for response in [*responses, c.post(guarded, c.body(c.neg()), c.MSGPACK | headers)]:
        c.assert_refused(response, 401, "unauthorized", "token")
        assert response.headers["www-authenticate"] == "Bearer"


def test_the_token_is_checked_before_anything_else(guarded):
    with c.raw(guarded, c.head(1 << 40)) as connection:
        c.assert_refused(c.answer(connection), 401, "unauthorized")


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/metrics", "/docs", "/openapi.json"])
def test_open_routes(guarded, path):
    assert c.get(guarded, path).status_code == 200


def test_the_token_is_never_shown(guarded):
    assert c.post(guarded, c.body(c.neg()), c.MSGPACK | BEARER).status_code == 200
    info = c.get(guarded, f"/v1/info?token={TOKEN}", headers=BEARER)
    assert info.status_code == 200
    eventually(lambda: info.headers["x-request-id"] in guarded.output.read_text())
    shown = [guarded.output.read_text(), info.text, c.get(guarded, "/metrics").text]
    if sys.platform == "linux":
        shown.append(Path(f"/proc/{guarded.workers()['cpu']}/environ").read_text())
    assert not any(TOKEN in text for text in [*shown, repr(Settings(token=TOKEN))])


def test_kernels_are_forbidden_by_default(plain):
    outcomes = c.results(plain, c.neg(), GOOD_KERNEL, c.neg())
    assert c.codes(outcomes) == ["ok", "forbidden", "ok"]
    assert "--allow-kernels" in outcomes[1]["error"]["message"]


@pytest.mark.parametrize(("allowed", "code"), [(False, "forbidden"), (True, "ok")])
def test_a_new_kind_of_job_needs_permission_unless_it_says_otherwise(allowed, code):
    with running(
        env={"PYTHONPATH": c.SEARCH_PATH, "OPWIRE_ALLOW_KERNELS": str(allowed)},
        token=TOKEN,
        command=(sys.executable, "-m", "tests.server.new_kind"),
    ) as server:
        response = c.post(server, c.body(c.neg(), {"script": "x"}, c.neg()), c.MSGPACK | BEARER)
    outcomes = msgpack.unpackb(response.content)["results"]
    assert c.codes(outcomes) == ["ok", code, "ok"]
    assert allowed or "--allow-kernels" in outcomes[1]["error"]["message"]


@pytest.mark.sim
def test_allowed_kernels_run_and_fail_alone(guarded):
    wild = kernel("__global__ void k(float* y) { *(volatile float*)16 = 1; }")
    content = c.body(wild, GOOD_KERNEL, device="cuda-sim")
    outcomes = msgpack.unpackb(c.post(guarded, content, c.MSGPACK | BEARER).content)["results"]
    assert c.codes(outcomes) == ["device_fault", "ok"]
    assert c.array(outcomes[1]["outputs"][0]).tolist() == [3]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"host": "0.0.0.0"}, "--no-auth"),
        ({"host": "::"}, "without a token"),
        ({"host": ""}, "without a token"),
        ({"host": "gpu-box"}, "without a token"),
        ({"allow_kernels": True}, "--allow-kernels"),
        ({"allow_kernels": True, "no_auth": True}, "needs a token"),
        ({"token": " \n"}, "empty"),
        ({"token": "two\nlines"}, "one line"),
        ({"token_file": "/no/such/file"}, "cannot read --token-file"),
    ],
)
def test_unsafe_settings_are_refused(settings, words):
    with pytest.raises(InvalidArgument, match=words):
        create_app(Settings(**settings))


@pytest.mark.parametrize(
    "settings", [{"no_auth": True}, {"token": TOKEN}, {"host": "::1"}, {"host": "localhost"}]
)
def test_safe_settings_are_accepted(settings):
    assert create_app(Settings(**{"host": "0.0.0.0"} | settings)).title == "opwire"


def test_a_token_file_may_be_any_line_of_utf8(tmp_path):
    file = tmp_path / "token"
    file.write_bytes("pässwort\r\n".encode("utf-8-sig"))
    access = TokenCheck(Settings(token_file=file))
    access.check("Bearer pässwort".encode())
    with pytest.raises(Unauthorized):
        access.check("Bearer pässwort".encode("latin-1"))
    file.write_bytes("pässwort".encode("latin-1"))
    with pytest.raises(InvalidArgument, match="UTF-8"):
        TokenCheck(Settings(token_file=file))


def test_other_reasons_not_to_start(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(InvalidArgument, match=r"cannot listen on .* in use"),
    ):
        serve(Settings(port=taken.getsockname()[1]))
    with pytest.raises(InvalidArgument, match="--tls-key needs --tls-cert"):
        serve(Settings(port=0, tls_key=tmp_path / "key"))
    with pytest.raises(InvalidArgument, match="cannot use --tls-cert"):
        serve(Settings(port=0, tls_cert=tmp_path / "cert"))


def test_cuda_without_a_gpu_is_refused_at_start():
    if not missing("gpu"):
        pytest.skip("this machine has a GPU")
    with pytest.raises(DeviceUnavailable), background(Settings(device="cuda")):
        pass


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_and_a_token_file(tmp_path):
    cert, key, token = tmp_path / "cert", tmp_path / "key", tmp_path / "token"
    token.write_text(f"{TOKEN}\n")
    make = shlex.split("openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext")
    files = ["-keyout", key, "-out", cert]
    subprocess.run([*make, "subjectAltName=IP:127.0.0.1", *files], check=True, capture_output=True)
    x = np.arange(1 << 21, dtype=np.float32)
    with (
        running("--tls-cert", cert, "--tls-key", key, "--token-file", token) as server,
        httpx.Client(verify=ssl.create_default_context(cafile=cert), trust_env=False) as client,
    ):
        assert server.url.startswith("https://")
        url, content = f"{server.url}/v1/execute", c.body(c.neg(x))
        assert client.post(url, content=content, headers=c.MSGPACK).status_code == 401
        response = client.post(url, content=content, headers=c.MSGPACK | BEARER, timeout=60)
    c.assert_negated(msgpack.unpackb(response.content)["results"][0], x)
