"""The public surface as the code has it today: for each part, a set of lines."""

import ast
import asyncio
import dataclasses
import functools
import inspect
import re
import tempfile
from contextlib import suppress
from enum import EnumType
from importlib import import_module
from pathlib import Path
from typing import get_args, get_type_hints
from unittest import mock

import typer.main
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException

import twogate
from support.harness import ROOT
from twogate import known_agents, model
from twogate.cli import hook
from twogate.cli.app import COMMANDS, load_command
from twogate.cli.app import app as cli
from twogate.config.grants import read_grants
from twogate.config.load import read_settings
from twogate.config.settings import Limits
from twogate.config.values import Value
from twogate.console import app as console
from twogate.console import audit as audit_page
from twogate.entrances import call_shapes, requests
from twogate.entrances.http import app as api
from twogate.entrances.http import guard, mcp_endpoint
from twogate.errors import InputError
from twogate.telemetry.metrics import Metrics
from twogate.tools.builtin.definitions import DEFINITIONS
from twogate.workbench.lint import input_fields

LISTS = ROOT / "tests/cases/surface"
SOURCE = Path(twogate.__file__).parent
REFUSED_KEYS = {"mcpServers.NAME.tcp"}
"""Known only so that the refusal can say why."""
_CALLER = model.Caller(model.Principal("someone"), "session")


def pinned(part):
    lines = (LISTS / f"{part}.txt").read_text("utf-8").splitlines()
    return {line for line in lines if line and not line.startswith("#")}


def each_command(command=None, name="twogate"):
    if command is None:
        command = typer.main.get_command(cli)
        command.commands = {word: load_command(word) for word in COMMANDS}
    yield name, command
    for word, below in getattr(command, "commands", {}).items():
        yield from each_command(below, f"{name} {word}")


def _allowed(hint):
    if isinstance(hint, EnumType):
        return [member.value for member in hint]
    if isinstance(hint, str):  # within a Literal
        return [hint]
    return [value for each in get_args(hint) for value in _allowed(each)]


def commands():
    # `hook` is dispatched before typer loads, and reads its own arguments.
    found = {f"twogate hook <1: agent> = {agent}" for agent in known_agents.names()}
    found |= {f"twogate init <1: agent> = {agent}" for agent in known_agents.names()}
    options = re.findall(r"(--[a-z-]+)( [A-Z]+)?", hook.HELP)
    found |= {f"twogate hook {flag}{value and ' VALUE'}" for flag, value in options}
    for name, command in each_command():
        found.add(name)
        hints = get_type_hints(inspect.unwrap(command.callback)) if command.callback else {}
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            if each in arguments:
                more = "..." * (each.nargs == -1)
                spellings = [f"<{arguments.index(each) + 1}: {each.name}{more}>"]
            else:
                value = "" if each.is_flag else " VALUE" + "..." * each.multiple
                spellings = [flag + value for flag in (*each.opts, *each.secondary_opts)]
            for spelling in spellings:
                found.add(f"{name} {spelling}" + " (required)" * each.required)
                found |= {f"{name} {spelling} = {c}" for c in _allowed(hints.get(each.name))}
    return found


class _Noting(dict):
    """Notes the keys that are asked for."""

    def __init__(self, **given):
        super().__init__(given)
        self.asked = set()

    def get(self, key, default=None):
        self.asked.add(key)
        return super().get(key, default)

    def __contains__(self, key):
        self.asked.add(key)
        return super().__contains__(key)


def _app_of(module, make):
    made = []

    def keep(**options):
        made.append(FastAPI(**options))
        return made[0]

    with mock.patch.object(module, "FastAPI", keep), mock.patch.object(api, "Guard"):
        make()
    return made[0]


def _choices(schema, schemas):
    schema = schemas.get(schema.get("$ref", "").rpartition("/")[2], schema)
    return [each for one in schema.get("anyOf", ()) for each in _choices(one, schemas)] or [schema]


def _routes(app):
    for route in iter_route_contexts(app.routes):
        methods = set(route.methods or ()) - {"HEAD"}
        yield from (f"{method} {route.path_format}" for method in methods)
    described = get_openapi(title="Twogate", version="1", routes=app.routes)
    schemas = described.get("components", {}).get("schemas", {})
    for path, methods in described["paths"].items():
        for method, operation in methods.items():
            fields = [
                (f"{each['in']} {each['name']}", each["required"], each["schema"])
                for each in operation.get("parameters", ())
                if each["in"] != "path"
            ]
            for content in operation.get("requestBody", {}).get("content", {}).values():
                fields += [
                    (f"body {name}", name in body.get("required", ()), schema)
                    for body in _choices(content["schema"], schemas)
                    for name, schema in body.get("properties", {}).items()
                ]
            for name, required, schema in fields:
                line = f"{method.upper()} {path} {name}"
                yield line + " (required)" * required
                for choice in _choices(schema, schemas):
                    yield from (f"{line} = {value}" for value in choice.get("enum", ()))


