"""Checks each use of `input` against the fields that the rule's calls really have."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from twogate.config.settings import BUILTIN_TOOLS
from twogate.formats.schema_fields import Found, Lacking, look_up
from twogate.formats.text import nearest
from twogate.model import JsonObject, Tool
from twogate.permission.rego.syntax import Definition, Ref, dotted, within
from twogate.workbench.lint.findings import Finding, finding, misspelling
from twogate.workbench.lint.input_fields import ACTIONS, action_schema
from twogate.workbench.lint.traces import (
    KIND,
    NAME,
    SERVER,
    Condition,
    FieldUse,
    Test,
    Trace,
    named,
    passes,
)
from twogate.workbench.lint.values import Field, Place

_VERBS = {"startswith": "starts with", "endswith": "ends with", "contains": "contains"}


@dataclass(frozen=True)
class FieldChecks:
    """The checks that need the input's schema, and the tools that rules will meet."""

    schema: JsonObject
    tools: Mapping[str, Tool]
    command_args: Mapping[str, frozenset[str]]
    mapped: Mapping[str, frozenset[str]]
    """The kinds of action that each MCP tool's arguments give."""
    complete: bool
    """False if a server's tools are missing, so that an unknown name may be one of them."""

    def unknown_fields(self, uses: Sequence[FieldUse]) -> Iterator[Finding]:
        """Find fields that do not exist. A helper may serve several tools, so one is enough."""
        reads: dict[tuple[object, ...], list[FieldUse]] = defaultdict(list)
        for use in uses:
            if use.how == "read":
                reads[use.field.path, use.field.place].append(use)
        for same in reads.values():
            answers = {who: one for use in same for who, one in self.look_up(use).items()}
            lacking = {who: one for who, one in answers.items() if isinstance(one, Lacking)}
            if len(lacking) < len(answers):
                spelt = {who for use in same if use.needed for who in self._named_tools(use)}
                lacking = {who: one for who, one in lacking.items() if who in spelt}
            if lacking:
                yield self._lacking(same[0].field, lacking)

    def _lacking(self, field: Field, lacking: Mapping[str, Lacking]) -> Finding:
        depth = max(one.depth for one in lacking.values())
        deepest = {who: one for who, one in lacking.items() if one.depth == depth}
        choices = [name for one in deepest.values() for name in one.choices]
        path, owners = field.path[: depth + 1], " or ".join(deepest)
        shown, code = f"`{input_path(path)}`", "unknown-input"
        cause = f"there is no {shown}"
        if depth and path[0] == "args":
            code, cause = "unknown-argument", f"{shown} is not in the schema of {owners}"
            cause = f"{shown} is in no tool's schema" if len(deepest) > 3 else cause
        elif depth and path[0] == "action" and len(deepest) < len(ACTIONS):
            cause = f"an action of kind {owners} has no {shown}"
        return misspelling(field.place, code, cause, str(path[-1]), choices)

    def wrong_value(self, use: FieldUse) -> Iterator[Finding]:
        """Find a comparison with a value that the field never has."""
        if use.constant is None or not isinstance(text := use.constant.value, str):
            return
        place, path = use.constant.place, use.field.path
        if path == NAME:
            if self.complete and not any(passes(use.test, name, text) for name in self.tools):
                yield self._unknown_tool(place, use.test, text)
            return
        found = [one.values for one in self.look_up(use).values() if isinstance(one, Found)]
        if use.test == "equals" and text and found and all(found):
            values = [one for values in found for one in values or () if isinstance(one, str)]
            if text not in values and (self.complete or path != SERVER):
                cause = f"`{input_path(path)}` is never `{text}`"
                yield misspelling(place, "unknown-value", cause, text, values)

    def _unknown_tool(self, place: Place, test: Test, text: str) -> Finding:
        if test == "equals" and text in BUILTIN_TOOLS:
            cause = f"the built-in tool `{text}` is off; list it under builtin_tools"
            return finding(place, "unknown-tool", cause)
        cause = "there is no tool" if test == "equals" else f"no tool's name {_VERBS[test]}"
        return misspelling(place, "unknown-tool", f"{cause} `{text}`", text, self.tools)

    def hidden_from_allow(self, rule: Definition, use: FieldUse) -> Iterator[Finding]:
        """Find an `allow` that reads what only `ask` and `deny` are shown."""
        path, place = use.field.path, use.field.place
        if use.how != "read" or not path:
            return
        if path[0] == "actions":
            what, instead = "input.actions", "input.action"
        elif path[0] == "args" and self._is_command(use):
            what, instead = input_path(path[:2]), "input.action.argv"
        else:
            return
        inside = place.module is rule.module and _holds_line(rule, place.line)
        who = "`allow`" if inside else f"the `allow` at {rule.place}, which uses this,"
        cause = f"{who} cannot see `{what}`; decide on one action at a time, with `{instead}`"
        yield finding(place, "hidden-from-allow", cause, instead)

    def broad_allow(self, rule: Definition, trace: Trace) -> Iterator[Finding]:
        """Find an `allow` that names a tool but no action, and so allows all of its actions."""
        tests = [one for one in trace.conditions if one.path in (NAME, SERVER)]
        read = {use.field.path[:2] for use in trace.uses}
        # A name that is read but cannot be followed may well leave the mapped tools out.
        is_unclear = NAME in read and all(one.path != NAME for one in tests)
        if is_unclear or all(one.negated for one in tests) or any("action" in p[:1] for p in read):
            return
        if names := [name for name in self._passing(tests) if self.mapped.get(name)]:
            kinds = ", ".join(
                kind for kind in ACTIONS if any(kind in self.mapped[n] for n in names)
            )
            tools = ", ".join(names[:3]) + (", …" if names[3:] else "")
            cause = (
                f"this also allows every action ({kinds}) that the arguments of {tools} give; "
                'add `input.action.kind == "call"`, or name the kinds that you mean'
            )
            yield finding(Place(rule.module, rule.line), "broad-allow", cause)

    def _passing(self, tests: Sequence[Condition]) -> list[str]:
        return [
            name
            for name, tool in self.tools.items()
            if all(one.holds(name if one.path == NAME else tool.server) for one in tests)
        ]

    def _is_command(self, use: FieldUse) -> bool:
        name, commands = use.field.path[1:2], self.command_args
        having = [who for who, one in self.look_up(use).items() if isinstance(one, Found)]
        hiding = {who for who in having if not commands.get(who, frozenset()).isdisjoint(name)}
        is_always_hidden = bool(hiding) and len(hiding) == len(having)
        return is_always_hidden or bool(hiding & self._named_tools(use))

    def optional_field(self, use: FieldUse, missed: Sequence[FieldUse]) -> Iterator[Finding]:
        """Find a `deny` that does not fire when a call leaves an optional field out."""
        field = use.field
        if use.how != "relied_on" and not (use.how == "compared" and use.needed):
            return
        for who, found in self.look_up(use).items():
            if not isinstance(found, Found):
                continue
            absent = [field.path[: at + 1] for at in found.optional if at >= field.defaulted]
            # A tool fills in its default only after the policy has spoken.
            if use.constant and not any(
                passes(use.test, default, use.constant.value) for default in found.defaults
            ):
                continue
            if absent and not any(self._covers(other, who, absent[-1]) for other in missed):
                yield finding(field.place, "optional-field", _optional_field_message(who, absent))
                return

    def _covers(self, missed: FieldUse, who: str, path: Ref) -> bool:
        return within(missed.field.path, path) and who in self.look_up(missed)

    def look_up(self, use: FieldUse) -> dict[str, Found | Lacking]:
        """Look the field up in the schema of each tool, or of each kind of action."""
        path = use.field.path
        if path[:1] == ("args",) and len(path) > 1:
            schemas = {tool.name: tool.definition["inputSchema"] for tool in self._tools(use)}
        elif path[:1] == ("action",) and len(path) > 1:
            tests = [one for one in use.scope if one.path == KIND]
            kinds = [kind for kind in ACTIONS if all(one.holds(kind) for one in tests)]
            # A kind that is misspelt must itself be reported.
            schemas = {kind: action_schema([kind]) for kind in kinds or ACTIONS}
        else:
            return {"": look_up(self.schema, path)}
        return {who: look_up(schema, path, start=1) for who, schema in schemas.items()}

    def _tools(self, use: FieldUse) -> list[Tool]:
        tools, spelt = self.tools, named(use.scope, NAME)
        if not self.complete and not (spelt and spelt <= tools.keys()):
            return []
        names = self._passing([one for one in use.scope if one.path in (NAME, SERVER)])
        meant = (nearest(str(name), tools) for name in sorted(spelt - tools.keys(), key=str))
        return [tools[name] for name in names or filter(None, meant)]

    def _named_tools(self, use: FieldUse) -> set[object]:
        """Return the tools that the rule names, if the field is an argument."""
        return set(named(use.scope, NAME)) if use.field.path[:1] == ("args",) else set()


def _optional_field_message(who: str, absent: Sequence[Ref]) -> str:
    first, last = absent[0], absent[-1]
    where = f" in a call to {who}" if who else ""
    keys = ", ".join(f'"{key}"' for key in last[len(first) - 1 :])
    key = keys if first == last else f"[{keys}]"
    return (
        f"`{input_path(last)}` may be absent{where}, and then the deny does "
        f"not fire; read it with `object.get({input_path(first[:-1])}, {key}, DEFAULT)`, or test "
        "that it is there"
    )


def _holds_line(rule: Definition, line: int) -> bool:
    return rule.line <= line <= rule.line + rule.module.text_at(rule.node["span"]).count("\n")


def input_path(path: Ref) -> str:
    """Spell a path below `input` as a rule would."""
    return dotted(("input", *path)).replace("._.", "[_].")
