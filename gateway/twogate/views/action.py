"""An action in words. Every function takes it as the policy and the log hold it."""

import json
import shlex

import msgspec

from twogate.formats.text import shorten, visible
from twogate.model import JsonObject

_VERBS = {
    "exec": "Run",
    "read": "Read",
    "write": "Write",
    "connect": "Connect to",
    "access": "Get access to",
    "request": "Send",
    "sql": "Run the SQL",
    "opaque": "Do what cannot be foreseen:",
    "call": "Call the tool, whose effects Twogate cannot see",
}
_PARTICIPLES = {"read": "reading", "write": "writing", "connect": "reaching"}
_REMARKS = {
    "secret": "a secret",
    "recursive": "and all below it",
    "whole_home": "the whole home folder",
    "force": "by force",
    "fed_by": "runs another program's output",
}
_IN_THE_HEADING = ("kind", "argv", "path", "why", "host", "port")


class ActionSentence(msgspec.Struct, frozen=True):
    verb: str
    target: str
    remarks: list[str]


def action_target(action: JsonObject) -> str:
    """The command, statement, address or path that is acted on, or why the action is opaque."""
    if action["kind"] == "exec":
        return shlex.join(map(str, action["argv"]))
    if action["kind"] == "connect":
        return f"{action['host']}:{action['port']}"
    if action["kind"] == "sql":
        tables = ", ".join(action["qualified_tables"])
        return str(action["operation"]).upper() + (f" on {tables}" if tables else "")
    if action["kind"] == "access":
        return str(action["summary"])
    if action["kind"] == "request":
        return str(action["summary"])
    return str(action.get("path") or action.get("why") or action.get("summary") or "")


def action_heading(action: JsonObject) -> str:
    """For the author of a policy, with the kind as rules name it: `exec git push`."""
    return f"{action['kind']} {shorten(action_target(action), 200)}".strip()


def action_facts(action: JsonObject) -> str:
    """What a rule could test, beyond the heading."""
    rest = ((key, value) for key, value in action.items() if key not in _IN_THE_HEADING)
    return "  ".join(f"{key}={shorten(json.dumps(value), 100)}" for key, value in rest)


def action_sentence(action: JsonObject) -> ActionSentence:
    """For an approver, with nothing cut short: `Remove /tmp/build`, `and all below it`."""
    remarks = [words for fact, words in _REMARKS.items() if action.get(fact)]
    remarks += ["outside the workspace"] if action.get("in_workspace") is False else []
    if action["kind"] == "sql":
        remarks += [] if action["read_only"] else ["may write"]
        remarks += (f"calls {visible(name)}" for name in action["functions"])
    if action["kind"] not in _VERBS:
        return ActionSentence("Do", json.dumps(action, ensure_ascii=False), remarks)
    verb = "Remove" if action.get("removes") else _VERBS[action["kind"]]
    return ActionSentence(verb, action_target(action), remarks)


def action_phrase(action: JsonObject, tool: str = "", server: str | None = None) -> str:
    """To stand inside a sentence: no rule allows `running git`."""
    match action["kind"]:
        case "exec":
            return f"running {action['program']}"
        case "opaque":
            return f"this call ({action_target(action)})"
        case "sql":
            calls = f", which calls {', '.join(action['functions'])}" if action["functions"] else ""
            return f"the SQL {action_target(action)}{calls}"
        case "access":
            return f"a request to {action_target(action)}"
        case "call" if tool:
            return f"the tool '{tool}'" + (f" of server '{server}'" if server else "")
        case kind if kind in _PARTICIPLES:
            return f"{_PARTICIPLES[kind]} {action_target(action)}"
    return "this tool"
