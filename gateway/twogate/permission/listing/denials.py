"""Which tools a policy always denies a principal, and by which rule."""

import functools
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from twogate.actions.argument_roles import SureActions, required_arguments
from twogate.config.settings import Profile
from twogate.diagnostics import log
from twogate.model import ActionKind, Decision, Principal, Tool
from twogate.permission.listing.evaluation import Budget, Evaluation, TooMuchWorkError
from twogate.permission.listing.rules import Rules
from twogate.permission.listing.values import (
    ANY_MEMBERS,
    FALSE,
    TRUE,
    UNKNOWN,
    Member,
    Object,
    Partial,
    Value,
    from_json,
    kind_of,
    members_of,
    open_object,
    select,
)
from twogate.permission.policy.packages import PACKS, default_id
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.policy.query import isolation_facts, principal_facts, tool_facts
from twogate.permission.rego.syntax import within

DEFAULT = "policy.default"
MOST_TERMS = 1_000_000
"""How many terms may be evaluated for one principal's list."""
_KEPT_LISTS = 256


class _Prospect(msgspec.Struct, frozen=True):
    """What every call of one tool has in common."""

    tool: Object
    """`input.tool`."""
    actions: SureActions
    required: tuple[str, ...]
    """The arguments that are always there."""
    isolation: Value


class Denials:
    """Answers for one policy, and remembers its latest answers."""

    def __init__(self, chosen: PolicySet) -> None:
        self.policy = chosen
        self._rules, self._asked = Rules(chosen.modules, chosen.data), chosen.query.asked
        self._denies_by_default = chosen.options["default"] == Decision.DENY
        self._disabled = chosen.options["disable"]
        self._remembered = functools.lru_cache(_KEPT_LISTS)(self._denied)
        self._one_copy = functools.lru_cache(_KEPT_LISTS)(lambda prospects: prospects)
        """Most principals have the same tools, so their lists share one key."""

    def of(
        self, principal: Principal, tools: Iterable[tuple[Tool, SureActions, Profile | None]]
    ) -> dict[str, str]:
        """Return the id of the rule that denies each tool, by the tool's name.

        Each tool comes with the profile that it runs under, if that is always the same.
        """
        prospects = tuple(
            _Prospect(
                from_json(tool_facts(tool)),
                actions,
                required_arguments(tool),
                from_json(isolation_facts(profile)) if profile else UNKNOWN,
            )
            for tool, actions, profile in tools
        )
        return self._remembered(principal, self._one_copy(prospects))

    def _denied(self, principal: Principal, prospects: Sequence[_Prospect]) -> dict[str, str]:
        budget, who = Budget(MOST_TERMS), from_json(principal_facts(principal))

        @functools.cache
        def shared(kind: ActionKind) -> Evaluation:
            return Evaluation(self._rules, _input(who, kind), budget)

        def rule_against(prospect: _Prospect, kind: ActionKind) -> str | None:
            def evaluation(**more: Value) -> Evaluation:
                given = _input(who, kind, tool=prospect.tool, isolation=prospect.isolation, **more)
                return Evaluation(self._rules, given, budget, shared(kind))

            args = open_object(**dict.fromkeys(prospect.required, UNKNOWN))
            actions = Partial(tuple, [Member(UNKNOWN, _action(kind), sure=True), ANY_MEMBERS])
            denying = self._reasons(evaluation(args=args, actions=actions), Decision.DENY)
            if sure := [rule for rule, is_sure in denying if is_sure]:
                return min(sure)
            if not self._denies_by_default:
                return None
            # `allow` is shown neither the other actions nor a command, so those may be absent.
            passing = self._reasons(evaluation(), Decision.ALLOW, Decision.ASK)
            return None if any(passing) else DEFAULT

        denied: dict[str, str] = {}
        try:
            for prospect in prospects:
                for kinds in prospect.actions:
                    if all(rules := [rule_against(prospect, kind) for kind in kinds]):
                        denied[prospect.tool["name"]] = str(rules[0])
                        break
        except (TooMuchWorkError, RecursionError):
            log.warning(
                "the policy is too much work to read for every tool, so some that it denies may "
                "be listed. Calls to them are still denied",
                principal=principal.id,
            )
        return denied

    def _reasons(self, evaluation: Evaluation, *decisions: Decision) -> Iterator[tuple[str, bool]]:
        """Yield the id of each reason that these rules may give, and whether it is sure."""
        for rule in (rule for rule in self._asked if rule.decision in decisions):
            value, defined = evaluation.document((*rule.package, rule.decision)) or (FALSE, True)
            unnamed = default_id(rule.package)
            disabled = self._disabled if within(rule.package, PACKS) else ()
            if kind_of(value) is frozenset:
                for _, reason, sure in members_of(value):
                    named = _id_of(reason)
                    if (named or unnamed) not in disabled or (disabled and not named):
                        yield named or unnamed, defined and sure and bool(named or not disabled)
            elif value is not FALSE:
                yield unnamed, defined and value is TRUE


def _id_of(reason: Value) -> str | None:
    found = select(reason, "id")
    return found[0] if found and found[1] and type(found[0]) is str else None


def _action(kind: ActionKind) -> Value:
    return Object(kind=kind) if kind == "call" else open_object(kind=kind)


def _input(principal: Value, kind: ActionKind, **known: Value) -> Partial:
    """The agent's name is unknown too, since a client chooses it."""
    session = open_object(**dict.fromkeys(("id", "calls", "labels", "history"), UNKNOWN))
    unknown = dict.fromkeys(("tool", "args", "agent", "context", "isolation", "time"), UNKNOWN)
    return open_object(
        **unknown | known, principal=principal, action=_action(kind), session=session
    )
