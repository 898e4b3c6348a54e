"""What the commands that read the log share."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from twogate.errors import GatewayError, UsageError
from twogate.views.text import field_line
from twogate_audit.errors import AuditError
from twogate_audit.log.records import STAND_IN
from twogate_audit.read.selection import Selection

if TYPE_CHECKING:
    from twogate_audit.log.place import Place
    from twogate_audit.stores.store import Store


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


def selected(
    since: str | None = None, until: str | None = None, tz: str | None = None, **names: str | None
) -> Selection:
    """The selection that these options name."""
    from twogate.state.filters import selection_of

    names["workspace"] = _folder(names.get("workspace"))
    return selection_of(since, until, tz, **names)


def state_period(selection: Selection, tz: str | None) -> None:
    """Say on stderr how a period was understood, if one was given."""
    from twogate.state.filters import zone_of
    from twogate_audit import times

    if selection.since or selection.until:
        print(times.period(selection.since, selection.until, zone_of(tz)), file=sys.stderr)


def _folder(workspace: str | None) -> str | None:
    if not workspace or workspace.startswith(STAND_IN):
        return workspace
    try:
        return str(Path(workspace).expanduser().resolve())
    except (OSError, RuntimeError) as error:
        raise UsageError(f"--workspace {workspace}: {error}") from error


def place_of(config: Path | None) -> "Place":
    """Where the state lives, for a command that needs only that and its config's secrets."""
    from twogate.config.load import load_settings
    from twogate.config.state_location import load_place
    from twogate.masking import learn_settings

    # A fault in the config keeps nobody from the log, and its warnings are for whoever starts it.
    with suppress(UsageError), redirect_stderr(io.StringIO()):
        learn_settings(load_settings(config, starts_servers=False))
    return load_place(config)


@contextmanager
def reading_log(place: "Place") -> Iterator["Store | None"]:
    """The log, or None if none has been made. Reading never makes one."""
    try:
        store = place.existing()
        if store is None:
            yield None
        else:
            with closing(store):
                yield store
    except AuditError as error:
        raise GatewayError(f"the log cannot be read: {error}") from error


def print_field(name: str, text: str) -> None:
    print(field_line(name, text))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of (done, total), which draws a bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Redirecting would pull a command's own output into the bar's stream.
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
