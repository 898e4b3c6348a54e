"""Reads deploy/ with the tools that users would, and imitates the confinement that it asks for."""

import contextlib
import ctypes
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support import quick
from support.harness import ROOT

DEPLOY = ROOT / "deploy"
SECRETS = {
    name: f"scratch-{name.lower()}-7c41e09b"
    for name in ("POSTGRES_PASSWORD", "OWNER_PASSWORD", "GATEWAY_PASSWORD", "OPA_TOKEN")
}
_PATH = os.pathsep.join((os.path.dirname(sys.executable), "/usr/bin", "/bin"))


def tool(name, *arguments, **options):
    quick.leave_out("deployment tools")
    folders = [str(ROOT / ".tools" / each / "bin") for each in ("deploy", "kubernetes")]
    program = shutil.which(name, path=os.pathsep.join((*folders, os.environ["PATH"])))
    argv = [program or pytest.skip(f"not installed: {name}"), *arguments]
    return subprocess.run(argv, capture_output=True, text=True, **options)


def said(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compose_config(file=DEPLOY / "compose.yaml", secrets=SECRETS):
    arguments = ("--file", file, "--env-file", os.devnull, "config", "--format", "json")
    return tool("docker-compose", *arguments, env=secrets)


def compose():
    return json.loads(said(compose_config()))


def manifests():
    return list(yaml.safe_load_all(said(tool("kustomize", "build", DEPLOY))))


def manifest(found, kind):
    (one,) = (each for each in found if each["kind"] == kind)
    return one


def dockerfile(instruction):
    """The arguments of each such instruction."""
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(rf"^{instruction} (.*)", text, re.MULTILINE)


def unit(key):
    """The words of every line that sets `key`."""
    text = (DEPLOY / "systemd/twogate.service").read_text()
    return " ".join(re.findall(rf"^{key}=(.*)", text, re.MULTILINE)).split()


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("op", ctypes.c_int),
        ("value", ctypes.c_uint64),
        ("unused", ctypes.c_uint64),
    )


def compile_filter(profile):
    """Compiled by libseccomp, as a container runtime does it. Gives a descriptor."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    actions = {"SCMP_ACT_ALLOW": 0x7FFF0000, "SCMP_ACT_ERRNO": 0x50000 | profile["defaultErrnoRet"]}
    operators = {"SCMP_CMP_EQ": 4}
    context = ctypes.c_void_p(library.seccomp_init(actions[profile["defaultAction"]]))
    for rule in profile["syscalls"]:
        tests = [(a["index"], operators[a["op"]], a["value"]) for a in rule.get("args", ())]
        array = (_Comparison * len(tests))(*tests)
        for name in rule["names"]:
            # A runtime skips the names that its libseccomp does not know.
            if (number := library.seccomp_syscall_resolve_name(name.encode())) >= 0:
                action = actions[rule["action"]]
                assert not library.seccomp_rule_add_array(
                    context, action, number, len(tests), array
                )
    descriptor = os.memfd_create("filter")
    assert not library.seccomp_export_bpf(context, descriptor)
    library.seccomp_release(context)
    os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor


def container_filter():
    return json.loads((DEPLOY / "seccomp.json").read_text())


class Confined:
    """Runs programs with a read-only root, no capability, no new privileges and a filter."""

    def __init__(self, profile, mounts, env, cwd):
        """`mounts` holds a source, a target and whether it is read-only."""
        self.profile, self.mounts, self.cwd = profile, mounts, cwd
        self.env = {"PATH": _PATH, "HOME": "/home/twogate", "TINI_SUBREAPER": "1", **env}

    def _options(self):
        yield from ("--unshare-user", "--uid", "10001", "--gid", "10001", "--cap-drop", "ALL")
        yield from ("--die-with-parent", "--bind", "/proc", "/proc", "--dev", "/dev")
        yield from ("--tmpfs", "/tmp", "--dir", self.env["HOME"], "--chdir", self.cwd)
        system = [Path(top) for top in ("/usr", "/bin", "/sbin", "/lib", "/lib64")]
        for path in system:
            if path.is_symlink():
                yield from ("--symlink", os.readlink(path), path)
            else:
                yield from ("--ro-bind-try", path, path)
        settings = ("alternatives", "hosts", "ld.so.cache", "resolv.conf", "ssl/certs")
        for name in settings:
            yield from ("--ro-bind-try", f"/etc/{name}", f"/etc/{name}")
        for source, target, read_only in self.mounts:
            yield from ("--ro-bind" if read_only else "--bind", source, target)
        for path in (ROOT, sys.base_prefix, sys.prefix):  # last, as they may lie in a mount
            yield from ("--ro-bind", path, path)
        yield from ("--dir", self.cwd, "--remount-ro", "/")

    @contextlib.contextmanager
    def _started(self, argv, **options):
        """Gives bubblewrap's process, and the id of the program in it."""
        program, (reader, writer) = compile_filter(self.profile), os.pipe()
        own = ("--seccomp", str(program), "--info-fd", str(writer))
        with subprocess.Popen(
            ["bwrap", *self._options(), *own, "--", *argv],
            env=self.env,
            pass_fds=(program, writer),
            text=True,
            **options,
        ) as process:
            os.close(program)
            os.close(writer)
            try:
                with open(reader) as info:
                    yield process, json.load(info)["child-pid"]
            finally:
                process.kill()

    def run(self, *argv, stdin=""):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self._started(argv, **pipes) as (process, _):
            out, errors = process.communicate(stdin)
        return subprocess.CompletedProcess(argv, process.returncode, out, errors)

    @contextlib.contextmanager
    def serving(self, *argv):
        """Gives the process, and a function that sends the stop signal as a runtime does."""
        with self._started(argv) as (process, pid):

            def stop():
                if process.poll() is None:
                    os.kill(pid, signal.SIGTERM)

            try:
                yield process, stop
            finally:
                stop()
                process.wait(60)
