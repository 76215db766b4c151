"""The examples, and the code in the docs, run."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCENARIOS = ["bias_add_fusion", "ceil_dtypes", "neg_eager_and_static", "sin_gradient"]
NEEDS = {"sim": "cuda-sim", "torch": "import torch", "triton": "import triton"}
BLOCK = re.compile(r"(<!-- not run: .*-->\n)?```python\n((?s:.*?))```")


def python(arguments, variables, directory):
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command,
        env=os.environ | variables,
        cwd=directory,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def scripts(paths, text):
    """Each is marked with what its code needs."""
    for path in sorted(paths):
        if code := text(path):
            marks = [getattr(pytest.mark, need) for need, sign in NEEDS.items() if sign in code]
            yield pytest.param(path, id=path.name, marks=marks)


def code_of(page):
    return "\n".join(code for skipped, code in BLOCK.findall(page.read_text()) if not skipped)


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(place, name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"](place)
    assert f"on {place.device}" in capsys.readouterr().out


@pytest.mark.parametrize("path", list(scripts(ROOT.glob("examples/*.py"), Path.read_text)))
def test_example_runs_as_a_script(path, server_variables, tmp_path):
    assert python([path], server_variables, tmp_path)


@pytest.mark.parametrize(
    "page", list(scripts([ROOT / "README.md", *ROOT.glob("docs/*.md")], code_of))
)
def test_code_in_the_docs_runs(page, server_variables, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page))
    python(["page.py"], server_variables, tmp_path)
