"""The path of a call. Each step is a method of `Pipeline`, in the order of this diagram.

    Received
       1 check_repeat       a call id that has started never starts again
       2 recall_session     what the rules remember, and whether the budget has room
       3 check_schema       the tool exists, and the arguments fit
       4 find_actions       the files, hosts and programs that it would touch
       5 ask_policy         DECIDES allow, ask or deny; later steps can only be stricter
    Judged
       6 apply_agent_rules  the agent's own rules, and the secrets that it would read
       7 protect_secrets    no edit may put a mask in a secret's place
       8 check_pin          a server's tool that has changed needs a yes
       9 ask_handlers       the user's own checks
      10 plan_handover      if the caller runs it: is it wrapped, and does the agent prompt?
      11 prepare            a denial stops here; other calls get a sandbox and a snapshot
      12 find_approval      for an ask: request an approval, wait on it, or use it
      13 record_decision    DURABLE, before the tool starts
    Admitted
      14 run_tool           under the profile, observed
      15 describe           the result in words, and what changed
    Finished
      16 record_outcome     DURABLE, before the reply leaves

Any of steps 1 to 12 can stop the call, by raising. The refusal is then recorded in place of step
13. A call that waits for its approval, and gets an answer, takes the path once more.
"""

import asyncio
import functools
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

from msgspec import Struct, structs

from twogate.actions.files import Paths
from twogate.actions.interpreter import Interpreter
from twogate.actions.overwrites import overwrites, written_files
from twogate.actions.preview import edit_diff
from twogate.approvals import rules
from twogate.approvals.waiting import Waiting
from twogate.config.settings import Settings
from twogate.credentials.missing_logins import missing_login
from twogate.credentials.oauth.logins import Logins
from twogate.diagnostics import log
from twogate.errors import GatewayError, InputError, LoginRequiredError
from twogate.feedback import results
from twogate.feedback.masks import masking_env_files, may_write_mask, refuse_mask_over_value
from twogate.feedback.results import cause_of
from twogate.isolation.attribution.writes import note_company
from twogate.isolation.executor import Executor
from twogate.isolation.isolator import Isolator
from twogate.isolation.running_call import RunningCall
from twogate.mcp.peers import MaskingPeer, Peer
from twogate.model import (
    NO_ACCESS,
    Access,
    Action,
    Decision,
    Intent,
    JsonObject,
    Outcome,
    Result,
    Retry,
    Status,
    Tool,
    ToolCall,
    Verdict,
)
from twogate.permission.access_requests import access_actions
from twogate.permission.env_files import offers_env_file, without_a_way_out
from twogate.permission.gate import PermissionGate, unmet_profile_requests
from twogate.permission.needs import Needs
from twogate.permission.opened import usual_for
from twogate.permission.policy.live import LivePolicy
from twogate.permission.requests import request_verdict
from twogate.permission.self_protection import asking_about
from twogate.pipeline import agent_rules
from twogate.pipeline.own_edits import OwnEdits
from twogate.pipeline.own_tool import OwnTool
from twogate.pipeline.recorder import Recorder
from twogate.pipeline.resends import Resends
from twogate.pipeline.tasks import Tasks
from twogate.pipeline.tool_lists import ToolLists
from twogate.pipeline.widening import Widening
from twogate.sessions.handlers.runner import Handlers
from twogate.sessions.labels import Labeller
from twogate.sessions.memory import Memory, recall
from twogate.sessions.snapshots.around_calls import Snapshots
from twogate.stages import Admitted, Finished, Handover, Judged, Offer, Received
from twogate.state.approvals import ApprovalStep
from twogate.state.facts import Earlier, Outdated
from twogate.state.offers import OpenOffers
from twogate.state.tallies import key_of
from twogate.threads import at_once_or_in_thread, cancel_later, in_thread, without_cancelling
from twogate.tools.builtin.runner import Run
from twogate.tools.catalogue import UnknownToolError, check_against_own_schema
from twogate.tools.pins import Pins, change_ruling
from twogate.tools.toolboxes import Toolboxes
from twogate.tools.upstream.link import refusal_behind

