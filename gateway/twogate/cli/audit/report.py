"""`twogate audit report`."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from twogate.cli import output
from twogate.cli.audit import options
from twogate.cli.audit.export import STDOUT, write_output
from twogate.cli.audit.verify import read_checkpoints, verify_log
from twogate.cli.log_access import place_of, reading_log
from twogate.cli.output import ConfigOption
from twogate.state.filters import zone_of


def report(
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    tz: options.TzOption = None,
    path: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: twogate-report-DATE.html."),
    ] = None,
    force: options.ForceOption = False,
    key: options.KeyOption = None,
    checkpoint: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="A checkpoint that was kept elsewhere, or a folder."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Write a printable HTML report on a period. Exit status 1 if the log fails verification."""
    from twogate_audit.report.page import report as page  # slow to import

    period, zone = options.selected(since, until, tz), zone_of(tz)
    place = place_of(config)
    verified = verify_log(place, read_checkpoints(checkpoint or []), key)
    if verified.fault is not None:
        output.warn(f"FAILED: {verified.fault}")
    with reading_log(place) as store:
        is_running = store.running.includes if store else lambda call: False
        html = page(place, period, zone, verified, is_running).encode()
    path = path or Path(f"twogate-report-{date.today()}.html")
    write_output(place, path, [html], force=force)
    if path != STDOUT:
        output.say(f"Wrote {path}")
    if verified.fault is not None:
        raise typer.Exit(1)
