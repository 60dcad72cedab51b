"""What can be checked of `deploy/` with no container engine and no cluster."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from kubernetes_validate import validate

from oddsmith.cli import group
from oddsmith.setting_sources import resolve
from oddsmith.settings import DECLARATIONS

DEPLOY = Path(__file__).parents[2] / "deploy"
KUBERNETES = DEPLOY / "kubernetes"
OLDEST_KUBERNETES = "1.30"


def load(path):
    return yaml.safe_load(path.read_text())


def resources():
    names = load(KUBERNETES / "kustomization.yaml")["resources"]
    return [each for name in names for each in yaml.safe_load_all((KUBERNETES / name).read_text())]


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_each_alert_fires_when_it_should_and_only_then():
    folder = DEPLOY / "prometheus"
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]):
        done = subprocess.run(["promtool", *arguments], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_a_test_and_a_remedy_in_the_manual():
    rules = load(DEPLOY / "prometheus/alerts.yml")["groups"][0]["rules"]
    alerts = {rule["alert"] for rule in rules if "alert" in rule}
    for file in (DEPLOY / "prometheus/alerts.test.yml", DEPLOY.parent / "docs/operations.md"):
        assert set(re.findall(r"\bOddsmith[A-Z]\w+", file.read_text())) == alerts


def test_every_variable_is_a_setting_with_a_value_that_it_takes(monkeypatch):
    files = ("Dockerfile", "compose.yaml", "kubernetes/kustomization.yaml")
    found = re.findall(
        r"(ODDSMITH_\w+)(?:=|: )(\S+)", "\n".join((DEPLOY / name).read_text() for name in files)
    )
    attributes = {each.variable: name for name, each in DECLARATIONS.items()}
    assert len(found) >= 10
    for variable, value in found:
        monkeypatch.setenv(variable, value)
        assert attributes[variable] in resolve(DECLARATIONS, {}, None)


def test_every_container_runs_a_command_that_parses():
    pods = [each["spec"]["template"]["spec"] for each in resources() if each["kind"] == "Deployment"]
    commands = [pod["containers"][0]["args"] for pod in pods]
    assert {arguments[-1] for arguments in commands} == {"scorer", "joiner", "trainer"}
    for name, *arguments in [*commands, load(DEPLOY / "compose.yaml")["services"]["traffic"]["command"]]:
        group.get_command(None, name).make_context(name, arguments)


def test_compose_publishes_only_on_loopback_and_mounts_what_exists():
    services = load(DEPLOY / "compose.yaml")["services"].values()
    assert {port.split(":")[0] for each in services for port in each.get("ports", ())} == {"127.0.0.1"}
    mounted = [volume.split(":")[0] for each in services for volume in each.get("volumes", ())]
    assert all((DEPLOY / source).is_dir() for source in mounted if source.startswith("."))


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed")
def test_compose_accepts_its_file_only_with_a_token():
    for token, accepted in (("secret", True), ("", False)):
        environment = os.environ | {"ODDSMITH_HTTP_TOKEN": token}
        done = subprocess.run(["docker-compose", "config", "--quiet"], cwd=DEPLOY, env=environment)
        assert (done.returncode == 0) == accepted


def test_the_manifests_follow_kubernetes_schemas():
    patch = load(KUBERNETES / "pod.yaml")
    patch["spec"]["selector"] = {}
    for resource in [*resources(), patch]:
        assert validate(resource, OLDEST_KUBERNETES, strict=True)


@pytest.mark.skipif(not shutil.which("kustomize"), reason="kustomize is not installed")
def test_kustomize_gives_every_role_the_image_the_settings_and_the_probes():
    built = list(yaml.safe_load_all(subprocess.check_output(["kustomize", "build", KUBERNETES])))
    (settings,) = [each["metadata"]["name"] for each in built if each["kind"] == "ConfigMap"]
    pods = [each["spec"]["template"]["spec"] for each in built if each["kind"] == "Deployment"]
    assert len(pods) == 3
    for resource in built:
        assert validate(resource, OLDEST_KUBERNETES, strict=True)
    for pod in pods:
        (container,), (first,) = pod["containers"], pod["initContainers"]
        assert first["image"] == container["image"] != "oddsmith"
        assert container["envFrom"][0]["configMapRef"]["name"] == settings
        assert container["readinessProbe"]["httpGet"]["path"] == "/readyz"
        assert container["args"][:2] == ["run", "--role"]
