"""The programs that read deployment files. `.ci/deploy-tools` installs them."""

import functools
import json
import os
import shutil
import subprocess

import pytest
import yaml

from opwire_server import Settings
from tests.deploy.dockerfile import ROOT

DEPLOY = ROOT / "deploy"
OVERLAYS = sorted(path.name for path in (DEPLOY / "kubernetes").iterdir())
COMPOSE_FILES = {
    "gpu": ["compose.yaml"],
    "cpu": ["compose.yaml", "cpu.yaml"],
    "gpu-torch": ["compose.yaml", "gpu-torch.yaml"],
}


def find(tool):
    path = shutil.which(tool, path=ROOT / ".venv-tools" / "bin") or shutil.which(tool)
    if path is None:
        reason = f"no {tool}: run .ci/deploy-tools"
        if "deploy" in os.environ.get("OPWIRE_TEST_REQUIRE", "").split(","):
            pytest.fail(f"deploy is required here: {reason}", pytrace=False)
        pytest.skip(reason)
    return path


def run(tool, *arguments):
    """Its output. It must succeed, and no variable of the caller's may sway it."""
    command = [find(tool), *arguments]
    environment = {"PATH": os.environ["PATH"], "HOME": os.devnull}
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def compose(target):
    files = [f"--file={DEPLOY / 'compose' / name}" for name in COMPOSE_FILES[target]]
    # Without the operator's own settings, if this checkout has any.
    options = ["--format=json", "--no-env-resolution"]
    return json.loads(run("docker-compose", *files, "config", *options))


@functools.cache
def manifests(overlay):
    return run("kustomize", "build", DEPLOY / "kubernetes" / overlay)


def resources(overlay):
    """By kind."""
    return {resource["kind"]: resource for resource in yaml.safe_load_all(manifests(overlay))}


def settings_from(environment, monkeypatch):
    """As a server with just this environment would read them."""
    for name in (f"OPWIRE_{field.upper()}" for field in Settings.model_fields):
        monkeypatch.setenv(name, environment.get(name, ""))
    return Settings()


def most_memory(settings):
    """The bytes that a server with one worker may hold, by its limits."""
    assert settings.runners, "the default counts the cores of the whole machine"
    kinds = 2 if settings.allow_kernels else 1
    runners = kinds * settings.runners * settings.max_runner_memory_bytes
    return 2 * settings.max_buffered_bytes + settings.max_job_memory_bytes + runners
