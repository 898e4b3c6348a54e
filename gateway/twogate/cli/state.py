"""`twogate state`: keep the state in PostgreSQL."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from twogate.cli import output
from twogate.cli.log_access import place_of
from twogate.cli.output import ConfigOption, progress_bar
from twogate.errors import GatewayError, UsageError
from twogate_audit.errors import AuditError, IntegrityError
from twogate_audit.log.place import Place, postgres_store

if TYPE_CHECKING:
    from twogate_audit.stores.store import Store

app = typer.Typer(help="Set up PostgreSQL, and move the state into it.", no_args_is_help=True)


@app.command()
def init(
    grant: Annotated[
        str | None, typer.Option(metavar="ROLE", help="Give this role just what a gateway needs.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Make or upgrade the tables, as their owner, and make the keys of a new log."""
    from twogate.state import State
    from twogate_audit.read.lookup import has_checkpoint

    place = place_of(config)
    if not place.database and grant is None and place.files.database.exists():
        output.say(f"The config names no PostgreSQL database, so the log is that in {place}.")
        _init_local(place)
        return
    place = _with_database(config)
    try:
        with closing(postgres_store().create(str(place.database))) as store:
            output.say(f"The tables in {place} are up to date.")
            if grant is not None:
                store.grant(grant)
                output.say(f"The role {grant} can append to the log, and cannot change it.")
            _repair_summary(store)
            with store.reading() as transaction:
                is_new = not has_checkpoint(transaction)
    except AuditError as error:
        raise GatewayError(f"the database was not set up: {error}") from error
    if place.files.database.exists():
        output.say(f"{place.folder} holds a log. Bring it, with its keys: twogate state move")
    elif is_new:
        State.open(place).close()
        output.say(f"The keys are in {place.files.keys}. Give every replica the same ones.")


def _init_local(place: Place) -> None:
    try:
        with closing(place.create()) as store:
            _repair_summary(store)
    except AuditError as error:
        raise GatewayError(f"the tables were not brought up to date: {error}") from error
    output.say("Its tables are up to date.")


def _repair_summary(store: "Store") -> None:
    from twogate_audit.summary.check import repair

    try:
        if repair(store):
            output.say("The summary did not match the records, and has been rebuilt.")
    except IntegrityError as error:  # gateways can run all the same
        output.say(f"The summary stops short: {error}. Run `twogate audit verify`.")


@app.command()
def move(config: ConfigOption = None) -> None:
    """Copy the SQLite state into the configured, empty database, and retire its file."""
    from twogate_audit import transfer

    place = _with_database(config)
    was_here = place.files.database.exists()
    try:
        with progress_bar("Moving") as progress:
            size = transfer.move(place, progress).size
    except AuditError as error:
        raise GatewayError(f"the move was not completed: {error}") from error
    output.say(f"{'Moved' if was_here else 'Already moved'}: {size} records verify in {place}.")
    output.say(f"The keys are in {place.files.keys}. Give every replica the same ones.")
    output.say(
        f"Erasing does not reach {transfer.retired_file(place.files)}:"
        " delete it once the database is backed up."
    )


def _with_database(config: Path | None) -> Place:
    if not (place := place_of(config)).database:
        raise UsageError("the config names no PostgreSQL database; set `state.database`")
    return place
