"""`twogate audit verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from twogate.cli import output
from twogate.cli.audit import bundles
from twogate.cli.audit.checkpoint_files import read_checkpoints
from twogate.cli.log_access import place_of
from twogate.cli.output import ConfigOption, JsonOption, progress_bar
from twogate.errors import UsageError
from twogate.formats.text import read_text
from twogate_audit.errors import AuditError

if TYPE_CHECKING:
    from twogate_audit.log.place import Place
    from twogate_audit.verify import Verified


def verify(
    checkpoint: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="A checkpoint that was kept elsewhere, or a folder of them. May be repeated.",
        ),
    ] = None,
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A verifier key that was kept elsewhere.")
    ] = None,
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
        bundles.verify_bundle(bundle, key, notes, proof, as_json)
        return
    place = place_of(config)
    verified = verify_log(place, notes, key)
    if as_json:
        output.print_json(verified.to_json())
    elif verified.fault is not None:
        output.say(f"FAILED: {verified.fault}")
    else:
        output.say(f"OK: {verified.size} records verified in {place}.")
        for line in verified.findings():
            output.say(line)
    if verified.fault is not None:
        raise typer.Exit(1)


def verify_log(place: "Place", notes: dict[str, str], key: Path | None) -> "Verified":
    """Verify the log with a progress bar. A key that cannot be parsed is a fault in the result."""
    from twogate_audit.log.checkpoints import Verifier
    from twogate_audit.verify import Verified, examine

    try:
        trusted = Verifier.parse(read_text(key), str(key)) if key else None
    except AuditError as error:
        return Verified(fault=str(error))
    with progress_bar("Verifying") as progress:
        return examine(place, checkpoint=notes, key=trusted, progress=progress)
