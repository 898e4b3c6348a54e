"""Notes by which a call that reaches the MCP proxy joins the session of the hook that saw it."""

import contextlib
import hashlib
import json
import os
import time
from dataclasses import replace
from pathlib import Path

from twogate.model import ToolCall
from twogate_audit import large_json
from twogate_audit.atomic import atomic_write
from twogate_audit.log.folder import Folder

_KEPT = 3600.0
_SORTED = json.JSONEncoder(sort_keys=True)


def _note(state_dir: Path, call: ToolCall) -> Path:
    # Not the tool's name, which agents respell.
    known = large_json.dumps([call.caller.principal.id, call.call_id, call.arguments], _SORTED)
    return state_dir / "joins" / hashlib.sha256(known.encode()).hexdigest()


def announce(state_dir: Path, call: ToolCall) -> None:
    note = _note(state_dir, call)
    Folder(state_dir).make_private()
    note.parent.mkdir(mode=0o700, exist_ok=True)
    with atomic_write(note, sync=False) as draft:
        draft.write(json.dumps([call.caller.session_id, call.caller.agent]).encode())


def withdraw(state_dir: Path, call: ToolCall) -> None:
    _note(state_dir, call).unlink(missing_ok=True)


def joined(state_dir: Path, call: ToolCall) -> ToolCall:
    """The call in its hook's session, or as it is if no hook announced it."""
    if not os.access(f"{state_dir}/joins", os.F_OK):
        return call
    note = _note(state_dir, call)
    with contextlib.suppress(OSError, ValueError):
        if note.stat().st_mtime > time.time() - _KEPT:
            session_id, agent = json.loads(note.read_text("utf-8"))
            return replace(call, caller=replace(call.caller, session_id=session_id, agent=agent))
    return call


def sweep(state_dir: Path) -> None:
    for note in (state_dir / "joins").glob("*"):
        with contextlib.suppress(OSError):
            if note.stat().st_mtime < time.time() - _KEPT:
                note.unlink()
