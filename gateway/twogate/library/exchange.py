"""Takes one call through a gateway, and runs the function if the tool is the caller's own."""

import asyncio
import contextvars
import inspect
import json
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_json, to_jsonable_python

from twogate import model
from twogate.config.settings import Limits
from twogate.entrances import model_apis
from twogate.entrances.call_shapes import call_from
from twogate.entrances.model_apis import Api
from twogate.entrances.requests import Ending, Report
from twogate.errors import GatewayError, InputError, UsageError
from twogate.feedback import results
from twogate.feedback.replacements import text_of
from twogate.library.connection import Link, LinkThread, NoAnswerError, wait_for
from twogate.library.result import RefusedError, Result
from twogate.masking.truncation import ClippedOutput
from twogate.model import Caller, Isolation, JsonObject, Principal, Retry, Status

_MOST_OUTPUT = 2 * 2**20
"""The most bytes of output to report. With each one escaped, they still fit in a request."""
_UNLIMITED = Limits(request=sys.maxsize, depth=256)
"""No limits here, since the gateway applies its own."""
T = TypeVar("T")

_CANCELLED = "The function was cancelled or interrupted."


class Ran(NamedTuple):
    """The gateway's result, with what the function returned or raised."""

    result: Result
    value: Any = None
    error: Exception | None = None

    def unwrap(self) -> Any:
        """Return or raise as a direct call of the function would. A refusal is a RefusedError."""
        if self.error and self.result.status == "tool_error" and not self.result.replaced:
            raise self.error
        if not self.result.ok:
            raise RefusedError(self.result) from (None if self.result.replaced else self.error)
        return self._replacement() if self.result.replaced else self.value

    def _replacement(self) -> Any:
        """The handler was given the value as text, which was JSON unless the value was a str."""
        text = text_of(self.result.content)
        with suppress(ValueError):
            return text if isinstance(self.value, str) else json.loads(text)
        return text


class Exchange:
    """One call. Whatever goes wrong with its requests comes back as a result."""

    def __init__(
        self, thread: LinkThread, sent: object, session_id: str, wait: float | None
    ) -> None:
        self._thread, self._wait = thread, wait
        self._unwritable: str | None = None
        try:  # a copy, so that the arguments cannot change between the decision and the run
            self._fields: Any = json.loads(json.dumps(sent, default=_plain))
        except (TypeError, ValueError, RecursionError) as error:
            self._unwritable = f"the call cannot be written as JSON ({error})"
            self._fields = _names_only(sent)
        call = call_from(self._fields, Caller(Principal(""), session_id), _UNLIMITED)
        self.call = replace(call, malformed=self._unwritable or call.malformed)
        self.api: Api = "mcp"
        self.called_as = call.tool
        if isinstance(self._fields, dict):
            self.api = model_apis.api_of(self._fields)
            if self._fields.get("call_id") in (None, ""):  # fixed here, so that a retry has it too
                self._fields["call_id"] = call.call_id
        self._admission: JsonObject = {}

    async def run(self, link: Link) -> Result:
        """Have the gateway run one of its tools."""
        try:
            answer = await link.call(self._body(), self.call.caller.session_id, self._wait)
        except NoAnswerError as error:
            message = (
                f"Unresolved: {error}, so the call's effects are unknown. Sending it again with "
                "the same id gives its result, and does not run it twice."
            )
            lost = results.gateway_error(self.call, "")
            lost = replace(lost, status=Status.UNRESOLVED, ran=None, retry=Retry.LATER)
            return self._own(replace(lost, message=message))
        except (GatewayError, InputError) as error:
            return self._unstarted(error)
        return self._result(answer)

    def govern(self, run: Callable[[], Any]) -> Ran:
        """Admit the caller's own function, run it once in the caller's thread, and report."""
        try:
            if refusal := wait_for(self._thread.submit(self._admit)):
                return Ran(refusal)
            try:
                value, error = run(), None
                value = _complete(value) if inspect.isawaitable(value) else value
                value, shown = _materialised(value)
            except Exception as raised:  # noqa: BLE001 - the tool's own failure
                value, shown, error = None, None, raised
            ending = _ending(shown, error)
        except BaseException:
            if self._admission:
                self._report("unresolved", _CANCELLED).result()
            raise
        return Ran(self._report(*ending).result(), value, error)

    async def agovern(self, run: Callable[[], Any]) -> Ran:
        try:
            if refusal := await asyncio.wrap_future(self._thread.submit(self._admit)):
                return Ran(refusal)
            try:
                value, error = run(), None
                while inspect.isawaitable(value):
                    value = await value
                value, shown = _materialised(value)
            except Exception as raised:  # noqa: BLE001 - the tool's own failure
                value, shown, error = None, None, raised
            ending = _ending(shown, error)
        except BaseException as stop:
            if self._admission:
                report = self._report("unresolved", _CANCELLED)
                if not isinstance(stop, GeneratorExit):  # after which nothing can be awaited
                    await asyncio.shield(asyncio.wrap_future(report))
            raise
        result = await asyncio.shield(asyncio.wrap_future(self._report(*ending)))
        return Ran(result, value, error)

    async def _admit(self, link: Link) -> Result | None:
        """Ask to run the tool here. Return the refusal, or None if it may run."""
        try:
            answer = await link.admit(self._body(), self.call.caller.session_id, self._wait)
        except (GatewayError, InputError) as error:
            return self._unstarted(error)
        if answer["admitted"] is not True:
            return self._result(answer)
        self._admission = answer
        return None

    def _report(self, status: Ending, output: str) -> Future[Result]:
        """Report how an admitted tool ended."""

        async def report(link: Link) -> Result:
            clip = ClippedOutput(_MOST_OUTPUT)
            clip.add(output.encode(errors="replace"))
            ids = {key: self._admission[key] for key in ("call_id", "session_id")}
            try:
                answer = await link.finish(Report(**ids, status=status, output=clip.text()))
            except (GatewayError, InputError) as error:
                return self._unrecorded(error)
            return self._result(answer)

        try:
            return self._thread.submit(report, must_finish=True)
        except UsageError as error:  # closed while the function ran
            done: Future[Result] = Future()
            done.set_result(self._unrecorded(error))
            return done

    def _unrecorded(self, error: Exception) -> Result:
        """Return the result for a tool that ran, but whose outcome could not be recorded."""
        ran = replace(results.gateway_error(self.call, ""), ran=True, isolation=Isolation("none"))
        result = self._own(results.unrecorded(ran, str(error)))
        return replace(result, permission=self._admission["permission"])

    def _body(self) -> bytes:
        if self._unwritable:
            raise InputError(self._unwritable)
        return json.dumps(self._fields, separators=(",", ":")).encode()

    def _unstarted(self, error: GatewayError | InputError) -> Result:
        kind = results.invalid_input if isinstance(error, InputError) else results.gateway_error
        return self._own(kind(self.call, str(error)))

    def _own(self, result: model.Result) -> Result:
        return self._result(model_apis.answer(result, "mcp"))

    def _result(self, answer: JsonObject) -> Result:
        rendered = answer["reply"]
        known = {each.name: answer[each.name] for each in fields(Result) if each.name in answer}
        known["text"] = model_apis.reply_text(rendered)
        known["reply"] = model_apis.reply(self.api, rendered, self.called_as)
        return Result(**json.loads(json.dumps(known)))  # plain values, as a server's would be


