"""The options that the audit commands and `policy replay` share. Most select calls from the log."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from twogate.errors import UsageError
from twogate.state.filters import selection_of, zone_of
from twogate_audit import times
from twogate_audit.log.records import STAND_IN
from twogate_audit.read.selection import Selection


def _only(metavar: str, which: str) -> Any:
    return typer.Option(metavar=metavar, help=f"Only calls {which}.")


SinceOption = Annotated[
    str | None, typer.Option(metavar="TIME", help="From this time, such as 7d or 2026-03-01.")
]
UntilOption = Annotated[
    str | None, typer.Option(metavar="TIME", help="Up to this time, or through this day.")
]
TzOption = Annotated[
    str | None, typer.Option(metavar="ZONE", help="The time zone, such as UTC. Default: local.")
]
SessionOption = Annotated[str | None, typer.Option(metavar="ID", help="Only this session.")]
PrincipalOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this principal.")]
WorkspaceOption = Annotated[str | None, _only("FOLDER", "in this workspace")]
ApproverOption = Annotated[str | None, _only("NAME", "that they approved or denied")]
ToolOption = Annotated[str | None, _only("NAME", "of this tool")]
DecisionOption = Annotated[str | None, _only("WORD", "decided so: allow, ask or deny")]
StatusOption = Annotated[str | None, _only("WORD", "with this status, such as unresolved")]
RuleOption = Annotated[str | None, _only("ID", "that this rule decided")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace a file that exists.")]
KeyOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A verifier key that was kept elsewhere.")
]


def selected(
    since: str | None, until: str | None, tz: str | None, **names: str | None
) -> Selection:
    """Return the selection that these options name."""
    names["workspace"] = _folder(names.get("workspace"))
    return selection_of(since, until, tz, **names)


def print_period(selection: Selection, tz: str | None) -> None:
    """Say on stderr how a period was understood, if one was given."""
    if selection.since or selection.until:
        print(times.period(selection.since, selection.until, zone_of(tz)), file=sys.stderr)


def _folder(workspace: str | None) -> str | None:
    if not workspace or workspace.startswith(STAND_IN):
        return workspace
    try:
        return str(Path(workspace).expanduser().resolve())
    except (OSError, RuntimeError) as error:
        raise UsageError(f"--workspace {workspace}: {error}") from error
