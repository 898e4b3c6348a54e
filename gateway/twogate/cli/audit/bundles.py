"""`twogate audit export --format bundle`, `verify --bundle` and `prove`."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from twogate.cli import output
from twogate.cli.audit import destination
from twogate.cli.audit.checkpoint_files import read_checkpoints
from twogate.cli.log_access import place_of, reading_log
from twogate.cli.output import ConfigOption, progress_bar
from twogate.errors import GatewayError, UsageError
from twogate.formats.text import read_text
from twogate_audit.errors import AuditError, IntegrityError, StorageError
from twogate_audit.log.records import label
from twogate_audit.read.selection import Selection

if TYPE_CHECKING:
    from twogate_audit.log.place import Place


def export_bundle(place: "Place", path: Path | None, selection: Selection, force: bool) -> None:
    """Write a bundle. The caller must have checked that the log exists, or one is created."""
    from twogate.state.known_secrets import open_log
    from twogate_audit.bundle.manifest import Scope
    from twogate_audit.bundle.writer import write_bundle

    session, principal = selection.session_id, selection.principal
    if path is None or str(path) == "-":
        raise UsageError("a bundle is a folder; name it with --output DIR")
    destination.refuse_private_folders(place, path)
    if force:
        raise UsageError("--force replaces no folder; name a new or empty one")
    if selection != Selection(
        selection.since, selection.until, principal=principal, session_id=session
    ):
        raise UsageError("a bundle is of a period or a session; it takes no other filter")
    if "" in (session, principal):
        raise UsageError("--session and --principal need a name")
    if principal and not session:
        raise UsageError("a bundle is of a period or a session; --principal needs --session")
    scope = Scope(
        selection.since, selection.until, session and label(session), principal and label(principal)
    )
    try:
        with closing(open_log(place)) as log, progress_bar("Exporting") as progress:
            findings = write_bundle(log, path, scope, progress)
    except (IntegrityError, StorageError) as error:
        raise GatewayError(f"no bundle was written: {error}") from error
    except AuditError as error:
        raise UsageError(f"no bundle was written: {error}") from error
    output.say(f"Wrote {findings.count} records, with their payloads, to {path}.")
    for line in findings.contents():
        output.say(line)


def verify_bundle(
    path: Path, key: Path | None, notes: Mapping[str, str], proof: Path | None, as_json: bool
) -> None:
    """Verify a bundle and print the findings. Exit with status 1 if it fails."""
    from twogate_audit.bundle import verify
    from twogate_audit.log.checkpoints import Verifier
    from twogate_audit.log.proofs import parse_links

    try:
        trusted = Verifier.parse(read_text(key), str(key)) if key else None
        links = parse_links(read_text(proof), str(proof)) if proof else None
        with progress_bar("Verifying") as progress:
            findings = verify.verify_bundle(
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
    for line in (*findings.contents(), *findings.trust()):
        output.say(line)


def prove(
    checkpoint: Annotated[Path, typer.Argument(metavar="FILE", help="A bundle's checkpoint.")],
    others: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Other checkpoints, or their folders.")
    ],
    config: ConfigOption = None,
) -> None:
    """Print proofs that checkpoints are of one history. They reveal no record."""
    from twogate_audit.log.keys import Keyring
    from twogate_audit.log.proofs import link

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
