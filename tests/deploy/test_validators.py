"""Each file passes its validator, and each validator fails a broken one."""

import shutil
import sys
from zipfile import ZipFile

import pytest
from hatchling.builders.wheel import WheelBuilder

from support.deployments import DEPLOY, SECRETS, compose_config, dockerfile, said, tool
from support.harness import ROOT


def changed(text, old, new):
    assert old in text
    return text.replace(old, new)


def test_compose_takes_the_file_and_refuses_a_misspelt_key(tmp_path):
    assert compose_config().stderr == ""
    broken = tmp_path / "compose.yaml"
    broken.write_text(changed((DEPLOY / "compose.yaml").read_text(), "pids_limit", "pid_limit"))
    done = compose_config(broken)
    assert done.returncode != 0
    assert "pid_limit" in done.stderr


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(name):
    done = compose_config(secrets=SECRETS | {name: ""})
    assert done.returncode != 0
    assert name in done.stderr


@pytest.mark.parametrize("version", ["1.33", "1.37"])
def test_the_manifests_fit_kubernetes_and_a_misspelt_key_does_not(tmp_path, version):
    file, built = tmp_path / "all.yaml", said(tool("kustomize", "build", DEPLOY))

    def validate(text):
        file.write_text(text)
        return tool("kubernetes-validate", "--strict", "--kubernetes-version", version, file)

    # It only warns of a kind that it has no schema for.
    assert said(validate(built)).count("passed") == built.count("\n---\n") + 1
    done = validate(changed(built, "procMount:", "procMounts:"))
    assert done.returncode != 0
    assert "procMounts" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("old", "new"),
    [("", ""), ("ProtectHome=", "ProtectHomes="), ("@mount ptrace", "@mount ptraces")],
)
def test_systemd_takes_the_unit_and_no_misspelling(tmp_path, old, new):
    text = changed((DEPLOY / "systemd/twogate.service").read_text(), old, new)
    file = tmp_path / "twogate.service"
    file.write_text(changed(text, "/opt/twogate/bin/twogate", sys.executable))
    done = tool("systemd-analyze", "verify", file)
    # It only warns of a line that it ignores.
    complaints = [line for line in done.stderr.splitlines() if "twogate" in line]
    assert done.returncode == 0
    assert bool(complaints) == bool(old), complaints


def test_the_image_gets_all_that_the_wheel_holds(tmp_path):
    admitted = (ROOT / ".dockerignore").read_text().split("\n")
    source = tmp_path / "source"
    source.mkdir()
    for line in dockerfile("COPY"):
        *names, target = line.split()
        for name in () if line.startswith("--from") else names:
            assert f"!{name}" in admitted
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, source / target)
            else:
                shutil.copy(ROOT / name, source / target)

    def wheel(folder):
        (built,) = WheelBuilder(str(folder)).build(directory=str(tmp_path), versions=["standard"])
        with ZipFile(built) as archive:
            return set(archive.namelist())

    assert wheel(source) == wheel(ROOT) > {"twogate/pipeline/gateway.py"}