def _call_bodies():
    """These are read by hand, so the OpenAPI description does not name their fields."""
    fields = _Noting(name="tool", arguments={}, argument_roles={"path": "read"}, cwd="relative")
    call = call_shapes.call_from(fields, _CALLER, Limits())
    yield from (f"POST /v1/calls body {key}" for key in fields.asked)

    async def admit(call, own, wait):
        own.intent(mock.Mock())

    with mock.patch.object(requests, "_read", return_value=(call, fields)), suppress(InputError):
        asyncio.run(requests.admit(mock.Mock(admit=admit), b"", _CALLER, None, None))
    yield from (f"POST /v1/admissions body {key}" for key in fields.asked)


def _mcp_routes():
    scope = {guard.IDENTITY: mock.Mock(roles={model.Role.AGENT}, session_id="session")}
    scope["query_string"] = b"a=b"
    for method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
        request = mock.Mock(method=method, scope=scope, query_params=_Noting())
        request.headers = {"mcp-session-id": "id"}
        with suppress(HTTPException):
            mcp_endpoint._check(request)
            yield from (f"{method} {path}" for path in guard.MCP_PATHS)
    mcp_endpoint._caller(request)
    yield from (f"POST /mcp query {key}" for key in request.query_params.asked)


def routes():
    parts = len(inspect.signature(api.make_app).parameters)
    app = _app_of(api, lambda: api.make_app(*[mock.MagicMock()] * parts))
    return {*_routes(app), *_call_bodies(), *_mcp_routes()}


def console_addresses():
    """What can be linked to. Forms and static files are between a page and its server."""
    app = _app_of(console, lambda: console.Console(mock.MagicMock()))
    filtered = ("GET /console/audit", "GET /console/audit/export")
    filters = {f"{page} query {key}" for page in filtered for key in audit_page._FILTERS}
    return filters | {line for line in _routes(app) if line.startswith("GET ")}


def keys_read(read):
    """The keys and values that the readers accept during `read()`, and the keys that they met."""
    accepted, met = set(), set()
    section, choice = Value.section, Value.choice

    def named(*parts):
        return re.sub(r"NAME\d", "NAME", ".".join(filter(None, parts)))

    def noting_section(value, keys, also=()):
        accepted.update(named(value.where, key) for key in (*keys, *also))
        met.update(named(value.where, key) for key in value.entries())
        return section(value, keys, also)

    def noting_choice(value, choices, what="value"):
        unusable = ("NAME", "none") if value.where.endswith(".extends") else ("NAME",)
        where = named(value.where).replace("lookup.path", "TOOL.ARGUMENT")
        accepted.update(f"{where} = {each}" for each in choices if each not in unusable)
        return choice(value, choices, what)

    with mock.patch.multiple(Value, section=noting_section, choice=noting_choice):
        read()
    return accepted - REFUSED_KEYS, met


@functools.cache
def every_key():
    return keys_read(lambda: read_settings(LISTS / "every-key.yaml"))


def config():
    return every_key()[0]


def grants():
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "grants.yaml")).write_text("tools: []")
        return keys_read(lambda: read_grants(file))[0]


def tools():
    schemas = {name: tool.definition["inputSchema"] for name, tool in DEFINITIONS.items()}
    return {
        f"{name} {argument}" + " (required)" * (argument in schema["required"])
        for name, schema in schemas.items()
        for argument in schema["properties"]
    }


def variables():
    sources = [*SOURCE.rglob("*.py"), *(ROOT / "audit").rglob("*.py")]
    texts = (file.read_text("utf-8") for file in sources)
    return {name for text in texts for name in re.findall(r'"(TWOGATE_[A-Z_]+)"', text)}


def _schema_fields(schema, prefix):
    for name, field in schema.get("properties", {}).items():
        yield f"{prefix}.{name}"
        yield from _schema_fields(field.get("items", field), f"{prefix}.{name}")


def policy_input():
    """From the linter's table, which a test holds against what a policy really sees."""
    found = {*_schema_fields(input_fields.input_schema((), ()), "input"), "input.action.kind"}
    found.add("input.action.temporary")  # which no command's action has
    for kind, schema in input_fields.ACTIONS.items():
        found.add(f"input.action.kind = {kind}")
        found |= {f"{line} of {kind}" for line in _schema_fields(schema, "input.action")}
    return found


