"""The permission gate: asks the policy, applies self-protection, and chooses the profile."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from twogate.actions.files import Paths
from twogate.actions.searches.search import FolderRead
from twogate.config.settings import Profile, Settings
from twogate.errors import GatewayError, InputError
from twogate.isolation.protected import Protected
from twogate.model import (
    Action,
    AgentSandbox,
    Decision,
    Intent,
    JsonObject,
    Rule,
    Ruling,
    Tool,
    Verdict,
)
from twogate.permission.access_requests import asking_for_access
from twogate.permission.policy.active import Policy
from twogate.permission.policy.query import policy_input
from twogate.permission.policy.sql_rules import decides_on_sql
from twogate.permission.searches import with_advice, with_searched_files
from twogate.permission.self_protection import is_denied_by_self_protection, with_self_protection
from twogate.stages import Judged, Received

_INERT = Rule("no-effect", "This tool has no effect outside the agent.")
_MOST_COUNTED = 100
_MOST_FOR_EACH_COUNTED = 20


async def policy_verdict(
    policy: Policy, facts: JsonObject, actions: Sequence[Action], command_args: Collection[str]
) -> Verdict:
    """Return the part of a verdict that replay can repeat from the policy and its input."""
    ruled = await policy.decide(facts, actions, command_args)
    rulings = ruled.rulings
    if facts["tool"]["inert"] and not ruled.rules:
        rulings = tuple(Ruling(action, Decision.ALLOW, (_INERT,)) for action in actions)
    rulings = tuple(asking_for_access(_ask_if_unfollowed(with_advice(each))) for each in rulings)
    if any("inferred" in action.facts for action in actions):
        files, _ = policy.sources_of(ruled.policy_digest)
        rulings = rulings if decides_on_sql(files) else _as_the_call(rulings, ruled.rulings)
    return replace(ruled, rulings=rulings, policy_rulings=rulings)


def _as_the_call(rulings: Sequence[Ruling], as_ruled: Sequence[Ruling]) -> tuple[Ruling, ...]:
    """Give a well-known server's statements the ruling on its call, where no rule has another."""
    call = next(ruling for ruling in rulings if ruling.action.kind == "call")
    return tuple(
        (own if own.rules else replace(call, action=own.action))
        if own.action.facts.get("inferred")
        else ruling
        for ruling, own in zip(rulings, as_ruled, strict=True)
    )


def _check_action_count(intent: Intent, limit: int) -> None:
    """Refuse too many actions. A command gets more room, since globs and loops repeat them."""
    actions, counted = intent.actions, len(intent.actions)
    if intent.command_args and counted > limit:
        kinds = Counter(action.kind for action in actions)
        counted = max(
            sum(min(number, _MOST_COUNTED) for number in kinds.values()),
            len({action.facts.get("program") for action in actions}),
        )
        if counted <= limit:
            counted, limit = len(actions), limit * _MOST_FOR_EACH_COUNTED
    if counted > limit:
        raise InputError(
            f"the call would do {len(actions):,} things, and the limit is {limit:,} "
            "(limits.actions); split it"
        )


def _ask_if_unfollowed(ruling: Ruling) -> Ruling:
    """Turn an allow into an ask if the action could not be followed, and so may hide anything."""
    if ruling.decision is not Decision.ALLOW or not ruling.action.facts.get("unfollowed"):
        return ruling
    rule = Rule(
        "unfollowed",
        f"Twogate could not check all of this call: {ruling.action.facts['why']}.",
        hint="Send it as smaller or simpler calls, and check its syntax.",
    )
    return Ruling(ruling.action, Decision.ASK, (rule,))


def _check_paths(actions: Sequence[Action]) -> None:
    """Refuse a path that is not UTF-8. Rego has only Unicode, and an escape names another file."""
    for path in (action.facts.get("path", "") for action in actions):
        if (shown := path.encode(errors="backslashreplace").decode()) != path:
            raise InputError(
                f"the path leads to {shown}, which is not UTF-8, so no policy can judge it; "
                "the name must be changed first"
            )


