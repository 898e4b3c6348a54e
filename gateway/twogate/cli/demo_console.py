"""`twogate demo --serve`: the console, with a scripted agent that waits for your answers."""

import asyncio
import os
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from twogate.config.settings import Settings
from twogate.console.app import Console
from twogate.entrances.http.server import serve_http
from twogate.formats.text import visible
from twogate.model import Caller, Principal, Status, ToolCall
from twogate.pipeline.gateway import Gateway

_CALLER = Caller(Principal("release-agent"), "add-discounts", "scripted-agent")
_DISCOUNT = """TAX = 0.21
DISCOUNT = 0.10


def total(net):
    return net * (1 - DISCOUNT) * (1 + TAX)"""
_WORK = (
    ("search_codebase", {"pattern": "TAX"}),
    ("run_shell_command", {"command": "ls -a && wc -l price.py"}),
    ("read_file", {"path": ".env"}),
    ("edit_file", {"path": "price.py", "old_text": "TAX = 0.21", "new_text": _DISCOUNT}),
    ("write_file", {"path": "CHANGES.md", "content": "- Orders get a discount of 10%.\n"}),
)


class _DemoConsole(Console):
    @asynccontextmanager
    async def opened(self, origin: str) -> AsyncIterator[str]:
        async with super().opened(origin) as link:
            agent = asyncio.create_task(_work(self.gateway))
            try:
                _invite(link)
                yield link
            finally:  # before the log closes, which the agent is reading
                agent.cancel()
                await asyncio.wait([agent])


def _invite(link: str) -> None:
    print("\nAn agent is waiting for you in the console. Ctrl-C ends the demo.", flush=True)
    # With no screen, Python would start a text browser in this terminal.
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if has_screen and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()


async def _work(gateway: Gateway) -> None:
    for turn, (tool, arguments) in enumerate(_WORK, 1):
        call = ToolCall(_CALLER, f"call_{turn}", tool, arguments, turn=turn)
        while (result := await gateway.call(call)).status is Status.APPROVAL_PENDING:
            await gateway.approvals.wait_for_answer(str(result.permission.approval_id), 3600)
        if result.permission.approval_id:
            print(f"{tool}: {result.status}. {visible(result.message)}", flush=True)


async def show(settings: Settings, port: int) -> None:
    """Serve the console on loopback until a signal ends it."""
    await serve_http(settings, "127.0.0.1", port, _DemoConsole)
