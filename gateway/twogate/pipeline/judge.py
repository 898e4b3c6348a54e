"""The part of a call's path that has no effects: schema → actions → policy."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from twogate.actions.files import Paths
from twogate.actions.interpreter import Interpreter
from twogate.actions.overwrites import overwrites
from twogate.actions.preview import edit_diff
from twogate.config.settings import Profile, Settings
from twogate.errors import InputError
from twogate.feedback.masks import may_write_mask, refuse_mask_over_secret
from twogate.isolation.isolator import Isolator
from twogate.mcp.peers import Peer
from twogate.model import Action, Decision, Intent, JsonObject, Ruling, Tool, ToolCall
from twogate.permission.gate import Judgement, PermissionGate
from twogate.permission.policy.input import approval_binding, approval_subject
from twogate.permission.policy.live import LivePolicy
from twogate.state import Attempt, Handover
from twogate.threads import at_once_or_in_thread, in_thread
from twogate.tools.schema.gate import check_against_own_schema
from twogate.tools.toolbox import Toolbox


@dataclass(frozen=True)
class OwnTool:
    """A tool that the caller runs itself, once Twogate has admitted the call."""

    tool: Tool
    """If its definition has an `inputSchema`, the arguments must fit it."""
    intent: Callable[[Paths], Intent] = lambda _: Intent((Action("call"),))
    """May raise InputError."""
    wrappable: bool = False
    """The caller can hand the running back, to `Gateway.run_wrapped`."""
    prompts: bool | Callable[[], bool] = False
    """The caller asks its own user about an `ask`, in place of Twogate's approvals. A function
    is called only for an `ask`, so that other calls do not pay for finding out."""
    objection: Ruling | None = None
    """What the caller's own rules say against the call. It counts as one more ruling."""


class Judge:
    def __init__(
        self, settings: Settings, isolator: Isolator, toolbox: Toolbox, policy: LivePolicy
    ) -> None:
        self._settings, self._toolbox, self._policy = settings, toolbox, policy
        self._paths = Paths(str(settings.workspace), isolator.secrets)
        self._interpreter = Interpreter(settings, self._paths)
        self._permission = PermissionGate(settings, isolator.protected, self._paths)

    async def judge(
        self,
        call: ToolCall,
        given: OwnTool | Tool | None,
        overrides: JsonObject | None = None,
        peer: Peer | None = None,
    ) -> Judgement:
        """A plain `Tool` stands in for a server's in a test, and has met its own schema gate."""
        if call.malformed:
            raise InputError(call.malformed)
        if isinstance(given, OwnTool):
            tool, intent = given.tool, await in_thread(self._own_intent, call, given)
        else:
            tool = given or await self._toolbox.check(call, peer)
            interpret = functools.partial(self._interpreter.intent, tool, call.arguments)
            intent = await at_once_or_in_thread(interpret)
        profile, may_widen = self._profile(tool, given if isinstance(given, OwnTool) else None)
        policy = await self._policy.current()
        judged = await self._permission.judge(
            policy, call, tool, intent, profile, may_widen=may_widen, overrides=overrides
        )
        if isinstance(given, OwnTool) and given.objection:
            judged = judged.with_ruling(given.objection)
        # While observing, an agent's own tools show no masks, and are not stopped.
        is_guarded = not (self._settings.observing and isinstance(given, OwnTool))
        may_run = judged.waived or judged.verdict.decision is not Decision.DENY
        may_change = is_guarded and may_run and judged.may_change
        if may_change and may_write_mask(call.arguments, judged.actions):
            folder = self._paths.workspace
            await in_thread(refuse_mask_over_secret, call.arguments, judged.actions, folder)
        return judged

    def attempt(self, attempt: Attempt, judged: Judgement, own: OwnTool | None) -> Attempt:
        """The attempt with all that its decision's record needs."""
        settings, call, profile = self._settings, attempt.call, judged.profile
        binding = approval_binding(call, judged.tool, judged.actions, profile, attempt.workspace)
        # What a person approved before the session gained a label is asked about again.
        binding |= {"labels": labels} if (labels := judged.facts["session"]["labels"]) else {}
        asks = judged.verdict.decision is Decision.ASK and not judged.waived
        handover: Handover | None = None
        if own:
            # While observing, an agent's own tools are left just as they were.
            wrapped = profile.isolated and not settings.observing
            # Whoever sits at the agent cannot stand in for a particular approver.
            prompted = asks and not judged.verdict.who_may_approve
            prompted = prompted and (own.prompts() if callable(own.prompts) else own.prompts)
            handover = Handover(wrapped, prompted)
            profile = profile if wrapped else settings.profiles["none"]
        marks = {
            "may_change": judged.may_change,
            "remembered": call.tool in settings.session.remember,
        }
        if asks and not (handover and handover.prompted):
            # Before the diff is made, so that an edit in between makes the approval stale.
            attempt = attempt.but(
                overwrites=overwrites(call.arguments, judged.actions, attempt.workspace),
                subject=approval_subject(binding, from_workspace=own is None),
            )
        return attempt.but(
            marks=attempt.marks | {key: True for key, holds in marks.items() if holds},
            verdict=judged.verdict,
            policy_input=judged.facts,
            profile=profile.name,
            enforced=profile.isolated,
            command_args=judged.command_args,
            waived=judged.waived,
            binding=binding,
            handover=handover,
            diff=edit_diff(call.arguments, judged.actions) if asks else None,
        )

    def _own_intent(self, call: ToolCall, own: OwnTool) -> Intent:
        check_against_own_schema(own.tool, call.arguments)
        return own.intent(self._paths)

    def _profile(self, tool: Tool, own: OwnTool | None) -> tuple[Profile, bool]:
        """The usual profile, and whether an approval can choose another."""
        settings = self._settings
        if own and not own.wrappable:
            return settings.profiles["none"], False
        if own is None and tool.server:
            return settings.profiles[settings.servers[tool.server].profile], False
        return settings.profiles[settings.profile], not settings.observing
