"""The Compose project and a Kubernetes pod as plain processes, which share one database.

Commands, variables, mounts and files are those of deploy/. Only addresses are changed.
"""

import contextlib
import json
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import psycopg
import pytest

from support.deployments import (
    SECRETS,
    Confined,
    compose,
    container_filter,
    dockerfile,
    manifest,
    manifests,
    said,
)
from support.harness import ALLOW_ALL, blocks, eventually, needs, output
from support.postgres import programs, run

pytestmark = needs("bwrap", "opa", "tini")

ENTRYPOINT, COMMAND = (json.loads(*dockerfile(name)) for name in ("ENTRYPOINT", "CMD"))
IMAGE_ENV = dict(pair.split("=") for pair in dockerfile("ENV")[-1].split() if "PATH" not in pair)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def ask(port, path, token=None, method="GET", **options):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    with httpx2.Client(trust_env=False, timeout=60, verify=False, headers=headers) as client:
        return client.request(method, f"http://127.0.0.1:{port}{path}", **options)


def wait_until_up(process, port, path):
    def answers():
        assert process.poll() is None
        with contextlib.suppress(httpx2.TransportError):
            return ask(port, path).status_code == 200

    eventually(answers, 60)


def project(folder, files):
    """Lay files out as the kubelet does a ConfigMap or a Secret."""
    (folder / "..version").mkdir(parents=True)
    (folder / "..data").symlink_to("..version")
    for name, text in files.items():
        (folder / "..version" / name).write_text(text)
        (folder / "..version" / name).chmod(0o440)
        (folder / name).symlink_to(f"..data/{name}")


class Replica:
    """A gateway and its OPA, with loopback ports in place of their addresses."""

    def __init__(self, folder, stack, database_port):
        self.folder, self.stack = folder, stack
        self.ports = {usual: free_port() for usual in (8181, 8282, 8765, 9464)}
        self.ports[5432] = database_port

    def local(self, text):
        text = re.sub(r"0\.0\.0\.0|(?<=//)opa(?=:)|(?<=@)postgres(?=:)", "127.0.0.1", text)
        return re.sub(r"\b\d{4}\b", lambda n: str(self.ports.get(int(n[0]), n[0])), text)

    def container(self, env, mounts):
        env = {name: self.local(value) for name, value in (IMAGE_ENV | env).items()}
        return Confined(container_filter(), mounts, env, dockerfile("WORKDIR")[-1])

    def start_opa(self, arguments, env, mounts):
        ((source, target, _),) = mounts
        argv = [self.local(word).replace(target, str(source)) for word in arguments]
        process = self.stack.enter_context(subprocess.Popen([shutil.which("opa"), *argv], env=env))
        self.stack.callback(process.kill)
        wait_until_up(process, self.ports[8181], "/health")

    def start_gateway(self, container):
        self.gateway = container
        self.workspace = next(
            Path(s) for s, target, _ in container.mounts if target == "/workspace"
        )
        serving = container.serving(*ENTRYPOINT, *map(self.local, COMMAND))
        self.process, self.stop = self.stack.enter_context(serving)
        wait_until_up(self.process, self.ports[8765], "/readyz")

    def twogate(self, *arguments):
        return said(self.gateway.run("twogate", *arguments))

    def sh(self, token, command):
        call = {"name": "run_shell_command", "arguments": {"command": command}}
        return ask(self.ports[8765], "/v1/calls", token, "POST", json=call).json()

    def files(self, texts):
        """The folder of policies gains a rule, as a user's would."""
        rule = {"all.rego": ALLOW_ALL} if "team.rego" in texts else {}
        return {name: self.local(text) for name, text in texts.items()} | rule


class Project(Replica):
    def up(self, superuser):
        services = compose()["services"]
        init, opa, gateway = (services[name] for name in ("init", "opa", "gateway"))
        self._make_roles(services["postgres"], superuser)
        self.init = self.container(init["environment"], self._mounts(init))
        for _ in range(2):  # it runs at every `up`
            said(self.init.run(*ENTRYPOINT, *init["command"]))
        self.start_opa(opa["command"], opa["environment"], self._mounts(opa))
        self.start_gateway(self.container(gateway["environment"], self._mounts(gateway)))

    def _make_roles(self, service, superuser):
        (scripts,) = (each["source"] for each in service["volumes"] if each["type"] == "bind")
        for script in Path(scripts).iterdir():
            argv = [programs() / "psql", "--no-psqlrc", "--file", script, superuser]
            said(subprocess.run(argv, env=service["environment"], capture_output=True, text=True))

    def _mounts(self, service):
        mounts = []
        for volume in service["volumes"]:
            source = Path(volume["source"])
            folder = self.folder / source.name
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if volume["type"] == "bind":
                texts = {file.name: file.read_text() for file in source.iterdir()}
                for name, text in self.files(texts).items():
                    (folder / name).write_text(text)
            mounts.append((folder, volume["target"], volume.get("read_only", False)))
        return mounts


