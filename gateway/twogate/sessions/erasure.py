"""Erasing what sessions said: from the log, and wherever else in the state folder it was copied."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime

from twogate.errors import GatewayError
from twogate.model import JsonObject
from twogate.sessions.snapshots.store import UNDO
from twogate.sessions.snapshots.stores import forget, stores_with
from twogate_audit.errors import AuditError
from twogate_audit.log import erasures
from twogate_audit.log.log import Log
from twogate_audit.read.erasure_plan import Plan, Target, plan_erasure
from twogate_audit.stores.sqlite.scrub import PAUSE_SECONDS
from twogate_audit.transfer import erase_from_retired


def erase(log: Log, target: Target, who: JsonObject, reason: str | None) -> tuple[int, list[str]]:
    """Erase the target. Returns how many payloads went, and each fault that left a copy on disk.

    If it is cut short, running it again does the rest.
    """
    erasures.require_right_to_erase(log.store)
    first = plan_erasure(log.store, target)
    faults = list(_empty_private_folders(log, first))
    fields = {**who, "of": target.to_json()}
    count = _delete(log, first, fields, reason)
    # Meanwhile a gateway may have recorded an outcome, or quoted a payload that was still there.
    count += _delete(log, plan_erasure(log.store, target), fields, reason)
    log.checkpoint()
    before = datetime.fromisoformat(target.before).timestamp() if target.before else 0.0
    try:
        forget(log.folder.path, first.sessions, _undos(log, first.undone), before)
    except GatewayError as error:
        faults.append(str(error))
    try:
        log.store.scrub()
        erase_from_retired(log)
    except AuditError as error:
        faults.append(str(error))
    return count, faults


def _delete(log: Log, found: Plan, fields: JsonObject, reason: str | None) -> int:
    seqs, total = iter(found.seqs), 0
    while total < len(found.seqs):
        if total:
            time.sleep(PAUSE_SECONDS)
        with log.appending() as appender:
            count = erasures.erase_some(appender, seqs, fields, reason)
        if not count:
            break
        total += count
    return total


def _undos(log: Log, sessions: set[str]) -> list[str]:
    ids: list[str] = []
    for key in sessions:
        for store in stores_with(log.folder.path, key):
            with closing(store):
                ids += (span.id for span in store.spans("session = ?", key))
    return [id_ for id_ in ids if id_.startswith(UNDO)]


def _empty_private_folders(log: Log, found: Plan) -> Iterator[str]:
    """Yield each failure and go on, so that one session's does not keep the others' files."""
    if sys.platform != "win32":
        from twogate.isolation.layers.store import LayerStore
        from twogate.isolation.plan.private_folders import empty_session

        for place in found.places:
            try:
                empty_session(log.folder.path, *place)
            except OSError as error:
                yield str(error)
        # Nothing tells which of a layer's files came from which session.
        for workspace, principal in {place[:2] for place in found.places}:
            try:
                LayerStore.of(log.folder.path, workspace, principal).clear()
            except OSError as error:
                yield str(error)
