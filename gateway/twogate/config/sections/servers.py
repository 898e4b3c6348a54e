"""The `mcpServers` section, as Twogate's users and other agents write it."""

import ipaddress
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from twogate.config.roles import ARGUMENT_ROLES
from twogate.config.sections.env_file import read_env_file
from twogate.config.sections.network import split_web_url
from twogate.config.sections.oauth import OAUTH_KEYS, read_oauth, secret_variables
from twogate.config.settings import Server
from twogate.config.values import Value

_KEYS = (
    *("command", "args", "env", "cwd", "profile", "url", "headers", "era", "shared", "idempotent"),
    *("tools", "excludeTools", "prefix", "strict_arguments", "arguments", "disabled", "oauth"),
    "envFile",
)
_ONLY = ("tools", "includeTools")
_EXCEPT = ("excludeTools", "disabledTools")
_TRANSPORT = ("type", "transport", "transportType")
_LOCAL_TYPES = ("stdio", "local")
_REMOTE_TYPES = ("http", "streamable-http", "streamableHttp", "streamable_http", "remote", "sse")
URL_KEYS = ("url", "httpUrl", "serverUrl")
_HEADER_KEYS = ("headers", "http_headers")
_REMOTE = (*URL_KEYS, *_HEADER_KEYS, "tcp", *OAUTH_KEYS)
_OF_A_PROCESS = ("command", "args", "env", "envFile", "cwd", "profile")
_ERAS = ("auto", "handshake", "stateless")
_OWN_HEADERS = re.compile(
    r"accept(-encoding)?|connection|content-.*|host|last-event-id|transfer-encoding"
    r"|mcp-(session-id|protocol-version|method|name|param-.*)"
)
# Notes, and grants of permission, which only a policy can give.
_IGNORED = (
    *("name", "description", "watchPaths", "dev", "gallery", "version"),
    *("autoApprove", "alwaysAllow", "trust"),
)
_FOREIGN = (*_ONLY, *_EXCEPT, *_TRANSPORT, *_REMOTE, *_IGNORED, "enabled", "timeout")
SERVER_KEYS = (*_KEYS, *_FOREIGN)
_UNSUPPORTED = "is not supported by this version of Twogate"


def read_servers(section: Value, profiles: Collection[str]) -> dict[str, Server]:
    """Read the servers that are switched on. `profiles` are the names that they may use."""
    return {
        name: _read_server(name, value, profiles)
        for name, value in section.entries().items()
        if _is_on(value.entries())
    }


def server_variables(section: Value) -> dict[str, str]:
    """The environment variables that may bring a server its secrets, with their values."""
    return {
        name: text
        for server in section.entries().values()
        if _is_on(keys := server.entries())
        for key in ("env", "args", *URL_KEYS, *_HEADER_KEYS, *OAUTH_KEYS)
        if key in keys
        for name, text in (
            secret_variables(keys[key]) if key in OAUTH_KEYS else keys[key].variables()
        ).items()
    }


def _is_on(keys: Mapping[str, Value]) -> bool:
    switches = (("disabled", False), ("enabled", True))
    return all(keys[key].flag() is on for key, on in switches if key in keys)


def _read_server(name: str, value: Value, profiles: Collection[str]) -> Server:
    keys = value.section(_KEYS, also=_FOREIGN)
    _check_foreign_keys(keys)
    if not name.strip() or not name.isprintable():
        value.fail("a server needs a name of printable characters")
    urls = [keys[key] for key in URL_KEYS if key in keys]
    if "command" not in keys and not urls:
        value.fail("`command` is missing: name the program that starts this server, or its `url`")
    _check_kind(keys, remote=bool(urls))
    server = Server(
        name=name,
        command=os.path.expanduser(keys["command"].word()) if "command" in keys else "",
        cwd=keys["cwd"].folder() if "cwd" in keys else value.start,
        args=keys["args"].each(Value.text) if "args" in keys else (),
        env=_environment(keys["env"]) if "env" in keys else {},
        profile=keys["profile"].choice(profiles, "profile") if "profile" in keys else "online",
        tools=_only(value.entries()),
        excluded_tools=tuple(n for key in _EXCEPT if key in keys for n in keys[key].each(_tool)),
        prefix=_prefix(keys["prefix"]) if "prefix" in keys else "",
        strict_arguments="strict_arguments" not in keys or keys["strict_arguments"].flag(),
        arguments=_arguments(keys["arguments"]) if "arguments" in keys else {},
        era=keys["era"].choice(_ERAS, "era") if "era" in keys else "auto",
        shared="shared" in keys and keys["shared"].flag(),
        idempotent=keys["idempotent"].each(_tool) if "idempotent" in keys else (),
    )
    if "envFile" in keys and not urls:
        file, variables = read_env_file(keys["envFile"])
        server = replace(server, env={**variables, **server.env}, env_file=file)
    return _remote(server, urls, keys) if urls else server


