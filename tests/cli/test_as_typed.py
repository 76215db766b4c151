"""Choices and tokens, as people type and save them."""

import json
import typing
from pathlib import Path

import numpy as np
import pytest

import opwire as ow
from opwire_kernels import wire
from opwire_kernels.backends.numpy import threads
from opwire_kernels.errors import InvalidArgument
from opwire_server import Settings
from opwire_server.access import TokenCheck
from tests.remote.mock import Mock
from tests.servers import running

TOKEN = "pässwort"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    file = tmp_path_factory.mktemp("secret") / "token"
    file.write_text(f"{TOKEN}\r\n", "utf-8-sig")
    variables = {"OPWIRE_LOG_LEVEL": "INFO", "OPWIRE_TOKEN_FILE": f"{file}\r"}
    with running("--device", " CPU ", "--host", " 127.0.0.1", env=variables) as started:
        yield started


def test_every_setting_takes_spaces_and_every_choice_any_letter_case(monkeypatch):
    clean = {"device": "cuda:1", "tls_key": "Key.pem"}
    for name, field in Settings.model_fields.items():
        if field.annotation is bool:
            clean[name] = "true"
        elif typing.get_origin(field.annotation) is typing.Literal:
            clean[name] = typing.get_args(field.annotation)[-1]
        elif field.annotation in (int, float):
            clean[name] = "7"
    expected = Settings(**clean)
    for name, value in clean.items():
        typed = value if name == "tls_key" else value.upper()
        monkeypatch.setenv(f"OPWIRE_{name.upper()}", f" {typed}\t\r")
    assert Settings() == expected
    assert (expected.log_level, expected.tls_key.name) == ("error", "Key.pem")


def test_a_wrong_choice_is_still_refused(cli):
    refused = cli("serve --log-level LOUD")
    assert refused.status == 2 and "--log-level" in refused.err and "'debug'" in refused.err


def test_the_choices_of_a_validation(cli, server, monkeypatch):
    monkeypatch.setenv("OPWIRE_TOKEN", TOKEN)
    choices = "--device", " CPU ", "--level", " Quick ", "--dtype", "Int8 ", "--allow", " TF32"
    result = cli(f"validate neg --seed 1 --json r.json --url {server.url}", *choices)
    assert result.status == 0, result.err
    report = json.loads(Path("r.json").read_text())
    assert (report["level"], report["allow"]) == ("quick", ["tf32"])


def test_a_device_is_the_same_place_and_travels_in_its_plain_form():
    assert ow.place(" CPU\n") is ow.place("cpu")
    with Mock() as mock:
        assert ow.connect(mock.url, token="", device=" CPU\n").neg(1) == -1
    assert wire.read_device(memoryview(mock.seen[0].body), 1) == "cpu"


def test_the_number_of_threads(monkeypatch):
    monkeypatch.setenv("OPWIRE_THREADS", " 3\r")
    assert threads.thread_count.__wrapped__() == 3


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_token_file_with_a_byte_order_mark(cli, server, encoding):
    mark = "\N{BYTE ORDER MARK}" if encoding == "utf-16-be" else ""
    Path("token").write_bytes(f"{mark}{TOKEN}\r\n".encode(encoding))
    TokenCheck(Settings(token_file="token")).check(f"Bearer {TOKEN}".encode())
    np.save("x.npy", [1])
    result = cli(f"run neg x.npy -o y.npy --token-file token --url {server.url}")
    assert result.status == 0, result.err


def test_a_token_that_was_copied_from_such_a_file(server, monkeypatch):
    monkeypatch.setenv("OPWIRE_TOKEN", f"\N{BYTE ORDER MARK}{TOKEN}\r")
    TokenCheck(Settings()).check(f"Bearer {TOKEN}".encode())
    with ow.connect(server.url) as place:
        assert place.neg(1) == -1


def test_a_token_file_that_is_not_text_is_named(cli, server):
    Path("token").write_bytes(TOKEN.encode("latin-1"))
    refused = cli(f"info --token-file token --url {server.url}")
    assert refused.status == 2 and "UTF-8 text as the token in token" in refused.err
    with pytest.raises(InvalidArgument, match="UTF-8 text"):
        TokenCheck(Settings(token_file="token"))
