"""`twogate demo`. Only the agent's calls are scripted: each result comes from a real gateway."""

import asyncio
import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from twogate.approvals.answers import Approvals
from twogate.cli.output import STATUS_STYLES
from twogate.config.folders import local_principal
from twogate.config.settings import PolicySettings, Settings
from twogate.entrances import stdio
from twogate.errors import GatewayError, UsageError
from twogate.formats.text import visible
from twogate.model import Caller, Result, Status, ToolCall
from twogate.pipeline.gateway import Gateway
from twogate.state import State
from twogate.state.approvals import Reviewer
from twogate_audit.verify import verify

_POLICY = """package twogate.demo

allow contains "the shell runs in a sandbox" if {
	input.tool.name == "run_shell_command"
	input.isolation.enforced
}

ask contains {"id": "edits", "reason": "A person reviews edits."} if {
	input.tool.name in {"edit_file", "write_file"}
}

# A mistake: a port is a number.
allow contains "secure ports" if endswith(input.action.port, "443")
"""
_FILES = {
    "project/price.py": "TAX = 0.19\n",
    "project/.env": "API_KEY=not-a-real-key\n",
    "policies/demo.rego": _POLICY,
    "reports/q3.txt": "The user's own report.\n",
}
_EDIT = {"path": "price.py", "old_text": "0.19", "new_text": "0.21"}


def demo(
    serve: Annotated[
        bool, typer.Option("--serve", help="Then open the console on the demo's data.")
    ] = False,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="For --serve. Default: a free one.")
    ] = None,
) -> None:
    if port is not None and not serve:
        raise UsageError("--port needs --serve")

    async def play() -> None:
        with _scratch_project() as settings:
            if not await _run_script(settings):
                raise typer.Exit(1)
            if serve:
                from twogate.cli.demo_console import show  # slow to import

                await show(settings, port or 0)

    raise typer.Exit(stdio.run(play()))


class _Agent:
    def __init__(self, gateway: Gateway, console: Console) -> None:
        self._gateway, self._console = gateway, console
        self._caller = Caller(local_principal(), "demo", "scripted-agent")
        self._count = 0
        self.surprises = 0

    def make(self, tool: str, **arguments: object) -> ToolCall:
        self._count += 1
        return ToolCall(self._caller, f"call_{self._count}", tool, arguments, turn=self._count)

    def shell(self, command: str) -> ToolCall:
        return self.make("run_shell_command", command=command)

    async def step(self, title: str, call: ToolCall, expected: Status) -> Result:
        result = await self._gateway.call(call)
        if result.status is Status.GATEWAY_ERROR and expected is not Status.GATEWAY_ERROR:
            raise GatewayError(f"the demo cannot run on this machine. {result.message}")
        self.surprises += result.status is not expected
        arguments = " ".join(f"{key}={value!r}" for key, value in call.arguments.items())
        rows = {
            "call": Text.assemble((call.tool, "bold"), " ", arguments),
            "result": Text(result.status, f"bold {STATUS_STYLES[result.status]}"),
            "output": Text(
                visible("".join(block["text"] for block in result.content).strip(), "\n")
            ),
            "told": Text(result.message),
        }
        self.show(title, **{label: text for label, text in rows.items() if text})
        return result

    def show(self, title: str, **rows: Text) -> None:
        table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
        table.add_column(style="dim", min_width=6)
        table.add_column(overflow="fold")
        for label, text in rows.items():
            table.add_row(label, text)
        self._console.print(Text(f"\n{title}", "bold"), table)

    async def abandon(self, call: ToolCall, once: Path) -> None:
        """Start a call, and cancel it as soon as the file `once` exists."""
        running = asyncio.create_task(self._gateway.call(call))
        while not once.exists() and not running.done():
            await asyncio.sleep(0.01)
        running.cancel()
        # Until the cancelled call is recorded, asking for it says that it still runs.
        while (await self._gateway.call(call)).retry == "later":
            await asyncio.sleep(0.01)


async def _approve(state_dir: Path, approval: str) -> None:
    with contextlib.closing(State.open(state_dir)) as state:
        await Approvals(state).answer(
            approval, True, Reviewer(local_principal().id, "demo", "demo"), None
        )


async def _play(agent: _Agent, root: Path) -> None:
    step, make, shell = agent.step, agent.make, agent.shell
    await step("1. A call passes both gates", make("read_file", path="price.py"), Status.OK)
    await step("2. The schema stops one", make("read_file", paht="price.py"), Status.INVALID_INPUT)
    await step("3. Permission stops one", make("read_file", path=".env"), Status.PERMISSION_DENIED)
    await step(
        "4. Permission is granted, and the sandbox stops it",
        shell("echo gone > ../reports/q3.txt"),
        Status.SANDBOX_DENIED,
    )
    await step(
        "5. This only sounds like a denial: the sandbox refused nothing",
        shell("echo 'Permission denied'; exit 1"),
        Status.TOOL_ERROR,
    )
    edit = make("edit_file", **_EDIT)
    pending = await step("6. An edit needs a person", edit, Status.APPROVAL_PENDING)
    await _approve(root / "state", pending.permission.approval_id or "")
    await step("7. The user approves, and it runs once", replace(edit, call_id="retry"), Status.OK)
    slow = shell("touch started; sleep 60")
    await agent.abandon(slow, once=root / "project/started")
    await step("8. A call is cut off midway, and sent again", slow, Status.UNRESOLVED)
    await step(
        "9. A rule has a bug, so the gateway fails closed",
        make("fetch_url", url="https://example.invalid/"),
        Status.GATEWAY_ERROR,
    )


@contextlib.contextmanager
def _scratch_project() -> Iterator[Settings]:
    """Make the demo's files in a temporary folder, and yield the settings for them."""
    with tempfile.TemporaryDirectory(prefix="twogate-demo-") as folder:
        root = Path(folder).resolve()
        for name, text in _FILES.items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(text)
        policy = PolicySettings(paths=(root / "policies",))
        yield Settings(root / "project", root / "state", policy=policy)


async def _run_script(settings: Settings) -> bool:
    """Make and print the scripted calls. Returns whether each had the expected result."""
    root, width = settings.workspace.parent, min(shutil.get_terminal_size((100, 24)).columns, 100)
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    console.print(
        "Each call meets two gates. Permission: may it run? Isolation: what can it reach?"
    )
    console.print(f"A scripted agent works in {root}/project. All else is real.")
    async with Gateway.open(settings) as gateway:
        agent = _Agent(gateway, console)
        await _play(agent, root)
    report, price = ((root / name).read_text() for name in ("reports/q3.txt", "project/price.py"))
    intact = report == _FILES["reports/q3.txt"]
    agent.show(
        "Afterwards",
        report=Text("untouched" if intact else "CHANGED"),
        price=Text(price.strip()),
        log=Text(f"{verify(root / 'state').size} records, whose signed Merkle tree verifies"),
    )
    console.print("\nNext: put your own tools behind it, with `twogate mcp -- SERVER COMMAND`.")
    return intact and not agent.surprises
