"""The profiles in words. Servers and handlers appear by name alone: the rest may be secret."""

from collections.abc import Iterator, Sequence

from twogate.config.settings import GIB, KIB, MIB, HostRule, Profile, Settings
from twogate.console.render import duration
from twogate.model import JsonObject
from twogate.workbench.inventory import ListedRule


def described(settings: Settings, rules: Sequence[ListedRule]) -> list[JsonObject]:
    """Return each profile's facts and users for the policy page, the default profile first."""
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
    writes += ["package caches that last"] if profile.lasting_caches else []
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


def in_brief(profile: Profile) -> Iterator[str]:
    """Yield what an isolated profile grants, as clauses for an approver."""
    yield "writes the workspace" if profile.writes_workspace else "only reads the workspace"
    if profile.host_network:
        yield "has the host's whole network"
    elif profile.is_offline:
        yield "has no network"
    hosts = ["any host" if rule.host == "*" else rule.host for rule in profile.network]
    for verb, given in (
        ("reaches", hosts),
        ("also reads", profile.read),
        ("also writes", profile.write),
        ("listens on", profile.listen),
        ("uses the sockets", profile.sockets),
        ("sees the variables", profile.env),
    ):
        if given:
            yield f"{verb} {', '.join(map(str, given))}"
