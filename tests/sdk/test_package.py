"""What is exported, what importing costs, what type checkers see, and what an install holds."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import opwire as ow
from opwire_kernels import errors

ROOT = Path(__file__).parents[2]
SOURCES = ["kernels", "judge", "server", "client"]


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_public_names_are_these():
    exceptions = {kind.__name__ for kind in errors.OpwireError.__subclasses__()}
    others = set(ow.__all__) - set(ow.list_ops()) - exceptions - {"ValidationFailed"}
    assert others == {
        *("AsyncPlace", "Device", "Dim", "Failure", "OpwireError", "Out", "Place", "Program"),
        *(
            "Report",
            "RunResult",
            "Spec",
            "adapt",
            "assert_valid",
            "connect",
            "connect_async",
            "list_ops",
        ),
        *("place", "trace", "validate", "vjp"),
        *("InOut", "KernelWarning", "View"),
    }
    assert all(getattr(ow, name).__doc__ for name in ow.__all__)


def test_each_code_has_its_exception_and_an_unknown_one_the_base():
    for code in ("unknown_op", "too_large", "device_fault", "bad_response"):
        error = errors.from_code(code, "text")
        assert (type(error), error.code) == (getattr(ow, code.title().replace("_", "")), code)
    error = errors.from_code("from_the_future", "text")
    assert (type(error), error.code) == (ow.OpwireError, "from_the_future")


def test_importing_and_tracing_load_nothing_heavy():
    code = "import sys, opwire as ow; ow.trace(lambda x: ow.sin(x), x=ow.Spec((), 'float32'));"
    loaded = set(output(sys.executable, "-c", code + "print(*sys.modules)").split())
    assert not loaded & {
        "scipy",
        "httpx",
        "rich",
        "typer",
        "fastapi",
        "cupy",
        "torch",
        "opwire_judge",
    }


def test_type_checkers_see_the_ops(tmp_path):
    (tmp_path / "user.py").write_text(
        "import opwire as ow\n"
        "ow.softmax([1.0], axis=0)\n"
        "ow.softmax([1.0], axes=0)\n"
        "ow.place().gelu([1.0], approximate=1)\n"
        "with ow.place().batch() as batch:\n"
        "    batch.neg(1).result().shape\n"
    )
    # With the project's own settings, mypy can use the cache that `make lint` has left.
    command = [sys.executable, "-m", "mypy", tmp_path / "user.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"user.py:(\d+): error", report) == ["3", "4"], report


def test_a_wheel_holds_every_source_file_and_runs_outside_the_checkout(tmp_path):
    # The wheel is built from the sdist, so both are held to this.
    build = [sys.executable, "-m", "hatchling", "build", "-d", tmp_path, "-t"]
    output(*build, "sdist", cwd=ROOT)
    output("tar", "-xf", next(tmp_path.glob("*.tar.gz")), cwd=tmp_path)
    output(*build, "wheel", cwd=next(tmp_path.glob("*/pyproject.toml")).parent)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = set(wheel.namelist())
    for source in SOURCES:
        files = [p for p in (ROOT / source).rglob("*") if p.is_file() and p.suffix != ".pyc"]
        assert {str(path.relative_to(ROOT / source)) for path in files} <= names
    metadata = next((tmp_path / "site").glob("*.dist-info/METADATA")).read_text()
    base = re.findall(r"^Requires-Dist: ([^;\n]*)$", metadata, re.MULTILINE)
    assert base and not [
        each for each in base if re.match("fastapi|cupy|uvicorn|torch|triton", each)
    ]
    code = (
        "import opwire as ow, opwire_judge\n"
        "ow.assert_valid('neg', dtypes=['int8'], level='quick', seed=1).to_html()\n"
        "print(ow.__file__, opwire_judge.__file__, ow.neg(1))"
    )
    variables = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = output(sys.executable, "-c", code, cwd=tmp_path, env=variables)
    files = [str(tmp_path / "site" / name / "__init__.py") for name in ("opwire", "opwire_judge")]
    assert printed.split() == [*files, "-1"]


@pytest.mark.sim
def test_the_definition_and_record_in_the_docs_add_an_op(tmp_path):
    for source in SOURCES:
        shutil.copytree(ROOT / source, tmp_path, dirs_exist_ok=True)
    page = (ROOT / "docs/adding-an-op.md").read_text()
    definition, record, *_ = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    with open(tmp_path / "opwire_kernels/ops/activations.py", "a") as file:
        file.write(definition)
    with open(tmp_path / "opwire_judge/catalogue/families/activations.py", "a") as file:
        file.write(f"REFERENCES += ({record},)")
    code = (
        "import opwire as ow\n"
        "print(ow.place('cpu').call('softsign', 3.0))\n"
        "for device in 'cpu', 'cuda-sim':\n"
        "    ow.assert_valid('softsign', place=ow.place(device), dtypes=['float16'], seed=0)"
    )
    assert output(sys.executable, "-c", code, cwd=tmp_path) == "0.75\n"
