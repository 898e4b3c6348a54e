"""What docs/deploying.md promises, and no schema would notice the loss of."""

import pytest
import yaml

from support.deployments import DEPLOY, SECRETS, compose, dockerfile, manifest, manifests, unit


def drain(file):
    return int(yaml.safe_load((DEPLOY / file).read_text())["serve"]["drain"].removesuffix("s"))


@pytest.fixture(scope="module")
def pod():
    return manifest(manifests(), "Deployment")["spec"]["template"]


def test_compose_publishes_only_the_gateway_and_only_on_loopback():
    services = compose()["services"]
    published = [(n, p["host_ip"]) for n, each in services.items() for p in each.get("ports", ())]
    assert published == [("gateway", "127.0.0.1")]


def test_only_the_gateway_shares_a_network_with_opa():
    project = compose()
    (network,) = project["services"]["opa"]["networks"]
    members = {name for name, each in project["services"].items() if network in each["networks"]}
    assert members == {"gateway", "opa"}
    assert project["networks"][network]["internal"]


def test_the_gateway_holds_no_password_but_its_own():
    gateway = str(compose()["services"]["gateway"])
    held = {name for name, secret in SECRETS.items() if secret in gateway}
    assert held == {"GATEWAY_PASSWORD", "OPA_TOKEN"}


def test_no_container_has_root_or_a_capability(pod):
    assert dockerfile("USER") == ["10001:10001"]
    for service in compose()["services"].values():
        assert "build" in service or service["user"] in ("postgres", "10002:10002")
        assert service["cap_drop"] == ["ALL"]
        assert "no-new-privileges:true" in service["security_opt"]
        assert not {"privileged", "cap_add"} & set(service)
    for container in pod["spec"]["initContainers"] + pod["spec"]["containers"]:
        context = container["securityContext"]
        assert context["runAsUser"] > 0
        assert context["capabilities"] == {"drop": ["ALL"]}
        assert context["allowPrivilegeEscalation"] is False
        assert "privileged" not in context


def test_an_unmasked_proc_comes_with_the_user_namespace_that_kubernetes_demands(pod):
    assert pod["spec"]["containers"][0]["securityContext"]["procMount"] == "Unmasked"
    assert pod["spec"]["hostUsers"] is False


def test_every_selector_finds_the_pods(pod):
    found = manifests()
    selectors = [
        manifest(found, "Service")["spec"]["selector"],
        manifest(found, "Deployment")["spec"]["selector"]["matchLabels"],
        manifest(found, "NetworkPolicy")["spec"]["podSelector"]["matchLabels"],
        manifest(found, "PodDisruptionBudget")["spec"]["selector"]["matchLabels"],
    ]
    assert selectors == [pod["metadata"]["labels"]] * 4


def test_every_grace_period_outlasts_the_drain(pod):
    needed = drain("config/twogate.yaml") + 10
    assert pod["spec"]["containers"][0]["readinessProbe"]["timeoutSeconds"] >= 3
    pause = pod["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["spec"]["terminationGracePeriodSeconds"] >= pause + needed
    gateway = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["gateway"]
    assert int(gateway["stop_grace_period"].removesuffix("s")) >= needed
    assert int(*unit("TimeoutStopSec")) >= drain("systemd/twogate.yaml") + 10
    assert list(unit("KillMode")) == ["mixed"]
