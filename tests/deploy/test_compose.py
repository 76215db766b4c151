"""What Compose makes of our files agrees with the image."""

import re
from pathlib import Path

import pytest
import yaml

from tests.deploy import dockerfile, tools

pytestmark = pytest.mark.parametrize("target", tools.COMPOSE_FILES)


def service(target, name="opwire"):
    return tools.compose(target)["services"][name]


def test_it_builds_a_target_with_arguments_that_exist(target):
    build = service(target)["build"]
    assert (Path(build["context"]), build["target"]) == (dockerfile.ROOT, target)
    declared = {
        name: default
        for stage in dockerfile.stages().values()
        for keyword, argument in stage.instructions
        if keyword == "ARG"
        for name, default in dockerfile.assignments(argument).items()
    }
    assert build["args"] == declared


def test_only_the_gpu_services_reserve_gpus(target):
    reserved = service(target).get("deploy", {}).get("resources", {}).get("reservations", {})
    wanted = [] if target == "cpu" else [["gpu"]]
    assert [device["capabilities"] for device in reserved.get("devices", [])] == wanted


def test_ports_and_paths_are_the_images(target):
    opwire, image = service(target), dockerfile.image(target)
    assert [(port["host_ip"], port["target"]) for port in opwire["ports"]] == [
        ("127.0.0.1", image.port)
    ]
    assert [secret["target"] for secret in opwire["secrets"]] == [
        opwire["environment"]["OPWIRE_TOKEN_FILE"]
    ]
    assert opwire["read_only"]
    (tmp,) = opwire["tmpfs"]
    writable = {volume["target"] for volume in opwire["volumes"]} | {tmp.partition(":")[0]}
    assert writable == {image.environment[name] for name in ("OPWIRE_CACHE_DIR", "CUPY_CACHE_DIR")}


def test_the_runners_limits_fit_and_can_be_changed(target, monkeypatch):
    opwire = service(target)
    ours, operators = (Path(entry["path"]) for entry in opwire["env_file"])
    assert operators == tools.DEPLOY / "secrets" / "opwire.env"
    given = dict(re.findall(r"(?m)^(\w+)=(.*)", ours.read_text()))
    # What is under `environment` would win over the operator's file.
    assert not given.keys() & opwire["environment"].keys()
    settings = tools.settings_from(given, monkeypatch)
    memory = tools.most_memory(settings)
    assert settings.allow_kernels == (target == "gpu-torch")
    if settings.allow_kernels:
        size = int(re.fullmatch(r"/tmp:exec,.*size=(\d+)g", opwire["tmpfs"][0])[1]) << 30
        assert size > settings.runners * settings.max_runner_file_bytes
        limits = opwire["deploy"]["resources"]["limits"]
        assert int(limits["memory"]) > memory + size
        assert limits["pids"] > 0


def test_the_server_has_time_to_drain(target):
    opwire = service(target)
    minutes, _, seconds = opwire["stop_grace_period"].removesuffix("s").rpartition("m")
    grace = 60 * int(minutes or 0) + int(seconds)
    assert grace > float(opwire["environment"]["OPWIRE_DRAIN_TIMEOUT"])


def test_prometheus_finds_its_rules_and_the_server(target):
    volumes = service(target, "prometheus")["volumes"]
    files = {Path(v["target"]): Path(v["source"]) for v in volumes if v["type"] == "bind"}
    folder = Path("/etc/prometheus")
    config = yaml.safe_load(files[folder / "prometheus.yml"].read_text())
    assert all(files[folder / name].is_file() for name in config["rule_files"])
    (job,) = config["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"opwire:{dockerfile.image(target).port}"]}]
