"""The policy's `input`, as JSON Schema. A feature that adds to the input adds to this table."""

from collections.abc import Iterable

from twogate.model import JsonObject

TEXT: JsonObject = {"type": "string"}
FLAG: JsonObject = {"type": "boolean"}
NUMBER: JsonObject = {"type": "number"}
ANY_OBJECT: JsonObject = {"type": "object", "additionalProperties": True}


def listing(item: JsonObject) -> JsonObject:
    return {"type": "array", "items": item}


def record(fields: JsonObject) -> JsonObject:
    return {"type": "object", "properties": fields, "required": list(fields)}


def one_of(values: Iterable[str | None]) -> JsonObject:
    return {"enum": list(values)}


_FILE = {"path": TEXT, "in_workspace": FLAG, "secret": FLAG, "new": FLAG}
_EARLIER = record(
    {**dict.fromkeys(("call_id", "tool", "status", "time"), TEXT), "args": ANY_OBJECT}
)

ACTIONS: dict[str, JsonObject] = {
    "exec": record(
        {
            **dict.fromkeys(("program", "subcommand", "cwd"), TEXT),
            **dict.fromkeys(("argv", "args", "fed_by", "branches"), listing(TEXT)),
            **dict.fromkeys(("fetches", "pushes", "deleted_refs"), listing(TEXT)),
            **dict.fromkeys(("read_only", "force", "installs", "downloads", "needs_access"), FLAG),
        }
    ),
    "read": record(_FILE | {"advice": TEXT, "loads": FLAG}),
    "write": record(
        _FILE
        | dict.fromkeys(("recursive", "removes", "whole_home", "checkout"), FLAG)
        | {"advice": TEXT}
    ),
    "connect": record({"host": TEXT, "port": NUMBER}),
    "opaque": record({"why": TEXT, "unfollowed": FLAG, "sql": FLAG, "inferred": FLAG}),
    "sql": record(
        dict.fromkeys(("tables", "qualified_tables", "functions"), listing(TEXT))
        | {"operation": TEXT, "read_only": FLAG, "inferred": FLAG}
    ),
    "call": record({}),
    "request": record(
        dict.fromkeys(("credential", "method", "host", "path", "query", "summary"), TEXT)
        | {"port": NUMBER, "read_only": FLAG, "repeats": FLAG}
        | {"operation": TEXT, "fields": listing(TEXT)}
    ),
    "push": record(
        dict.fromkeys(("summary", "url", "ref", "branch", "old", "new"), TEXT)
        | dict.fromkeys(("branches", "options"), listing(TEXT))
        | dict.fromkeys(("deletes", "force"), FLAG)
    ),
    "sign": record(
        dict.fromkeys(("summary", "object", "format", "key", "subject", "sha256"), TEXT)
    ),
    "access": record(
        dict.fromkeys(("key", "target", "summary", "path", "host"), TEXT)
        | {"in_workspace": FLAG, "secret": FLAG, "port": NUMBER}
    ),
}
"""The fields of each kind of action, besides `kind`. Those that only some commands have, such as a
push's `branches`, count as present: the agent cannot leave them out."""


def fields_of(kind: str) -> JsonObject:
    """Return a kind's fields, with the one that only a file tool's action can have."""
    more = {"temporary": FLAG} if kind in ("read", "write") else {}
    return {**ACTIONS[kind]["properties"], **more}


def action_schema(kinds: Iterable[str]) -> JsonObject:
    kind = record({"kind": one_of(ACTIONS)})
    return {"allOf": [kind, {"anyOf": [record(fields_of(name)) for name in kinds]}]}


def input_schema(servers: Iterable[str], profiles: Iterable[str]) -> JsonObject:
    """Return the schema of `input`. Each tool's own schema stands in for `args`."""
    return record(
        {
            "tool": record(
                {
                    "name": TEXT,
                    "server": one_of([*servers, None]),
                    "annotations": ANY_OBJECT,
                    "inert": FLAG,
                }
            ),
            "args": ANY_OBJECT,
            "action": action_schema(ACTIONS),
            "actions": listing(action_schema(ACTIONS)),
            "principal": record({"id": TEXT, "groups": listing(TEXT)}),
            "agent": TEXT,
            "context": ANY_OBJECT,
            "session": record(
                {"id": TEXT, "calls": NUMBER, "labels": listing(TEXT), "history": listing(_EARLIER)}
            ),
            "isolation": record(
                {
                    "profile": one_of(profiles),
                    **dict.fromkeys(("enforced", "offline", "agent_sandbox", "needs_met"), FLAG),
                }
            ),
            "time": TEXT,
        }
    )
