"""The policy page: what is in force in this gateway, and what it would say to a call."""

import asyncio
import functools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from twogate.config.settings import GIB, KIB, MIB, HostRule, Profile, Settings
from twogate.console.access import Form, SignedIn
from twogate.console.render import duration, page
from twogate.entrances.call_shapes import call_from, new_session_id
from twogate.entrances.http.access import TheGateway
from twogate.errors import ConfigError, GatewayError, InputError
from twogate.masking import masked
from twogate.model import Caller, Decision, JsonObject, Principal, ToolCall
from twogate.permission.policy.active import Policy
from twogate.permission.policy.policy_set import PolicySet
from twogate.pipeline.gateway import Gateway
from twogate.stages import Judged
from twogate.state.sign_ins import SignIn
from twogate.views.action import action_facts, action_heading
from twogate.workbench.display import decider
from twogate.workbench.explain import explain
from twogate.workbench.inventory import ListedRule, listed_rules
from twogate_audit.log.records import label
from twogate_audit.summary.reader import OTHERS

router = APIRouter()

_FIELDS = ("command", "tool", "arguments", "principal", "groups")
_LONGEST_SOURCE = 200_000
_MOST_OTHER_RULES = 100


@dataclass(frozen=True)
class _InForce:
    """A copy of the policy in force, which an edit or a new bundle may replace at any time."""

    engine: str
    digest: str
    files: Mapping[str, str]
    options: JsonObject
    fault: str | None


@router.get("/policy")
async def show(request: Request, _: SignedIn, gateway: TheGateway) -> Response:
    return await _page(request, gateway, dict.fromkeys(_FIELDS, ""))


@router.post("/policy")
async def try_call(
    request: Request, visitor: SignedIn, gateway: TheGateway, form: Form
) -> Response:
    # A browser sends each line end as CR LF, and to a shell the CR is part of a word.
    given = {name: form.get(name, "").replace("\r\n", "\n") for name in _FIELDS}
    try:
        judged = await gateway.check(_call(given, visitor, gateway.settings))
        active = await gateway.policy.current()
        explanation = await run_in_threadpool(_explained, judged, active, gateway.settings)
    except InputError as error:
        return await _page(request, gateway, given, 400, problem=str(error))
    except (ConfigError, GatewayError) as error:
        problem = f"A real call would end as gateway_error: {error}"
        return await _page(request, gateway, given, 503, problem=problem)
    return await _page(request, gateway, given, explanation=explanation)


def _call(given: Mapping[str, str], visitor: SignIn, settings: Settings) -> ToolCall:
    command, tool, name = given["command"], given["tool"].strip(), given["principal"].strip()
    if command.strip() and (tool or given["arguments"].strip()):
        raise InputError("Give a shell command, or a tool and its arguments, but not both.")
    if not (command.strip() or tool):
        raise InputError("Give a shell command, or the name of a tool.")
    groups = tuple(filter(None, map(str.strip, given["groups"].split(","))))
    principal = Principal(name or visitor.name, groups if name or groups else tuple(visitor.groups))
    arguments = given["arguments"] if tool else {"command": command}
    fields = {"name": tool or "run_shell_command", "arguments": arguments}
    # A new session, so that no real one's history or context can be read from the reasons.
    return call_from(fields, Caller(principal, new_session_id()), settings.limits)


def _explained(judged: Judged, active: Policy, settings: Settings) -> JsonObject:
    policy = _parsed(*active.sources_of(judged.verdict.policy_digest))
    explanation = asyncio.run(explain(judged, settings, policy))
    for each in explanation["actions"]:
        each |= {"words": action_heading(each["action"]), "facts": action_facts(each["action"])}
    return {**explanation, "decider": decider(explanation), "as": judged.policy_input["principal"]}


def _parsed(files: Mapping[str, str], options: JsonObject) -> PolicySet:
    return _parse(tuple(files.items()), json.dumps(options))


@functools.lru_cache(maxsize=2)
def _parse(files: tuple[tuple[str, str], ...], options: str) -> PolicySet:
    """Parse on an event loop of its own, since the gateway's loop must go on serving calls."""
    return asyncio.run(PolicySet.from_files(dict(files), json.loads(options), for_opa=True))


