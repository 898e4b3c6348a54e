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
from twogate.credentials.oauth.logins import login_command
from twogate.errors import UsageError
from twogate.formats.text import shorten
from twogate.model import JsonObject, Principal, Tool
from twogate.state import State, pins
from twogate.tools.pins import is_of_instructions, scope_of
from twogate.views.text import readable_json

app = typer.Typer()


@app.command("list")
def list_tools(
    principal: Annotated[
        str | None,
        typer.Option("--principal", metavar="NAME", help="List them for this caller, not for you."),
    ] = None,
    group: Annotated[
        list[str] | None,
        typer.Option("--group", metavar="NAME", help="Suppose these groups in place of your own."),
    ] = None,
    show_all: Annotated[
        bool, typer.Option("--all", help="Also show the tools that are always denied, and why.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Start the servers, and list the tools as the model sees them."""
    settings, who = load_settings(config), Principal(principal) if principal else local_principal()
    who = Principal(who.id, tuple(group or who.groups))
    tools, denied = asyncio.run(_offered_tools(settings, who))
    changed = _changed(settings).values()
    names = {pin["tool"] for pin in changed if not is_of_instructions(pin)}
    rows = [
        {
            "name": tool.name,
            "server": tool.server,
            "status": "changed" if tool.name in names else "pinned" if tool.server else "built-in",
            "description": str(tool.definition.get("description", "")),
            **({"denied_by": denied.get(tool.name)} if show_all else {}),
        }
        for tool in tools
        if show_all or tool.name not in denied
    ]
    rows += [
        {
            "name": pin["tool"],
            "server": pin["server"],
            "status": "changed",
            "description": "Not a tool. Clients get the pinned text until `twogate tools accept`.",
            **({"denied_by": None} if show_all else {}),
        }
        for pin in changed
        if is_of_instructions(pin) and pin["server"] in settings.servers
    ]
    if as_json:
        output.print_json(*rows)
        return
    columns = {"Tool": "name", "Server": "server", "Status": "status"}
    columns |= ({"Denied by": "denied_by"} if show_all else {}) | {"Description": "description"}
    cells = (["-" if row[key] is None else row[key] for key in columns.values()] for row in rows)
    output.print_table(
        tuple(columns),
        ([shorten(" ".join(str(cell).split()), 100) for cell in row] for row in cells),
    )
    if denied and not show_all:
        output.say(f"Left out, because the policy always denies them: {len(denied)}. See --all.")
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
        asyncio.run(_offered_tools(settings, local_principal()))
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
                effect = f"calls to {pin['tool']} still ask"
                effect = "clients still get the pinned text" if is_of_instructions(pin) else effect
                output.say(f"Not accepted, so {effect}.")
    raise typer.Exit(int(left))


async def _offered_tools(settings: Settings, who: Principal) -> tuple[list[Tool], dict[str, str]]:
    from twogate.pipeline.gateway import Gateway  # slow, and `accept` seldom needs it

    async with Gateway.open(settings) as gateway:
        await gateway.tools.instructions(None)  # to notice a change
        for server in gateway.tools.lacking_login:
            command = login_command(server, settings)
            output.warn(f"you are not signed in to {server!r}. Run: {command}")
        return await gateway.tools.pinned(), await gateway.tools.denied(who)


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
