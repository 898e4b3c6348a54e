"""`twogate token`: the tokens that open `twogate serve`."""

import asyncio
import re
from contextlib import closing
from typing import Annotated

import typer

from twogate.cli import output
from twogate.cli.approvals import local_reviewer
from twogate.cli.log_access import place_of, reading_log
from twogate.cli.options import ConfigOption, JsonOption
from twogate.config.folders import local_principal
from twogate.errors import UsageError
from twogate.model import Role
from twogate.state import State, tokens
from twogate.state.approvals import revoke_tokens

app = typer.Typer()

_NAME = re.compile(r"\w[\w.@+:/-]{0,127}", re.ASCII)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="The principal, as policies and the log see it.")],
    role: Annotated[Role, typer.Option(help="What it may do.")],
    groups: Annotated[
        list[str] | None, typer.Option("--group", metavar="GROUP", help="May be repeated.")
    ] = None,
    days: Annotated[
        int | None, typer.Option(min=1, help="How long it lasts. Default: until it is revoked.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    if not _NAME.fullmatch(name):
        raise UsageError(f"{name!r} is not 1 to 128 letters, digits or any of _ . @ + : / -")
    life, by = days and days * 86400, local_principal().id
    with closing(State.open(place_of(config))) as state:
        print(asyncio.run(tokens.create(state, name, role, groups or (), life, by)))


@app.command()
def revoke(
    name: Annotated[str, typer.Argument(help="A token's id, or a name, for all of its tokens.")],
    config: ConfigOption = None,
) -> None:
    """End a token, with the open approvals that it asked for or gave."""
    with closing(State.open(place_of(config))) as state:
        for token, withdrawn, servers in asyncio.run(revoke_tokens(state, name, local_reviewer())):
            output.say(f"Revoked {token['id']}, {token['name']}'s {token['role']} token.")
            for approval_id in withdrawn:
                output.say(f"Withdrew {approval_id}.")
            for server in servers:
                output.say(
                    f"Signed {token['name']} out of {server}, and removed the tokens. "
                    "Their issuer was not asked to revoke them."
                )


@app.command("list")
def list_tokens(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """List the tokens that have not been revoked."""
    found = []
    with reading_log(place_of(config)) as store:
        if store:
            with store.reading() as transaction:
                found = tokens.listing(transaction)
    if as_json:
        output.print_json(*found)
    elif found:
        rows = (
            [each["id"], each["name"], each["role"], ", ".join(each["groups"])]
            + [(each[key] or "never")[:10] for key in ("created", "expires")]
            for each in found
        )
        output.print_table(("Id", "Name", "Role", "Groups", "Created", "Expires"), rows)
    else:
        output.say("There are no tokens. Make one with `twogate token create NAME --role agent`.")
