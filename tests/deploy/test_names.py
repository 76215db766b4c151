"""Every flag, variable, path and metric that a deployment file or its manual uses exists."""

import re
import subprocess
import sys

import httpx
import pytest
import yaml

import opwire as ow
from opwire_server import Settings
from tests.deploy import dockerfile
from tests.deploy.dockerfile import ROOT
from tests.deploy.tools import DEPLOY
from tests.servers import running

FILES = [
    ROOT / "Dockerfile",
    ROOT / "docs" / "deployment.md",
    *(
        path
        for path in DEPLOY.rglob("*")
        if path.is_file() and not {"secrets", "__pycache__"} & set(path.relative_to(DEPLOY).parts)
    ),
]


def mentions(pattern):
    found = {match for path in FILES for match in re.findall(pattern, path.read_text())}
    assert found
    return found


def flags(command):
    text = subprocess.check_output([sys.executable, "-m", "opwire", command, "--help"], text=True)
    return set(re.findall(r"(?m)^  (--[a-z-]+)", text))


@pytest.fixture(scope="module")
def server():
    with running(token="secret") as started:
        with ow.connect(started.url, token="secret") as place:
            place.neg([1.0])
        yield started


def test_variables():
    settings = {f"OPWIRE_{name.upper()}" for name in Settings.model_fields}
    read_directly = {
        name
        for folder in ("kernels", "judge", "server", "client")
        for path in (ROOT / folder).rglob("*.py")
        for name in re.findall(r"environ\.get\(\"(OPWIRE_\w+)", path.read_text())
    }
    workflows_own = set(re.findall(r"vars\.(\w+)", (DEPLOY / "github-actions.yaml").read_text()))
    assert mentions(r"\bOPWIRE_[A-Z_]+") - settings - read_directly - workflows_own == set()


def test_flags_of_serve():
    used = mentions(r"--(?:max-[a-z-]+|[a-z-]+-timeout|tls-[a-z]+|allow-[a-z]+|no-auth|runners)")
    for target in ("gpu", "cpu"):
        used |= {word for word in dockerfile.image(target).entrypoint if word.startswith("--")}
    dockers_own = {"--stop-timeout"}
    assert used - dockers_own - flags("serve") == set()


def test_flags_of_the_workflow():
    workflow = yaml.safe_load((DEPLOY / "github-actions.yaml").read_text())
    scripts = [step.get("run", "") for step in workflow["jobs"]["validate"]["steps"]]
    (script,) = [script for script in scripts if "opwire validate" in script]
    used = set(re.findall(r"--[a-z-]+", script))
    assert "--device cuda" in script
    assert used - flags("validate") == set()


def test_ray_is_given_settings_and_a_builder_that_exist():
    (application,) = yaml.safe_load((DEPLOY / "ray-serve.yaml").read_text())["applications"]
    assert Settings(**application["args"]).device == "cuda"
    module, function = application["import_path"].split(":")
    assert f"\ndef {function}(" in (ROOT / "server" / f"{module.replace('.', '/')}.py").read_text()


def test_probe_paths_answer_without_a_token(server):
    paths = mentions(r"(?:path: |\"GET\", \")(/\w++)(?!/)")
    assert paths == {"/healthz", "/readyz", "/metrics"}
    for path in paths:
        assert httpx.get(server.url + path, trust_env=False).status_code == 200


def test_metrics(server):
    text = httpx.get(f"{server.url}/metrics", trust_env=False).text
    # A counter with labels has no sample until it has counted something.
    exported = set(re.findall(r"(?m)^(?:# TYPE )?(opwire_\w+)", text))
    assert mentions(r"\bopwire_(?!server\b|kernels\b)[a-z_]+") - exported == set()
