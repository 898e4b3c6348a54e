"""`twogate session`: what each run did."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from twogate.cli import output
from twogate.cli.log_access import place_of, reading_log
from twogate.cli.output import ConfigOption, JsonOption
from twogate.cli.project import config_of, project_of
from twogate.errors import UsageError
from twogate.formats.text import shorten
from twogate.model import JsonObject

if TYPE_CHECKING:
    from twogate.sessions.history import History
    from twogate_audit.log.place import Place
    from twogate_audit.read.sessions import Session
    from twogate_audit.stores.store import Store

app = typer.Typer(help="See what a session did, and take it back.", no_args_is_help=True)

SessionArgument = Annotated[
    str, typer.Argument(metavar="ID", help="A session's id, or `last` for this project's newest.")
]
PrincipalOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Whose session, if several have this id.")
]


def find_session(
    place: "Place", session_id: str, principal: str | None, config: Path | None
) -> "Session":
    """The one session that a person means."""
    from twogate.state import sessions

    with reading_log(place) as store:
        if store is None:
            raise UsageError(f"no session has the id {session_id!r}: nothing is on record")
        with store.reading() as transaction:
            if session_id != sessions.NEWEST or sessions.with_id(
                transaction, session_id, principal
            ):
                return sessions.find(transaction, session_id, principal)
            among = sessions.with_id(transaction, None, principal)
            is_here = project_of(config, {session.workspace for session in among})
            if found := sessions.newest(transaction, among, is_here):
                return found
    whose = "" if principal is None else f" of {principal!r}"
    raise UsageError(
        f"no session{whose} has worked in this project; see `twogate session list --all`"
    )


@app.command("list")
def list_sessions(
    everywhere: Annotated[bool, typer.Option("--all", help="Those of every project.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List this project's sessions, the most recently active last."""
    summaries = sorted(_summaries(config, everywhere), key=lambda each: each["last_active"])
    if as_json:
        for summary in summaries:
            output.print_json(summary)
    elif summaries:
        headers: tuple[str, ...] = ("Last active (UTC)", "Session", "Principal", "Agent")
        headers += ("Calls", "Denied", "Unresolved", *["Workspace"] * everywhere)
        output.print_table(headers, (_row(each)[: len(headers)] for each in summaries))
    elif any(_summaries(config, everywhere=True)):
        output.say("No sessions are on record for this project; --all lists every project's.")
    else:
        output.say("No sessions are on record.")


@app.command()
def show(
    session_id: SessionArgument,
    principal: PrincipalOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print its state as JSON.")] = False,
    as_pairs: Annotated[
        bool, typer.Option("--jsonl", help="Print each tool_use and its tool_result.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Give the account of a run: its calls, denials, changed files, and what is unresolved."""
    from twogate.cli.account import pairs, print_account
    from twogate.sessions import account

    if as_json and as_pairs:
        raise UsageError("give --json or --jsonl, not both")
    place = place_of(config_of(config))
    session = find_session(place, session_id, principal, config)
    with reading_log(place) as store:
        assert store is not None
        with _history(store, session) as past:
            lines = list(pairs(past)) if as_pairs else [account.state(session, past)]
    for line in lines:
        (output.print_json if as_json or as_pairs else print_account)(line)


@contextmanager
def _history(store: "Store", session: "Session") -> Iterator["History"]:
    from twogate.sessions.history import history

    with history(store.reading, session.key, store.running.includes) as past:
        yield past


def _summaries(config: Path | None, everywhere: bool) -> Iterator[JsonObject]:
    from twogate.sessions import account
    from twogate.state import sessions

    with reading_log(place_of(config_of(config))) as store:
        if store is None:
            return
        with store.reading() as transaction:
            found = sessions.with_id(transaction, None)
        is_here = project_of(config, {session.workspace for session in found})
        for session in found:
            with _history(store, session) as past:
                workspaces = (call.names["workspace"] for call in past.calls)
                if everywhere or is_here(session.workspace) or any(map(is_here, workspaces)):
                    yield account.summary(session, past)


def _row(summary: JsonObject) -> list[str]:
    return [
        output.moment(summary["last_active"]),
        *(shorten(summary[key] or "-", 64) for key in ("session_id", "principal", "agent")),
        *(f"{summary[key]:,}" for key in ("calls", "denied", "unresolved")),
        summary["workspace"],
    ]