def _as_output(value: object) -> str:
    """Return a function's value as the text to record."""
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return to_json(_without_iterators(value), fallback=str).decode()
    except (ValueError, RecursionError):  # bytes that are not text, or a value that holds itself
        return repr(value)


def _without_iterators(value: object) -> object:
    """Replace each file, cursor or other iterator with its repr. JSON would use it up."""
    if isinstance(value, dict):
        return {key: _without_iterators(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_iterators(each) for each in value]
    return repr(value) if isinstance(value, Iterator) else value


def _plain(value: object) -> object:
    if isinstance(value, Iterator):
        raise TypeError(f"reading a {type(value).__name__} would use it up; pass a list")
    return dict(value) if isinstance(value, Mapping) else to_jsonable_python(value)


def _names_only(sent: object) -> object:
    if not isinstance(sent, dict):
        return None
    return {
        key: value if isinstance(value, str) else _names_only(value)
        for key, value in sent.items()
        if isinstance(value, str) or key in ("function", "functionCall", "function_call")
    }


async def in_thread(run: Callable[[], Any]) -> Any:
    def finished() -> Any:
        try:
            return _materialised(run())[0]
        except StopIteration as error:  # a future cannot hold one, and would never end
            raise RuntimeError("the function raised StopIteration") from error

    return await asyncio.to_thread(finished)


def _materialised(value: Any) -> tuple[Any, Any]:
    """Return the value for the caller and for the record. A generator is run to its end."""
    if isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools"):
        items = list(value)
        return (item for item in items), items
    return value, value


def _ending(value: object, error: Exception | None) -> tuple[Ending, str]:
    output = f"[{type(value if error is None else error).__name__}, which has no text]"
    with suppress(Exception):  # a broken __str__ does not undo what the function did
        output = _as_output(value) if error is None else f"{type(error).__name__}: {error}"
    return "ok" if error is None else "tool_error", output


def _complete(work: Awaitable[T]) -> T:
    async def awaited() -> T:
        return await work

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:  # this thread's loop is busy waiting for us
            context = contextvars.copy_context()
            return pool.submit(lambda: context.run(asyncio.run, awaited())).result()
    return asyncio.run(awaited())
