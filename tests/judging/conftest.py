"""Servers that judge. The limits of `tight` are within easy reach."""

import sys

import pytest

import opwire as ow
from tests.judging.helpers import TOKEN, write
from tests.servers import running

SPECIFICATION = """
    import torch

    def double(x):
        return x * 2

    def make(dtype, N=8):
        return (torch.randn(N, dtype=dtype),)
"""


def _server(tmp_path_factory, *flags):
    folder = tmp_path_factory.mktemp("server")
    env = {"TMPDIR": str(folder), "OPWIRE_CACHE_DIR": str(folder / "cache"), "MY_KEY": "private"}
    with running("--allow-kernels", *flags, token=TOKEN, env=env) as server:
        server.folder = folder
        with ow.connect(server.url, token=TOKEN, retries=0) as server.place:
            yield server
        assert [entry for entry in server.log() if "traceback" in entry] == []


@pytest.fixture(scope="session")
def roomy(tmp_path_factory):
    yield from _server(tmp_path_factory, "--runners", 2)


@pytest.fixture(scope="session")
def tight(tmp_path_factory):
    yield from _server(
        tmp_path_factory,
        *("--runners", 1, "--max-queue", 0, "--case-timeout", 6),
        *("--max-runner-memory-bytes", 768 << 20, "--max-runner-file-bytes", 8 << 20),
        *("--max-output-bytes", 200, "--max-source-bytes", 50_000),
        *("--max-build-cache-bytes", 1 << 20, "--max-request-bytes", 1 << 20),
    )


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder, with `spec.py` in it, as the working directory."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    write("spec.py", SPECIFICATION)
    return folder
