"""The one query that evaluates every deciding rule for every action: its input and its answer."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from twogate.config.settings import Profile
from twogate.errors import GatewayError
from twogate.formats.text import shorten
from twogate.model import (
    NO_ACCESS,
    Action,
    Decision,
    JsonObject,
    Principal,
    Rule,
    Ruling,
    Tool,
    ToolCall,
)
from twogate.permission.policy.packages import PACKS, default_id
from twogate.permission.rego.syntax import Definition, Ref, Source, bracketed, dotted, within

# A rule's answer is [] if it is undefined. Its type comes with it because JSON has no sets.
_ANSWER = "[[type_name(value), value] | value := {}]"
_MODULE = """package twogate_gateway

answers := [array.concat(allows, others) |
	shown := input.shown
	whole := object.union(shown, input.withheld)
	some action in object.get(input, "batch", input.withheld.actions)
	allows := [{allows}] with input as shown with input.action as action
	others := [{others}] with input as whole with input.action as action
]
"""
REASON_KEYS = ("id", "reason", "hint")
ASK_KEYS = (*REASON_KEYS, "profile", "access", "approvers", "self_approval")
ACCESS_KEYS = tuple(vars(NO_ACCESS))


def options_of(default: str = "ask", disable: Collection[str] = ()) -> JsonObject:
    """Return the settings that affect a decision besides the files, as the log holds them."""
    return {"default": str(Decision(default)), "disable": sorted(set(disable))}


@dataclass(frozen=True)
class QueriedRule:
    package: Ref
    decision: Decision
    place: str
    alias: str | None = None
    """The name to ask for, if the rule has been renamed."""

    @classmethod
    def of(cls, rule: Definition) -> Self:
        return cls(rule.module.package, Decision(str(rule.head[0])), rule.place)

    @property
    def _name(self) -> str:
        return dotted(self.package[1:])

    def read(self, kind: str, value: Any, disable: Collection[str]) -> list[Rule]:
        """Return the reasons in the rule's value. Only those of a pack can be disabled."""
        if kind == "boolean":
            return [self._reason(f"{self._name} says {self.decision}")] if value else []
        if kind != "set":
            raise self._fault(f"must be a boolean or a set of reasons, not this {kind}", value)
        disabled = disable if within(self.package, PACKS) else ()
        reasons = (rule for rule in map(self._reason, value) if rule.id not in disabled)
        return sorted(reasons, key=lambda rule: tuple(map(str, rule.to_json().values())))

    def _reason(self, reason: Any) -> Rule:
        if isinstance(reason, str):
            return Rule(default_id(self.package), reason)
        if not isinstance(reason, dict):
            raise self._fault("holds a reason that is neither a string nor an object", reason)
        keys = ASK_KEYS if self.decision is Decision.ASK else REASON_KEYS
        for key, value in reason.items():
            if key not in keys:
                raise self._fault(f"holds a key that is not one of {', '.join(keys)}", key)
            if key == "access":
                self._check_access(value)
                continue
            kind, name = (bool, "boolean") if key == "self_approval" else (str, "string")
            if not isinstance(value, kind):
                raise self._fault(f"holds a reason whose `{key}` is not a {name}", value)
        if "reason" not in reason:
            raise self._fault("holds an object without a `reason`", reason)
        named: JsonObject = {**reason, "id": reason.get("id") or default_id(self.package)}
        return Rule.from_json(named)

    def _check_access(self, access: Any) -> None:
        if not isinstance(access, dict):
            raise self._fault("holds a reason whose `access` is not an object", access)
        for key, things in access.items():
            if key not in ACCESS_KEYS:
                raise self._fault(f"asks for access other than {', '.join(ACCESS_KEYS)}", key)
            if not isinstance(things, list) or not all(isinstance(x, str) and x for x in things):
                raise self._fault(f"asks for access whose `{key}` is not a list of names", things)

    def _fault(self, cause: str, value: Any) -> GatewayError:
        return GatewayError(
            f"the policy failed: {self.place}: `{self.decision}` in {self._name} {cause}: "
            f"{shorten(json.dumps(value), 100)}"
        )


