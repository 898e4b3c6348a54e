"""The permission gate as a whole: policies, self-protection, and the profile to run under."""

from dataclasses import dataclass

from twogate.config.settings import Profile, Settings
from twogate.errors import InputError
from twogate.isolation.protected import Protected
from twogate.model import Action, JsonObject, Tool, ToolCall, Verdict
from twogate.permission.policy import Policy
from twogate.permission.policy_input import policy_input
from twogate.permission.self_protection import with_self_protection
from twogate.permission.widening import profile_for


@dataclass(frozen=True)
class Judgement:
    tool: Tool
    actions: tuple[Action, ...]
    facts: JsonObject
    verdict: Verdict
    profile: Profile


class PermissionGate:
    def __init__(self, settings: Settings, policy: Policy, protected: Protected) -> None:
        self._settings, self.policy, self._protected = settings, policy, protected

    async def judge(self, call: ToolCall, tool: Tool, actions: tuple[Action, ...]) -> Judgement:
        settings = self._settings
        if len(actions) > settings.limits.actions:
            raise InputError(
                f"the call would do {len(actions):,} things, and the limit is "
                f"{settings.limits.actions:,} (limits.actions); split it"
            )
        name = settings.servers[tool.server].profile if tool.server else settings.profile
        profile = settings.profiles[name]
        facts = policy_input(call, tool, profile)
        verdict = with_self_protection(await self.policy.decide(facts, actions), self._protected)
        # A server is already running under its own profile.
        if tool.server is None:
            profile = profile_for(verdict, profile, settings.profiles)
        return Judgement(tool, actions, facts, verdict, profile)
