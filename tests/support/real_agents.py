"""The coding agents, run for real in a `Site` against a scripted model.

Each agent chooses its default model, since the tools that it offers depend on the model.
Only the copies that `.ci/run` installs are used, with a scratch home and a dummy key. Each run has
namespaces of its own, so it reaches nothing but loopback, and all its processes end with it.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import quick, scripted_model
from support.harness import ROOT
from support.scripted_model import URL

INSTALLED = ROOT / ".tools/npm/node_modules/.bin"
_NEEDED = ("bwrap", "ip", "node", "setpriv", "unshare")
END_TURN = None
APPROVE = r"twogate approvals approve $(twogate approvals list --json | grep -o 'apr_\w*' | uniq)"


def call(name, tool, /, **arguments):
    """A step of the model. What it is told comes back under `name`."""
    return {"id": name, "tool": tool, "input": arguments}


def user(name, script):
    """What the user does in another terminal, before the model's next call."""
    return {"id": name, "script": script}


def merge_json(path, settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    before = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(before | settings))


class Agent:
    name = ""
    installed = INSTALLED

    def __init__(self, site):
        quick.leave_out("an agent")
        self.site, self.program = site, self.installed / self.name
        if not self.program.exists():
            pytest.skip(f"not installed: {self.program.relative_to(ROOT)}")
        if missing := [name for name in _NEEDED if not shutil.which(name)]:
            pytest.skip(f"not installed: {', '.join(missing)}")
        self.folder = site.home / f".{self.name}"
        self.folder.mkdir()
        self.env = {}
        self.prepare()

    def run(self, *steps, flags=(), before=":", cwd=None, within=None):
        """What the model was told of each call, and what each of the user's scripts printed.

        `before` is a script that the user runs first, in the agent's namespaces. `within` is a
        command that enters existing ones instead. Afterwards, `offered` has each tool's schema, and
        `last_request` all that the model was last sent.
        """
        folder = Path(tempfile.mkdtemp(prefix="run", dir=self.site.folder))
        # Claude Code would share /tmp with other runs, and Codex distrusts a home in there.
        scratch = dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR"), str(folder))
        job = {
            "argv": [str(self.program), *self.arguments(), *flags],
            "agent_env": self.site.env | scratch | self.env,
            "user_env": self.site.env,
            "before": before,
            "steps": steps,
        }
        (folder / "job.json").write_text(json.dumps(job, default=str))
        argv = [*(within or namespaces()), sys.executable, scripted_model.__file__]
        argv.append(folder / "job.json")
        cwd = cwd or self.site.ws
        done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, timeout=150)
        assert done.returncode == 0, done.stdout + done.stderr
        print(done.stdout, done.stderr)
        told, self.offered, self.last_request = json.loads((folder / "seen.json").read_text())
        return told


