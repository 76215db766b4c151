"""The pytest plugin, in pytest runs of their own."""

import re
import subprocess
import sys

import pytest

from tests.servers import running

USES_A_PLACE = """
import pytest

def test_neg(opwire_place):
    assert opwire_place.device.kind == "cpu" and opwire_place.neg([1.0]) == [-1.0]

@pytest.mark.opwire_gpu
def test_needs_a_gpu():
    raise AssertionError
"""
IS_REMOTE = """
def test_remote(opwire_place, pytestconfig):
    assert pytestconfig.getoption("opwire_url") in repr(opwire_place)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.delenv("OPWIRE_URL", raising=False)

    def run(source, *flags):
        (tmp_path / "test_it.py").write_text(source)
        command = [sys.executable, "-m", "pytest", "-q", "-rs", "--strict-markers", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


def test_an_unrelated_run_imports_neither_opwire_nor_numpy(run):
    source = (
        "import sys\n"
        "def test_it():\n"
        "    assert '_opwire_pytest' in sys.modules\n"
        "    assert not {'opwire', 'opwire_kernels', 'numpy'} & set(sys.modules)\n"
    )
    assert "1 passed" in run(source).stdout


def test_a_local_place_and_a_visible_skip(run):
    output = run(USES_A_PLACE, "--opwire-device=cpu").stdout
    assert "1 passed, 1 skipped" in output and "needs a GPU, but opwire_place is cpu" in output


def test_requiring_a_gpu_fails_without_one(run):
    result = run(USES_A_PLACE, "--opwire-device=cpu", "--opwire-require-gpu")
    assert result.returncode == 1 and "2 errors" in result.stdout


def test_a_server_under_xdist(run, monkeypatch):
    monkeypatch.setenv("OPWIRE_TOKEN", "secret")
    with running("--device", "cpu", token="secret") as server:
        result = run(USES_A_PLACE + IS_REMOTE, f"--opwire-url={server.url}", "-n2")
    assert "2 passed, 1 skipped" in result.stdout


def test_a_place_that_cannot_be_opened_is_one_clear_error(run):
    result = run(USES_A_PLACE, "--opwire-device=tpu")
    assert result.returncode == 1 and "opwire_place: " in result.stdout and "tpu" in result.stdout


FAILS = """
import numpy as np, opwire as ow

def test_expected():
    assert not ow.validate("neg", candidate=np.sign, dtypes=["int16"], level="quick").ok

def test_wrong(monkeypatch):
    monkeypatch.chdir("/")
    assert ow.validate("neg", candidate=np.abs, dtypes=["int8"], level="quick").ok
"""


def test_a_failure_says_how_to_run_it_again_and_can_be_saved(run, tmp_path):
    output = run(FAILS).stdout
    (command,) = re.findall("to run it again: pytest (.*)", output)
    assert "add --opwire-failures DIR" in output and command.startswith("test_it.py::test_wrong")
    again = run(FAILS, *command.split()[1:], "--opwire-failures", "saved", "-n1").stdout
    (saved,) = (tmp_path / "saved").iterdir()
    assert f"pytest {command}\n" in again and f"opwire replay {saved} --candidate" in again