_MOST_ATTEMPTS = 100


class Request(Struct, frozen=True):
    """What an entrance says about a call, beside the call itself."""

    wait: float
    """How many seconds it may wait for an approval."""
    own: OwnTool | None = None
    """Set if the caller runs the tool."""
    peer: Peer | None = None
    """The MCP client behind it, to which a server or an approval may put a question."""


class Ready(NamedTuple):
    """An admitted call, with its sandbox."""

    admitted: Admitted
    run: Run | None
    """None if the caller runs the tool."""
    resources: AsyncExitStack


@dataclass
class _Stop(Exception):  # noqa: N818 - a refusal is no error
    """Raised by a step, to end the call with this result, or with that of an earlier call."""

    answer: Result | Earlier


class Pipeline:
    """The steps, and the parts of a gateway that they use."""

    def __init__(
        self, settings: Settings, isolator: Isolator, policy: LivePolicy, served_at: str
    ) -> None:
        self._settings, self._isolator, self._policy = settings, isolator, policy
        self.recorder = recorder = Recorder(settings, policy)
        self.logins = Logins(settings, recorder.open, recorder.existing, served_at)
        self.pins = Pins(settings)
        self.toolbox = Toolboxes(settings, isolator, recorder.event, self.logins)
        self.handlers, self.snapshots = Handlers(settings, isolator), Snapshots(settings)
        self.waiting, self.tasks = Waiting(settings.approvals, settings.serve.url), Tasks()
        self._paths = Paths(str(settings.workspace), isolator.secrets)
        self._interpreter = Interpreter(settings, self._paths)
        self.lists = ToolLists(settings, policy, self._interpreter)
        self._permission = PermissionGate(settings, isolator.protected, self._paths)
        self._needs, self._resends = Needs(settings, isolator), Resends(isolator, self._paths)
        self._widening = Widening(isolator, self._paths, self._needs, self._resends, recorder)
        self._labeller, self._own_edits = Labeller(settings), OwnEdits(isolator.secrets)
        self._turns = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._has_tried_sandbox = False

    # The path.

    async def call(self, received: Received, request: Request) -> Result:
        """Steps 1 to 16."""
        if isinstance(ready := await self.admit(received, request), Result):
            return ready
        assert ready.run is not None
        async with ready.resources:
            return await self._run_and_finish(ready.admitted, ready.run)

    async def admit(self, received: Received, request: Request) -> Ready | Result:
        """Steps 1 to 13. A result means that the call may not start."""
        self._isolator.note_activity(received.call.caller)
        answer = await self._attempt_until_settled(received, request)
        if isinstance(answer, Ready) or answer.status is not Status.APPROVAL_PENDING:
            return answer
        try:
            is_answered = await self.waiting.hold(
                self.recorder.state, answer, request.wait, received.call.caller, request.peer
            )
        except Exception as error:  # noqa: BLE001 - whatever broke, the call has not started
            return await self._refuse(received, error)
        if not is_answered:
            return answer
        # A path may lead elsewhere, or a rule no longer hold, after a person has thought.
        return await self._attempt_until_settled(structs.replace(received, held=True), request)

    async def _attempt_until_settled(self, received: Received, request: Request) -> Ready | Result:
        """If another call changes what this one was judged on, it is judged again."""
        for _ in range(_MOST_ATTEMPTS):
            if not isinstance(answer := await self._attempt(received, request), Outdated):
                return answer
        fault = GatewayError("other calls kept changing this session's memory or this approval")
        return await self._refuse(received, fault)

    async def _attempt(self, stage: Received, request: Request) -> Ready | Result | Outdated:
        """Steps 1 to 13, once."""
        async with AsyncExitStack() as turn, _Resources() as resources:
            try:
                await self.check_repeat(stage.call)
                self._isolator.note_repository()
                stage, memory = await self.recall_session(stage, turn)
                offers = memory.tally.offers
                stage = await self._judge(stage, request.own, memory.facts, offers, request.peer)
                stage = await self.ask_handlers(stage)
                stage = await self.plan_handover(stage, request.own)
                run = await self.prepare(stage, request.peer, resources)
                stage, approval = await self.find_approval(stage)
            except (Exception, asyncio.CancelledError) as error:  # noqa: BLE001 - fail closed
                return await self._refuse(stage, error)
            answer = await self.record_decision(stage, memory, approval)
            if isinstance(answer, Admitted):
                return Ready(answer, run, resources.pop_all())
            return answer

    async def _judge(
        self,
        received: Received,
        stand_in: OwnTool | Tool | None,
        overrides: JsonObject | None,
        offers: OpenOffers,
        peer: Peer | None = None,
        *,
        dry_run: bool = False,
    ) -> Judged:
        """Steps 3 to 8. `stand_in` is a tool that is not the gateway's, and so has no pin."""
        call, own = received.call, stand_in if isinstance(stand_in, OwnTool) else None
        await self._isolator.follow_openings()
        tool = await self.check_schema(call, stand_in, peer, dry_run=dry_run)
        intent = await self.find_actions(call, tool, own)
        judged = await self.ask_policy(
            received, tool, intent, own, overrides, offers, dry_run=dry_run
        )
        judged = await self.apply_agent_rules(judged, own)
        await self.protect_secrets(judged, own)
        return judged if stand_in else await self.check_pin(judged, dry_run=dry_run)

    async def dry_run(
        self, call: ToolCall, stand_in: OwnTool | Tool | None, overrides: JsonObject | None = None
    ) -> Judged:
        """Steps 3 to 8, with the session's memory, for a call that is not made."""
        offers: OpenOffers = {}
        if not isinstance(stand_in, Tool) and (state := await self.recorder.existing()):
            memory = await state.read(recall, state, call)
            overrides, offers = memory.facts | (overrides or {}), memory.tally.offers
        received = Received(call=call, workspace=self._settings.workspace)
        return await self._judge(received, stand_in, overrides, offers, dry_run=True)

    async def _run_and_finish(self, admitted: Admitted, run: Run) -> Result:
        """Steps 14 to 16. The call is on record as started, so every ending is recorded."""
        had_company = self._isolator.has_processes
        try:
            outcome = await self.run_tool(admitted, run)
        except asyncio.CancelledError:
            lost = results.lost(admitted, f"{self.tasks.canceller} cancelled it")
            return self.tasks.after_cancelling(await self.finish(admitted, lost))
        if had_company:
            note_company()
        return await self.finish(admitted, outcome)

    async def run_wrapped(
        self, admitted: Admitted, run: Callable[[Executor], Awaitable[Outcome]]
    ) -> Result:
        """Steps 14 to 16, for an agent's command that comes back through the wrapper."""
        call = admitted.call
        async with _Resources() as resources:
            try:
                await self._isolator.require_open(admitted.opened)
                profile = self._isolator.profile_of(admitted)
                executor = await resources.enter_async_context(
                    self._isolator.executor(profile, call.caller, for_agent=True)
                )
                await self.recorder.calls.launch(admitted)
                await self.snapshots.before_wrapped(admitted)
            except InputError as error:
                return results.invalid_input(call, str(error))
            except Exception as error:  # noqa: BLE001 - whatever broke, the call has not started
                failure = results.gateway_error(call, cause_of(error))
                return await self.record_outcome(Finished(admitted, failure))
            return await self._run_and_finish(admitted, lambda: run(executor))

    async def finish(self, admitted: Admitted, outcome: Outcome) -> Result:
        """Steps 15 and 16. Neither lets a cancellation lose the outcome of a tool that ran."""
        return await self.record_outcome(await self.describe(admitted, outcome))

    # The steps.

    async def check_repeat(self, call: ToolCall) -> None:
        """1. A call that is sent again gets the first one's result."""
        state = await self.recorder.open()
        if not (call.malformed or call.has_new_id) and (earlier := await state.earlier(call)):
            raise _Stop(earlier)

    async def recall_session(
        self, received: Received, turn: AsyncExitStack
    ) -> tuple[Received, Memory]:
        """2. A call without a context takes the one that its session was last given."""
        state, budget, call = self.recorder.state, self.recorder.budget, received.call
        # A session's remembered calls are decided one at a time, so that few need judging again.
        if call.tool in self._settings.session.remember:
            lock = self._turns.setdefault(key_of(call.caller), asyncio.Lock())
            await turn.enter_async_context(lock)
        memory = await state.read(recall, state, call)
        # This only spares the later steps. The check that counts is in step 13's transaction.
        if over := budget and budget.spent(memory.tally, call):
            raise _Stop(results.over_budget(call, over))
        if memory.facts["context"] and not call.context:
            call = replace(call, context=memory.facts["context"])
            received = structs.replace(received, call=call, inherits_context=True)
        return received, memory

    async def check_schema(
        self, call: ToolCall, stand_in: OwnTool | Tool | None, peer: Peer | None, *, dry_run: bool
    ) -> Tool:
        """3. The tool, if it exists and the arguments fit its schema."""
        if call.malformed:
            raise InputError(call.malformed)
        if not isinstance(stand_in, OwnTool):
            try:
                return stand_in or await self.toolbox.check(call, peer, dry_run=dry_run)
            except InputError as error:  # whose advice may tell of a tool that is not shown
                caller = None if dry_run else call.caller  # a dry run's may be made up
                known = self.toolbox.known(caller)
                if isinstance(error, UnknownToolError):
                    names = await self.lists.names(call.caller.principal, known)
                    names += [tool.name for tool in self.toolbox.login_tools(caller)]
                    raise UnknownToolError(call.tool, names) from None
                if rule := (await self.lists.denied(call.caller.principal, known)).get(call.tool):
                    cause = f"no arguments can make '{call.tool}' run for you (rule {rule!r})"
                    raise InputError(cause) from None
                raise
        await at_once_or_in_thread(check_against_own_schema, stand_in.tool, call.arguments)
        return stand_in.tool

    async def find_actions(self, call: ToolCall, tool: Tool, own: OwnTool | None) -> Intent:
        """4. The files, hosts and programs that the call would touch."""
        if own:
            return await in_thread(own.intent, self._paths)
        find_space = self._isolator.surroundings.temporary_space
        space = functools.partial(find_space, call.caller, sees_users_files=False)
        return await at_once_or_in_thread(self._interpreter.intent, tool, call.arguments, space)

    async def ask_policy(
        self,
        received: Received,
        tool: Tool,
        intent: Intent,
        own: OwnTool | None,
        overrides: JsonObject | None,
        offers: OpenOffers,
        *,
        dry_run: bool,
    ) -> Judged:
        """5. The verdict of the Rego policies and of self-protection, and the profile to use."""
        settings = self._settings
        if own and not own.wrappable:
            usual, may_widen = settings.profiles["none"], False
        elif tool.server and not own:
            usual, may_widen = settings.profiles[settings.servers[tool.server].profile], False
        else:
            usual = await usual_for(intent.actions, self._isolator, self._paths)
            intent = await self._needs.remotes.foreseen(intent, usual)
            may_widen = not settings.observing
        policy = await self._policy.current()
        sandbox = await in_thread(own.sandbox, self._paths) if own and own.sandbox else None

        async def decide(requested: Access, offer: Offer | None, *, needs_met: bool) -> Judged:
            requests = await in_thread(access_actions, requested, self._paths) if requested else ()
            judged = await self._permission.judge(
                policy,
                received,
                tool,
                replace(intent, actions=(*intent.actions, *requests)) if requests else intent,
                usual,
                may_widen=may_widen,
                overrides=overrides,
                agent_sandbox=sandbox,
                needs_met=needs_met,
            )
            if requests or offer:
                judged = structs.replace(judged, access=requested, offer=offer)
            if _is_sandboxed_command(judged) and not (judged.is_denied or settings.observing):
                keeper = self._isolator.keeper
                judged = asking_about(judged, await keeper.foreseen(judged), keeper.words)
            return judged

        judged = await decide(NO_ACCESS, None, needs_met=False)
        if may_widen and judged.enforced and not judged.is_denied:
            widen = self._widening.with_access
            judged = await widen(policy, judged, offers, decide, dry_run=dry_run)
        if offers_env_file(judged.verdict.rules):
            judged = without_a_way_out(judged, self._isolator.profile_of(judged))
        if not dry_run:
            await self.recorder.policy(policy, judged.verdict)
        return judged

    async def apply_agent_rules(self, judged: Judged, own: OwnTool | None) -> Judged:
        """6. This may also rewrite a search's arguments, so that it leaves secret files out."""
        if not (own and (own.event or own.objection)):  # which spares a thread
            return judged
        return await in_thread(agent_rules.apply, judged, own, self._settings, self._paths)

    async def protect_secrets(self, judged: Judged, own: OwnTool | None) -> None:
        """7. Refuse an edit that would write a mask over the value that it stands for."""
        if own and self._settings.observing:  # its results then show no masks
            return
        arguments, actions = judged.call.arguments, judged.actions
        if judged.may_change and not judged.is_denied and may_write_mask(arguments, actions):
            await in_thread(
                refuse_mask_over_value, arguments, actions, self._paths.workspace, self._settings
            )

    async def check_pin(self, judged: Judged, *, dry_run: bool) -> Judged:
        """8. A tool that is seen for the first time is pinned as it is."""
        tool, pins = judged.tool, self.pins
        if pins.is_unchanged(tool) or not (state := await self.recorder.existing()):
            return judged
        if not dry_run:
            await pins.note(state, [*self.toolbox.known(judged.call.caller), tool])
        is_unchanged = await state.read(pins.pinned, state, tool) is tool
        return judged if is_unchanged else judged.with_ruling(change_ruling(tool))

    async def ask_handlers(self, judged: Judged) -> Judged:
        """9. Each `before` handler can make the verdict stricter."""
        if judged.verdict.decision is Decision.DENY or not self.handlers.has_before_handler(
            judged.call
        ):
            return judged
        state = self.recorder.state
        key = await at_once_or_in_thread(rules.key_for, state, judged)
        return await self.handlers.before(
            judged, await state.read(rules.handlers_asking, state, key)
        )

    async def plan_handover(self, judged: Judged, own: OwnTool | None) -> Judged:
        """10. Whether it comes back to run in a sandbox, and whether its caller asks the user."""
        if own is None:
            return judged
        # While observing, an agent's own tools are left just as they were.
        wrapped = judged.enforced and not self._settings.observing
        # Whoever sits at the agent cannot stand in for a particular approver.
        may_prompt = judged.asks and not judged.verdict.who_may_approve and own.prompts
        prompted = await in_thread(may_prompt) if callable(may_prompt) else may_prompt
        profile = judged.profile if wrapped else "none"
        handover = Handover(wrapped, prompted)
        opened = judged.opened if wrapped else NO_ACCESS
        judged = structs.replace(
            judged, profile=profile, enforced=wrapped, handover=handover, opened=opened
        )
        # Its output may reach the model without being reported, so it earns its labels now.
        labels = self._labeller.earned(judged)
        return structs.replace(judged, labels=labels) if labels else judged

    async def prepare(
        self, judged: Judged, peer: Peer | None, resources: AsyncExitStack
    ) -> Run | None:
        """11. Nothing runs yet. This precedes the approval, so that a failure wastes no yes."""
        call, run = judged.call, None
        if fault := self.handlers.fault(judged):
            raise GatewayError(fault)
        if judged.is_denied:
            raise _Stop(results.denied(call, judged.verdict))
        if judged.enforced and judged.asks and (unmet := unmet_profile_requests(judged.verdict)):
            raise _Stop(results.needs_splitting(call, judged.verdict, unmet))
        if judged.unreachable:
            raise _Stop(results.out_of_reach(judged, judged.unreachable))
        if judged.handover is None:
            profile = self._isolator.profile_of(judged)
            may_fetch = functools.partial(self._may_fetch, call)
            kinds, handler = (
                self._settings.mask.results,
                self._settings.replacing_handler(call.tool),
            )
            if peer and (kinds or handler):
                peer = MaskingPeer(peer, kinds, wordless=handler is not None)
            ready = self.toolbox.ready(call, judged.tool, judged.actions, profile, may_fetch, peer)
            run = await resources.enter_async_context(ready)
        elif judged.is_wrapped and not self._has_tried_sandbox:
            async with self._isolator.executor(self._isolator.usual, call.caller, for_agent=True):
                self._has_tried_sandbox = True
        resources.push_async_callback(self.snapshots.withdraw, judged.id)
        await at_once_or_in_thread(self._own_edits.before, judged)
        await self.snapshots.before(judged)
        return run

    async def find_approval(self, judged: Judged) -> tuple[Judged, ApprovalStep | None]:
        """12. For an `ask`: what it would overwrite, and what that means for its approval."""
        if not judged.needs_approval:
            return judged, None
        state, arguments, actions = self.recorder.state, judged.call.arguments, judged.actions
        # The files come before the diff, so that an edit in between makes the approval stale.
        files = await in_thread(overwrites, arguments, actions, judged.workspace)
        diff = await in_thread(edit_diff, arguments, actions)
        judged = structs.replace(judged, overwrites=files, diff=diff or judged.diff)
        life = self._settings.approvals.expires
        key = await in_thread(rules.key_for, state, judged)
        return judged, await state.read(rules.next_step, state, judged, key, life)

    async def record_decision(
        self, judged: Judged, memory: Memory, approval: ApprovalStep | None
    ) -> Admitted | Result | Outdated:
        """13. Nothing is written if the session or the approval has changed meanwhile."""
        answer = await self.recorder.decision(judged, memory.tally, approval)
        if approval and approval.name == "requested" and isinstance(answer, Result):
            await self.waiting.announce(self.recorder.state, approval.approval_id)
        return answer

    async def run_tool(self, admitted: Admitted, run: Run) -> Outcome:
        """14. If Twogate itself fails meanwhile, the tool's effects are unknown."""
        try:
            if _is_sandboxed_command(admitted):
                running = RunningCall(admitted, functools.partial(self._judge_request, admitted))
                with_masks = (
                    await in_thread(masking_env_files, admitted) if admitted.access else None
                )
                outcome = await self._isolator.run_command(running, run)
                credentials = self._settings.credentials.values()
                if note := missing_login(admitted.actions, outcome, credentials):
                    outcome = replace(outcome, notes=(*outcome.notes, note))
                return with_masks(outcome) if with_masks else outcome
            return await run()
        except Exception as error:  # noqa: BLE001
            return results.lost(admitted, cause_of(error))

    async def describe(self, admitted: Admitted, outcome: Outcome) -> Finished:
        """15. The result for the model, with the `after` handlers' notes, and what changed."""
        labels = () if admitted.handover else self._labeller.earned(admitted)
        self._own_edits.after(admitted)
        await self._isolator.settle_secrets()
        has_exited = _is_sandboxed_command(admitted) and outcome.exit_code is not None
        all_ended = has_exited and not self._isolator.has_processes
        changes = await self.snapshots.after(admitted, all_ended=all_ended)
        outcome, offer = await self._with_offer(admitted, outcome, labels)
        result = results.finished(admitted, outcome)
        result, reports = await self.handlers.after(admitted, result, self.recorder.state)
        # So that an approval for the session can tell this run's changes from a person's.
        is_approved = admitted.permission.approval_id is not None
        files = await without_cancelling(written_files, admitted.actions) if is_approved else None
        changes = await self.snapshots.after_handlers(admitted, changes, have_run=bool(reports))
        return Finished(admitted, result, labels, changes, reports, files, offer)

    async def record_outcome(self, finished: Finished) -> Result:
        """16. If the call already has a result, that one stands."""
        return await self.recorder.outcome(finished)

    # What several steps share.

    async def _with_offer(
        self, admitted: Admitted, outcome: Outcome, labels: Sequence[str]
    ) -> tuple[Outcome, Offer | None]:
        """Offer what would lift the call's blocks. Its outcome stands even if that fails."""
        if (
            not (outcome.isolation.blocked or outcome.missed)
            or outcome.status is Status.UNRESOLVED
            or not admitted.enforced
            or admitted.tool.server
            or self._settings.observing
        ):
            return outcome, None
        try:
            policy, state = await self._policy.current(), self.recorder.state
            return await self._resends.offer_after(state, policy, admitted, outcome, labels)
        except asyncio.CancelledError:
            cancel_later()
        except Exception as error:  # noqa: BLE001 - nothing is offered, which is safe
            log.error("no access could be offered", cause=cause_of(error))
        return replace(outcome, unasked=()), None

    async def _refuse(self, stage: Received, reason: BaseException) -> Result:
        """Record a call that does not start, and say why."""
        call, record = stage.call, functools.partial(self.recorder.refusal, stage)
        match reason:
            case _Stop(answer=Earlier() as earlier):
                return await self.recorder.repeat(stage, earlier)
            case _Stop(answer=Result() as result):
                return await record(result)
            case InputError():
                return await record(results.invalid_input(call, str(reason)))
            case LoginRequiredError():
                try:
                    advice = await self.toolbox.advice(call.caller, *reason.servers)
                except (GatewayError, asyncio.CancelledError) as error:
                    return await self._refuse(stage, error)
                return await record(results.login_needed(call, advice))
            case asyncio.CancelledError():
                cause = f"{self.tasks.canceller} cancelled the call before it could start"
                return self.tasks.after_cancelling(await record(results.gateway_error(call, cause)))
        # A refusal that a change would mend was of Twogate's own request, and not of this call.
        if (refusal := refusal_behind(reason)) and refusal.retry is not Retry.AFTER_CHANGE:
            return await record(results.not_admitted(call, cause_of(reason), refusal.retry))
        return await record(results.gateway_error(call, cause_of(reason)))

    async def _judge_request(
        self, admitted: Admitted, actions: Sequence[Action], unruled: Decision
    ) -> Verdict:
        """Decide and record what a running command asks Twogate to do. See `RunningCall`."""
        policy = await self._policy.current()
        verdict = await request_verdict(policy, admitted, actions, unruled)
        await self.recorder.policy(policy, verdict)
        await self.recorder.calls.request(admitted, verdict)
        return verdict

    async def _may_fetch(self, call: ToolCall, url: str) -> bool:
        """Whether `fetch_url` may follow a redirect to this URL, which no handler has seen."""
        if self.handlers.has_before_handler(call) and not self._settings.observing:
            return False
        judged = await self.dry_run(replace(call, arguments={"url": url}), None)
        return judged.waived or judged.verdict.decision is Decision.ALLOW

    async def aclose(self) -> None:
        await self.lists.aclose()
        await self.tasks.aclose()
        try:
            await asyncio.gather(self.toolbox.aclose(), self.waiting.aclose())
        finally:
            self.snapshots.close()


def _is_sandboxed_command(judged: Judged) -> bool:
    return judged.enforced and bool(judged.command_args) and judged.tool.server is None


class _Resources(AsyncExitStack):
    """A call's sandbox and snapshot. A result on record stands, even if tidying them away fails."""

    async def __aexit__(self, *_: object) -> None:
        try:
            await super().__aexit__(None, None, None)
        except Exception as error:  # noqa: BLE001
            log.error("a sandbox could not be released", cause=cause_of(error))
