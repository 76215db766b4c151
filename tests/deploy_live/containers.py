"""Carries out the Dockerfile with bubblewrap, for machines that have no container engine.

Each stage is a folder that becomes the root, so commands run word for word at their own paths.
This machine's /usr, /etc and Python stand in for the base image, read-only. Its compiler
and init therefore stand in for those of the one command that is left out, which is apt-get's.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.deploy import dockerfile
from tests.deploy.dockerfile import ROOT

STORE = ROOT / "build" / "images"
IMAGES = {
    "cpu": ("cpu", {}),
    "cuda12": ("gpu", {}),
    "cuda13": ("gpu", {"CUDA": "13"}),
    "gpu-torch": ("gpu-torch", {}),
}
PATH = f"{sys.base_prefix}/bin:/usr/local/bin:/usr/bin:/bin"
_BASE = ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64", sys.base_prefix)
_CONTEXT = STORE / "context"
_used = {_CONTEXT}


def _sandbox(root, environment, workdir="/"):
    command = ["bwrap", "--unshare-user", "--unshare-pid", "--die-with-parent", "--bind", root, "/"]
    for path in _BASE:
        command += ["--ro-bind-try", path, path]
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--chdir", workdir]
    command.append("--clearenv")
    for name, value in ({"PATH": PATH} | environment).items():
        command += ["--setenv", name, value.replace("$PATH", PATH)]
    return command


def command(name, arguments, environment=None, mounts=()):
    """Runs `arguments` in a built image: as its user and process 1, on a read-only root."""
    image = dockerfile.image(IMAGES[name][0])
    user, group = image.user.split(":")
    # An engine gives this home to a user who is not in /etc/passwd.
    variables = {"HOME": "/"} | image.environment | (environment or {})
    sandbox = _sandbox((STORE / name).resolve(), variables)
    confinement = ["--uid", user, "--gid", group, "--cap-drop", "ALL", "--as-pid-1"]
    read_only = ["--remount-ro", "/", "--remount-ro", "/dev"]
    return [str(word) for word in (*sandbox, *confinement, *mounts, *read_only, *arguments)]


def _link_into(source, target):
    """Copies by hard links, which cost nothing."""
    (target if source.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
    origin = f"{source}/." if source.is_dir() else source
    subprocess.run(["cp", "-al", "--remove-destination", origin, target], check=True)


def _make_private(folder):
    """Commands rewrite files in their working directory, which must not change other stages'."""
    for path in filter(Path.is_file, list(folder.iterdir())):
        content = path.read_bytes()
        path.unlink()
        path.write_bytes(content)


def _copy(argument, root, workdir, built):
    *sources, destination = argument.split()
    origin = built[sources.pop(0)] if sources[0].startswith("--from=") else _CONTEXT
    target = root / os.path.join(workdir, destination).lstrip("/")
    for source in (origin / source.lstrip("/") for source in sources):
        into_folder = destination.endswith("/") and source.is_file()
        _link_into(source, target / source.name if into_folder else target)


def _run(script, root, workdir, environment):
    # How this machine reaches its package index.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("PIP_", "SSL_")) or name.lower().endswith("_proxy")
    }
    # A user namespace has one user, so it must be the one that a command gives files to.
    user = dockerfile.image("cpu").user.split(":")[0]
    sandbox = _sandbox(root, inherited | environment, workdir)
    print(f"RUN {' '.join(script.split())}", flush=True)
    subprocess.run([*sandbox, "--uid", user, "--gid", user, "sh", "-c", script], check=True)


def _key(stage, parent, built, environment):
    """Changes when anything does that goes into the stage."""
    key = hashlib.sha256(repr((stage, parent, built, environment, sys.base_prefix)).encode())
    for keyword, argument in stage.instructions:
        if keyword == "COPY" and not argument.startswith("--from="):
            for source in (_CONTEXT / source for source in argument.split()[:-1]):
                for path in sorted(filter(Path.is_file, (source, *source.rglob("*")))):
                    key.update(bytes(path) + path.read_bytes())
    return key.hexdigest()[:12]


def _state(name, build_args):
    """The working directory and the variables at the end of a stage."""
    workdir, environment = "/", {}
    for keyword, argument in dockerfile.instructions(name):
        if keyword == "WORKDIR":
            workdir = argument
        elif keyword in ("ENV", "ARG"):
            values = dockerfile.assignments(argument)
            given = build_args if keyword == "ARG" else {}
            environment |= {name: given.get(name, value) for name, value in values.items()}
    return workdir, environment


def _build(name, build_args):
    stage = dockerfile.stages().get(name)
    if stage is None:
        return None
    parent = _build(stage.parent, build_args)
    firsts = [argument.split()[0] for _, argument in stage.instructions]
    origins = [word for word in firsts if word.startswith("--from=")]
    built = {word: _build(word.removeprefix("--from="), build_args) for word in origins}
    workdir, environment = _state(name, build_args)
    layer = STORE / f"{name}-{_key(stage, parent, built, environment)}"
    _used.add(layer)
    if layer.exists():
        return layer
    root = STORE / "draft"
    shutil.rmtree(root, ignore_errors=True)
    (root / workdir.lstrip("/")).mkdir(parents=True)
    if parent is not None:
        _link_into(parent, root)
    for keyword, argument in stage.instructions:
        if keyword == "COPY":
            _copy(argument, root, workdir, built)
        elif keyword == "RUN" and not argument.startswith("apt-get "):
            _make_private(root / workdir.lstrip("/"))
            _run(argument, root, workdir, environment)
    return root.rename(layer)


def build_all():
    """Builds every image, reusing the stages that have not changed and removing the others."""
    shutil.rmtree(_CONTEXT, ignore_errors=True)
    for path in dockerfile.context():
        (_CONTEXT / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, _CONTEXT / path)
    for name, (target, build_args) in IMAGES.items():
        layer = _build(target, build_args)
        (STORE / name).unlink(missing_ok=True)
        (STORE / name).symlink_to(layer.name)
    for path in STORE.iterdir():
        if path not in _used and not path.is_symlink():
            shutil.rmtree(path)


if __name__ == "__main__":
    build_all()
