"""A rig is one way to reach the echo server: a process, and the callers connected to it."""

import asyncio
import itertools
import os
import shutil
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from .clients import LONGEST_LINE, BenchmarkError, Client, HttpClient, StdioClient, shake_hands

CALLERS = 32
START_SECONDS = 300
PYTHON = Path(sys.executable).resolve()
Command = Sequence[str | Path]

_numbers = itertools.count()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


class Rig:
    process: asyncio.subprocess.Process | None = None

    def __init__(self, name: str, scratch: Path) -> None:
        self.name = name
        self.folder = scratch / str(next(_numbers))
        self.workspace = self.folder / "workspace"
        self.workspace.mkdir(parents=True)
        (self.folder / "home").mkdir()
        server = shutil.copy(Path(__file__).with_name("echo_server.py"), self.workspace)
        self.echo = [str(PYTHON), "-I", "-S", str(server)]
        # Nothing is inherited, so no proxy, exporter or setting of the user's takes part.
        self.env = {
            "PATH": f"{PYTHON.parent}:{os.environ['PATH']}",
            "HOME": str(self.folder / "home"),
            "LANG": "C.UTF-8",
        }
        self.callers: list[Client] = []
        self.tool = ""
        self.answered = 0
        self.call_ids: set[str] = set()

    @property
    def pid(self) -> int:
        assert self.process
        return self.process.pid

    async def output_of(self, *command: str | Path) -> str:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *command, cwd=self.workspace, env=self.env, stdout=pipe, stderr=pipe
        )
        out, errors = await process.communicate()
        if process.returncode:
            raise BenchmarkError(f"{command} failed: {(out + errors).decode()[-2000:]}")
        return out.decode().strip()

    async def _launch(self, command: Command, piped: bool) -> asyncio.subprocess.Process:
        with (self.folder / "stderr").open("wb") as errors:
            self.process = await asyncio.create_subprocess_exec(
                *command,
                cwd=self.workspace,
                env=self.env,
                stdin=asyncio.subprocess.PIPE if piped else asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE if piped else errors,
                stderr=errors,
                limit=LONGEST_LINE,
                start_new_session=True,
            )
        return self.process

    async def start_on_stdio(self, command: Command) -> None:
        process = await self._launch(command, piped=True)
        assert process.stdout
        assert process.stdin
        client = StdioClient(process.stdout, process.stdin)
        await shake_hands(client)
        self.callers = [client] * CALLERS
        await self._find_tool()

    async def start_on_port(self, command: Command, port: int) -> None:
        process = await self._launch(command, piped=False)
        while process.returncode is None:
            with suppress(ConnectionRefusedError):
                _, writer = await asyncio.open_connection("127.0.0.1", port)
                writer.close()
                return
            await asyncio.sleep(0.1)
        raise BenchmarkError(f"{self.name} exited with status {process.returncode}")

    async def connect(self, new_client: Callable[[], HttpClient]) -> None:
        self.callers = [new_client() for _ in range(CALLERS)]
        for client in self.callers:
            await shake_hands(client)
        await self._find_tool()

    async def _find_tool(self) -> None:
        await self.callers[0].prepare()
        tools = (await self.callers[0].request("tools/list", {}))["tools"]
        if len(tools) != 1:
            raise BenchmarkError(f"{self.name} offers {len(tools)} tools, not the one")
        self.tool = tools[0]["name"]

    async def call(self, caller: int = 0, size: int = 0) -> float:
        """Makes a call like no other, checks its reply, and gives the seconds that it took."""
        text = f"Line {next(_numbers):09} of some plain text, sent to be echoed back.\n"
        times = size // len(text) + 1
        client = self.callers[caller]
        await client.prepare()
        params = {"name": self.tool, "arguments": {"text": text, "times": times}}
        started = time.perf_counter()
        result = await client.request("tools/call", params)
        seconds = time.perf_counter() - started
        if result.get("isError") or [b.get("text") for b in result["content"]] != [text * times]:
            raise BenchmarkError(f"{self.name} gave a wrong reply: {str(result)[:600]}")
        self.answered += 1
        if governed := (result.get("_meta") or {}).get("twogate/result"):
            self.call_ids.add(governed["call_id"])
        return seconds

    async def stop(self) -> None:
        for client in self.callers:
            if isinstance(client, HttpClient):
                client.close()
        if not self.process or self.process.returncode is not None:
            return
        if self.process.stdin:
            self.process.stdin.close()
        else:
            self.process.terminate()
        try:
            await asyncio.wait_for(self.process.wait(), 15)
        except TimeoutError:
            os.killpg(self.pid, signal.SIGKILL)
            await self.process.wait()

    def last_words(self) -> str:
        errors = self.folder / "stderr"
        return errors.read_text(errors="replace")[-1500:] if errors.exists() else ""
