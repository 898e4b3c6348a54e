"""Makes changes in a `Site`, and reads what the snapshots kept of them."""

import json
import os
import stat
import time
from contextlib import closing

from twogate.isolation.attribution.writes import OTHER
from twogate.model import Caller, Isolation, Outcome, Principal, Status, Tool, ToolCall
from twogate.pipeline.own_tool import OwnTool
from twogate.sessions.snapshots.attribution import attributed
from twogate.sessions.snapshots.store import SnapshotStore

TOOL, DONE = OwnTool(Tool("mine", {})), Outcome(Status.OK, Isolation("none"))


def sh(site, command, call_id=None):
    call = {"type": "tool_use", "id": call_id or f"c{time.time_ns()}", "session_id": "s"}
    call |= {"name": "run_shell_command", "input": {"command": command}}
    site.process = site.process or site.start("call")
    print(json.dumps(call), file=site.process.stdin, flush=True)
    result = site.receive()
    assert result["status"] == "ok", result["message"]
    return result


def own_call(call_id):
    return ToolCall(Caller(Principal("ann"), "s"), call_id, "mine", {"n": call_id})


def picture(folder):
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + files):
            mode = os.lstat(path).st_mode
            body = os.readlink(path) if stat.S_ISLNK(mode) else None
            found[path] = mode, (folder / path).read_bytes() if stat.S_ISREG(mode) else body
    return found


def changed(site):
    return {
        call["call_id"]: {each["path"]: each["change"] for each in call["changes"]}
        for call in site.listing("session", "diff", "s")
    }


def undo(site, *more):
    return site.twogate("session", "undo", "s", "--yes", *more)


def stored(site):
    found = []
    for file in SnapshotStore.files(site.state):
        with closing(SnapshotStore(site.state, file)) as store:
            found += (store.read(each) for (each,) in store.run("SELECT digest FROM contents"))
    return b"".join(found)


def on_disk(site):
    return b"".join(file.read_bytes() for file in site.state.glob("snapshots*.sqlite*"))


def changes_of(store, span):
    """The changes that are the call's, or may be."""
    return [change for change, why in attributed(store, span) if why != OTHER]
