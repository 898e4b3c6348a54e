"""Makes a tool of a plain function, with a schema from its type hints and docstring."""

import functools
import inspect
import json
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, get_type_hints

from pydantic import (
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError, to_jsonable_python

from twogate.entrances.requests import OwnDefinition, as_server
from twogate.errors import InputError, UsageError
from twogate.model import JsonObject, Tool
from twogate.tools.schema.gate import Schema, SchemaError

_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n|\n)*)", re.MULTILINE)
_ENTRY = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*\n(?:\1[ \t]+.*\n)*)", re.MULTILINE)
_FIELD = re.compile(r"^():param (?:\S+ )?(\w+):(.*\n(?:[ \t]+.*\n)*)", re.MULTILINE)


class Prepared(NamedTuple):
    """One call of a function, ready to be decided."""

    arguments: JsonObject
    """What the policy sees."""
    run: Callable[[], Any]
    invalid: str | None = None


class _Schemas(GenerateJsonSchema):
    """Leaves out a default that JSON cannot hold, such as a sentinel or infinity."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def encode_default(self, dft: Any) -> Any:
        encoded = super().encode_default(dft)
        try:
            json.dumps(encoded, allow_nan=False)
        except ValueError as error:
            raise PydanticSerializationError(str(error)) from error
        return encoded


class Function:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        description: str | None,
        roles: Mapping[str, object] | None,
    ) -> None:
        self.function, self.roles = function, dict(roles or {})
        self.name: str = name or getattr(function, "__name__", "")
        self._code = _code_of(function)
        self.is_async = any(map(inspect.iscoroutinefunction, (function, self._code)))
        summary, notes = _documented(function)
        self.description = summary if description is None else description
        try:
            self._signature = _unfixed_signature(function)
            self._check()
            self._model = create_model(
                self.name, __config__=ConfigDict(extra="forbid"), **self._fields(notes)
            )
            self.schema = self._model.model_json_schema(schema_generator=_Schemas)
            del self.schema["title"]
            Schema(self.schema)
            about = {"description": self.description, "inputSchema": self.schema}
            self.tool = Tool(self.name, {"name": self.name, **about})
            roles = as_server(self.tool, self.roles, "/").arguments[self.name]
            self.definition = OwnDefinition.model_validate(
                {"name": self.name, "input_schema": self.schema, "argument_roles": roles}
            )
        except (InputError, SchemaError, PydanticUserError, NameError, ValueError) as error:
            raise UsageError(f"{self.name or function} cannot be a tool: {error}") from error

    def direct(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Prepared:
        """Prepare the program's own call, whose values reach the function as they are."""
        bound, parameters = self._signature.bind(*args, **kwargs), self._signature.parameters
        given = {k: v for k, v in bound.arguments.items() if v is not parameters[k].default}
        bound.apply_defaults()
        seen = self._with_roles(bound.arguments)
        for field in self._model.model_fields.values():
            if isinstance(value := seen.get(name := str(field.alias)), dict):
                with suppress(Exception):  # a dict in place of a model lacks the model's defaults
                    seen[name] = TypeAdapter(field.annotation).validate_python(value)
        return Prepared(given | seen, functools.partial(self.function, *args, **kwargs))

    def from_model(self, arguments: JsonObject) -> Prepared:
        """Prepare a model's call, converting its JSON once into the types of the hints."""
        try:
            valid = self._model.model_validate_json(json.dumps(arguments))
            bound = self._signature.bind_partial()
            for at, (name, parameter) in enumerate(self._signature.parameters.items()):
                is_own = name not in arguments and parameter.default is not parameter.empty
                value = parameter.default if is_own else getattr(valid, f"field{at}")
                bound.arguments[name] = value
            seen = to_jsonable_python(self._with_roles(bound.arguments), fallback=str)
        except Exception as error:  # noqa: BLE001 - a validator may raise anything
            fault = f"the arguments of {self.name} are refused: {_faults(error)}"
            return Prepared(arguments, functools.partial(_refuse, fault), fault)
        run = functools.partial(self.function, *bound.args, **bound.kwargs)
        return Prepared(arguments | seen, run)

    def _with_roles(self, values: Mapping[str, Any]) -> JsonObject:
        """Return the final values of arguments with roles, which a default or validator may set."""
        tops = {name.partition(".")[0] for name in self.roles}
        return {
            name: value.get_secret_value() if hasattr(value, "get_secret_value") else value
            for name, value in values.items()
            if name in tops and value is not None
        }

    def _check(self) -> None:
        if not self.name.isprintable() or self.name in ("", "<lambda>"):
            raise InputError("it needs a name")
        if inspect.isgeneratorfunction(self._code) or inspect.isasyncgenfunction(self._code):
            raise InputError("a generator would run after its outcome was recorded")
        if next(iter(self._signature.parameters), "") in ("self", "cls"):
            raise InputError("pass a bound method, as in gateway.tool(instance.method)")

    def _fields(self, notes: Mapping[str, str]) -> dict[str, Any]:
        """Return the model's fields, under aliases since pydantic reserves names like `schema`."""
        hints, fields = self._hints(), {}
        for at, (name, parameter) in enumerate(self._signature.parameters.items()):
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise InputError(f"a schema cannot describe {parameter}")
            hint, default = hints.get(name, Any), parameter.default
            if isinstance(default, FieldInfo):
                raise InputError(f"write {name}'s Field inside Annotated[...], not as its default")
            about: Any = {"description": notes[name]} if name in notes else {}
            field = Annotated[hint, Field(alias=name, **about)]  # type: ignore[valid-type]
            fields[f"field{at}"] = (field, ... if default is parameter.empty else default)
        return fields

    def _hints(self) -> dict[str, Any]:
        """Resolve only the arguments' hints. The others may name what only a checker imports."""
        parameters = self._signature.parameters.values()
        written = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
        code = inspect.unwrap(self._code)
        module = sys.modules.get(getattr(code, "__module__", ""))
        names = getattr(code, "__globals__", getattr(module, "__dict__", {}))
        return get_type_hints(SimpleNamespace(__annotations__=written), names, include_extras=True)


def _code_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function behind a partial or a callable object."""
    while isinstance(function, functools.partial):
        function = function.func
    is_plain = inspect.isroutine(function) or inspect.isclass(function)
    return function if is_plain or hasattr(function, "__wrapped__") else type(function).__call__


def _unfixed_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature less the keywords that a partial fixes, which no model may choose."""
    signature = inspect.signature(function)
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    return signature.replace(
        parameters=[each for each in signature.parameters.values() if each.name not in fixed]
    )


def _faults(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return f"{type(error).__name__}: {error}"
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())


def _refuse(fault: str) -> None:
    raise ValueError(fault)


def _documented(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """Split a docstring, in Google's or Sphinx's style, into its summary and its arguments."""
    documented = function.func if isinstance(function, functools.partial) else function
    text = (inspect.getdoc(documented) or "") + "\n"
    entries = [*_ENTRY.findall("".join(_SECTION.findall(text))), *_FIELD.findall(text)]
    notes = {name: " ".join(note.split()) for _, name, note in entries}
    return _FIELD.sub("", _SECTION.sub("", text)).strip(), notes
