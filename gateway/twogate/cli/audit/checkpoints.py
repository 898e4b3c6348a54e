"""`twogate audit checkpoint`, `rotate-key`, `verify` and `prove`: signing and checking the log."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from twogate.cli import output
from twogate.cli.filters import KeyOption
from twogate.cli.log_access import place_of, reading_log
from twogate.cli.options import ConfigOption, JsonOption
from twogate.cli.output import progress_bar
from twogate.config.folders import local_principal
from twogate.config.settings import Destination, Receiver
from twogate.errors import GatewayError, UsageError
from twogate.formats.text import read_text
from twogate.state import State, publisher
from twogate.state.known_secrets import open_log
from twogate_audit.bundle.verify import verify_bundle
from twogate_audit.errors import AuditError, IntegrityError
from twogate_audit.log.checkpoints import Verifier
from twogate_audit.log.keys import Keyring
from twogate_audit.log.log import Log
from twogate_audit.log.place import Place
from twogate_audit.log.proofs import link, parse_links
from twogate_audit.log.records import label
from twogate_audit.verify import Verified, examine

_TOKEN_VARIABLE = "TWOGATE_PUBLISH_TOKEN"
_NEXT_NOTE = re.compile(r"\n+(?=\S+\n[0-9]+\n[A-Za-z0-9+/]{43}=\n)")
_GARBLED_DASH = re.compile(r"^[^\x00-\x7f]{3} ", re.MULTILINE)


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


def verify(
    checkpoint: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="A checkpoint that was kept elsewhere, or a folder of them. May be repeated.",
        ),
    ] = None,
    key: KeyOption = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Check this bundle, not the log.")
    ] = None,
    proof: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For a bundle: what `audit prove` printed.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Check every record, payload and index. Exit status 1 if any is wrong."""
    notes = read_checkpoints(checkpoint or [])
    if proof and not (bundle and notes):
        raise UsageError("--proof needs --bundle and --checkpoint")
    if bundle:
        _verify_bundle(bundle, key, notes, proof, as_json)
        return
    place = place_of(config)
    verified = verify_log(place, notes, key)
    if as_json:
        output.print_json(verified.to_json())
    elif verified.fault is not None:
        output.say(f"FAILED: {verified.fault}")
    else:
        output.say(f"OK: {verified.size} records verified in {place}.", *verified.findings())
    if verified.fault is not None:
        raise typer.Exit(1)


def verify_log(place: Place, notes: dict[str, str], key: Path | None) -> Verified:
    """Verify the log with a progress bar. A key that cannot be parsed is a fault in the result."""
    try:
        trusted = Verifier.parse(read_text(key), str(key)) if key else None
    except AuditError as error:
        return Verified(fault=str(error))
    with progress_bar("Verifying") as progress:
        return examine(place, checkpoint=notes, key=trusted, progress=progress)


def _verify_bundle(
    path: Path, key: Path | None, notes: Mapping[str, str], proof: Path | None, as_json: bool
) -> None:
    """Verify a bundle and print the findings. Exit with status 1 if it fails."""
    try:
        trusted = Verifier.parse(read_text(key), str(key)) if key else None
        links = parse_links(read_text(proof), str(proof)) if proof else None
        with progress_bar("Verifying") as progress:
            findings = verify_bundle(
                path, key=trusted, checkpoints=notes, links=links, progress=progress
            )
    except AuditError as error:
        if as_json:
            output.print_json({"ok": False, "fault": str(error)})
        else:
            output.say(f"FAILED: {error}")
        raise typer.Exit(1) from error
    if as_json:
        output.print_json({"ok": True, "fault": None, **findings.to_json()})
        return
    output.say(f"OK: {findings.count} records verified in {path}.")
    output.say(*findings.contents(), *findings.trust())


def prove(
    checkpoint: Annotated[Path, typer.Argument(metavar="FILE", help="A bundle's checkpoint.")],
    others: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Other checkpoints, or their folders.")
    ],
    config: ConfigOption = None,
) -> None:
    """Print proofs that checkpoints are of one history. They reveal no record."""
    note, notes = read_text(checkpoint), read_checkpoints(others)
    place = place_of(config)
    with reading_log(place) as store:
        key = place.files.verifier()
        if store is None or key is None:
            raise UsageError(f"there is no log with a key in {place}")
        with store.reading() as transaction:
            try:
                keyring = Keyring.stored(key, transaction)
                own = keyring.open(note, str(checkpoint))
                lines = [link(transaction, own, keyring.open(n, at)) for at, n in notes.items()]
            except IntegrityError as error:
                output.warn(f"there is no proof: {error}")
                raise typer.Exit(1) from error
    print(*lines, sep="\n")


def read_checkpoints(paths: Iterable[Path]) -> dict[str, str]:
    """Return the notes in the files, and in each `*.checkpoint` under a folder, by source."""
    notes: dict[str, str] = {}
    for path in paths:
        files = sorted(_checkpoints_under(path)) if os.path.isdir(path) else [path]
        if not files:  # a mount that is missing must not pass for a witness
            raise UsageError(f"{path} holds no *.checkpoint file")
        for file in files:
            first, *more = _NEXT_NOTE.split(_as_signed(read_text(file)))
            notes[str(file)] = first
            notes |= {f"note {place} in {file}": note for place, note in enumerate(more, 2)}
    return notes


def _checkpoints_under(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:  # it may hold the one that exposes a rewrite
        if Path(error.filename).name != "lost+found":
            raise UsageError(f"{error.filename} cannot be read: {error.strerror}")

    for parent, _, names in os.walk(folder, onerror=refuse):
        for name in names:
            # macOS puts a `._` file of attributes beside each file on a share.
            if name.lower().endswith(".checkpoint") and not name.startswith("._"):
                yield Path(parent, name)


def _as_signed(text: str) -> str:
    """Undo a paste's margins, and what `>` in Windows PowerShell makes of a signature's dash."""
    lines = "\n".join(line.strip().removeprefix("\ufeff") for line in text.split("\n"))
    return _GARBLED_DASH.sub("— ", lines).strip()
