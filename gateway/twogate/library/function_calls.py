"""Governs the caller's own function: admit, run it once in the caller's thread, and report."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from twogate.entrances.requests import Ending
from twogate.errors import UsageError
from twogate.library.connection import LinkThread
from twogate.library.exchange import Exchange, as_output
from twogate.library.result import RefusedError, Result

T = TypeVar("T")

_CANCELLED = "The function was cancelled or interrupted."


class Ran(NamedTuple):
    """The gateway's result, with what the function returned or raised."""

    result: Result
    value: Any = None
    error: Exception | None = None

    def unwrap(self) -> Any:
        """Return or raise as a direct call of the function would. A refusal is a RefusedError."""
        if self.error and self.result.status == "tool_error":
            raise self.error
        if not self.result.ok:
            raise RefusedError(self.result) from self.error
        return self.value


def wait_for(future: Future[T]) -> T:
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


def govern(thread: LinkThread, exchange: Exchange, run: Callable[[], Any]) -> Ran:
    try:
        if refusal := wait_for(thread.submit(exchange.admit)):
            return Ran(refusal)
        try:
            value, error = run(), None
            value = _complete(value) if inspect.isawaitable(value) else value
            value, shown = _materialised(value)
        except Exception as raised:  # noqa: BLE001 - the tool's own failure
            value, shown, error = None, None, raised
        ending = _ending(shown, error)
    except BaseException:
        if exchange.is_admitted:
            _report(thread, exchange, "unresolved", _CANCELLED).result()
        raise
    return Ran(_report(thread, exchange, *ending).result(), value, error)


async def agovern(thread: LinkThread, exchange: Exchange, run: Callable[[], Any]) -> Ran:
    try:
        if refusal := await asyncio.wrap_future(thread.submit(exchange.admit)):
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
        if exchange.is_admitted:
            report = _report(thread, exchange, "unresolved", _CANCELLED)
            if not isinstance(stop, GeneratorExit):  # after which nothing can be awaited
                await asyncio.shield(asyncio.wrap_future(report))
        raise
    result = await asyncio.shield(asyncio.wrap_future(_report(thread, exchange, *ending)))
    return Ran(result, value, error)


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
        output = as_output(value) if error is None else f"{type(error).__name__}: {error}"
    return "ok" if error is None else "tool_error", output


def _report(thread: LinkThread, exchange: Exchange, status: Ending, output: str) -> Future[Result]:
    try:
        return thread.submit(lambda link: exchange.report(link, status, output), must_finish=True)
    except UsageError as error:  # closed while the function ran
        done: Future[Result] = Future()
        done.set_result(exchange.unrecorded(error))
        return done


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
