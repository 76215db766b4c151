"""URLs, tokens, proxies and TLS."""

import pickle
import shutil
import socket
import ssl
import subprocess

import pytest

import opwire as ow
from opwire.remote import RemoteExecutor
from opwire_kernels.errors import InvalidArgument, TooLarge, Unreachable
from tests.remote.mock import assert_negated, negs

JOBS = negs(1)


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("box:9000", "http://box:9000"),
        ("box", "http://box:8000"),
        ("box:80", "http://box"),
        ("http://box?", "http://box"),
        (" HTTP://Box/ ", "http://box"),
        ("https://a:b@box/team a/gpu/", "https://box/team%20a/gpu"),
        ("https://box/@me/gpu#top", "https://box/@me/gpu"),
        ("[::1]:9000/x", "http://[::1]:9000/x"),
    ],
)
def test_urls(given, url):
    assert RemoteExecutor(given).url == url


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("box", ("box", 8000)),
        ("http://box", ("box", 80)),
        ("https://box", ("box", 443)),
        ("[::1]:9000/x", ("::1", 9000)),
        *((f"{host}:1", (host, 1)) for host in ("127.0.0.1", "127.8.0.1", "localhost")),
    ],
)
def test_loopback_and_no_proxy_hosts_are_reached_directly(connect, mock, monkeypatch, url, address):
    dialled = []

    def dial(address, _):
        dialled.append(address)
        raise TimeoutError

    monkeypatch.setattr(socket, "create_connection", dial)
    monkeypatch.setenv("ALL_PROXY", mock.url)
    monkeypatch.setenv("NO_PROXY", "box")
    with pytest.raises(Unreachable, match="in 2 attempts: no connection within 5 s"):
        connect(url, retries=1).run(JOBS)
    assert (dialled, mock.connections) == ([address] * 2, [])


@pytest.mark.parametrize(
    ("url", "options", "text"),
    [
        (None, {}, "OPWIRE_URL"),
        ("ftp://box", {}, "ftp://box"),
        ("http://", {}, "host:port"),
        ("box:port", {}, "box:port"),
        ("box:70000", {}, "box:70000"),
        ("a box", {}, "a box"),
        ("http://xn--a", {}, "xn--a"),
        ("a..box", {}, "a..box"),
        ("http://me:p@ss/secret@box", {}, "'http://box'"),
        ("http://me:/secret@box", {}, "'http://box'"),
        ("http://me:secret@box:x", {}, "'http://box:x'"),
        ("me:se/cret@box", {}, "'box'"),
        ("http://box?token=secret", {}, "http://box"),
        ("box", {"token": "secret\r\nHost: other"}, "one line"),
        ("box", {"timeout": 0}, "timeout"),
        ("box", {"retries": -1}, "retries"),
        ("box", {"device": "tpu"}, "tpu"),
        ("https://box", {"verify": "no-such-file"}, "no-such-file"),
    ],
)
def test_bad_arguments_are_named_and_secrets_are_not(url, options, text):
    with pytest.raises(InvalidArgument, match=text) as caught:
        RemoteExecutor(url, **options)
    assert "cret" not in str(caught.value)


def test_url_and_token_come_from_the_environment_unless_given(mock, connect, monkeypatch):
    monkeypatch.setenv("OPWIRE_URL", mock.url.removeprefix("http://") + "/gpu/")
    monkeypatch.setenv("OPWIRE_TOKEN", "first\n")
    for token in (None, "second", ""):
        connect(token=token).run(JOBS)
    sent = [seen.headers["Authorization"] for seen in mock.seen]
    assert sent == ["Bearer first", "Bearer second", None]
    assert {seen.target for seen in mock.seen} == {"/gpu/v1/execute"}


def test_credentials_in_the_url_are_sent_but_not_shown(mock):
    executor = RemoteExecutor(mock.url.replace("//", "//me:p%40ss@"))
    executor.run(JOBS)
    assert mock.seen[0].headers["Authorization"] == "Basic bWU6cEBzcw=="
    assert repr(executor) == f"RemoteExecutor({mock.url!r})"


@pytest.mark.parametrize("proxy", ["http://me:secret/1@proxy", "ftp://me:secret@proxy"])
def test_a_bad_proxy_is_named_and_its_password_is_not(connect, monkeypatch, proxy):
    monkeypatch.setenv("HTTP_PROXY", proxy)
    with pytest.raises(InvalidArgument, match="HTTP_PROXY") as caught:
        connect("far.invalid")
    assert "secret" not in str(caught.value)


