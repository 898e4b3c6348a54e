"""`twogate audit list` and `show`."""

import json
import secrets
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from datetime import tzinfo
from itertools import islice
from typing import Annotated, Any

import typer
from rich.cells import cell_len
from rich.text import Text

from twogate.cli import filters, output
from twogate.cli.log_access import place_of, reading_log
from twogate.cli.options import ConfigOption, JsonOption
from twogate.cli.output import print_field
from twogate.errors import UsageError
from twogate.formats.text import shorten, visible
from twogate.state.filters import zone_of
from twogate.views.call import entry_fields
from twogate.views.gates import way_through_gates
from twogate_audit import times
from twogate_audit.log.place import Place
from twogate_audit.read import listing
from twogate_audit.read.calls import Call
from twogate_audit.read.selection import Selection
from twogate_audit.read.stories import Story, find_stories

_HEADERS = ("Time", "Id", "Principal", "Session", "Call", "Tool", "Decision", "Status", "Approver")
_ROWS_AT_ONCE = 500
_POLL_SECONDS = 0.2


def _count(flag: str, meaning: str) -> Any:
    return typer.Option(flag, metavar="N", min=1, max=10**9, help=meaning)


def list_calls(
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
    limit: Annotated[int | None, _count("--limit", "Stop after this many.")] = None,
    newest_first: Annotated[bool, typer.Option("--newest-first", help="Latest on top.")] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Show calls as they begin and end.")
    ] = False,
    size: Annotated[int | None, _count("--sample", "Draw this many of the calls.")] = None,
    seed: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The same seed draws the same sample.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List calls, oldest first."""
    _refuse_together("--follow", follow, until=until, sample=size, newest_first=newest_first)
    _refuse_together("--sample", size is not None, limit=limit, newest_first=newest_first)
    if seed is not None and size is None:
        raise UsageError("--seed needs --sample")
    names = {"principal": principal, "approver": approver, "session_id": session, "tool": tool}
    names |= {"workspace": workspace, "decision": decision, "status": status, "rule": rule}
    selection, zone = filters.selected(since, until, tz, **names), zone_of(tz)
    place = place_of(config)
    printer = _Printer(as_json, zone)
    if follow:
        with suppress(KeyboardInterrupt), closing(_follow(place, selection, printer)) as live:
            for call in islice(live, limit):
                printer.rows([call])
        return
    printer.remark(times.period(selection.since, selection.until, zone))
    with reading_log(place) as store:
        calls: Iterator[Call] = iter(())
        if store:
            calls = listing.list_calls(store, selection, newest_first=newest_first)
        if size is not None:
            calls = _sampled(calls, size, secrets.token_hex(4) if seed is None else seed, printer)
        wanted = islice(calls, limit)
        while page := list(islice(wanted, _ROWS_AT_ONCE)):
            printer.rows(page)
        if next(calls, None):
            printer.remark(f"More calls match than the {limit:,} shown.")
    if not printer.has_rows and not as_json:
        output.say("No calls are on record." if selection == Selection() else "No calls match.")


def _refuse_together(flag: str, is_given: bool, **others: object) -> None:
    for name, value in others.items():
        if is_given and value:
            raise UsageError(f"{flag} cannot go with --{name.replace('_', '-')}")


def _sampled(calls: Iterator[Call], size: int, seed: str, printer: "_Printer") -> Iterator[Call]:
    population = 0

    def counted() -> Iterator[Call]:
        nonlocal population
        for call in calls:
            population += 1
            yield call

    drawn = listing.sample(counted(), size, seed)
    printer.remark(f"Sample: {len(drawn):,} of {population:,} calls. Seed: {seed}")
    return iter(drawn)


def _follow(place: Place, selection: Selection, printer: "_Printer") -> Generator[Call]:
    start = times.local(selection.since, printer.zone) if selection.since else "now"
    heading = f"Following from {start}. Time zone: {times.zone_name(printer.zone)}."
    waited = False
    while True:
        with reading_log(place) as store:
            if store:
                with_past = waited or selection.since is not None
                follower = listing.Follower(store, selection, with_past=with_past)
                if not waited:
                    printer.remark(heading)
                while True:
                    yield from follower.news()
                    time.sleep(_POLL_SECONDS)
        if not waited:
            printer.remark(f"{heading} There is no log yet.")
        waited = True
        time.sleep(_POLL_SECONDS)


class _Printer:
    """Prints rows as they come, a line each. A column widens when a later row needs it to."""

    def __init__(self, as_json: bool, zone: tzinfo | None) -> None:
        self._as_json, self.zone = as_json, zone
        self._widths = [0] * len(_HEADERS)
        self._terminal = output.console() if sys.stdout.isatty() else None
        self.has_rows = False

    def remark(self, text: str) -> None:
        print(visible(text), file=sys.stderr if self._as_json else sys.stdout, flush=True)

    def rows(self, calls: list[Call]) -> None:
        if self._as_json:
            print("\n".join(json.dumps(call.to_json()) for call in calls), flush=True)
            return
        rows = ([] if self.has_rows else [list(_HEADERS)]) + [self._row(call) for call in calls]
        self.has_rows = True
        for at, column in enumerate(zip(*rows, strict=True)):
            self._widths[at] = max(self._widths[at], *map(_width, column))
        if not self._terminal:
            print("\n".join(self._padded(row).rstrip() for row in rows), flush=True)
            return
        for row in rows:
            line, start = Text(self._padded(row).rstrip()), len(self._padded(row[:-2])) + 2
            line.stylize(output.STATUS_STYLES.get(row[-2], ""), start, start + len(row[-2]))
            self._terminal.print(line, soft_wrap=True)

    def _padded(self, row: list[str]) -> str:
        cells = zip(row, self._widths, strict=False)
        return "  ".join([cell + " " * (width - _width(cell)) for cell, width in cells])

    def _row(self, call: Call) -> list[str]:
        names = (call.names[key] for key in ("principal", "session_id", "call_id", "tool"))
        cells = (
            call.id,
            *(shorten(name, 64) for name in names),
            (call.decision or "-") + (" (observed)" if call.latest.mode == "observe" else ""),
            call.status,
            shorten(call.names.get("approver", ""), 64),
        )
        return [times.local(call.time, self.zone)[:19], *map(visible, cells)]


def _width(cell: str) -> int:
    return len(cell) if cell.isascii() else cell_len(cell)


def show(
    call: Annotated[str, typer.Argument(metavar="ID", help="The gateway's id, or a call id.")],
    tz: filters.TzOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Tell one call's whole story."""
    zone, found = zone_of(tz), False
    with reading_log(place_of(config)) as store:
        for story in find_stories(store, call) if store else ():
            if as_json:
                output.print_json(story.to_json())
            else:
                _print_story(story, zone, apart=found)
            found = True
    if not found:
        raise UsageError(f"no call has the id {call!r}; see `twogate audit list`")


def _print_story(story: Story, zone: tzinfo | None, apart: bool) -> None:
    call = story.call
    print("\n" * apart + visible(f"Call {call.id}: {call.status}"))
    names = {**call.names, "subagent": call.first.subagent}
    for key in ("tool", "call_id", "session_id", "principal", "agent", "subagent", "workspace"):
        if name := names.get(key):
            print_field(key, name)
    if call.status == "unresolved":
        print_field("note", way_through_gates(story).ending)
    for entry in story.entries:
        when = times.local(entry.record.time, zone)
        print("\n" + visible(f"{when}  {entry.fields['type']} (record {entry.record.seq})"))
        for name, text in entry_fields(entry):
            print_field(name, text)
