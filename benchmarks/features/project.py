"""A scratch project of one size, set up by one checkout's `twogate`."""

import asyncio
import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from peering import echo_server, processes
from peering.clients import BenchmarkError, Json
from peering.rig import Rig

from .inputs import Inputs, Size

RULES = """package twogate.benchmark

allow contains "It only echoes." if input.tool.server == "echo"

ask contains "A release." if endswith(input.action.path, ".release")

"""


class Project:
    def __init__(self, checkout: Path, size: Size, seed: int, scratch: Path) -> None:
        self.size, self.inputs = size, Inputs(seed)
        self.python, self.program = checkout / ".venv/bin/python", checkout / ".venv/bin/twogate"
        self._rig = rig = Rig(f"{checkout.name}, {size.name}", scratch)
        self.name, self.folder, self.workspace = rig.name, rig.folder, rig.workspace
        self.env = rig.env | {"TWOGATE_STATE_DIR": str(self.folder / "state")}
        self.text = self.inputs.text(size.text)

    async def set_up(self, **config: object) -> None:
        inputs, size = self.inputs, self.size
        for number in range(size.files):
            self.write(f"src/{number // 50}/{inputs.word()}.py", inputs.text(600))
        self.write("notes.txt", self.text)
        self.write(".gitignore", "copy\n")
        rules = "\n".join(inputs.rule() for _ in range(size.rules))
        self.write("policies/rules.rego", RULES + rules)
        tools = [inputs.tool(number) for number in range(size.tools - 1)]
        self.write("tools.json", json.dumps([*tools, echo_server.TOOL]))
        command, *arguments = self._rig.echo
        server = {"command": command, "args": [*arguments, str(self.workspace / "tools.json")]}
        config |= {
            "policy": {"packs": ["autonomous"], "paths": ["policies"]},
            "mcpServers": {"echo": server | {"shared": True}},
            "approvals": {"wait": "0s"},
            "builtin_tools": ["read_file", "write_file", "run_shell_command"],
        }
        self.write("twogate.yaml", json.dumps(config, indent=2))
        await self.shell(
            "git config --global user.name Pat; git config --global user.email pat@example.test;"
            "git init -qb main; git add -A; git commit -qm First"
        )
        await self.twogate("trust", "--yes")

    async def fill_log(self) -> None:
        def call(number: int) -> Json:
            write = {"path": f"{number}.release", "content": self.inputs.text(200)}
            read = {"path": ".gitignore"}
            name, arguments = ("read_file", read) if number % 10 < 9 else ("write_file", write)
            return {"name": name, "arguments": arguments, "session_id": f"s{number // 50}"}

        lines = "".join(f"{json.dumps(call(number))}\n" for number in range(self.size.calls))
        await self.twogate("call", stdin=lines, says="approval_pending")

    def write(self, name: str, text: str) -> None:
        (file := self.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    async def run(self, *command: str | Path, stdin: str = "", says: str = "") -> str:
        """Run a program to its end. It must succeed, and print `says`."""
        done = await asyncio.to_thread(
            subprocess.run,
            command,
            cwd=self.workspace,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
        )
        if done.returncode or says not in done.stdout:
            raise BenchmarkError(f"{self.name}: {command}: {done.stdout[:900]}{done.stderr[-900:]}")
        return done.stdout.strip()

    async def twogate(self, *words: str, stdin: str = "", says: str = "") -> str:
        return await self.run(self.program, *words, stdin=stdin, says=says)

    async def shell(self, script: str, stdin: str = "") -> str:
        return await self.run("bash", "-ec", script, stdin=stdin)

    async def stop_background_gateway(self) -> bool:
        """End the gateway that this project's hooks have started. Return whether there was one."""
        found = False
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(*processes.GONE):
                line = file.read_bytes()
                if b"\0--serve\0" in line and bytes(self.workspace) in line:
                    found = True
                    os.kill(int(file.parent.name), signal.SIGTERM)
                    while file.read_bytes():
                        await asyncio.sleep(0.02)
        return found
