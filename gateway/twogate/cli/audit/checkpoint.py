"""`twogate audit checkpoint` and `rotate-key`."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from twogate.cli import output
from twogate.cli.log_access import place_of
from twogate.cli.output import ConfigOption
from twogate.config.folders import local_principal
from twogate.config.settings import Destination, Receiver
from twogate.errors import GatewayError, UsageError
from twogate.state import State, publisher
from twogate.state.known_secrets import open_log
from twogate_audit.errors import AuditError
from twogate_audit.log.log import Log
from twogate_audit.log.place import Place
from twogate_audit.log.records import label

_TOKEN_VARIABLE = "TWOGATE_PUBLISH_TOKEN"


def print_checkpoint(
    verifier_key: Annotated[
        bool, typer.Option("--verifier-key", help="Print the key that checks checkpoints instead.")
    ] = False,
    publish: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DEST",
            help=f"Also send it to this folder, or URL (with any token in {_TOKEN_VARIABLE}).",
        ),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Sign the log and print the checkpoint, to keep elsewhere."""
    destinations = [_destination(text) for text in publish or ()]
    place = place_of(config)
    is_new = not State.exists(place)
    with _signing(place, "the log cannot be signed") as log:
        if is_new:  # a job that runs as the wrong user would vouch for an empty log for ever
            output.warn(f"there was no log in {place}, so an empty one and a key were made")
        checkpoint = log.checkpoint()
        text = f"{log.verifier}\n" if verifier_key else checkpoint.note
    # The format fixes the encoding and the line ends, whatever the terminal's are.
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
    failed = False
    for destination in destinations:
        try:
            publisher.publish(checkpoint, destination)
        except GatewayError as error:
            output.warn(str(error))
            failed = True
    if failed:
        raise typer.Exit(1)


def rotate_key(config: ConfigOption = None) -> None:
    """Hand the log over to a new signing key, and destroy the old one."""
    place = place_of(config)
    if not State.exists(place):
        raise UsageError(f"there is no log in {place}, so there is no key to change")
    with _signing(place, "the key's rotation was not completed") as log:
        handover = log.rotate_key({"principal": label(local_principal().id)})
    output.say(f"Record {handover.size} hands the log over to a new key.")
    output.say(f"Retired: {handover.old}")
    output.say(f"In use:  {handover.new}")
    output.say("Give reviewers the new key and a new checkpoint, and back up the keys anew.")


def _destination(text: str) -> Destination:
    if not text.strip():
        raise UsageError("--publish needs a folder or a URL")
    if "://" not in text:
        return Path(os.path.expanduser(text)).absolute()
    if not text.lower().startswith(("http://", "https://")):
        raise UsageError("--publish takes a folder, or an http or https URL")
    token = os.environ.get(_TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"{_TOKEN_VARIABLE} holds a character that cannot be sent in a header")
    return Receiver(text, token)


@contextmanager
def _signing(place: Place, failure: str) -> Iterator[Log]:
    try:
        with closing(open_log(place)) as log:
            yield log
    except AuditError as error:
        output.warn(f"{failure}: {error}")
        raise typer.Exit(1) from error
