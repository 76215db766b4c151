"""`deploy/up`, with stand-ins for docker and kubectl that note how they were called."""

import os
import shutil
import stat
import subprocess

import pytest

from tests.deploy import tools

FLAGS = {"gpu": [], "cpu": ["--cpu"], "gpu-torch": ["--torch"]}
STAND_IN = """#!/bin/sh
echo "$(basename "$0") $*" >> "$WORK/calls"
case "$*" in
  "get secret"*) printf %s "$EXISTING" ;;
  kustomize*) exec "$KUSTOMIZE" build "$2" ;;
  apply*) cat > "$WORK/applied" ;;
  compose*" up "*) exit "${STATUS:-0}" ;;
esac
"""


@pytest.fixture
def up(tmp_path):
    shutil.copytree(tools.DEPLOY, tmp_path / "deploy", ignore=shutil.ignore_patterns("secrets"))
    for name in ("docker", "kubectl"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)

    def run(*arguments, **extra):
        calls = tmp_path / "calls"
        calls.write_text("")
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "WORK": tmp_path, **extra}
        command = [tmp_path / "deploy" / "up", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done, calls.read_text()

    return run


@pytest.mark.parametrize("target", tools.COMPOSE_FILES)
def test_compose_gets_the_targets_files(up, target):
    done, calls = up(*FLAGS[target])
    files = " ".join(f"--file compose/{name}" for name in tools.COMPOSE_FILES[target])
    assert (done.returncode, calls) == (0, f"docker compose {files} up --build --detach --wait\n")


def test_the_token_is_made_once_and_kept_private(up, tmp_path):
    path = tmp_path / "deploy" / "secrets" / "token"
    done, _ = up()
    token = path.read_text()
    assert len(bytes.fromhex(token)) == 24
    assert token not in done.stdout + done.stderr
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    assert path.stat().st_mode & stat.S_IROTH
    up()
    assert path.read_text() == token


def test_a_failed_start_shows_the_servers_log(up):
    done, calls = up(STATUS="1")
    assert done.returncode == 1
    assert calls.endswith("logs --tail 20 opwire\n")


@pytest.mark.parametrize("target", FLAGS)
def test_kubernetes_runs_the_image_that_was_pushed(up, tmp_path, target):
    image = "example.test:5000/team/opwire:1"
    arguments = ["--kubernetes", image, *FLAGS[target]]
    done, calls = up(*arguments, KUSTOMIZE=tools.find("kustomize"), CUDA="13")
    assert done.returncode == 0, done.stderr
    assert f"build --target {target} --build-arg CUDA=13 --tag {image} ..\n" in calls
    assert f"docker push {image}\n" in calls
    assert "create secret generic opwire-token --from-file=token=" in calls
    assert f"image: {image}\n" in (tmp_path / "applied").read_text()


def test_kubernetes_keeps_its_token(up):
    existing = {"EXISTING": "secret/opwire-token", "KUSTOMIZE": tools.find("kustomize")}
    done, calls = up("--kubernetes", "example.test/opwire:1", **existing)
    assert done.returncode == 0
    assert "create secret" not in calls


@pytest.mark.parametrize(
    "arguments", [["--gpu"], ["--kubernetes"], ["--kubernetes", "--cpu"], ["--cpu", "--torch"]]
)
def test_bad_arguments_start_nothing(up, arguments):
    done, calls = up(*arguments)
    assert (done.returncode, calls) == (2, "")
    assert done.stderr.startswith("usage:")
