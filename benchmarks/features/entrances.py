"""Each way in for a call, behind the same three methods. A call gives its result's status."""

import asyncio
import json
import re
import secrets
from pathlib import Path

import httpx2
from peering.clients import LONGEST_LINE, BenchmarkError, Json, StdioClient, shake_hands

from .project import Project

LIBRARY_LOOP = """
import json, sys, twogate
with twogate.Gateway() as gateway:
    for line in sys.stdin:
        print(json.dumps({"status": gateway.call(json.loads(line)).status}), flush=True)
"""
CLAUDE_TOOLS = {"read_file": "Read", "write_file": "Write", "run_shell_command": "Bash"}


class Entrance:
    name: str
    process: asyncio.subprocess.Process | None = None

    def __init__(self, project: Project) -> None:
        self.project = project

    async def set_up(self) -> None:
        """Do what a user does once, which is not timed."""

    async def start(self) -> None:
        raise NotImplementedError

    async def call(self, tool: str, arguments: Json) -> str:
        raise NotImplementedError

    async def stop(self) -> None:
        if process := self.process:
            self.process = None
            if process.returncode is None:
                process.terminate()
            await process.communicate()

    async def _launch(self, *command: str | Path, errors: int = asyncio.subprocess.DEVNULL) -> None:
        pipe, project = asyncio.subprocess.PIPE, self.project
        self.process = await asyncio.create_subprocess_exec(
            *command,
            cwd=project.workspace,
            env=project.env,
            stdin=pipe,
            stdout=pipe,
            stderr=errors,
            limit=LONGEST_LINE,
        )


class CommandLine(Entrance):
    name = "command line"

    async def start(self) -> None:
        await self._launch(self.project.program, "call")

    async def call(self, tool: str, arguments: Json) -> str:
        line = json.dumps({"name": tool, "arguments": arguments})
        self.process.stdin.write(f"{line}\n".encode())
        if not (reply := await self.process.stdout.readline()):
            raise BenchmarkError(f"{self.project.name}: the {self.name} gave no result")
        return json.loads(reply)["status"]


class Library(CommandLine):
    name = "library"

    async def start(self) -> None:
        await self._launch(self.project.python, "-I", "-c", LIBRARY_LOOP)


class Mcp(Entrance):
    name = "MCP"

    async def start(self) -> None:
        await self._launch(self.project.program, "mcp")
        self._client = StdioClient(self.process.stdout, self.process.stdin)
        await shake_hands(self._client)
        listed = {"nextCursor": None, "tools": []}
        tools = []
        while "nextCursor" in listed:
            cursor = listed["nextCursor"]
            listed = await self._client.request("tools/list", {"cursor": cursor} if cursor else {})
            tools += listed["tools"]
        if len(tools) < self.project.size.tools:
            raise BenchmarkError(f"{self.project.name} offers only {len(tools)} tools")

    async def call(self, tool: str, arguments: Json) -> str:
        result = await self._client.request("tools/call", {"name": tool, "arguments": arguments})
        return result["_meta"]["twogate/result"]["status"]

    async def stop(self) -> None:
        if process := self.process:
            self.process = None
            process.stdin.close()
            await process.wait()


class Http(Entrance):
    """Also the console, and an approver's way in."""

    name = "HTTP"

    async def set_up(self) -> None:
        self._tokens = {
            role: await self.project.twogate("token", "create", f"an-{role}", "--role", role)
            for role in ("agent", "approver", "auditor")
        }
        self._client = httpx2.AsyncClient(trust_env=False, timeout=120)

    async def start(self) -> None:
        program = self.project.program
        await self._launch(program, "serve", "--port", "0", errors=asyncio.subprocess.PIPE)
        while line := await self.process.stderr.readline():
            if found := re.search(r"listening on (\S+)", line.decode()):
                self._url = found[1]
                return
        raise BenchmarkError(f"{self.project.name}: `twogate serve` did not start")

    async def request(self, role: str, path: str, body: Json | None = None) -> httpx2.Response:
        headers = {"authorization": f"Bearer {self._tokens[role]}"}
        method = "GET" if body is None else "POST"
        reply = await self._client.request(method, self._url + path, json=body, headers=headers)
        return reply.raise_for_status()

    async def result(self, tool: str, arguments: Json) -> Json:
        call = {"name": tool, "arguments": arguments}
        return (await self.request("agent", "/v1/calls", call)).json()

    async def call(self, tool: str, arguments: Json) -> str:
        return (await self.result(tool, arguments))["status"]

    async def sign_in(self) -> None:
        form, headers = {"token": self._tokens["auditor"]}, {"origin": self._url}
        await self._client.post(f"{self._url}/console/sign-in", data=form, headers=headers)

    async def page(self, address: str) -> str:
        return (await self._client.get(f"{self._url}/console/{address}")).raise_for_status().text


class Hook(Entrance):
    """Acts as Claude Code does: the hook before, the tool itself, and the hook after."""

    name = "hook"
    _is_used = False

    async def set_up(self) -> None:
        await self.project.twogate("init", "claude", "--yes")
        files = (self.project.workspace / ".claude").glob("settings*.json")
        hooks = next(filter(None, (json.loads(file.read_text()).get("hooks") for file in files)))
        self._commands = {event: each[0]["hooks"][0]["command"] for event, each in hooks.items()}

    async def start(self) -> None:
        """The first hook starts the gateway."""

    async def call(self, tool: str, arguments: Json) -> str:
        given = dict(arguments)
        if "path" in given:
            given["file_path"] = str(self.project.workspace / given.pop("path"))
        call = {
            "tool_name": CLAUDE_TOOLS.get(tool, f"mcp__echo__{tool}"),
            "tool_input": given,
            "tool_use_id": secrets.token_hex(8),
        }
        answer = json.loads(await self._hook("PreToolUse", call))["hookSpecificOutput"]
        if (decision := answer["permissionDecision"]) != "allow":
            return {"ask": "approval_pending", "deny": "permission_denied"}[decision]
        call["tool_input"] = given = answer.get("updatedInput", given)
        if "command" in given:
            await self.project.shell(given["command"])
        elif "content" in given:
            Path(given["file_path"]).write_text(given["content"])
        await self._hook("PostToolUse", call | {"tool_response": {}})
        return "ok"

    async def _hook(self, event: str, call: Json) -> str:
        about = {"hook_event_name": event, "session_id": "s", "cwd": str(self.project.workspace)}
        about["permission_mode"], self._is_used = "default", True
        return await self.project.shell(self._commands[event], json.dumps(about | call))

    async def stop(self) -> None:
        was_used, self._is_used = self._is_used, False
        if not await self.project.stop_background_gateway() and was_used:
            raise BenchmarkError(f"{self.project.name}: no background gateway was found to stop")
