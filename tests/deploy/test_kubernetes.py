"""What Kustomize makes of our files is valid, and agrees with the image and with itself."""

from pathlib import PurePosixPath

import pytest

from opwire_kernels.backends.cuda.cache import DISK_BYTES
from tests.deploy import dockerfile, tools

pytestmark = pytest.mark.parametrize("overlay", tools.OVERLAYS)


@pytest.fixture
def resources(overlay):
    return tools.resources(overlay)


@pytest.fixture
def pod(resources):
    return resources["Deployment"]["spec"]["template"]["spec"]


@pytest.fixture
def container(pod):
    (only,) = pod["containers"]
    return only


@pytest.fixture
def image(container):
    return dockerfile.image(container["image"].removeprefix("opwire:"))


@pytest.fixture
def settings(container, image, monkeypatch):
    """As the server in the pod would read them."""
    given = image.environment | {entry["name"]: entry["value"] for entry in container["env"]}
    return tools.settings_from(given, monkeypatch)


def in_bytes(quantity):
    return int(quantity.removesuffix("Gi")) << 30


def test_every_resource_fits_the_schema(overlay, tmp_path):
    path = tmp_path / "all.yaml"
    path.write_text(tools.manifests(overlay))
    # It only warns about a kind that it has no schema for, so count what passed.
    assert tools.run("kubernetes-validate", "--strict", path).count(" passed ") == 4


def test_a_pod_asks_for_a_gpu_if_its_image_needs_one(overlay, container, image):
    gpus = container["resources"]["limits"].get("nvidia.com/gpu")
    assert (gpus, image.entrypoint[-1]) == ((None, "cpu") if overlay == "cpu" else (1, "cuda"))


def test_everything_refers_to_the_deployment(resources):
    deployment = resources["Deployment"]
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert resources["Service"]["spec"]["selector"] == labels
    assert resources["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    target = resources["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert target["name"] == deployment["metadata"]["name"]
    assert "replicas" not in deployment["spec"]


def test_everything_uses_the_servers_port(resources, container, settings):
    (port,) = container["ports"]
    assert (settings.host, settings.port) == ("0.0.0.0", port["containerPort"])
    probes = [container[f"{kind}Probe"] for kind in ("startup", "readiness", "liveness")]
    assert {probe["httpGet"]["port"] for probe in probes} == {port["name"]}
    assert [entry["targetPort"] for entry in resources["Service"]["spec"]["ports"]] == [
        port["name"]
    ]
    annotations = resources["Deployment"]["spec"]["template"]["metadata"]["annotations"]
    assert annotations["prometheus.io/port"] == str(settings.port)


def test_the_services_name_cannot_become_a_setting(pod):
    assert pod["enableServiceLinks"] is False


def test_the_token_and_the_writable_folders_are_mounted(pod, container, image, settings):
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    token = PurePosixPath(settings.token_file)
    assert (mounts[str(token.parent)]["secret"]["secretName"], token.name) == (
        "opwire-token",
        "token",
    )
    assert container["securityContext"]["readOnlyRootFilesystem"]
    for name in ("OPWIRE_CACHE_DIR", "CUPY_CACHE_DIR"):
        assert "emptyDir" in mounts[image.environment[name]]
    assert "{runAsUser}:{fsGroup}".format(**pod["securityContext"]) == image.user


def test_the_server_has_time_to_drain(pod, container, settings):
    _, pause = container["lifecycle"]["preStop"]["exec"]["command"]
    assert pod["terminationGracePeriodSeconds"] > float(pause) + settings.drain_timeout


def test_the_servers_limits_fit_in_the_pods_memory(container, settings):
    assert in_bytes(container["resources"]["limits"]["memory"]) > tools.most_memory(settings)


def test_only_the_image_with_pytorch_runs_clients_code(container, settings):
    assert settings.allow_kernels == (container["image"] == "opwire:gpu-torch")


def test_the_servers_files_fit_in_the_pods_volumes(pod, settings):
    """A pod that passes a volume's limit is evicted."""
    sizes = {
        x["name"]: in_bytes(x["emptyDir"]["sizeLimit"]) for x in pod["volumes"] if "emptyDir" in x
    }
    running = settings.allow_kernels * settings.runners * settings.max_runner_file_bytes
    kept = settings.allow_kernels * settings.max_build_cache_bytes
    assert sizes["tmp"] > running
    assert sizes["kernel-cache"] > DISK_BYTES + kept + running
