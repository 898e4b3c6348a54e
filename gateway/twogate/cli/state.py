"""`twogate state`: keep the state in PostgreSQL."""

from contextlib import closing
from typing import Annotated

import typer

from twogate.cli import output
from twogate.cli.log_access import failing_as, place_of
from twogate.cli.options import ConfigOption
from twogate.cli.output import progress_bar
from twogate.errors import UsageError
from twogate.state import State
from twogate_audit import transfer
from twogate_audit.errors import IntegrityError
from twogate_audit.log.place import Place, postgres_store
from twogate_audit.read.lookup import has_checkpoint
from twogate_audit.stores.store import Store
from twogate_audit.summary.tables import repair

app = typer.Typer()


@app.command()
def init(
    grant: Annotated[
        str | None, typer.Option(metavar="ROLE", help="Give this role just what a gateway needs.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Make or upgrade the tables, as their owner, and make the keys of a new log."""
    place = place_of(config)
    if not place.database and grant is None and place.files.database.exists():
        output.say(f"The config names no PostgreSQL database, so the log is that in {place}.")
        with failing_as("the tables were not brought up to date"), closing(place.create()) as store:
            _repair_summary(store)
        output.say("Its tables are up to date.")
        return
    _require_database(place)
    with (
        failing_as("the database was not set up"),
        closing(postgres_store().create(str(place.database))) as store,
    ):
        output.say(f"The tables in {place} are up to date.")
        if grant is not None:
            store.grant(grant)
            output.say(f"The role {grant} can append to the log, and cannot change it.")
        _repair_summary(store)
        with store.reading() as transaction:
            is_new = not has_checkpoint(transaction)
    if place.files.database.exists():
        output.say(f"{place.folder} holds a log. Bring it, with its keys: twogate state move")
    elif is_new:
        State.open(place).close()
        output.say(f"The keys are in {place.files.keys}. Give every replica the same ones.")


def _repair_summary(store: Store) -> None:
    try:
        if repair(store):
            output.say("The summary did not match the records, and has been rebuilt.")
    except IntegrityError as error:  # gateways can run all the same
        output.say(f"The summary stops short: {error}. Run `twogate audit verify`.")


@app.command()
def move(config: ConfigOption = None) -> None:
    """Copy the SQLite state into the configured, empty database, and retire its file."""
    _require_database(place := place_of(config))
    was_here = place.files.database.exists()
    with failing_as("the move was not completed"), progress_bar("Moving") as progress:
        size = transfer.move(place, progress).size
    output.say(f"{'Moved' if was_here else 'Already moved'}: {size} records verify in {place}.")
    output.say(f"The keys are in {place.files.keys}. Give every replica the same ones.")
    output.say(
        f"Erasing does not reach {transfer.retired_file(place.files)}:"
        " delete it once the database is backed up."
    )


def _require_database(place: Place) -> None:
    if not place.database:
        raise UsageError("the config names no PostgreSQL database; set `state.database`")
