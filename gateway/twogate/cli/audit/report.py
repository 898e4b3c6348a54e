"""`twogate audit report`."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from twogate.cli import output
from twogate.cli.audit import destination, options, verify
from twogate.cli.output import ConfigOption
from twogate.formats.text import read_text
from twogate_audit.errors import AuditError


def report(
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    tz: options.TzOption = None,
    path: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: twogate-report-DATE.html."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a file that exists.")] = False,
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A verifier key that was kept elsewhere.")
    ] = None,
    checkpoint: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="A checkpoint that was kept elsewhere, or a folder."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Write a printable HTML report on a period. Exit status 1 if the log fails verification."""
    from twogate.state.filters import zone_of
    from twogate_audit.log.checkpoints import Verifier
    from twogate_audit.report.page import report as page
    from twogate_audit.verify import Verified, examine

    period, zone = options.selected(since, until, tz), zone_of(tz)
    place = options.place_of(config)
    notes = verify.kept_checkpoints(checkpoint or [])
    try:
        trusted = Verifier.parse(read_text(key), str(key)) if key else None
    except AuditError as error:
        verified = Verified(fault=str(error))
    else:
        with options.progress_bar("Verifying") as progress:
            verified = examine(place, checkpoint=notes, key=trusted, progress=progress)
    if verified.fault is not None:
        output.warn(f"FAILED: {verified.fault}")
    with options.reading_log(place) as store:
        is_running = store.running.includes if store else lambda call: False
        html = page(place, period, zone, verified, is_running).encode()
    path = path or Path(f"twogate-report-{date.today()}.html")
    if str(path) == "-":
        destination.write_stdout([html])
    else:
        destination.write_file(place, path, [html], force=force)
        output.say(f"Wrote {path}")
    if verified.fault is not None:
        raise typer.Exit(1)
