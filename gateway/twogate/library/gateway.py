"""`twogate.Gateway`: the whole public surface, the same in process and against a server."""

import asyncio
import copy
import dataclasses
import functools
import os
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self, TypeVar, cast, get_args, overload

from twogate.config.roles import ArgumentRole
from twogate.entrances import model_apis
from twogate.entrances.call_shapes import MAX_NAME, new_session_id
from twogate.entrances.model_apis import Api
from twogate.entrances.requests import OwnDefinitions
from twogate.errors import UsageError
from twogate.library import local, remote
from twogate.library.connection import Link, LinkThread, wait_for
from twogate.library.exchange import Exchange, in_thread
from twogate.library.functions import Function, Prepared
from twogate.library.result import Completion, Result
from twogate.model import JsonObject, Tool

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Json = Mapping[str, Any]
Roles = Mapping[str, ArgumentRole | Sequence[ArgumentRole]]
_SIGNATURES = ("thoughtSignature", "thought_signature")


class Gateway:
    """A gateway in this process, or with `url` and `token` the one behind `twogate serve`.

    `session_id` is for calls that name none, and is a new one by default. Any thread and any
    event loop may use it. Without `with`, it opens at first use and closes at exit.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        session_id: str | None = None,
    ) -> None:
        if url is not None and config is not None:
            raise UsageError("give a config or a url, not both: a server has its own config")
        if url is None and token is not None:
            raise UsageError("a token needs the url of its server")
        self._session_id = new_session_id() if session_id is None else _valid_session_id(session_id)
        self._functions: dict[str, Function] = {}
        path = None if config is None else Path(config)
        self._thread = LinkThread(local.opener(path) if url is None else remote.opener(url, token))
        weakref.finalize(self, self._thread.close)

    @property
    def session_id(self) -> str:
        """The session of calls that name none."""
        return self._session_id

    def __enter__(self) -> Self:
        wait_for(self._thread.opened())
        return self

    async def __aenter__(self) -> Self:
        await asyncio.wrap_future(self._thread.opened())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def close(self) -> None:
        """End what is running in this process, and sign the log. It cannot be opened again."""
        self._thread.close()

    async def aclose(self) -> None:
        """The async form of `close`."""
        await asyncio.to_thread(self.close)

    def tools(
        self,
        format: Api = "mcp",  # noqa: A002 - as in the HTTP service
        *,
        session_id: str | None = None,
    ) -> list[dict[str, Any]]:
        """The configured tools and the decorated functions, as `tools` for that model API.

        One that the policy denies you whatever its arguments is left out.
        """
        return wait_for(self._tools(format, session_id))

    async def atools(
        self,
        format: Api = "mcp",  # noqa: A002
        *,
        session_id: str | None = None,
    ) -> list[dict[str, Any]]:
        """The async form of `tools`."""
        return await asyncio.wrap_future(self._tools(format, session_id))

    def call(
        self,
        call: object,
        *,
        session_id: str | None = None,
        turn: int | None = None,
        tokens: int | None = None,
        context: Json | None = None,
        wait: float | None = None,
    ) -> Result:
        """Run a model's tool call, given as a dict or as its SDK's object.

        `wait` shortens the wait for an approval, in seconds. A refusal is a result, too.
        """
        extras = _given(turn=turn, tokens=tokens, context=context)
        exchange, own = self._routed(call, session_id, extras, wait)
        if own is None:
            return wait_for(self._thread.submit(exchange.run))
        return exchange.govern(own[1].run).result

    async def acall(
        self,
        call: object,
        *,
        session_id: str | None = None,
        turn: int | None = None,
        tokens: int | None = None,
        context: Json | None = None,
        wait: float | None = None,
    ) -> Result:
        """The async form of `call`."""
        extras = _given(turn=turn, tokens=tokens, context=context)
        exchange, own = self._routed(call, session_id, extras, wait)
        if own is None:
            return await asyncio.wrap_future(self._thread.submit(exchange.run))
        function, prepared = own
        run = prepared.run if function.is_async else lambda: in_thread(prepared.run)
        return (await exchange.agovern(run)).result

    def replies(self, results: Iterable[Result]) -> list[dict[str, Any]]:
        """The messages to append for all the calls of one turn. Keep the calls' order."""
        return model_apis.joined(result.reply for result in results)

    def govern(
        self,
        name: str,
        arguments: Json,
        run: Callable[[], T],
        *,
        schema: Json | None = None,
        description: str | None = None,
        roles: Roles | None = None,
        call_id: str | None = None,
        session_id: str | None = None,
        turn: int | None = None,
        tokens: int | None = None,
        context: Json | None = None,
        wait: float | None = None,
    ) -> tuple[Result, T | None]:
        """If the gateway admits this call, call `run()` once, and record what came of it.

        The second item is what `run` returned: None if it raised or was not called, as for a
        `call_id` that has already started. Give the model `Result.text`, never that value.
        """
        fields = _external_call(name, arguments, schema, description, roles)
        fields |= _given(call_id=call_id, turn=turn, tokens=tokens, context=context)
        ran = self._exchange(fields, session_id, wait).govern(run)
        return ran.result, ran.value

    async def agovern(
        self,
        name: str,
        arguments: Json,
        run: Callable[[], Awaitable[T]],
        *,
        schema: Json | None = None,
        description: str | None = None,
        roles: Roles | None = None,
        call_id: str | None = None,
        session_id: str | None = None,
        turn: int | None = None,
        tokens: int | None = None,
        context: Json | None = None,
        wait: float | None = None,
    ) -> tuple[Result, T | None]:
        """The async form of `govern`."""
        fields = _external_call(name, arguments, schema, description, roles)
        fields |= _given(call_id=call_id, turn=turn, tokens=tokens, context=context)
        ran = await self._exchange(fields, session_id, wait).agovern(run)
        return ran.result, ran.value

    def session(self, session_id: str | None = None) -> dict[str, Any]:
        """A session's state and account, as `twogate session show --json` prints them."""
        return wait_for(self._session(session_id))

    async def asession(self, session_id: str | None = None) -> dict[str, Any]:
        """The async form of `session`."""
        return await asyncio.wrap_future(self._session(session_id))

    def check_completion(self, session_id: str | None = None) -> Completion:
        """Ask before the agent stops. If there is a `message`, send it to the model and go on."""
        return wait_for(self._completion(session_id))

    async def acheck_completion(self, session_id: str | None = None) -> Completion:
        """The async form of `check_completion`."""
        return await asyncio.wrap_future(self._completion(session_id))

    @overload
    def tool(
        self,
        function: F,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        roles: Roles | None = None,
    ) -> F: ...

    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        roles: Roles | None = None,
    ) -> Callable[[F], F]: ...

    def tool(
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        roles: Roles | None = None,
    ) -> F | Callable[[F], F]:
        """Offer a function as a tool, and govern direct calls of it. It runs without isolation.

        `roles` says which arguments are paths to `read` or `write`, a `command`, a `url` or `sql`.
        """

        def decorate(function: F) -> F:
            own = Function(function, name, description, roles)
            self._functions[own.name] = own
            return cast(F, functools.wraps(function)(self._governed(own)))

        if function is not None and not callable(function):
            raise UsageError("tool() takes a function; give a name as tool(name=...)")
        return decorate if function is None else decorate(function)

    def _governed(self, own: Function) -> Callable[..., Any]:
        def exchange(prepared: Prepared) -> Exchange:
            return self._exchange(_function_call(own, prepared), None, None)

        def governed(*args: Any, **kwargs: Any) -> Any:
            call = own.direct(args, kwargs)
            return exchange(call).govern(call.run).unwrap()

        async def agoverned(*args: Any, **kwargs: Any) -> Any:
            call = own.direct(args, kwargs)
            return (await exchange(call).agovern(call.run)).unwrap()

        return agoverned if own.is_async else governed

    def _session_or_default(self, session_id: str | None) -> str:
        return self._session_id if session_id is None else _valid_session_id(session_id)

    def _tools(self, api: Api, session_id: str | None) -> Future[list[JsonObject]]:
        if api not in get_args(Api):
            raise UsageError(f"the format {api!r} is not one of {', '.join(get_args(Api))}")
        session = self._session_or_default(session_id)
        own = {name: function.tool for name, function in self._functions.items()}
        described = OwnDefinitions(tools=[each.definition for each in self._functions.values()])

        async def listed(link: Link) -> list[JsonObject]:
            theirs = (Tool(each["name"], each) for each in await link.tools(session))
            tools = {tool.name: tool for tool in theirs} | own
            denied = await link.denied(described) if own else {}
            shown = [tool for name, tool in tools.items() if name not in denied]
            return copy.deepcopy(model_apis.tool_list(api, shown))

        return self._thread.submit(listed)

    def _session(self, session_id: str | None) -> Future[JsonObject]:
        session = self._session_or_default(session_id)
        return self._thread.submit(lambda link: link.session(session))

    def _completion(self, session_id: str | None) -> Future[Completion]:
        session = self._session_or_default(session_id)

        async def checked(link: Link) -> Completion:
            answer = await link.check_completion(session)
            return Completion(**{f.name: answer[f.name] for f in dataclasses.fields(Completion)})

        return self._thread.submit(checked)

    def _routed(
        self, call: object, session_id: str | None, extras: JsonObject, wait: float | None
    ) -> tuple[Exchange, tuple[Function, Prepared] | None]:
        """Make the call's exchange. If it names a decorated function, return that too."""
        if dump := getattr(call, "model_dump", None):
            kind, call = type(call), dump(exclude_none=True, by_alias=True)
            if kind.__name__ == "FunctionCall" and kind.__module__.startswith("google."):
                call = {"functionCall": call}  # with no `args`, its shape would not tell its API
        if isinstance(call, Mapping):
            # Gemini's part carries bytes that are no text, and are no part of the call.
            call = {key: value for key, value in call.items() if key not in _SIGNATURES} | {
                **extras
            }
        exchange, functions = self._exchange(call, session_id, wait), dict(self._functions)
        sent = exchange.call
        real = model_apis.real_call(sent, (each.tool for each in functions.values()))
        name = real.tool
        if name not in functions or sent.malformed:  # the gateway records a malformed one
            return exchange, None
        prepared = functions[name].from_model(real.arguments)
        fields = _function_call(functions[name], prepared)
        fields |= _given(
            call_id=sent.call_id, turn=sent.turn, tokens=sent.tokens, context=sent.context
        )
        own = Exchange(self._thread, fields, sent.caller.session_id, wait)
        own.api, own.called_as = exchange.api, sent.tool
        return own, (functions[name], prepared)

    def _exchange(self, call: object, session_id: str | None, wait: float | None) -> Exchange:
        if wait is not None and not wait >= 0:
            raise UsageError("wait: expected 0 or more seconds")
        if session_id is not None and isinstance(call, dict):
            call = {**call, "session_id": _valid_session_id(session_id)}
        return Exchange(self._thread, call, self._session_id, wait)


def _valid_session_id(session_id: object) -> str:
    if isinstance(session_id, str) and 0 < len(session_id) <= MAX_NAME and session_id.isprintable():
        return session_id
    raise UsageError(f"session_id: expected a string of 1 to {MAX_NAME:,} printable characters")


def _given(**fields: object) -> JsonObject:
    return {key: value for key, value in fields.items() if value is not None}


def _external_call(
    name: str,
    arguments: Json,
    schema: Json | None,
    description: str | None,
    roles: Mapping[str, object] | None,
) -> JsonObject:
    mapping = {"argument_roles": roles, "cwd": os.getcwd()} if roles else {}
    about = _given(input_schema=schema, description=description)
    return {"name": name, "arguments": arguments, **about, **mapping}


def _function_call(own: Function, call: Prepared) -> JsonObject:
    fields = _external_call(own.name, call.arguments, own.schema, own.description, own.roles)
    return fields | _given(invalid=call.invalid)
