"""Reads the Dockerfile: just the syntax that it uses."""

import json
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


@dataclass
class Stage:
    parent: str
    """An earlier stage, or an image."""
    instructions: list[tuple[str, str]] = field(default_factory=list)


def stages():
    text = re.sub(r"(?m)^\s*#.*\n", "", (ROOT / "Dockerfile").read_text()).replace("\\\n", "")
    found = {}
    for line in filter(str.strip, text.splitlines()):
        keyword, argument = line.split(maxsplit=1)
        if keyword == "FROM":
            parent, _, name = argument.split()
            stage = found[name] = Stage(parent)
        else:
            stage.instructions.append((keyword, argument))
    return found


def instructions(target):
    """Those of `target` and of the stages that it builds on, in order."""
    stage = stages().get(target)
    return [*instructions(stage.parent), *stage.instructions] if stage else []


def assignments(argument):
    return dict(word.split("=", 1) for word in shlex.split(argument))


@dataclass
class Image:
    """What a container engine would know about a target."""

    environment: dict[str, str]
    user: str
    port: int
    entrypoint: list[str]
    healthcheck: list[str]


def image(target):
    """`$PATH` in its environment stands for the base image's."""
    last = dict(instructions(target))
    environment = {}
    for keyword, argument in instructions(target):
        if keyword == "ENV":
            path = environment.get("PATH", "$PATH")
            environment |= assignments(argument.replace("$PATH", path))
    return Image(
        environment,
        last["USER"],
        int(last["EXPOSE"]),
        json.loads(last["ENTRYPOINT"]),
        json.loads(last["HEALTHCHECK"].partition("CMD")[2]),
    )


def pins(target):
    """The pairs of a package and a version that a target is held to."""

    def read(*files):
        text = "\n".join((ROOT / file).read_text() for file in files)
        found = re.findall(r"(?m)^([\w.-]+)===?(\S+)", text)
        return [(canonicalize_name(name), version) for name, version in found]

    own = dict(read("deploy/torch-constraints.txt")) if target == "gpu-torch" else {}
    shared = read("constraints.txt", "deploy/constraints.txt")
    return [*own.items(), *(pin for pin in shared if pin[0] not in own)]


def context():
    """The files that .dockerignore lets through, relative to the root."""
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    first, *allowed, last = [line for line in lines if line and not line.startswith("#")]
    assert (first, last) == ("*", "**/__pycache__")
    assert all(line.startswith("!") for line in allowed)
    tops = [ROOT / line[1:] for line in allowed]
    return sorted(
        path.relative_to(ROOT)
        for top in tops
        for path in (top, *top.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    )
