"""`twogate session diff` and `undo`: what a session changed, and the way back."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from twogate.cli import output
from twogate.cli.log_access import (
    PrincipalOption,
    SessionArgument,
    place_of,
    project_of,
    session_history,
)
from twogate.cli.options import ConfigOption, JsonOption, YesOption
from twogate.config.folders import local_principal, state_dir, user_config
from twogate.config.load import read_settings
from twogate.config.settings import Settings
from twogate.errors import TwogateError, UsageError
from twogate.formats.text import visible
from twogate.masking import learn_settings, masked_text
from twogate.model import Caller, JsonObject, Principal
from twogate.sessions.snapshots.attribution import WHY_SET_ASIDE
from twogate.sessions.snapshots.review import Review, describe_changes, reviews
from twogate.sessions.snapshots.store import UNDO, Span
from twogate.sessions.snapshots.trees import WHY_LEFT_OUT, without_implied_folders
from twogate.sessions.snapshots.undo_plan import UndoPlan, UndoRequest
from twogate.state import State
from twogate.state.history import Payloads
from twogate_audit.log.place import Place
from twogate_audit.read.calls import Call
from twogate_audit.read.sessions import Session

_DOUBTS = {
    "unfinished": "it never finished, so its changes run up to the next snapshot",
    "overlapped": "it overlapped another call",
}
_OUT_OF_REACH = (
    "Undo cannot restore ignored or secret files, files outside the workspace, .git, "
    "or remote effects."
)
_VERBS = {"added": "bring back", "modified": "restore", "deleted": "remove"}
_MOST_NAMED = 10


@dataclass(frozen=True)
class _Call:
    """What a diff or an undo needs of a call, once the log is closed."""

    call_id: str
    tool: str
    workspace: str
    time: float
    changed_files: bool
    read: list[str]
    written: list[str]


def diff(
    session_id: SessionArgument,
    principal: PrincipalOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show what each call changed in the workspace."""
    place, any_shown = place_of(config), False
    with _reviewing(place, session_id, principal, config) as (_, found, calls):
        for review in found:
            kinds = _learn_secrets(review).mask.log
            changes = review.changes(spans := review.spans())
            for span in spans:
                described = describe_changes(review.store, changes[span.id], kinds)
                shown = _heading(span, calls) | described
                if shown["changes"] or shown["others"]:
                    (output.print_json if as_json else _print_call)(shown)
                    any_shown = True
            if not as_json:
                _print_left_out(review)
        _warn_of_missing(found, calls)
    if not any_shown and not as_json:
        output.say("No changes are on record for this session.")


def undo(
    session_id: SessionArgument,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Only these files and folders."),
    ] = None,
    to: Annotated[
        str | None,
        typer.Option(metavar="CALL", help="Go back to just before this call, or this undo."),
    ] = None,
    skip_conflicts: Annotated[
        bool,
        typer.Option("--skip-conflicts", help="Undo the rest, if some files have changed since."),
    ] = False,
    others: Annotated[
        bool, typer.Option("--others", help="Also undo what others changed while a call ran.")
    ] = False,
    principal: PrincipalOption = None,
    yes: YesOption = False,
    config: ConfigOption = None,
) -> None:
    """Take back a session's changes to the workspace."""
    place = place_of(config)
    with _reviewing(place, session_id, principal, config) as (session, found, calls):
        since = _since(to, found, calls)
        undone = {id_: call for id_, call in calls.items() if call.time >= since}
        _warn_of_missing(found, undone)
        written = {id_: call.written for id_, call in undone.items()}
        read = {id_: call.read for id_, call in undone.items()}
        work = []
        for review, chosen in zip(found, _chosen(found, paths or []), strict=True):
            spans = [span for span in review.spans() if span.time >= since]
            request = UndoRequest(spans, written, read, chosen, others)
            work.append((review, request, review.plan(request)))
        for review, request, plan in work:
            _print_plan(review, [_heading(span, calls) for span in request.spans], plan)
        output.say(_OUT_OF_REACH)
        _agree([plan for *_, plan in work], yes=yes, skip_conflicts=skip_conflicts)
        for review, request, plan in work:
            if plan.steps:
                undo_id = _carry_out(place, session, review, request, plan)
                output.say(f"Undone. To take this back, undo again with --to {undo_id}")