class Pod(Replica):
    def up(self, secrets):
        found = manifests()
        spec = manifest(found, "Deployment")["spec"]["template"]["spec"]
        maps = {each["metadata"]["name"]: each["data"] for each in found if "data" in each}
        for volume in spec["volumes"]:
            folder = self.folder / volume["name"]
            if "configMap" in volume:
                project(folder, self.files(maps[volume["configMap"]["name"]]))
            elif "secret" in volume:
                project(folder, secrets[volume["secret"]["secretName"]])
            else:
                folder.mkdir(parents=True)
        (opa,), (gateway,) = spec["initContainers"], spec["containers"]
        self.start_opa(opa["args"], *self._given(opa, secrets))
        self.start_gateway(self.container(*self._given(gateway, secrets)))
        self.probes = [*self._probes(opa), *self._probes(gateway)]

    def _probes(self, container):
        named = {each["name"]: each["containerPort"] for each in container.get("ports", ())}
        for kind in ("startup", "readiness", "liveness"):
            get = container[f"{kind}Probe"]["httpGet"]
            yield self.ports[named.get(get["port"], get["port"])], get["path"]

    def _given(self, container, secrets):
        env = {}
        for each in container["env"]:
            named = each.get("valueFrom", {}).get("secretKeyRef")
            env[each["name"]] = secrets[named["name"]][named["key"]] if named else each["value"]
        mounts = [
            (self.folder / each["name"], each["mountPath"], each.get("readOnly", False))
            for each in container["volumeMounts"]
        ]
        return env, mounts


@pytest.fixture
def replicas(tmp_path, postgres):
    with contextlib.ExitStack() as stack:
        first = Project(tmp_path / "compose", stack, postgres.server.port)
        first.up(postgres.url)
        keys = {file.name: file.read_text() for file in (first.folder / "keys").glob("*.key")}
        database = compose()["services"]["gateway"]["environment"]["TWOGATE_DATABASE"]
        second = Pod(tmp_path / "pod", stack, postgres.server.port)
        given = {"database": database, "opa-token": SECRETS["OPA_TOKEN"]}
        second.up({"twogate": given, "twogate-keys": keys})
        yield first, second


def check_sandbox(replica, token):
    assert replica.sh(token, "echo made > made.txt")["status"] == "ok"
    assert (replica.workspace / "made.txt").read_text() == "made\n"
    result = replica.sh(token, "echo x > /var/lib/twogate/out")
    assert blocks(result) == [("fs_write", "/var/lib/twogate/out", "write")]
    assert not (replica.folder / "state/out").exists()
    # Through a script, so that it is the sandbox that refuses, and not the policy.
    (replica.workspace / "look.sh").write_text("env; cat /var/lib/twogate-keys/signing.key")
    result = replica.sh(token, "sh look.sh")
    assert result["status"] == "sandbox_denied"
    assert "HOME=" in output(result)
    assert "TWOGATE_DATABASE" not in output(result)
    assert "OPA_TOKEN" not in output(result)


def check_opa(replica):
    port, path = replica.ports[8181], "/v1/policies"
    for token in (None, "wrong"):
        assert ask(port, f"{path}/mine", token, "PUT", content="package mine").status_code == 401
    assert "commands run only in" in ask(port, path, SECRETS["OPA_TOKEN"]).text


def check_drain(replica, token):
    with ThreadPoolExecutor() as pool:
        script = "touch started; until [ -e go ]; do sleep 0.02; done; echo finished"
        call = pool.submit(replica.sh, token, script)
        eventually((replica.workspace / "started").exists)
        replica.stop()

        def is_stopping():
            with contextlib.suppress(httpx2.TransportError):
                return ask(replica.ports[8765], "/readyz").status_code == 503
            return True

        eventually(is_stopping)
        (replica.workspace / "go").touch()
        assert output(call.result()) == "finished\n"
    assert replica.process.wait(60) == 0


def test_the_deployments_serve_confine_drain_and_keep_one_log(replicas):
    first, second = replicas
    token = first.twogate("token", "create", "bot", "--role", "agent").strip()
    assert [ask(*probe).status_code for probe in second.probes] == [200] * 6
    for replica in replicas:
        check_sandbox(replica, token)
        check_opa(replica)
        assert "twogate_" in ask(replica.ports[9464], "/metrics").text
    second.twogate("doctor")
    for statement in (
        "DELETE FROM twogate.records",
        "TRUNCATE twogate.records",
        "CREATE SCHEMA mine",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            run(first.gateway.env["TWOGATE_DATABASE"], statement)
    check_drain(first, token)
    second.twogate("audit", "verify")
    calls = map(json.loads, second.twogate("audit", "list", "--json").splitlines())
    assert sorted(call["status"] for call in calls) == ["ok"] * 3 + ["sandbox_denied"] * 4
    said(first.init.run(*ENTRYPOINT, "audit", "rotate-key"))
    first.twogate("token", "revoke", "bot")
    first.twogate("audit", "verify")
