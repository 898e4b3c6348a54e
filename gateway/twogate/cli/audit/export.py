"""`twogate audit export` and `report`: the log, or a report on it, for others to read."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import typer

from twogate.cli import filters, output
from twogate.cli.audit.checkpoints import read_checkpoints, verify_log
from twogate.cli.log_access import existing_log, place_of, reading_log
from twogate.cli.options import ConfigOption
from twogate.cli.output import progress_bar
from twogate.errors import GatewayError, UsageError
from twogate.state.filters import zone_of
from twogate.state.known_secrets import open_log
from twogate_audit.atomic import atomic_write
from twogate_audit.bundle.manifest import Scope
from twogate_audit.bundle.writer import write_bundle
from twogate_audit.errors import AuditError, IntegrityError, StorageError
from twogate_audit.export.formats import Export
from twogate_audit.log.place import Place
from twogate_audit.log.records import label
from twogate_audit.read.selection import Selection
from twogate_audit.stores.store import Store

Format = Literal["jsonl", "csv", "ocsf", "bundle"]
Rows = Literal["calls", "approvals"]

_STDOUT = Path("-")
_EXISTS = "{} exists already; give --force to replace it"


def export(
    form: Annotated[Format, typer.Option("--format", help="What to write.")] = "jsonl",
    path: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="PATH", help="Default: standard output."),
    ] = None,
    force: filters.ForceOption = False,
    payloads: Annotated[
        bool, typer.Option("--payloads", help="Add free text, such as arguments.")
    ] = False,
    rows: Annotated[Rows, typer.Option(help="What a CSV row stands for.")] = "calls",
    since: filters.SinceOption = None,
    until: filters.UntilOption = None,
    tz: filters.TzOption = None,
    workspace: filters.WorkspaceOption = None,
    principal: filters.PrincipalOption = None,
    approver: filters.ApproverOption = None,
    session: filters.SessionOption = None,
    tool: filters.ToolOption = None,
    decision: filters.DecisionOption = None,
    status: filters.StatusOption = None,
    rule: filters.RuleOption = None,
    config: ConfigOption = None,
) -> None:
    """Write the log, or a part of it, for another program or a reviewer."""
    names = {"principal": principal, "approver": approver, "session_id": session, "tool": tool}
    names |= {"workspace": workspace, "decision": decision, "status": status, "rule": rule}
    selection = filters.selected(since, until, tz, **names)
    if rows == "approvals" and form != "csv":
        raise UsageError("--rows approvals needs --format csv")
    place, path = place_of(config), path or _STDOUT
    with existing_log(place) as store:
        filters.print_period(selection, tz)
        if form == "bundle":
            _export_bundle(place, path, selection, force)
            return
        # A bar would garble an export that goes to the same screen.
        on_screen = path == _STDOUT and sys.stdout.isatty()
        with _progress(store, selection, shown=not on_screen) as reached:
            data = Export(store, selection, payloads, reached).chunks(form, rows)
            _write_output(place, path, data, force=force)


def report(
    since: filters.SinceOption = None,
    until: filters.UntilOption = None,
    tz: filters.TzOption = None,
    path: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: twogate-report-DATE.html."),
    ] = None,
    force: filters.ForceOption = False,
    key: filters.KeyOption = None,
    checkpoint: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="A checkpoint that was kept elsewhere, or a folder."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Write a printable HTML report on a period. Exit status 1 if the log fails verification."""
    from twogate_audit.report.page import report as page  # slow to import

    period, zone = filters.selected(since, until, tz), zone_of(tz)
    place = place_of(config)
    verified = verify_log(place, read_checkpoints(checkpoint or []), key)
    if verified.fault is not None:
        output.warn(f"FAILED: {verified.fault}")
    with reading_log(place) as store:
        html = page(place.files, store, period, zone, verified).encode()
    path = path or Path(f"twogate-report-{date.today()}.html")
    _write_output(place, path, [html], force=force)
    if path != _STDOUT:
        output.say(f"Wrote {path}")
    if verified.fault is not None:
        raise typer.Exit(1)


@contextmanager
def _progress(store: Store, selection: Selection, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the `seq` reached, and draws a bar if it is to be `shown`."""
    if not shown:
        yield lambda seq: None
        return
    with store.reading() as transaction:
        span = selection.seq_range(transaction)
    with progress_bar("Exporting") as draw:
        yield lambda seq: draw(max(0, seq - span.start), len(span))


def _export_bundle(place: Place, path: Path, selection: Selection, force: bool) -> None:
    """Write a bundle. The caller must have checked that the log exists, or one is created."""
    session, principal = selection.session_id, selection.principal
    if path == _STDOUT:
        raise UsageError("a bundle is a folder; name it with --output DIR")
    _refuse_private_folders(place, path)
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
    output.say(*findings.contents())


def _write_stdout(data: Iterable[bytes]) -> None:
    """Write to stdout. If the reader leaves early, as `head` does, exit as SIGPIPE would."""
    try:
        # A buffer of our own, since Python may have been told to do without.
        with open(sys.stdout.fileno(), "wb", 1 << 16, closefd=False) as stream:
            stream.writelines(data)
    except BrokenPipeError:
        sys.exit(141)
    except OSError as error:
        raise GatewayError(f"the output cannot be written: {error.strerror}") from error


def _refuse_private_folders(place: Place, path: Path) -> None:
    for name, folder in (("state", place.folder), ("keys", place.keys)):
        if folder and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
            raise UsageError(f"{path} is in the {name} folder; name a place elsewhere")


def _write_output(place: Place, path: Path, data: Iterable[bytes], *, force: bool) -> None:
    """Write to stdout, or to a file, atomically and with mode 0600. Only `force` replaces one."""
    if path == _STDOUT:
        _write_stdout(data)
        return
    real = Path(os.path.realpath(path))
    _refuse_private_folders(place, path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(f"{path} is not a regular file")
    if os.path.lexists(path) and not force:
        raise UsageError(_EXISTS.format(path))
    try:
        with atomic_write(real) as draft:
            draft.writelines(data)
            # Hard links would close the gap after this check, but a USB stick has none.
            if os.path.lexists(path) and not force:
                raise UsageError(_EXISTS.format(path))
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from error
