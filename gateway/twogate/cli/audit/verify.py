"""`twogate audit verify` and `checkpoint`."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from twogate.cli import output
from twogate.cli.audit import bundles
from twogate.cli.audit.options import place_of, progress_bar
from twogate.cli.output import ConfigOption, JsonOption
from twogate.errors import UsageError
from twogate.formats.text import read_text
from twogate_audit.errors import AuditError

_NEXT_NOTE = re.compile(r"\n+(?=\S+\n[0-9]+\n[A-Za-z0-9+/]{43}=\n)")
_GARBLED_DASH = re.compile(r"^[^\x00-\x7f]{3} ", re.MULTILINE)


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
    from twogate_audit.log.checkpoints import Verifier
    from twogate_audit.verify import Verified, examine

    notes = kept_checkpoints(checkpoint or [])
    if proof and not (bundle and notes):
        raise UsageError("--proof needs --bundle and --checkpoint")
    if bundle:
        bundles.verify_bundle(bundle, key, notes, proof, as_json)
        return
    place = place_of(config)
    try:
        trusted = Verifier.parse(read_text(key), str(key)) if key else None
    except AuditError as error:
        verified = Verified(fault=str(error))
    else:
        with progress_bar("Verifying") as progress:
            verified = examine(place, checkpoint=notes, key=trusted, progress=progress)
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


def kept_checkpoints(paths: Iterable[Path]) -> dict[str, str]:
    """Each note in the files named, and in each `*.checkpoint` under a folder, by its source."""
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