class PermissionGate:
    """Decides whether calls may run. It records nothing and runs nothing."""

    def __init__(self, settings: Settings, protected: Protected, paths: Paths) -> None:
        self._settings, self._protected, self._paths = settings, protected, paths

    async def judge(
        self,
        policy: Policy,
        received: Received,
        tool: Tool,
        intent: Intent,
        profile: Profile,
        *,
        may_widen: bool,
        overrides: JsonObject | None = None,
        agent_sandbox: AgentSandbox | None = None,
        needs_met: bool = False,
    ) -> Judged:
        """Decide on a call that would run under `profile`, which holds what is opened for it.

        With `may_widen`, a rule that asks may choose another profile. `overrides` replace parts of
        the policy's input: the session's memory, or the circumstances of a test.
        """
        settings, actions = self._settings, intent.actions
        _check_action_count(intent, settings.limits.actions)
        _check_paths(actions)
        facts = policy_input(received.call, tool, profile, inert=intent.inert)
        if is_closed := bool(agent_sandbox and agent_sandbox.is_closed):
            facts["isolation"]["agent_sandbox"] = True
        session = facts["session"] | (overrides or {}).get("session", {})
        facts |= {**(overrides or {}), "session": session}
        if needs_met:
            facts["isolation"] = facts["isolation"] | {"needs_met": True}
        is_enforced = facts["isolation"].get("enforced") is True
        usual = profile if is_enforced else settings.profiles["none"]
        actions, ruled = await self._rule(policy, facts, intent, usual)
        if may_widen and (wider := _profile_for(ruled, profile, settings.profiles)) is not profile:
            profile = wider.with_access(profile.access, sealed=profile.sealed)
            # The wider profile may show secrets that the usual one hides, so list files again.
            if any(isinstance(action, FolderRead) for action in actions):
                actions, ruled = await self._rule(policy, facts, intent, profile)
        enforced = profile.isolated and is_enforced
        verdict = with_self_protection(
            ruled, self._protected, enforced=enforced, agent_sandbox=is_closed
        )
        return Judged(
            **structs.asdict(received),
            tool=tool,
            actions=actions,
            verdict=verdict,
            policy_input=facts,
            profile=profile.name,
            enforced=profile.isolated,
            opened=profile.access,
            sealed=profile.sealed,
            agent_sandbox=agent_sandbox.agent if agent_sandbox else None,
            profile_grants=profile.grants + (repr(agent_sandbox) if agent_sandbox else ""),
            command_args=intent.command_args,
            may_change=_may_change(facts, actions, verdict),
            remembered=received.call.tool in settings.session.remember,
            waivable=settings.observing and not is_denied_by_self_protection(verdict),
        )

    async def _rule(
        self, policy: Policy, facts: JsonObject, intent: Intent, profile: Profile
    ) -> tuple[tuple[Action, ...], Verdict]:
        actions = await with_searched_files(policy, facts, intent.actions, self._paths, profile)
        return actions, await policy_verdict(policy, facts, actions, intent.command_args)


def _may_change(facts: JsonObject, actions: Sequence[Action], verdict: Verdict) -> bool:
    """Whether the call may change files. A server's claim that it only reads is believed."""
    if any(_INERT in ruling.rules for ruling in verdict.rulings):
        return False
    claims_to_read = facts["tool"]["annotations"].get("readOnlyHint") is True
    return any(
        not (claims_to_read if action.kind == "call" else action.facts.get("read_only"))
        for action in actions
        if action.kind not in ("read", "connect", "access")
    )


def _requested_profiles(verdict: Verdict) -> set[str | None]:
    """Return the profiles that the call's commands ask for. None stands for the usual one."""
    requested: set[str | None] = set()
    if verdict.decision is Decision.ASK:
        for ruling in verdict.rulings:
            if ruling.action.kind in ("exec", "opaque"):
                requested |= {rule.profile for rule in ruling.rules if rule.profile} or {None}
    return requested


def _profile_for(verdict: Verdict, usual: Profile, profiles: Mapping[str, Profile]) -> Profile:
    """Return the profile that all of the call's commands ask for, or else the usual one.

    Only an `ask` can name one, so only a person's approval widens the sandbox.
    """
    requested = _requested_profiles(verdict)
    for name in filter(None, requested):
        if name not in profiles:
            raise GatewayError(f"a policy asks for the profile {name!r}, which does not exist")
    agreed = requested.pop() if len(requested) == 1 else None
    return usual if agreed is None else profiles[agreed]


def unmet_profile_requests(verdict: Verdict) -> list[str]:
    """Return the profiles that were asked for but not given, because the commands disagree."""
    requested = _requested_profiles(verdict)
    return sorted(filter(None, requested)) if len(requested) > 1 else []
