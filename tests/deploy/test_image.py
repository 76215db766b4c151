"""The Dockerfile, as far as it can be checked without building it."""

import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opwire_server import Settings
from tests.cuda.test_libraries import build
from tests.deploy import dockerfile, tools
from tests.deploy.dockerfile import ROOT
from tests.servers import clean_environment, running

SCRIPTS = ROOT / "deploy" / "image"


def script(name, *arguments, **environment):
    return subprocess.run(
        [sys.executable, SCRIPTS / name, *arguments],
        capture_output=True,
        text=True,
        cwd=ROOT,
        env=clean_environment(**environment),
    )


def test_hadolint_has_no_remarks():
    assert tools.run("hadolint", "--failure-threshold=style", "Dockerfile") == ""


def test_the_default_target_needs_a_gpu():
    assert list(dockerfile.stages())[-1] == "gpu"
    assert dockerfile.image("gpu").entrypoint == ["opwire", "serve", "--device", "cuda"]


@pytest.mark.parametrize("target", ["gpu", "cpu", "gpu-torch"])
def test_an_image_is_not_root_and_exposes_the_servers_port(target):
    image = dockerfile.image(target)
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", image.user)
    assert image.port == Settings.model_fields["port"].default


@pytest.mark.sim
def test_a_driver_is_found_where_gke_mounts_it(tmp_path):
    source = "int cuInit(int n) { return 0; } int cuDeviceGetCount(int* n) { *n = 7; return 0; }"
    build(tmp_path / "usr/local/nvidia/lib64/libcuda.so.1", source)
    folders = dockerfile.image("gpu").environment["LD_LIBRARY_PATH"].split(":")
    variables = clean_environment(LD_LIBRARY_PATH=":".join(f"{tmp_path}{each}" for each in folders))
    code = "from opwire_kernels.backends.cuda import driver; print(driver.count_gpus())"
    assert subprocess.check_output([sys.executable, "-c", code], env=variables, text=True) == "7\n"


def test_the_base_image_has_a_whole_version():
    stages = dockerfile.stages()
    (base,) = {stage.parent for stage in stages.values()} - set(stages)
    assert re.fullmatch(r"python:3\.\d+\.\d+-slim-\w+", base)


def test_the_context_is_exactly_what_is_copied():
    sources = {
        source
        for stage in dockerfile.stages().values()
        for keyword, argument in stage.instructions
        if keyword == "COPY" and not argument.startswith("--from=")
        for source in argument.split()[:-1]
    }
    context = dockerfile.context()
    assert {s for s in sources if any(path.is_relative_to(s) for path in context)} == sources
    assert [path for path in context if not any(map(path.is_relative_to, sources))] == []


def test_the_image_is_built_from_every_package_of_the_wheel():
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    packages = build["targets"]["wheel"]["packages"]
    assert "judge/opwire_judge" in packages
    context = dockerfile.context()
    assert [each for each in packages if not any(p.is_relative_to(each) for p in context)] == []


@pytest.mark.parametrize(
    ("target", "extra"),
    [
        ("cpu", "server"),
        ("gpu", "cuda12"),
        ("gpu", "cuda13"),
        ("gpu-torch", "cuda13"),
        ("gpu-torch", "torch"),
    ],
)
def test_every_requirement_is_pinned_once_and_within_its_range(target, extra):
    pins = dockerfile.pins(target)
    wanted = script("requirements.py", extra).stdout.splitlines()
    assert wanted
    for requirement in map(Requirement, wanted):
        name = canonicalize_name(requirement.name)
        versions = [version for pinned, version in pins if pinned == name]
        assert len(versions) == 1, name
        assert versions[0] in requirement.specifier, name


def test_the_image_has_the_pytorch_that_the_tests_have():
    assert dict(dockerfile.pins("gpu-torch"))["torch"] == dict(dockerfile.pins("gpu"))["torch"]


def test_the_image_with_pytorch_has_the_settings_of_the_one_without():
    plain, with_torch = dockerfile.image("gpu"), dockerfile.image("gpu-torch")
    assert with_torch.entrypoint == ["tini", "--", *plain.entrypoint]
    assert with_torch.environment["PATH"].endswith(plain.environment.pop("PATH"))
    assert plain.environment.items() <= with_torch.environment.items()


def test_an_unknown_cuda_version_is_named():
    done = script("requirements.py", "cuda11")
    assert done.returncode == 1
    assert "cuda12, cuda13" in done.stderr and "got cuda11" in done.stderr


def test_the_health_check_follows_the_server():
    with running(token="secret") as server:
        port = server.url.rpartition(":")[2]
        assert script("healthcheck.py", OPWIRE_PORT=port).returncode == 0
    done = script("healthcheck.py", OPWIRE_PORT=port)
    assert done.returncode == 1
    assert "no answer" in done.stderr