def _check_kind(keys: Mapping[str, Value], *, remote: bool) -> None:
    for key, value in keys.items():
        if key in _TRANSPORT and (value.text() in _REMOTE_TYPES) != remote:
            value.fail(f"{value.shown} does not go with `{'url' if remote else 'command'}`")
        is_empty = not value.is_text and not value.node.value
        if key in (_OF_A_PROCESS if remote else (*_HEADER_KEYS, *OAUTH_KEYS)) and not is_empty:
            kind = "that Twogate starts, not one with a `url`" if remote else "with a `url`"
            value.fail(f"this is only for a server {kind}")


def _remote(server: Server, urls: list[Value], keys: Mapping[str, Value]) -> Server:
    if urls[1:]:
        urls[1].fail("the server has a URL already")
    url = urls[0].word().strip()
    if not (parts := split_web_url(url)) or not url.isprintable() or " " in url:
        urls[0].fail("expected an http or https URL")  # not quoted back, as it may hold a key
    headers = {n: v for key in _HEADER_KEYS if key in keys for n, v in _headers(keys[key]).items()}
    is_local = _is_this_machine(str(parts.hostname))
    if headers and parts.scheme == "http" and not is_local:
        urls[0].warn("its `headers` cross the network unencrypted; use https")
    sse = any(keys[key].text() == "sse" for key in _TRANSPORT if key in keys)
    server = replace(server, url=url, headers=headers, is_local=is_local, profile="none", sse=sse)
    return _with_oauth(server, keys, is_private=is_local or parts.scheme == "https")


def _with_oauth(server: Server, keys: Mapping[str, Value], *, is_private: bool) -> Server:
    others = {n: text for n, text in server.headers.items() if n.lower() != "authorization"}
    if not (given := [key for key in OAUTH_KEYS if key in keys]):
        return replace(server, may_sign_in=is_private and others == server.headers)
    value = keys[given[-1]]
    if given[1:]:
        value.fail("the server has `oauth` already")
    if (oauth := read_oauth(given[0], value)) is None:
        return server
    if not is_private:
        value.fail("tokens would cross the network unencrypted; give the server an https URL")
    if others != server.headers:
        value.warn("its token is sent in place of the Authorization header")
    return replace(server, headers=others, oauth=oauth, may_sign_in=not oauth.is_service)


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return f".{host.rstrip('.')}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _headers(section: Value) -> dict[str, str]:
    entries = section.entries()
    for name, value in entries.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            section.fail("expected Name: value, with a colon and a plain space between them")
        if _OWN_HEADERS.fullmatch(name.lower()):
            value.fail("Twogate sets this header itself; leave it out")
        if not re.fullmatch(r"[ -~]*", value.text().strip()):
            value.fail("expected one line of ASCII")
        if re.search(r"\$[A-Z_]", value.written()):
            value.warn("$NAME is passed as it is; write ${NAME} to read the environment")
    return {name: value.text().strip() for name, value in entries.items()}


def _check_foreign_keys(keys: Mapping[str, Value]) -> None:
    """Refuse other agents' settings that Twogate cannot honour, rather than ignore them."""
    for key, value in keys.items():
        if key == "tcp" or (key in _TRANSPORT and value.text() == "ws"):
            value.fail(f"a transport other than stdio, HTTP and SSE {_UNSUPPORTED}")
        elif key in _TRANSPORT:
            value.choice((*_LOCAL_TYPES, *_REMOTE_TYPES), "transport")
        elif key == "timeout":
            value.warn("not applied, as agents differ on its unit; the profile sets the limits")


def _environment(section: Value) -> dict[str, str]:
    entries = section.entries()
    for name, value in entries.items():
        if not re.fullmatch(r"[^\s=:]+", name):  # not quoted back, as the value is in there
            section.fail("expected NAME: value, with a colon and a plain space between them")
        if re.fullmatch(r"\$[A-Z_][A-Z0-9_]*", value.written()):
            value.warn("$NAME is passed as it is; write ${NAME} to read the environment")
    return {name: value.text() for name, value in entries.items()}


def _arguments(section: Value) -> dict[str, dict[str, tuple[str, ...]]]:
    return {tool: read_roles(arguments) for tool, arguments in section.entries().items()}


def read_roles(arguments: Value) -> dict[str, tuple[str, ...]]:
    """Read the roles of one tool's arguments."""
    return {name: _roles(roles) for name, roles in arguments.entries().items()}


def _roles(value: Value) -> tuple[str, ...]:
    listed = [value] if value.is_text else value.items()
    return tuple(dict.fromkeys(role.choice(ARGUMENT_ROLES, "role") for role in listed))


def _only(entries: Mapping[str, Value]) -> tuple[str, ...] | None:
    """The tools that are on every list. An empty key is refused, as it would offer all tools."""
    lists = [
        entries[key].each(_tool)
        for key in _ONLY
        if key in entries and entries[key].each(Value.text) != ("*",)
    ]
    return tuple(name for name in lists[0] if name in lists[-1]) if lists else None


def _tool(value: Value) -> str:
    if re.search(r"[*?\[]", name := value.word()):
        value.expected("a tool's whole name, without wildcards")
    return name


def _prefix(value: Value) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{0,64}", prefix := value.text()):
        value.expected("up to 64 letters, digits, `_`, `.` and `-`")
    return prefix
