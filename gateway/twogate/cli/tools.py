"""`twogate tools`: what is on offer, and what has changed since it was pinned."""

import asyncio
import difflib
from contextlib import closing
from typing import Annotated

import typer

from twogate.cli import output
from twogate.cli.options import ConfigOption, JsonOption, YesOption
from twogate.config.folders import local_principal
from twogate.config.load import load_settings
from twogate.config.settings import Settings
from twogate.errors import UsageError
from twogate.formats.text import shorten
from twogate.model import JsonObject, Tool
from twogate.state import State, pins
from twogate.tools.pins import scope_of
from twogate.views.text import readable_json

app = typer.Typer()


@app.command("list")
def list_tools(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Start the servers, and list the tools as the model sees them."""
    settings = load_settings(config)
    tools = asyncio.run(_offered_tools(settings))
    names = {pin["tool"] for pin in _changed(settings).values()}
    rows = [
        {
            "name": tool.name,
            "server": tool.server,
            "status": "changed" if tool.name in names else "pinned" if tool.server else "built-in",
            "description": str(tool.definition.get("description", "")),
        }
        for tool in tools
    ]
    if as_json:
        output.print_json(*rows)
        return
    cells = ([r["name"], r["server"] or "-", r["status"], r["description"]] for r in rows)
    output.print_table(
        ("Tool", "Server", "Status", "Description"),
        ([shorten(" ".join(str(cell).split()), 100) for cell in row] for row in cells),
    )
    if names:
        output.say("Calls to a changed tool ask, until `twogate tools accept`.")


@app.command()
def accept(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[TOOL]...", help="Default: all that changed.")
    ] = None,
    yes: YesOption = False,
    config: ConfigOption = None,
) -> None:
    """Show how each changed definition differs, and take the new one."""
    settings = load_settings(config)
    # What a running gateway saw comes first: a server that is started again may not show it.
    if not (changed := _changed(settings)):
        asyncio.run(_offered_tools(settings))
        changed = _changed(settings)
    for name in set(names or ()) - {pin["tool"] for pin in changed.values()}:
        raise UsageError(f"no tool named {name!r} has changed; see `twogate tools list`")
    chosen = {key: pin for key, pin in changed.items() if not names or pin["tool"] in names}
    if not chosen:
        output.say("No tool has changed.")
    left = False
    with closing(State.open(settings.place)) as state:
        for key, pin in chosen.items():
            output.say(_difference(pin))
            if yes or output.confirm(f"Accept the new {pin['tool']}?"):
                asyncio.run(pins.accept(state, key, pin, local_principal().id))
                output.say(f"Accepted {pin['tool']}.")
            else:
                left = True
                output.say(f"Not accepted, so calls to {pin['tool']} still ask.")
    raise typer.Exit(int(left))


async def _offered_tools(settings: Settings) -> list[Tool]:
    from twogate.pipeline.gateway import Gateway  # slow, and `accept` seldom needs it

    async with Gateway.open(settings) as gateway:
        return await gateway.tools.pinned()


def _changed(settings: Settings) -> dict[str, JsonObject]:
    with closing(State.open(settings.place)) as state, state.reading() as transaction:
        found = pins.every(transaction, scope_of(settings))
    return {key: pin for key, pin in found.items() if pin["seen"]}


def _difference(pin: JsonObject) -> str:
    before, after = (readable_json(pin[key], indent=2).split("\n") for key in ("pinned", "seen"))
    labels = (
        readable_json(pin["tool"]) + ", as pinned",
        f"now, from {readable_json(pin['server'])}",
    )
    return "\n".join(difflib.unified_diff(before, after, *labels, lineterm=""))