def _agree(plans: list[UndoPlan], *, yes: bool, skip_conflicts: bool) -> None:
    """Raise an error unless the person wants these plans carried out."""
    has_steps = any(plan.steps for plan in plans)
    if any(plan.conflicts for plan in plans) and not skip_conflicts:
        if yes or not has_steps or not output.confirm("Leave those files, and undo the rest?"):
            rest = "; to undo the rest, add --skip-conflicts" if has_steps else ""
            raise TwogateError(
                f"this undo would overwrite someone's work, so nothing was changed{rest}"
            )
    elif not has_steps:
        output.say("There is nothing to undo.")
    elif not (yes or output.confirm("Undo these changes?")):
        raise TwogateError("nothing was changed; to undo without a question, add --yes")


@contextmanager
def _reviewing(
    place: Place, session_id: str, principal: str | None, config: Path | None
) -> Iterator[tuple[Session, list[Review], dict[str, _Call]]]:
    """Open the session's snapshots and calls, without any that belong to other projects."""
    with session_history(place, session_id, principal, config) as (session, history):
        calls = {call.id: _call_of(call, history.payloads) for call in history.calls}
    workspaces = {call.workspace for call in calls.values()}
    here = set(filter(project_of(config, workspaces), workspaces))
    elsewhere = workspaces - here if here else set()
    for workspace in sorted(elsewhere):
        output.warn(f"this session also worked in {workspace}; run this there for that part")
    with reviews(place.folder, session.key, lambda each: each not in elsewhere) as found:
        yield session, found, {id_: c for id_, c in calls.items() if c.workspace not in elsewhere}


def _chosen(found: list[Review], paths: list[Path]) -> list[list[str]]:
    """Return for each review the paths, relative to its workspace. A link is not followed."""
    chosen: list[list[str]] = [[] if paths else [""] for _ in found]
    for path in paths:
        absolute = Path(os.path.abspath(path))
        absolute, is_known = absolute.parent.resolve() / absolute.name, False
        for review, own in zip(found, chosen, strict=True):
            if absolute.is_relative_to(review.workspace):
                own.append("/".join(absolute.relative_to(review.workspace).parts))
                is_known |= review.has_changed(own[-1])
        if not is_known:
            raise UsageError(f"this session did not change {absolute}; see `twogate session diff`")
    return chosen


def _learn_secrets(review: Review) -> Settings:
    """Return the session's own config, wherever this command runs, and learn its secrets."""
    settings = Settings(Path(review.workspace), state_dir())
    try:
        if review.config_file:
            settings = read_settings(review.config_file, starts_servers=False)
        elif user_config().exists():
            own = read_settings(user_config(), starts_servers=False)
            settings = replace(own, workspace=settings.workspace)
    except TwogateError as error:
        output.warn(f"the secrets in this session's config may not be masked: {error}")
    learn_settings(settings)
    return settings


def _carry_out(
    place: Place, session: Session, review: Review, request: UndoRequest, plan: UndoPlan
) -> str:
    caller = Caller(Principal(session.principal), session.id)
    told = {
        "by": local_principal().id,
        "calls": [span.id for span in request.spans],
        "changes": [step.to_json() for step in without_implied_folders(plan.steps)],
        "left": plan.left | plan.others | plan.conflicts,
    }

    def record(undo_id: str) -> None:
        with closing(State.open(place)) as state:
            workspace = Path(review.workspace)
            asyncio.run(state.record_event("undone", caller, workspace, told | {"undo": undo_id}))

    return review.undo(request, plan, record)


def _call_of(call: Call, payloads: Payloads) -> _Call:
    actions = payloads.actions(call) if call.may_have_run else []
    return _Call(
        call.names["call_id"],
        call.names["tool"],
        call.names["workspace"],
        datetime.fromisoformat(call.last_decision.time).timestamp(),
        changed_files=bool(call.outcome and call.outcome.changed),
        read=[action["path"] for action in actions if action["kind"] == "read"],
        written=[action["path"] for action in actions if action["kind"] == "write"],
    )