def test_a_pickled_place_keeps_its_settings(mock, monkeypatch):
    monkeypatch.setenv("OPWIRE_URL", mock.url)
    monkeypatch.setenv("OPWIRE_TOKEN", "first")
    place = ow.connect()
    place.neg([1.0])
    monkeypatch.delenv("OPWIRE_URL")
    monkeypatch.setenv("OPWIRE_TOKEN", "second")
    assert pickle.loads(pickle.dumps(place)).neg([1.0]) == -1
    assert [seen.headers["Authorization"] for seen in mock.seen] == ["Bearer first"] * 2


def test_a_token_may_be_any_text_and_wins_over_the_urls_credentials(mock, url, connect):
    connect(url.replace("//", "//a:b@"), token="clé").run(JOBS)
    assert mock.seen[0].headers.get_all("Authorization") == [
        "Bearer clé".encode().decode("latin-1")
    ]


def test_other_hosts_go_through_the_proxy(mock, connect, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", mock.url.replace("//", "//a:b@"))
    assert_negated(JOBS, connect("far.invalid:8000/gpu").run(JOBS))
    (seen,) = mock.seen
    assert seen.target == "http://far.invalid:8000/gpu/v1/execute"
    assert seen.headers["Proxy-Authorization"] == "Basic YTpi"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("no openssl to make a certificate with")
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        "-keyout key.pem -out cert.pem -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1,DNS:far.invalid"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


@pytest.fixture
def secure(mock, certificate):
    mock.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    mock.tls.load_cert_chain(certificate, certificate.with_name("key.pem"))
    mock.url = mock.url.replace("http:", "https:")
    return mock


def test_tls_carries_small_and_large_tensors(secure, connect, certificate):
    executor = connect(secure.url, verify=certificate, retries=0)
    for jobs in (negs(2, 3_000_000), JOBS, negs(3, 5000)):
        assert_negated(jobs, executor.run(jobs))
    assert len(secure.connections) == 1


def test_an_unknown_certificate_is_refused_at_once_unless_checks_are_off(secure, connect):
    with pytest.raises(Unreachable, match=r"certificate.*verify="):
        connect(secure.url).run(JOBS)
    assert (len(secure.connections), secure.seen) == (1, [])
    assert_negated(JOBS, connect(secure.url, verify=False).run(JOBS))


def test_a_certificate_for_another_name_is_refused(secure, connect, certificate):
    with pytest.raises(Unreachable, match="mismatch"):
        connect(secure.url.replace("127.0.0.1", "localhost"), verify=certificate).run(JOBS)


def test_tls_is_tunnelled_and_the_proxy_sees_no_token(secure, connect, certificate, monkeypatch):
    secure.is_proxy = True
    monkeypatch.setenv("HTTPS_PROXY", secure.url.replace("https://", "a:b@"))
    assert_negated(JOBS, connect("https://far.invalid", token="t", verify=certificate).run(JOBS))
    tunnel, inner = secure.seen
    assert (tunnel.method, tunnel.target) == ("CONNECT", "far.invalid:443")
    assert tunnel.headers.keys() == ["Host", "Accept", "Proxy-Authorization"]
    assert (inner.target, inner.headers["Authorization"]) == ("/v1/execute", "Bearer t")
    assert "Proxy-Authorization" not in inner.headers


def test_a_refusal_in_the_middle_of_an_upload_comes_through_tls(secure, connect, certificate):
    secure.max_request_bytes = 1000
    (error,) = connect(secure.url, verify=certificate, retries=0).run(negs(1, 10_000_000))
    assert type(error) is TooLarge


def test_an_unknown_certificate_behind_a_proxy_is_refused_at_once(secure, connect, monkeypatch):
    secure.is_proxy = True
    monkeypatch.setenv("HTTPS_PROXY", secure.url.removeprefix("https://"))
    with pytest.raises(Unreachable, match=r"certificate.*verify="):
        connect("https://far.invalid").run(JOBS)
    assert len(secure.connections) == 1


def test_the_environment_can_name_an_authority(secure, connect, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert_negated(JOBS, connect(secure.url).run(JOBS))
