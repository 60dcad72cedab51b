import os
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest
from testcontainers.compose import DockerCompose

from tests.demos import answer, call
from tests.service.clients import until

DEPLOY = Path(__file__).parents[2] / "deploy"
SOCKETS = Path("/var/run/docker.sock"), Path.home() / ".docker/run/docker.sock"

# Any free port in place of each usual one, which the user's own stack may hold.
OVERRIDE = """
services:
  kafka: {ports: !reset []}
  oddsmith: {ports: !override ["127.0.0.1::6066"]}
  prometheus: {ports: !override ["127.0.0.1::9090"]}
  grafana: {ports: !override ["127.0.0.1::3000"]}
"""


@pytest.fixture
def stack(tmp_path, monkeypatch):
    if not (shutil.which("docker") and (os.environ.get("DOCKER_HOST") or any(map(Path.exists, SOCKETS)))):
        pytest.skip("there is no Docker engine")
    if subprocess.run(["docker", "compose", "ls"], capture_output=True).returncode:
        pytest.skip("Docker's engine does not answer, or its Compose plugin is missing")
    # Under a name of its own, so that taking it down removes nobody else's volumes.
    monkeypatch.setenv("COMPOSE_PROJECT_NAME", f"oddsmith-test-{secrets.token_hex(4)}")
    monkeypatch.setenv("ODDSMITH_HTTP_TOKEN", secrets.token_hex())
    (override := tmp_path / "override.yaml").write_text(OVERRIDE)
    with DockerCompose(DEPLOY, ["compose.yaml", str(override)], build=True, wait=False) as compose:
        yield lambda service, port: f"http://127.0.0.1:{compose.get_service_port(service, port)}"


def test_the_stack_learns_from_its_traffic_and_shows_it(stack):
    service, prometheus, grafana = stack("oddsmith", 6066), stack("prometheus", 9090), stack("grafana", 3000)

    def judged():
        reply = answer(f"{prometheus}/api/v1/query?query=oddsmith_judged_observed_total%3E0")
        return reply and reply.json["data"]["result"]

    until(judged, 300)
    assert call(f"{service}/status").status == 401
    status = call(f"{service}/status", Authorization=f"Bearer {os.environ['ODDSMITH_HTTP_TOKEN']}").json
    assert status["model"]
    assert status["kernels"] == 0
    assert until(lambda: answer(f"{grafana}/api/dashboards/uid/oddsmith")).json["dashboard"]["panels"]
