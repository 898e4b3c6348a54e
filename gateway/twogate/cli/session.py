"""`twogate session`: what each run did."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from twogate.cli import changes, output
from twogate.cli.log_access import (
    PrincipalOption,
    SessionArgument,
    place_of,
    project_of,
    reading_log,
    session_history,
)
from twogate.cli.options import ConfigOption, JsonOption
from twogate.entrances import model_apis
from twogate.entrances.mcp import render
from twogate.errors import UsageError
from twogate.formats.text import shorten, visible
from twogate.model import JsonObject, text_block
from twogate.state import entries, sessions
from twogate.state.history import History, read_history
from twogate.views.session import (
    Account,
    CompletionCheck,
    SessionSummary,
    Step,
    Undo,
    account_of,
    by_turn,
    changes_by_file,
    summary_of,
)

app = typer.Typer()


@app.command("list")
def list_sessions(
    everywhere: Annotated[bool, typer.Option("--all", help="Those of every project.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List this project's sessions, the most recently active last."""
    summaries = sorted(_summaries(config, everywhere), key=lambda each: each.last_active)
    if as_json:
        output.print_json(*map(asdict, summaries))
    elif summaries:
        headers: tuple[str, ...] = ("Last active (UTC)", "Session", "Principal", "Agent")
        headers += ("Calls", "Denied", "Unresolved", *["Workspace"] * everywhere)
        output.print_table(headers, (_summary_row(each)[: len(headers)] for each in summaries))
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
    if as_json and as_pairs:
        raise UsageError("give --json or --jsonl, not both")
    place = place_of(config)
    # Nothing is printed while the log is open, since a pager can block for any length of time.
    with session_history(place, session_id, principal, config) as (session, history):
        found = list(_message_blocks(history)) if as_pairs else account_of(session, history)
    if isinstance(found, list):
        output.print_json(*found)
    elif as_json:
        output.print_json(found.to_json())
    else:
        _print_account(found)


app.command()(changes.diff)
app.command()(changes.undo)


def _summaries(config: Path | None, everywhere: bool) -> Iterator[SessionSummary]:
    with reading_log(place_of(config)) as store:
        if store is None:
            return
        with store.reading() as transaction:
            found = sessions.with_id(transaction, None)
        is_here = project_of(config, {session.workspace for session in found})
        for session in found:
            with read_history(store.reading, session.key, store.running.includes) as history:
                workspaces = (call.names["workspace"] for call in history.calls)
                if everywhere or is_here(session.workspace) or any(map(is_here, workspaces)):
                    yield summary_of(session, history)


def _summary_row(summary: SessionSummary) -> list[str]:
    names = (summary.session_id, summary.principal, summary.agent)
    return [
        output.moment(summary.last_active),
        *(shorten(name or "-", 64) for name in names),
        *(f"{count:,}" for count in (summary.calls, summary.denied, summary.unresolved)),
        summary.workspace,
    ]


def _message_blocks(history: History) -> Iterator[JsonObject]:
    """Yield each call as a `tool_use` and a `tool_result` block of Anthropic's Messages API.

    That API refuses a use without a result, so a call with no stored result gets a note as one.
    """
    for call in history.calls:
        call_id, tool = call.names["call_id"], call.names["tool"]
        arguments = history.payloads.request(call).get("arguments", {})
        yield {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}
        if stored := history.payloads.ending(call).get("result"):
            rendered = render.tool_result(entries.restored(stored))
            block = model_apis.reply("anthropic", rendered, tool)["content"][0]
            yield {**block, "tool_use_id": call_id}
            continue
        what = "its result has been erased" if call.latest.status else "no result is on record"
        yield {
            "type": "tool_result",
            "tool_use_id": call_id,
            "content": [text_block(f"[Twogate: {call.status}; {what}]")],
            "is_error": call.status != "ok",
        }


def _print_account(account: Account) -> None:
    summary = account.summary
    agent = f", through {summary.agent}" if summary.agent else ""
    print(visible(f"Session {summary.session_id} of {summary.principal}{agent}"))
    print(visible(f"In {summary.workspace}"))
    print(f"From {output.moment(summary.began)} to {output.moment(summary.last_active)} UTC")
    counts = {key: getattr(summary, key) for key in ("calls", "turns", "tokens", "compactions")}
    shown = (f"{key}: {count:,}" for key, count in counts.items() if count or key == "calls")
    print(", ".join(shown))
    if summary.labels:
        print(visible(f"labels: {', '.join(summary.labels)}"))
    for turn, steps in by_turn(account.steps):
        print("\nCalls" if turn is None else f"\nTurn {turn}")
        output.print_table(
            ("Time", "Took", "Call", "Tool", "Status", "What"), map(_step_row, steps)
        )
    for gate, denials in account.denials.items():
        _section(f"Denied by the {gate} gate", [_denial(step) for step in denials])
    files = [_file(*each) for each in changes_by_file(account.steps)]
    _section("Files changed", files, empty="none on record")
    _section("Undos", [_undo(undo) for undo in account.undos])
    _section("Waiting for approval", summary.pending_approvals)
    unresolved = [_mention(step) for step in account.with_status("unresolved")]
    _section("Unresolved", unresolved, empty="nothing")
    _section("Completion checks", [_check(check) for check in account.checks])


def _section(title: str, lines: Sequence[str], empty: str = "") -> None:
    if lines:
        print(f"\n{title}", *(f"  {visible(line)}" for line in lines), sep="\n")
    elif empty:
        print(f"\n{title}: {empty}")


def _step_row(step: Step) -> list[str | Text]:
    call = step.call
    status = call.status + (f" ({step.exit_code})" if step.exit_code else "")
    return [
        call.time[11:19],
        "-" if step.seconds is None else f"{step.seconds:.2f}s",
        _name(step, "call_id"),
        _name(step, "tool"),
        Text(visible(status), output.STATUS_STYLES.get(call.status, "")),
        _subject(step),
    ]


def _name(step: Step, key: str) -> str:
    return shorten(step.call.names[key], 64)


def _subject(step: Step) -> str:
    return "(erased)" if step.subject is None else shorten(step.subject, 100)


def _mention(step: Step) -> str:
    return f"{_name(step, 'call_id')}  {_name(step, 'tool')}  {_subject(step)}"


def _denial(step: Step) -> str:
    return f"{_mention(step)}: {step.denial_cause or '(erased)'}"


def _file(path: str, changes: list[tuple[str, Step]]) -> str:
    each = (f"{change} by {_name(step, 'call_id')}" for change, step in changes)
    return f"{path}  {', '.join(each)}"


def _undo(undo: Undo) -> str:
    paths = ", ".join(each["path"] for each in undo.changes)
    return f"{output.moment(undo.time)}  {shorten(paths, 300)}"


def _check(check: CompletionCheck) -> str:
    about = ", ".join(f"{each['kind']} {each['name']}" for each in check.objections)
    verdict = "all held" if check.holds else f"objected ({about or 'erased'})"
    told = "; the agent was told" if check.tells else ""
    return f"{output.moment(check.time)}  {verdict}{told}"
