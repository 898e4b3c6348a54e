"""`twogate audit export`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from twogate.cli.audit import bundles, destination, options
from twogate.cli.log_access import place_of, reading_log
from twogate.cli.output import ConfigOption, progress_bar
from twogate.errors import UsageError
from twogate_audit.read.selection import Selection

if TYPE_CHECKING:
    from twogate_audit.stores.store import Store


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    OCSF = "ocsf"
    BUNDLE = "bundle"


class Rows(StrEnum):
    CALLS = "calls"
    APPROVALS = "approvals"


def export(
    form: Annotated[Format, typer.Option("--format", help="What to write.")] = Format.JSONL,
    path: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="PATH", help="Default: standard output."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a file that exists.")] = False,
    payloads: Annotated[
        bool, typer.Option("--payloads", help="Add free text, such as arguments.")
    ] = False,
    rows: Annotated[Rows, typer.Option(help="What a CSV row stands for.")] = Rows.CALLS,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    tz: options.TzOption = None,
    workspace: options.WorkspaceOption = None,
    principal: options.PrincipalOption = None,
    approver: options.ApproverOption = None,
    session: options.SessionOption = None,
    tool: options.ToolOption = None,
    decision: options.DecisionOption = None,
    status: options.StatusOption = None,
    rule: options.RuleOption = None,
    config: ConfigOption = None,
) -> None:
    """Write the log, or a part of it, for another program or a reviewer."""
    names = {"principal": principal, "approver": approver, "session_id": session, "tool": tool}
    names |= {"workspace": workspace, "decision": decision, "status": status, "rule": rule}
    selection = options.selected(since, until, tz, **names)
    if rows is Rows.APPROVALS and form is not Format.CSV:
        raise UsageError("--rows approvals needs --format csv")
    place = place_of(config)
    with reading_log(place) as store:
        if store is None:
            raise UsageError(f"there is no log in {place}")
        options.print_period(selection, tz)
        if form is Format.BUNDLE:
            bundles.export_bundle(place, path, selection, force)
        elif path is None or str(path) == "-":
            # A bar would garble an export that goes to the same screen.
            with _progress(store, selection, shown=not sys.stdout.isatty()) as reached:
                destination.write_stdout(_chunks(store, selection, form, rows, payloads, reached))
        else:
            with _progress(store, selection, shown=True) as reached:
                chunks = _chunks(store, selection, form, rows, payloads, reached)
                destination.write_file(place, path, chunks, force=force)


@contextmanager
def _progress(store: "Store", selection: Selection, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the `seq` reached, and draws a bar if it is to be `shown`."""
    if not shown:
        yield lambda seq: None
        return
    with store.reading() as transaction:
        span = selection.seq_range(transaction)
    with progress_bar("Exporting") as draw:
        yield lambda seq: draw(max(0, seq - span.start), len(span))


def _chunks(
    store: "Store",
    selection: Selection,
    form: Format,
    rows: Rows,
    payloads: bool,
    reached: Callable[[int], None],
) -> Iterator[bytes]:
    from twogate_audit.export.formats import chunks

    is_running = store.running.includes
    return chunks(
        store, selection, form, rows, payloads=payloads, is_running=is_running, reached=reached
    )
