"""`opwire validate`, `replay`, `serve`, `ops` and `info`."""

import json
import os
import pty
import socket
import subprocess
import sys
from pathlib import Path

import msgpack
import numpy as np
import pytest

import opwire as ow
from opwire.cli import common
from opwire_server.settings import Settings
from tests.servers import running
from tests.support import missing

KERNELS = """
import numpy as np

def wrong(x):
    return np.where(x > 0, x, np.zeros_like(x))

def right(x):
    return np.maximum(x, np.zeros_like(x))

def lacking(x):
    raise NotImplementedError
"""


@pytest.fixture
def kernels(cli):
    Path("my_kernels.py").write_text(KERNELS)
    yield
    sys.modules.pop("my_kernels", None)


@pytest.fixture(scope="module")
def server():
    with running("--device", "cpu", token="secret") as started:
        yield started


def test_validate_goes_through_a_server_of_its_own(cli, monkeypatch):
    urls, connect = [], ow.connect
    monkeypatch.setattr(ow, "connect", lambda url, **more: urls.append(url) or connect(url, **more))
    result = cli("validate sin neg --dtype float16,int8 --level quick --seed 5 --device cpu")
    assert (result.status, result.err) == (0, "") and urls[0].startswith("http://127.0.0.1:")
    assert "Validation of cpu" in result.out and "seed 5" in result.out
    assert "sin  pass     unsupported\nneg  pass     pass\n" in result.out


def test_without_the_server_extra(cli, monkeypatch):
    monkeypatch.setattr(common, "_SERVER_MODULES", ["a_module_that_is_not_installed"])
    result = cli("validate neg --seed 1 --level quick")
    assert result.status == 0 and "in process" in result.err
    refused = cli("serve")
    assert refused.status == 2 and "opwire[server]" in refused.err


def test_commands_reach_a_server_with_its_token(cli, server, monkeypatch):
    listed_locally = cli("ops").out
    refused = cli("validate neg --seed 1 --url", server.url)
    assert refused.status == 2 and "OPWIRE_TOKEN" in refused.err and "request id" in refused.err
    Path("token").write_text("secret\r\n")
    assert (
        cli("validate neg --seed 1 --level quick --token-file token --url", server.url).status == 0
    )
    monkeypatch.setenv("OPWIRE_TOKEN", "secret")
    monkeypatch.setenv("OPWIRE_URL", server.url)
    assert "max_jobs: 10000" in cli("info").out
    assert cli("ops").out == listed_locally
    assert cli("ops --url", f"{server.url}/elsewhere").status == 2
    np.save("x.npy", np.asfortranarray(np.eye(2, 3, dtype=">f4")))
    assert cli("run neg x.npy -o y.npy").status == 0
    assert np.array_equal(np.load("y.npy"), -np.eye(2, 3))


def test_a_failure_is_reported_saved_and_replayed(cli, kernels):
    files = "--json r/a.json --junit r/a.xml --html r/a.html --failures saved"
    result = cli(f"validate relu --seed 1 --dtype float32 --candidate my_kernels:wrong {files}")
    assert result.status == 1 and "relu, float32, forward: nan" in result.out
    assert sorted(os.listdir("r")) == ["a.html", "a.json", "a.xml"]
    assert json.loads(Path("r/a.json").read_text())["ok"] is False
    (file,) = map(str, Path("saved").iterdir())
    assert cli("replay --candidate my_kernels:wrong", file).status == 1
    assert cli("replay --candidate ./my_kernels.py:right", file).status == 0
    unnamed = cli("replay", file)
    assert unnamed.status == 2 and "--candidate" in unnamed.err
    on_a_device = cli("replay --device cpu", file)
    assert on_a_device.status == 0


def test_a_run_of_no_case_could_not_run(cli, kernels):
    result = cli("validate relu --seed 1 --level quick --candidate my_kernels:lacking")
    assert result.status == 2 and "NO CASE RAN" in result.out


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("validate sinn --seed 1", "did you mean 'sin'"),
        ("validate sin --seed 1 --level slow --candidate numpy:sin", "quick, standard, thorough"),
        ("validate sin --seed many", "--seed"),
        ("validate sin --seed 1 --device tpu", "tpu"),
        ("validate sin --seed 1 --url=", "got nothing"),
        ("validate sin --seed 1 --candidate my_kernels", "module:function"),
        ("validate sin --seed 1 --candidate nowhere:f", "No module named 'nowhere'"),
        ("validate sin --seed 1 --candidate my_kernels:rihgt", "did you mean 'right'"),
        ("validate sin --seed 1 --candidate my_kernels:np", "to be a function"),
        (
            "validate sin --seed 1 --candidate my_kernels:right --device cpu",
            "takes no --url or --device",
        ),
        ("validate --seed 1 --candidate my_kernels:right", "name the op"),
        ("validate sin --seed 1 --json .", "Is a directory"),
        ("validate sin --seed 1 --failures my_kernels.py", "my_kernels.py"),
        ("replay missing", "No such file"),
        ("replay missing --candidate-vjp numpy:add", "needs a --candidate"),
        ("replay my_kernels.py", "not an opwire failure file"),
        ("serve --port many", "--port"),
        ("serve --token-file missing", "missing"),
        ("serve --token secret", "No such option"),
        ("frobnicate", "No such command"),
    ],
)
def test_bad_input_exits_with_2_and_the_cause(cli, kernels, line, text):
    result = cli(line)
    assert result.status == 2 and text in result.err