def _since(to: str | None, found: list[Review], calls: dict[str, _Call]) -> float:
    if to is None:
        return 0.0
    times = {id_: call.time for id_, call in calls.items()}
    times |= {span.id: span.time for review in found for span in review.spans()}
    # A call id that was refused can be used again, so the last with that id is meant.
    named = [id_ for id_, call in calls.items() if call.call_id == to] or [to]
    if named[-1] not in times:
        raise UsageError(f"this session has no call {to!r}; `twogate session diff` names them")
    return float(times[named[-1]])


def _heading(span: Span, calls: dict[str, _Call]) -> JsonObject:
    call, no_tool = calls.get(span.id), "undo" if span.id.startswith(UNDO) else "unknown"
    return {
        "id": span.id,
        "call_id": call.call_id if call else span.id,
        "tool": call.tool if call else no_tool,
        "uncertain": span.uncertain,
    }


def _line(text: str) -> None:
    print(visible(masked_text(text), keep="\t"))


def _print_call(shown: JsonObject) -> None:
    doubt = f" (uncertain: {_DOUBTS[shown['uncertain']]})" if shown["uncertain"] else ""
    _line(f"== {shown['call_id']}: {shown['tool']}{doubt}")
    _print_changes(shown["changes"])
    for kind, why in WHY_SET_ASIDE.items():
        if changes := [change for change in shown["others"] if change["why"] == kind]:
            _line(f"== Meanwhile, and undone only with --others, since {why}:")
            _print_changes(changes)
    print()


def _print_changes(changes: list[JsonObject]) -> None:
    for change in changes:
        notes = [change["kind"]] if change.get("kind") in ("folder", "link") else []
        notes += ["binary"] if change.get("binary") else []
        notes += [f"not kept: {WHY_LEFT_OUT[change['left_out']]}"] if "left_out" in change else []
        notes += ["secrets are masked"] if change.get("masked") else []
        before, after = change["mode_before"], change["mode_after"]
        notes += [f"mode {before} to {after}"] if before and after and before != after else []
        _line(f"{change['change']} {change['path']}" + (f" ({', '.join(notes)})" if notes else ""))
        for line in change["diff"].split("\n") if change.get("diff") else ():
            _line(line)


def _print_left_out(review: Review) -> None:
    left_out = review.left_out()
    for kind, why in WHY_LEFT_OUT.items():
        if paths := [path for path in left_out if left_out[path] == kind]:
            more = f" and {len(paths) - _MOST_NAMED:,} more" if paths[_MOST_NAMED:] else ""
            _line(f"Left out because {why}: {', '.join(paths[:_MOST_NAMED])}{more}")


def _print_plan(review: Review, headings: list[JsonObject], plan: UndoPlan) -> None:
    _line(f"In {review.workspace}:")
    for step in without_implied_folders(plan.steps):
        lost = " (what is there now is not kept, and will be lost)" if step.left_out else ""
        _line(f"  {_VERBS[step.word]} {step.path}{lost}")
    for path in plan.separated:
        _line(f"  separate {path} from its other hard links: it is restored as a file of its own")
    for path, why in plan.left.items():
        _line(f"  cannot restore {path}: {why}")
    for path, why in plan.conflicts.items():
        _line(f"  will not overwrite {path}: {why}")
    if plan.others:
        _line("These changed while a call ran, and stay unless you add --others:")
    for path, why in plan.others.items():
        _line(f"  leave {path}: {why}")
    for heading in headings:
        if heading["uncertain"] and plan.steps:
            _line(f"Call {heading['call_id']} is uncertain: {_DOUBTS[heading['uncertain']]}.")
    _print_left_out(review)


def _warn_of_missing(found: list[Review], calls: dict[str, _Call]) -> None:
    kept = {span.id for review in found for span in review.spans()}
    if gone := [c.call_id for id_, c in calls.items() if c.changed_files and id_ not in kept]:
        output.warn(f"{len(gone):,} calls, the last being {gone[-1]}, no longer have snapshots")
    elif not found:
        output.warn("this session has no snapshots")
