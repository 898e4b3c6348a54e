"""`twogate audit erase`."""

import re
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Annotated

import typer

from twogate.cli import output
from twogate.cli.log_access import existing_log, find_session, place_of
from twogate.cli.options import ConfigOption, YesOption
from twogate.config.folders import local_authentication, local_principal
from twogate.errors import TwogateError, UsageError
from twogate.sessions import erasure
from twogate.state.known_secrets import open_log
from twogate_audit.errors import AuditError
from twogate_audit.log.place import Place
from twogate_audit.log.records import label, timestamp
from twogate_audit.read.approvals import has_answered
from twogate_audit.read.erasure_plan import Plan, Target, damaged_payloads, plan_erasure

_SECONDS = {"s": 1, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}
_LONGEST_REASON = 2000


def erase(
    session: Annotated[str | None, typer.Option(metavar="ID", help="This session.")] = None,
    principal: Annotated[
        str | None, typer.Option(metavar="NAME", help="This principal, or whose session is meant.")
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="All that is older, such as 90d or 1y.")
    ] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the log.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: YesOption = False,
    config: ConfigOption = None,
) -> None:
    """Remove arguments, results and other free text for good. The records stay, and verify."""
    if (older_than is None) == (session is None and principal is None):
        raise UsageError("say what to erase with one of --session, --principal and --older-than")
    if len(reason or "") > _LONGEST_REASON:
        raise UsageError(f"--reason is longer than {_LONGEST_REASON} characters")
    before = None if older_than is None else _time_at(older_than)
    place = place_of(config)
    with existing_log(place) as store:
        target = Target(before=before) if before else Target(principal)
        if session is not None:
            found = find_session(store, session, principal, config)
            target = Target(found.principal, found.id)
        plan = plan_erasure(store, target)
        damaged = list(damaged_payloads(store, plan))
        # An approver who made no call is known only by their answers, which may be erased already.
        is_known = (
            before or plan.sessions or plan.seqs or has_answered(store, target.principal or "")
        )
    if not is_known:
        raise UsageError(
            f"the log has no principal {principal!r}; see `twogate session list --all`"
        )
    output.say(*_described(target, plan))
    if damaged:
        output.warn(
            f"payloads that do not match their hash: {len(damaged)}, from record {damaged[0]} on."
            " The erasure will name them, but what they hold will be gone: to look into it, copy"
            " the log first"
        )
    if dry_run:
        output.say("This was a dry run; nothing was erased.")
    elif yes or output.confirm("Erase these for good?"):
        _carry_out(place, target, reason)
    else:
        raise TwogateError("nothing was erased; to erase without a question, add --yes")


def _time_at(age: str) -> str:
    # No `m`: someone who means months would lose all but the last minutes.
    if not (match := re.fullmatch(r"([0-9]{1,9}) ?([shdwy])", age.strip())):
        raise UsageError(
            f"--older-than takes a whole number and s, h, d, w or y, such as 90d, not {age!r}"
        )
    return timestamp(max(0.0, time.time() - int(match[1]) * _SECONDS[match[2]]))


def _described(target: Target, plan: Plan) -> Iterator[str]:
    if target.before:
        yield f"To erase: all from before {target.before}."
    elif target.session_id is None:
        yield f"To erase: all of the principal {target.principal!r}."
    else:
        yield f"To erase: the session {target.session_id!r} of {target.principal!r}."
    yield f"  Payloads: {len(plan.seqs)}. Calls: {plan.calls}. Sessions: {len(plan.sessions)}."
    if plan.copies:
        yield f"  Of those payloads, later ones that may quote the others: {plan.copies}."
    yield "  Their snapshots go too, so those calls can no longer be undone."
    if plan.approvals:
        yield f"  Open approvals, which can then be neither given nor used: {plan.approvals}."
    if plan.unfinished:
        yield (
            f"  Calls that have not ended: {plan.unfinished}. They are not stopped;"
            " how they end will be recorded, but not their results."
        )
    yield "Names, ids and times stay in the records. Backups and exports are not touched."


def _carry_out(place: Place, target: Target, reason: str | None) -> None:
    who = {"by": label(local_principal().id), "authenticated": local_authentication()}
    try:
        with closing(open_log(place)) as log:
            count, faults = erasure.erase(log, target, who, reason)
    except AuditError as error:
        count, faults = 0, [str(error)]
    if count or not faults:
        output.say(f"Payloads erased: {count}." if count else "No payload was left to erase.")
    if count and place.database:
        output.say(
            "PostgreSQL keeps their bytes in its files until it reuses the room, and in its WAL,"
            " standbys and backups. `VACUUM FULL twogate.payloads, twogate.parts` rewrites the"
            " tables."
        )
    if faults:
        output.warn(
            f"the erasure is not finished, and copies may remain on the disk: {'; '.join(faults)}."
            " Run the same command again to finish it"
        )
        raise typer.Exit(1)