def test_an_empty_candidate_is_not_taken_for_none(cli):
    sample = Path(__file__).parents[1] / "release/7f4ffc6/slack.opwire"
    result = cli("replay --candidate=", str(sample))
    assert result.status == 2 and "module:function" in result.err


def test_a_server_that_is_down_is_named(cli):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        result = cli("validate sin --seed 1 --url", address)
    assert result.status == 2 and address in result.err


def test_serve_has_a_flag_for_each_setting_and_flags_beat_variables(cli, monkeypatch):
    text = cli("serve --help").out
    assert all(f"--{name.replace('_', '-')}" in text for name in Settings.model_fields)
    served = []
    monkeypatch.setattr("opwire_server.serve", served.append)
    for name, value in {"PORT": "1", "MAX_JOBS": "7", "TOKEN": "t", "ALLOW_KERNELS": "1"}.items():
        monkeypatch.setenv(f"OPWIRE_{name}", value)
    assert cli("serve --port 2").status == 0
    assert (served[0].port, served[0].max_jobs, served[0].allow_kernels) == (2, 7, True)


def test_ops_lists_every_op(cli):
    lines = cli("ops").out.splitlines()
    assert sorted(line.split()[0] for line in lines[:-3]) == sorted(ow.list_ops())
    assert any(line.split() == ["softmax", "floats", "(x;", "axis=-1)"] for line in lines)


def test_info_says_why_no_gpu_is_in_use(cli):
    result = cli("info")
    assert result.status == 0 and f"auto: {ow.place('auto').device}" in result.out
    assert (missing("gpu") or ow.place("cuda").device.name) in result.out


def test_info_says_what_to_install(cli, monkeypatch):
    monkeypatch.setattr("opwire.cli.describe.find_spec", lambda name: None)
    assert 'cupy: not available; a GPU needs it: pip install "opwire[cuda12]' in cli("info").out


@pytest.mark.parametrize(
    "line", ["ops", "validate ceil --seed 1 --level quick --candidate numpy:ceil"]
)
def test_a_reader_that_leaves_early_is_not_a_failed_check(line):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        command = [sys.executable, "-m", "opwire", *line.split()]
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_light_commands_import_no_server_and_no_cupy():
    command = [sys.executable, "-X", "importtime", "-m", "opwire", "ops"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {"fastapi", "opwire_server", "cupy"} & set(imports.split())


def test_progress_and_colour_show_only_on_a_terminal():
    command = [sys.executable, "-m", "opwire", "validate", "neg", "--seed", "1"]
    command += ["--candidate", "numpy:negative"]
    command += ["--level", "quick"]
    environment = {"TERM": "xterm", "PATH": os.environ["PATH"], "PYTHONPATH": ":".join(sys.path)}
    piped = subprocess.run(command, capture_output=True, env=environment, check=True)
    assert b"\x1b" not in piped.stdout and piped.stderr == b""
    ours, theirs = pty.openpty()
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        while b"PASSED" not in shown:
            shown += os.read(ours, 65536)
    os.close(ours)
    total = len(ow.place("cpu").supported_dtypes("neg"))
    assert b"/%d" % total in shown and b"\x1b[32mpass" in shown


@pytest.mark.parametrize("answers", [[None], []])
def test_a_file_whose_answers_are_nil_is_not_passed(cli, answers):
    report = ow.validate("neg", candidate=np.abs, reference=np.negative, dtypes=["float32"], seed=1)
    stored = msgpack.unpackb(report.failures[0].save("case").read_bytes())
    assert cli("replay case --candidate numpy:abs").status == 1
    stored["case"]["answers"] = answers
    Path("case").write_bytes(msgpack.packb(stored))
    result = cli("replay case --candidate numpy:abs")
    assert result.status == 2 and "answers are missing" in result.err
