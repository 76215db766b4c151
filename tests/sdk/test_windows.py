"""The client on Windows, as far as Linux can stand in for it. See `as_on_windows.py`."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.remote.mock import Mock
from tests.servers import clean_environment

SCRIPT = Path(__file__).with_name("as_on_windows.py")

COMMANDS = """
from opwire.cli import main
for line in sys.argv[2:]:
    try:
        main(line.split())
    except SystemExit as stopped:
        print(f"{line.split()[0]} gave {stopped.code}")
"""
LIBRARY = """
import asyncio, pkgutil, numpy as np, pytest, opwire as ow, opwire_judge, _opwire_pytest
NEED_PYTORCH = "opwire.pytorch", "opwire_judge.traced"
for package in ow, opwire_judge:
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not module.name.startswith(("opwire.__main__", *NEED_PYTORCH)):
            importlib.import_module(module.name)

x = np.ones(1 << 21, "f4")
assert ow.neg(x).max() == ow.connect(sys.argv[2]).neg(x).max() == -1
assert asyncio.run(ow.connect_async(sys.argv[2]).neg(x)).max() == -1
assert "__global__" in ow.place().explain(ow.trace(lambda x: ow.sin(x), x=ow.Spec((8,), "float32")))
for device in "cuda", "cuda-sim":
    with pytest.raises(ow.DeviceUnavailable, match=f"{device} does not run on Windows"):
        ow.place(device)
with pytest.raises(ow.OpwireError, match="cuda"):
    ow.place().launch("__global__ void k() {}", "k", grid=1, block=1, args=[])
with pytest.raises(ImportError, match="does not run on Windows"):
    import opwire_server
"""


def on_windows(code, *arguments, **options):
    command = sys.executable, "-X", "warn_default_encoding", SCRIPT, code, *arguments
    done = subprocess.run(command, capture_output=True, env=clean_environment(), **options)
    out, err = done.stdout.decode("cp1252"), done.stderr.decode()
    assert done.returncode == 0 and "Traceback" not in err, out + err
    return out, err


def test_the_library():
    with Mock() as mock:
        on_windows(LIBRARY, mock.url)
    assert len(mock.seen) == 2


def test_each_command_works_or_says_why_not(tmp_path):
    np.save(tmp_path / "x.npy", [1.0])
    judge = "validate neg --dtype int8 --level quick --seed 1"
    lines = [
        ("info", 0),
        ("ops", 0),
        ("run neg x.npy -o y.npy", 0),
        ("run neg x.npy -o y.npy --device cuda-sim", 2),
        (judge, 0),
        (f"{judge} --candidate numpy:abs --json r --junit r --html r --failures .", 1),
        ("replay neg-int8-forward-value.opwire --candidate numpy:negative", 0),
        ("serve", 2),
    ]
    out, err = on_windows(COMMANDS, *dict(lines), cwd=tmp_path)
    statuses = [line for line in out.splitlines() if line.split()[1:2] == ["gave"]]
    assert statuses == [f"{line.split()[0]} gave {status}" for line, status in lines], err
    for what in ("cuda", "cuda-sim", "the server"):
        assert f"{what} does not run on Windows" in out
    assert "pip install" not in out + err
    assert "error: the server does not run on Windows" in err
    assert "error: cuda-sim does not run on Windows" in err