def namespaces():
    unshare = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    loopback = ["sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]
    if os.geteuid() == 0:
        return [*unshare, *loopback]
    # Raising loopback takes a capability, and bubblewrap will not start with one.
    ordinary = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
    return [*unshare, "--map-current-user", "--keep-caps", *loopback, *ordinary]


class Claude(Agent):
    name = "claude"

    def prepare(self):
        self.env |= {
            "ANTHROPIC_BASE_URL": URL,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def arguments(self):
        return ["-p", "go", "--permission-mode", "manual"]

    def add_server(self, server, command):
        self._add(server, {"command": command[0], "args": command[1:]})

    def add_url(self, server, url, headers):
        self._add(server, {"type": "http", "url": url, "headers": headers})

    def _add(self, server, entry):
        merge_json(self.site.home / ".claude.json", {"mcpServers": {server: entry}})
        merge_json(self.folder / "settings.json", {"permissions": {"allow": [f"mcp__{server}"]}})

    def mcp(self, name, server, tool, **arguments):
        return call(name, f"mcp__{server}__{tool}", **arguments)

    def shell(self, name, command, **more):
        return call(name, "Bash", command=command, **more)

    def read(self, name, path):
        return call(name, "Read", file_path=self.site.ws / path)

    def write(self, name, path, content):
        return call(name, "Write", file_path=self.site.ws / path, content=content)


class Codex(Agent):
    name = "codex"
    sandbox = "danger-full-access"

    def prepare(self):
        self.env["SCRIPTED_KEY"] = "dummy"
        (self.folder / "config.toml").write_text(
            'model_provider = "scripted"\n\n'
            f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{URL}/v1"\n'
            'env_key = "SCRIPTED_KEY"\nwire_api = "responses"\n\n'
            # The whole site is in /tmp, where a user's home and Twogate's state are not.
            "[sandbox_workspace_write]\nexclude_slash_tmp = true\n"
        )

    def arguments(self):
        sandbox = ["--sandbox", self.sandbox] if self.sandbox else []
        return ["exec", "--skip-git-repo-check", *sandbox, "go"]

    def add_server(self, server, command):
        program = f"command = {json.dumps(command[0])}\nargs = {json.dumps(command[1:])}"
        self._add(server, f"{program}\nenv_vars = ['TWOGATE_STATE_DIR']")

    def add_url(self, server, url, headers):
        pairs = ", ".join(f'{name} = "{value}"' for name, value in headers.items())
        self._add(server, f'url = "{url}"\nhttp_headers = {{{pairs}}}')

    def _add(self, server, entry):
        with (self.folder / "config.toml").open("a") as config:
            config.write(
                f"\n[mcp_servers.{server}]\n{entry}\n"
                'required = true\ndefault_tools_approval_mode = "approve"\n'
                "startup_timeout_sec = 60\n"
            )

    def script(self, name, source):
        """The model calls most tools from JavaScript. Hooks get an id of Codex's for each."""
        source = f'// @exec: {{"yield_time_ms": 120000}}\n{source}'
        return {"id": name, "tool": "exec", "namespace": "functions", "input": source}

    def nested(self, name, tool, arguments, show="text(result)"):
        given = json.dumps(arguments, default=str)
        return self.script(name, f"const result = await tools.{tool}({given}); {show}")

    def mcp(self, name, server, tool, **arguments):
        show = "for (const block of result.content) text(block.text)"
        return self.nested(name, f"mcp__{server}__{tool}".replace("-", "_"), arguments, show)

    def shell(self, name, command, **more):
        arguments = {"cmd": command, "yield_time_ms": 30_000, **more}
        show = "text(`Exit code: ${result.exit_code}\\n${result.output}`)"
        return self.nested(name, "exec_command", arguments, show)

    def read(self, name, path):
        return self.shell(name, f"cat {path}")

    def patch(self, name, body):
        return self.nested(name, "apply_patch", f"*** Begin Patch\n{body}*** End Patch\n")

    def write(self, name, path, content):
        lines = "".join(f"+{line}\n" for line in content.splitlines())
        return self.patch(name, f"*** Add File: {path}\n{lines}")


class Gemini(Agent):
    name = "gemini"

    def prepare(self):
        self.env |= {
            "GOOGLE_GEMINI_BASE_URL": URL,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
        }
        merge_json(self.folder / "settings.json", settings)

    def arguments(self):
        # Headless, it has a shell in no other mode.
        return ["--approval-mode", "yolo", "--prompt", "go"]

    def add_server(self, server, command):
        entry = {"command": command[0], "args": command[1:]}
        merge_json(self.folder / "settings.json", {"mcpServers": {server: entry}})

    def add_url(self, server, url, headers):
        entry = {"httpUrl": url, "headers": headers}
        merge_json(self.folder / "settings.json", {"mcpServers": {server: entry}})

    def mcp(self, name, server, tool, **arguments):
        return call(name, f"mcp_{server}_{tool}", **arguments)

    def shell(self, name, command, **more):
        return call(name, "run_shell_command", command=command, **more)

    def read(self, name, path):
        return call(name, "read_file", file_path=path)

    def write(self, name, path, content):
        return call(name, "write_file", file_path=path, content=content)


class Dsh(Agent):
    """DeepSeek Harness. It has no check for updates, and needs a newer Node than the others."""

    name = "dsh"
    installed = ROOT / ".tools/dsh/node_modules/.bin"

    def prepare(self):
        self.env |= {
            "DEEPSEEK_BASE_URL": URL,
            "DEEPSEEK_API_KEY": "dummy",
            "DSH_TELEMETRY_DISABLED": "1",
            "PATH": f"{ROOT}/.tools/conformance/node_modules/.bin:{self.site.env['PATH']}",
        }
        # This version does not bring the bridge along, and looks for plugins from its profile up.
        (plugins := self.folder / "node_modules/@deepseek-ai").mkdir(parents=True)
        bridge = self.installed.parent / "@deepseek-ai/dsh-hooks-claude-code"
        (plugins / bridge.name).symlink_to(bridge)

    def arguments(self):
        return ["--profile", "headless", "go"]

    def add_to_patch(self, text):
        with (self.folder / "cordis.patch.yml").open("a") as patch:
            patch.write(text)

    def add_url(self, server, url, headers):
        config = {"serverName": server, "transport": "streamable-http", "url": url}
        row = {"id": server, "name": "@deepseek-ai/dsh-mcp-client"}
        row["config"] = config | {"headers": headers}
        self.add_to_patch(f"- insert: [{json.dumps(row)}]\n")

    def mcp(self, name, server, tool, **arguments):
        return call(name, f"mcp__{server}__{tool}", **arguments)

    def shell(self, name, command, **more):
        return call(name, "bash", command=command, description="Runs a command", **more)


AGENTS = [Claude, Codex, Gemini]
"""Those whose hooks can put a command in Twogate's sandbox."""