async def _page(
    request: Request,
    gateway: Gateway,
    given: Mapping[str, str],
    status: int = 200,
    *,
    problem: str | None = None,
    explanation: JsonObject | None = None,
) -> Response:
    policy, settings = await gateway.policy.current(), gateway.settings
    now = _InForce(policy.engine, policy.digest, policy.files, policy.options, gateway.policy.fault)
    tools = gateway.tools.known

    def render() -> Response:
        unreadable, rules = None, []
        try:
            rules = listed_rules(_parsed(now.files, now.options)) if now.files else []
        except (ConfigError, GatewayError) as error:
            unreadable = str(error)
        with gateway.state.summary() as summary:
            counts = Counter({name: own.total() for name, own in summary.calls_by_rule().items()})
        uncounted = counts.pop(OTHERS, 0)
        ids = {label(rule.id) for rule in rules if rule.id}
        others = [name for name, _ in (+counts).most_common() if name not in ids]
        places = {name: _place(name, settings) for name in now.files}
        packs = (name.split("/")[1] for name in now.files if name.startswith("packs/"))
        return page(
            request,
            "policy.html",
            status,
            policy=now,
            summary=summary,
            all_counted=not (summary.fault or uncounted),
            central=settings.policy.is_central,
            observing=settings.observing,
            packs=[name for name in dict.fromkeys(packs) if not name.startswith("_")],
            rules=_rows(rules, counts),
            others=[(name, counts[name]) for name in others[:_MOST_OTHER_RULES]],
            more_others=len(others[_MOST_OTHER_RULES:]),
            places=places,
            sources={name: masked(text) for name, text in now.files.items()},
            longest_source=_LONGEST_SOURCE,
            profiles=_profiles(settings, rules),
            tools=sorted(tool.name for tool in tools),
            given=given,
            **masked({"fault": now.fault, "unreadable": unreadable}),
            **masked({"problem": problem, "explanation": explanation}),
        )

    return await run_in_threadpool(render)


def _rows(rules: list[ListedRule], counts: Mapping[str, int]) -> list[JsonObject]:
    """Return a row for each rule id, since the log tells rules apart only by their ids."""
    strictness, groups = list(Decision).index, dict[object, list[ListedRule]]()
    for rule in sorted(rules, key=lambda rule: -strictness(rule.decision)):
        groups.setdefault(rule.id or rule, []).append(rule)
    return [
        {
            "id": own[0].id,
            "count": counts.get(label(own[0].id or ""), 0),
            "definitions": [masked({**vars(rule), "decision": str(rule.decision)}) for rule in own],
        }
        for own in groups.values()
    ]


def _place(name: str, settings: Settings) -> str:
    """Return a policy file's path as its author knows it. A bundle's files keep their names."""
    kind, _, rest = name.partition("/")
    if kind != "paths" or settings.policy.is_central:
        return name
    number, _, rest = rest.partition("/")
    root = settings.policy.paths[int(number)]
    path = root if root.name == rest and not root.is_dir() else root / rest
    base = settings.file.parent if settings.file else settings.workspace
    return str(path.relative_to(base) if path.is_relative_to(base) else path)


def _profiles(settings: Settings, rules: Sequence[ListedRule]) -> list[JsonObject]:
    """Return each profile's facts and users, the default profile first.

    Servers and handlers appear by name alone: the rest may be secret.
    """
    fetches = "fetch_url" in settings.builtin_tools
    return [
        {
            "name": profile.name,
            "isolated": profile.isolated,
            "facts": _facts(profile, fetches=fetches and profile.name == settings.profile),
            "users": _users(profile.name, settings, rules),
        }
        for profile in sorted(settings.profiles.values(), key=lambda p: p.name != settings.profile)
    ]


def _users(name: str, settings: Settings, rules: Sequence[ListedRule]) -> list[str]:
    users = [*settings.builtin_tools, "agents' shells"] if name == settings.profile else []
    users += [
        f"the {'remote ' if server.url else ''}server {server.name}"
        for server in settings.servers.values()
        if server.profile == name
    ]
    users += [f"the handler {h.name}" for h in settings.handlers if h.argv and h.profile == name]
    asking = (rule.id for rule in rules if rule.profile == name and not rule.disabled)
    return users + [f"calls approved under {rule or 'a rule'}" for rule in dict.fromkeys(asking)]


def _facts(profile: Profile, *, fetches: bool) -> dict[str, list[str]]:
    if not profile.isolated:
        everything = ["whatever its user can"]
        return {"Reads": everything, "Writes": everything, "Reaches": ["the host's network"]}
    limits, workspace = profile.limits, ["the workspace"]
    writes = [*(workspace if profile.writes_workspace else ()), *map(str, profile.write)]
    hosts = ["the host's network"] if profile.host_network else map(_host, profile.network)
    fetches_freely = fetches and not profile.network
    facts = {
        "Reads": [*workspace, "the system", "toolchains", *map(str, profile.read)],
        "Writes": [*writes, "private temporary space"],
        "Reaches": [*hosts, *map(str, profile.sockets)] or ["no network"],
        "fetch_url": ["any public host that a rule permits"] if fetches_freely else [],
        "Listens on": [f"port {port}" for port in profile.listen],
        "Variables": list(profile.env),
        "Limits": [
            f"{duration(limits.call_time)} a call",
            f"{_size(limits.memory)} of memory",
            f"{limits.processes:,} processes",
            f"{_size(limits.file_size)} a file",
        ],
    }
    return {name: values for name, values in facts.items() if values}


def _host(rule: HostRule) -> str:
    if rule.host == "*":
        return "any public host" + (f" on port {rule.port}" if rule.port else "")
    return str(rule)


def _size(size: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:.4g} {name}"
    return f"{size} bytes"
