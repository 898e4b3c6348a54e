"""Runs one admitted call on an MCP server, and collects what its sandbox blocked meanwhile."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from twogate.config.settings import ProcessLimits
from twogate.errors import GatewayError, LoginRequiredError
from twogate.isolation.attribution.evidence import Ending
from twogate.isolation.sandbox.stdio_process import StdioProcess
from twogate.mcp.messages import RpcError
from twogate.mcp.methods import CALL_TOOL, GET_PROMPT, READ_RESOURCE
from twogate.model import Isolation, JsonObject, Outcome, Retry, Status, Tool, ToolCall
from twogate.telemetry.monitors import sending
from twogate.threads import at_once_or_in_thread
from twogate.tools.upstream.clients import Requester
from twogate.tools.upstream.connection import Upstream
from twogate.tools.upstream.link import SessionExpired, TurnedAway, UpstreamLost
from twogate.tools.upstream.results import document_result, failure, tool_result
from twogate.tools.upstream.server import HostedServer, ServerSession
from twogate_audit import large_json

_REMOTE = Isolation("none")
_REPEATED = "The server was lost, and the call was sent again, as the config calls it idempotent."
_NEW_SESSION = "The server had ended its session, so the call ran in a new one."


class ServerCall(msgspec.Struct):
    """A call of a tool, a read of a resource, or a request for a prompt."""

    _hosted: HostedServer
    _call: ToolCall
    _tool: Tool
    _requester: Requester
    _was_not_read: bool = False

    async def run(self, session: ServerSession) -> Outcome:
        """Send the call.

        It is sent once more if the server turned it away unread, or if the server died and the
        config calls the tool idempotent.
        """
        outcome = await self._once(session)
        died = outcome.status is Status.UNRESOLVED and not session.upstream.alive
        idempotent = self._tool.definition["name"] in self._hosted.server.idempotent
        if not (self._was_not_read or (died and idempotent)):
            return outcome
        was_not_read = self._was_not_read
        try:
            async with self._hosted.session(self._requester) as session:
                await session.refresh()
                second = await self._once(session)
        except GatewayError as error:
            if not was_not_read:
                raise
            second = _turned_away(error)
        if second.turned_away:  # which says nothing of a first try that was lost
            return second if was_not_read else replace(outcome, notes=outcome.notes + second.notes)
        return replace(second, notes=(*second.notes, _NEW_SESSION if was_not_read else _REPEATED))

    async def _once(self, session: ServerSession) -> Outcome:
        if session.process:
            return await self._in_sandbox(session.upstream, session.process)
        seconds = ProcessLimits().call_time
        try:
            answer = await self._answer(session.upstream, seconds)
        except (TurnedAway, GatewayError) as error:
            return _turned_away(error)
        except (TimeoutError, UpstreamLost) as error:
            self._was_not_read = isinstance(error, SessionExpired)
            cause = str(error) or f"the server did not answer in {seconds:g} s"
            return Outcome(Status.UNRESOLVED, _REMOTE, notes=(f"The cause: {cause}.",))
        status = Status.TOOL_ERROR if answer.get("isError") else Status.OK
        return Outcome(status, _REMOTE, tuple(answer["content"]), upstream=answer)

    async def _in_sandbox(self, upstream: Upstream, process: StdioProcess) -> Outcome:
        with process.executor.watch(await at_once_or_in_thread(self._argument_text)) as refusals:
            try:
                answer = await self._answer(upstream, process.executor.profile.limits.call_time)
            except TimeoutError:
                # Only ending the server is sure to end the work. The next call starts it again.
                await upstream.aclose()
                return refusals.judge("", failed=True, ending=Ending(137, "time"))
            except UpstreamLost as lost:
                answer, cause = None, str(lost)
                if not upstream.alive:
                    await upstream.aclose()
        if answer is None:
            ending = process.ending.result() if process.ending.done() else None
            outcome = refusals.judge(process.error_output(), failed=True, ending=ending)
            notes = (f"The cause: {cause}.", *outcome.notes)
            status = outcome.status if ending and ending.limit is not None else Status.UNRESOLVED
            return replace(outcome, status=status, notes=notes)
        failed, content = answer.get("isError", False), tuple(answer["content"])
        said = "\n".join(str(block.get("text", "")) for block in content) if failed else ""
        return replace(refusals.judge(said, failed=failed), content=content, upstream=answer)

    def _argument_text(self) -> str:
        large_json.before_walking(self._call.arguments)
        return "\n".join(_strings(self._call.arguments))

    async def _answer(self, upstream: Upstream, seconds: float) -> JsonObject:
        """Return the server's result, whose `content` is always a list of objects."""
        method, params, definition = self._tool.name, self._call.arguments, self._tool.definition
        if method == GET_PROMPT:
            params = {**params, "name": params["name"].removeprefix(self._hosted.server.prefix)}
        elif method != READ_RESOURCE:
            method, params = CALL_TOOL, {"name": definition["name"], "arguments": params}
        schema = definition.get("inputSchema")
        try:
            with sending(method, params.get("name", ""), self._hosted.server.name):
                reply = await upstream.request(method, params, self._requester, schema, seconds)
        except RpcError as error:
            return failure(error)
        if method == CALL_TOOL:
            return await at_once_or_in_thread(tool_result, reply)
        return document_result(reply, rendered=self._requester.peer is None)


def _turned_away(error: TurnedAway | GatewayError) -> Outcome:
    """Return the outcome of a call that the server did not run."""
    retry = error.retry if isinstance(error, TurnedAway) else Retry.LATER
    status = Status.TOOL_ERROR if retry is Retry.AFTER_CHANGE else Status.GATEWAY_ERROR
    notes, needs_login = (f"The cause: {error}.",), isinstance(error, LoginRequiredError)
    return Outcome(status, _REMOTE, notes=notes, turned_away=retry, needs_login=needs_login)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value[:4096]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