def _filled(kind, **given):
    """With every field set, since `to_json` leaves out some that are not."""
    return kind(**{field.name: "set" for field in dataclasses.fields(kind)} | given)


def json_fields(value, prefix=""):
    for name, below in value.items():
        yield prefix + name
        for each in below if isinstance(below, list) else [below]:
            if isinstance(each, dict) and name != "content":
                yield from json_fields(each, f"{prefix}{name}.")


def results():
    access = model.Access.of((key, "set") for key in vars(model.NO_ACCESS))
    result = _filled(
        model.Result,
        permission=_filled(model.Permission, rules=[_filled(model.Rule, access=access)]),
        isolation=_filled(
            model.Isolation, blocked=[_filled(model.Blocked)], access=access, offered=access
        ),
        upstream_extras={"structuredContent": "set"},
    )
    values = {
        "status": model.Status,
        "retry": model.Retry,
        "permission.decision": model.Decision,
        "permission.by": get_args(model.Decider),
        "isolation.blocked.resource": get_args(model.Resource),
        "isolation.blocked.by": get_args(get_type_hints(model.Blocked)["by"]),
    }
    lines = {f"{field} = {value}" for field, each in values.items() for value in each}
    return lines | set(json_fields(result.to_json()))


def metrics():
    """Less the `process_` metrics, which are the client library's."""
    text = Metrics().text().decode()
    found = {f"{name} ({kind})" for name, kind in re.findall(r"# TYPE (twogate_\w+) (\w+)", text)}
    for name, labels in re.findall(r"^(twogate_\w+?)(?:_bucket|_count|_sum)?\{(.*)\}", text, re.M):
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            if label != "le":
                found.add(f"{name} {label}" + f" = {value}" * (label != "version"))
    return found


def _parameters(function):
    given = function.args
    ordered = [each for each in (*given.posonlyargs, *given.args) if each.arg != "self"]
    defaults = [None] * (len(ordered) - len(given.defaults)) + given.defaults
    names = [
        f"{at}" if each in given.posonlyargs else f"{at}: {each.arg}"
        for at, each in enumerate(ordered, 1)
    ]
    names += [each.arg for each in given.kwonlyargs]
    for name, default in zip(names, defaults + given.kw_defaults, strict=True):
        yield f"({name}={ast.unparse(default)})" if default else f"({name}) (required)"
    for stars, rest in (("*", given.vararg), ("**", given.kwarg)):
        if rest and rest.arg != "_":
            yield f"({stars}{rest.arg})"


def _definition(node, name):
    if isinstance(node, ast.ClassDef):
        yield name
        yield from (f"{name} is a {ast.unparse(base).partition('[')[0]}" for base in node.bases)
        for member in node.body:
            own = getattr(member, "name", None) or getattr(getattr(member, "target", 0), "id", "_")
            if not own.startswith("_") or own.endswith("__"):
                yield from _definition(member, f"{name}.{own}")
    elif isinstance(node, ast.AnnAssign) or "property" in map(ast.unparse, node.decorator_list):
        yield name
    elif "overload" not in map(ast.unparse, node.decorator_list):
        yield f"{name}()" + " is async" * isinstance(node, ast.AsyncFunctionDef)
        yield from (name + each for each in _parameters(node))


def top_level(file):
    """By name. Source is read, not imported, as the frameworks need not be installed."""
    found = {}
    for node in ast.parse(file.read_text("utf-8")).body:
        if isinstance(node, ast.Assign):
            found |= {ast.unparse(target): node.value for target in node.targets}
        elif isinstance(node, ast.AnnAssign):
            found[ast.unparse(node.target)] = node.value
        elif hasattr(node, "name"):
            found[node.name] = node
    return found


def adapters():
    return sorted((SOURCE / "frameworks").glob("[!_]*.py"))


def python_names():
    homes = {
        f"twogate.{name}": Path(import_module(getattr(twogate, name).__module__).__file__)
        for name in twogate.__all__
    }
    for file in adapters():
        names = ast.literal_eval(top_level(file)["__all__"])
        homes |= {f"twogate.frameworks.{file.stem}.{name}": file for name in names}
    # Not imported by users, but what public functions return or take.
    homes |= dict.fromkeys(("Completion", "Permission", "Isolation"), SOURCE / "library/result.py")
    homes["Options"] = SOURCE / "frameworks/_gate.py"
    return {
        line
        for name, file in homes.items()
        for line in _definition(top_level(file)[name.rpartition(".")[2]], name)
    }


PARTS = {
    "commands": commands,
    "routes": routes,
    "console": console_addresses,
    "config": config,
    "grants": grants,
    "tools": tools,
    "variables": variables,
    "policy-input": policy_input,
    "results": results,
    "metrics": metrics,
    "python": python_names,
}