class Query:
    """Writes the query's module (`source`), and turns its answers into rulings."""

    def __init__(self, rules: Sequence[QueriedRule], options: JsonObject) -> None:
        allows = [rule for rule in rules if rule.decision is Decision.ALLOW]
        others = [rule for rule in rules if rule.decision is not Decision.ALLOW]
        self.asked = (*allows, *others)
        self._default, self._disable = Decision(options["default"]), options["disable"]
        text = _MODULE.format(allows=_answers(allows), others=_answers(others))
        self.source = Source("query", text, "Twogate's query")

    def read(self, actions: Sequence[Action], answers: Any) -> tuple[Ruling, ...]:
        """Return a ruling for each action: deny beats ask, which beats allow."""
        if len(answers) != len(actions):
            raise GatewayError("the policy failed: it did not answer for every action")
        return tuple(map(self._ruling, actions, answers))

    def _ruling(self, action: Action, answers: list[Any]) -> Ruling:
        matched: dict[Decision, list[Rule]] = defaultdict(list)
        for rule, answer in zip(self.asked, answers, strict=True):
            for kind, value in answer:
                if value or kind != "set":  # most sets of reasons are empty
                    matched[rule.decision] += rule.read(kind, value, self._disable)
        for decision in (Decision.DENY, Decision.ASK, Decision.ALLOW):
            if matched[decision]:
                return Ruling(action, decision, tuple(dict.fromkeys(matched[decision])))
        return Ruling(action, self._default)


def query_input(
    facts: JsonObject, actions: Sequence[Action], command_args: Collection[str]
) -> JsonObject:
    """Split the input into what `allow` is shown, and what only `ask` and `deny` see besides."""
    shown = {key: value for key, value in facts.items() if key not in ("action", "actions")}
    withheld: JsonObject = {"actions": [action.to_json() for action in actions]}
    if command_args and (args := facts.get("args")):
        shown["args"] = {key: value for key, value in args.items() if key not in command_args}
        withheld["args"] = {key: value for key, value in args.items() if key in command_args}
    return {"shown": shown, "withheld": withheld}


def _answers(rules: Sequence[QueriedRule]) -> str:
    paths = ((*rule.package[1:], rule.alias or rule.decision) for rule in rules)
    return ", ".join(_ANSWER.format(f"data{bracketed(path)}") for path in paths)


def policy_input(
    call: ToolCall, tool: Tool, profile: Profile, *, inert: bool = False
) -> JsonObject:
    """Return the policy's `input`, less its actions, for a call in a session with no history."""
    caller = call.caller
    return {
        "tool": tool_facts(tool, inert=inert),
        "args": call.arguments,
        "principal": principal_facts(caller.principal),
        "agent": caller.agent,
        "context": call.context,
        "session": {"id": caller.session_id, "calls": 0, "labels": [], "history": []},
        "isolation": isolation_facts(profile),
        "time": time_fact(datetime.now(UTC)),
    }


def tool_facts(tool: Tool, *, inert: bool = False) -> JsonObject:
    """Return `input.tool`."""
    annotations = tool.definition.get("annotations")
    return {
        "name": tool.name,
        "server": tool.server,
        "annotations": annotations if isinstance(annotations, dict) else {},
        "inert": inert,
    }


def principal_facts(principal: Principal) -> JsonObject:
    """Return `input.principal`."""
    return {"id": principal.id, "groups": list(principal.groups)}


def time_fact(moment: datetime) -> str:
    """Return a moment as `input.time` has it."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def isolation_facts(profile: Profile) -> JsonObject:
    """Return `input.isolation` for a profile."""
    return {"profile": profile.name, "enforced": profile.isolated, "offline": profile.is_offline}
