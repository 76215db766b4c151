import json
import subprocess

import pytest


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    if [link["ifname"] for link in links if link] != ["lo"]:
        pytest.exit("these tests must not reach a network: run them with make test-deploy", 2)


@pytest.fixture(scope="session")
def token_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("secrets") / "token"
    path.write_text("secret\n")
    return path
