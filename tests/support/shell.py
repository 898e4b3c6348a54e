"""A small project in a scratch home, on which commands are judged. None is ever run."""

import contextlib
import json

from support.harness import ROOT
from twogate.actions.files import Paths
from twogate.actions.shell.command import command_actions
from twogate.config.settings import PolicySettings, Settings
from twogate.isolation.secrets import Secrets
from twogate.model import Caller, Principal, ToolCall
from twogate.pipeline.gateway import Gateway

REAL_COMMANDS = ROOT.parent / "shared/public-data/agent_commands.jsonl"
FILES = (
    *("README.md", ".env", ".env.example", "src/app.py", "src/util.py", "docs/setup.md"),
    *("data/a.txt", "data/b.txt", "certs/server.pem", "../.ssh/config", "../other/x"),
)


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


CASES = [
    case for path in sorted((ROOT / "tests/cases").glob("shell*.jsonl")) for case in lines(path)
]


class Project:
    def __init__(self, folder, monkeypatch):
        self.home = folder.resolve() / "dev"
        self.ws, self._state = self.home / "project", folder / "state"
        monkeypatch.setenv("HOME", str(self.home))
        self.ws.mkdir(parents=True)
        for name in FILES:
            (self.ws / name).parent.mkdir(exist_ok=True)
            (self.ws / name).touch()
        (self.ws / "link-to-env").symlink_to(".env")
        (self.ws / "data/link-out").symlink_to("../../other")
        self.paths = Paths(str(self.ws), Secrets(Settings(self.ws, self._state)))

    def actions(self, command, kind=None):
        found = command_actions(command, self.paths, str(self.ws))
        return [action.to_json() for action in found if kind in (None, action.kind)]

    @contextlib.asynccontextmanager
    async def judge(self, *packs, paths=(), **settings):
        policy = PolicySettings(packs=packs, paths=paths)
        async with Gateway.open(Settings(self.ws, self._state, policy=policy, **settings)) as gate:

            async def judge(command=None, tool="run_shell_command", **arguments):
                if command is not None:
                    arguments["command"] = command.replace("/home/dev", str(self.home))
                call = ToolCall(Caller(Principal("dev"), "s"), "c", tool, arguments)
                return (await gate.check(call)).verdict

            yield judge


def meets(decision, expected):
    if expected.startswith("not_"):
        return decision != expected.removeprefix("not_")
    return decision == expected
