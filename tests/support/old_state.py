"""A made-up machine, on which one release makes its state and a later one goes on with it.

Trust, pins, approvals and receipts are bound to absolute paths and to a user. So bubblewrap shows
a scratch folder at /mnt, with the Python environment at /mnt/venv, to a user named `example`.

To keep a release's state (this needs bubblewrap and PostgreSQL):

    PYTHONPATH=tests python -m support.old_state ITS_VENV tests/cases/state/vN.tar.gz

An archive that is committed is never made again.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from support import postgres

AGENTS = ("claude", "codex", "gemini", "cursor")
SERVER = """\
import json, sys
tool = {"name": "look", "description": open("about.txt").read(), "inputSchema": {"type": "object"}}
info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
results = {"initialize": {"protocolVersion": "2025-06-18", **info}, "tools/list": {"tools": [tool]}}
for message in map(json.loads, sys.stdin):
    result = results.get(message["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""
WORK = {
    "work/twogate.yaml": """\
policy: {packs: [], default: ask}
profile: none
builtin_tools: [write_file]
mcpServers:
  notes: {command: /mnt/venv/bin/python, args: [server.py], profile: none}
""",
    "work/twogate.local.yaml": "approvals: {expires: 36500d}\n",
    "work/server.py": SERVER,
    "work/about.txt": "Looks at a note.",
}
BEFORE_INIT = {
    "hooked/server.py": SERVER,
    "hooked/about.txt": "Looks at a note.",
    "hooked/.mcp.json": '{"mcpServers": {"notes": {"command": "python", "args": ["server.py"]}}}',
    "hooked/.gemini/settings.json": '{\n  // mine\n  "ui": {"theme": "Dracula"}\n}\n',
    "home/.claude/settings.json": '{"permissions": {"allow": ["Bash(npm test:*)"]}}\n',
    "home/.codex/config.toml": '[projects."/mnt/hooked"]\ntrust_level = "trusted"  # since May\n',
}


class Machine:
    def __init__(self, folder, venv=sys.prefix):
        self.folder, self._venv, self._database = folder, venv, ""
        self.write(
            {"passwd": "example:x:1000:1000::/mnt/home:/bin/sh\n", "group": "example:x:1000:\n"}
        )
        (folder / "venv").mkdir(exist_ok=True)

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def argv(self, project, *words):
        env = {
            "PATH": "/mnt/venv/bin:/usr/bin:/bin",
            "HOME": "/mnt/home",
            "LANG": "C.UTF-8",
            "TWOGATE_STATE_DIR": "/mnt/state",
            "TWOGATE_DATABASE": self._database,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        return [
            *("bwrap", "--dev-bind", "/", "/", "--bind", self.folder, "/mnt"),
            *("--ro-bind", self._venv, "/mnt/venv", "--chdir", f"/mnt/{project}"),
            *("--ro-bind", self.folder / "passwd", "/etc/passwd"),
            *("--ro-bind", self.folder / "group", "/etc/group"),
            *("--unshare-user", "--uid", "1000", "--gid", "1000"),
            *("--unshare-uts", "--hostname", "example"),
            # So that a hook's daemon ends with its command.
            *("--unshare-pid", "--proc", "/proc", "--die-with-parent"),
            *("env", "-i", *(f"{name}={value}" for name, value in env.items()), *words),
        ]

    def run(self, project, *words, stdin="", check=True):
        done = subprocess.run(
            self.argv(project, *words), input=stdin, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout

    def twogate(self, project, *words, **options):
        return self.run(project, "python", "-m", "twogate", *words, **options)

    def listing(self, project, *words, **options):
        lines = self.twogate(project, *words, "--json", **options).splitlines()
        return [json.loads(line) for line in lines]

    def write_calls(self, *paths):
        """The results of asking for each of these files to be written, in one session."""
        calls = ({"name": "write_file", "arguments": {"path": p, "content": "x"}} for p in paths)
        stdin = "".join(f"{json.dumps(call)}\n" for call in calls)
        lines = self.twogate("work", "call", "--session", "release", stdin=stdin, check=False)
        return [json.loads(line) for line in lines.splitlines()]

    def use_database(self, url):
        with open(self.folder / "work/twogate.yaml", "a") as config:
            config.write("state: {database: '${TWOGATE_DATABASE}'}\n")
        self._database = url


def _make_state(machine):
    machine.write(WORK | BEFORE_INIT)
    for project in ("work", "hooked"):
        machine.run(project, "git", "init", "-q", "--template=")
    machine.run("work", "git", "add", "twogate.local.yaml")  # so that its content must be trusted
    machine.twogate("work", "trust")
    machine.twogate("work", "tools", "list")
    results = machine.write_calls("pending", "approved", "denied")
    approvals = [result["permission"]["approval_id"] for result in results]
    machine.twogate("work", "approvals", "approve", approvals[1])
    machine.twogate("work", "approvals", "deny", approvals[2])
    tokens = {
        name: machine.twogate("work", "token", "create", name, "--role", "agent").strip()
        for name in ("valid", "revoked")
    }
    machine.twogate("work", "token", "revoke", "revoked")
    for agent in AGENTS:
        machine.twogate("hooked", "init", agent, "--yes")
    machine.write({"made.json": json.dumps({"pending": approvals[0], "tokens": tokens})})


def _dump_from_postgres(machine):
    """The same state, as a backup of the database that it was moved into."""
    server = postgres.Server()
    try:
        machine.use_database(server.url())
        machine.twogate("work", "state", "move")
        return server.dump()
    finally:
        server.close()


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(venv, target):
    with tempfile.TemporaryDirectory() as scratch:
        first, second = Path(scratch, "first"), Path(scratch, "second")
        _make_state(Machine(first, venv))
        shutil.copytree(first, second)
        (first / "postgres.sql").write_text(_dump_from_postgres(Machine(second, venv)))
        for file in filter(Path.is_file, first.rglob("*")):
            for private in (scratch, venv.parent, Path.home()):
                assert str(private).encode() not in file.read_bytes(), f"{file} holds {private}"
        with tarfile.open(target, "w:gz") as archive:
            archive.add(first, ".", filter=_anonymous)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
