"""The permission gate as a whole: policies, self-protection, and the profile to run under."""

from dataclasses import dataclass

from twogate.config.settings import Profile, Settings
from twogate.errors import InputError
from twogate.isolation.protected import Protected
from twogate.model import Action, Decision, Intent, JsonObject, Tool, ToolCall, Verdict
from twogate.permission.policy import Policy
from twogate.permission.policy_input import policy_input
from twogate.permission.self_protection import protects_itself, with_self_protection
from twogate.permission.widening import profile_for


@dataclass(frozen=True)
class Judgement:
    tool: Tool
    actions: tuple[Action, ...]
    command_args: frozenset[str]
    facts: JsonObject
    verdict: Verdict
    profile: Profile
    policy: Policy
    waived: bool
    """The verdict would stop the call, but `mode: observe` lets it run."""


class PermissionGate:
    def __init__(self, settings: Settings, protected: Protected) -> None:
        self._settings, self._protected = settings, protected

    async def judge(
        self,
        policy: Policy,
        call: ToolCall,
        tool: Tool,
        intent: Intent,
        overrides: JsonObject | None = None,
    ) -> Judgement:
        """`overrides` replace facts of the policy's input, for a call that is only supposed."""
        settings, actions = self._settings, intent.actions
        if len(actions) > settings.limits.actions:
            raise InputError(
                f"the call would do {len(actions):,} things, and the limit is "
                f"{settings.limits.actions:,} (limits.actions); split it"
            )
        name = settings.servers[tool.server].profile if tool.server else settings.profile
        profile = settings.profiles[name]
        facts = policy_input(call, tool, profile) | (overrides or {})
        ruled = await policy.decide(facts, actions, intent.command_args)
        # A server is already running under its own profile, and only a person can widen one.
        if tool.server is None and not settings.observing:
            profile = profile_for(ruled, profile, settings.profiles)
        enforced = profile.isolated and facts["isolation"].get("enforced") is True
        verdict = with_self_protection(ruled, self._protected, enforced=enforced)
        stops = verdict.decision is not Decision.ALLOW
        waived = settings.observing and stops and not protects_itself(verdict)
        return Judgement(
            tool, actions, intent.command_args, facts, verdict, profile, policy, waived
        )
