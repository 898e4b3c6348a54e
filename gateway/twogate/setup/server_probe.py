"""Starting a server in its sandbox, to list its tools and to find a profile that it works in."""

import contextlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from twogate.config.sections.profiles import read_profiles
from twogate.config.sections.servers import read_servers
from twogate.config.settings import Server, Settings
from twogate.config.values import Value
from twogate.errors import GatewayError, LoginRequiredError
from twogate.feedback.blocks import described
from twogate.isolation.isolator import Isolator
from twogate.isolation.protected import Protected
from twogate.isolation.sandbox.stdio_process import StdioProcess
from twogate.isolation.secrets import Secrets
from twogate.masking import learn_settings, masked
from twogate.model import Blocked, Isolation, JsonObject
from twogate.tools.upstream.connection import Upstream
from twogate.tools.upstream.link import UpstreamError

_MOST_TRIES = 6
_TRIAL = "trial"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/etc", "/dev", "/proc", "/sys")


@dataclass(frozen=True)
class Probe:
    tools: list[JsonObject]
    needs: dict[str, list[str]]
    """What its profile must have beyond `online`."""
    needs_login: bool = False
    """It is remote, and lists nothing until the user has signed in."""

    @property
    def outside(self) -> list[str]:
        """The files and folders in `needs` that are not in the project."""
        written = (*self.needs.get("read", ()), *self.needs.get("write", ()))
        paths = (
            os.path.realpath(os.path.expanduser(each.replace("$${", "${")))
            for each in written
            if each.startswith(("/", "~/"))
        )
        return list(dict.fromkeys(paths))


def read_server(name: str, entry: JsonObject, settings: Settings) -> Server:
    """Read an entry as the config would. Raises ConfigError if the config would refuse it."""
    return read_servers(_value({name: entry}, settings), settings.profiles)[name]


async def probe(server: Server, settings: Settings) -> Probe:
    """Start the server, widening its profile until it works. Raises GatewayError if none does."""
    if server.url:
        return await _probe_remote(server, settings)
    isolated = settings.profiles[server.profile].isolated
    needs: dict[str, list[str]] = {}
    if isolated:
        _widen(needs, _named_paths(server, settings), settings)
    for _ in range(_MOST_TRIES):
        profiles = read_profiles(_value({_TRIAL: {"extends": "online", **needs}}, settings))
        trial = replace(server, profile=_TRIAL) if isolated else server
        tools, failure, isolation = await _start(
            trial, replace(settings, profiles={**settings.profiles, **profiles})
        )
        blocks = [block for block in isolation.blocked if failure or _is_own_file(block, settings)]
        if _widen(needs, filter(None, map(_access_for, blocks)), settings):
            continue
        if not failure:
            return Probe(tools, needs)
        break
    cause = described(replace(isolation, profile="online")) if isolation.blocked else failure
    raise GatewayError(f"it did not start: {cause}")


async def tools_of(server: Server, settings: Settings) -> list[JsonObject]:
    """The tools that a server of the config offers. Empty if it does not start."""
    if server.url:
        with contextlib.suppress(GatewayError):
            return (await _probe_remote(server, settings)).tools
        return []
    tools, _, _ = await _start(server, settings)
    return tools


async def _probe_remote(server: Server, settings: Settings) -> Probe:
    from twogate.credentials.oauth.auth import NoticingAuth
    from twogate.tools.upstream.remote import connect  # the SDK takes a second to import

    async def is_known_to_sign_in(server: Server) -> bool:
        return server.oauth is not None

    auth = NoticingAuth(server, is_known_to_sign_in, lambda: None) if server.may_sign_in else None
    eras = ("stateless", "handshake") if server.era == "auto" else (server.era,)
    learn_settings(replace(settings, servers={server.name: server}))  # an error may quote its key
    try:
        async with contextlib.aclosing(await connect(server, settings.limits, eras, auth)) as link:
            return Probe(_offered(server, await link.list_tools()), {})
    except LoginRequiredError:
        return Probe([], {}, needs_login=True)
    except UpstreamError as error:
        raise GatewayError(f"it did not connect: {masked(str(error))}") from error


def _offered(server: Server, listed: list[JsonObject]) -> list[JsonObject]:
    named = [tool for tool in listed if isinstance(tool.get("name"), str)]
    return [tool for tool in named if server.offers(tool["name"])]


async def _start(server: Server, settings: Settings) -> tuple[list[JsonObject], str, Isolation]:
    argv = (server.command, *server.args)
    async with contextlib.aclosing(Isolator(settings)) as isolator:
        executor = await isolator.server_executor(server)
        with executor.watch("\n".join(argv)) as refusals:
            process = await StdioProcess.start(executor, argv, str(server.cwd))
            try:
                upstream = await Upstream.connect(process, settings.limits)
                async with contextlib.aclosing(upstream):
                    listed = await upstream.list_tools()
            except UpstreamError as error:
                # What it said is left out, since a server may print its token.
                ending = process.ending.result()
                outcome = refusals.judge(process.error_output(), failed=True, ending=ending)
                cause = "its program is missing" if ending.code == 127 else str(error)
                return [], cause, outcome.isolation
            isolation = refusals.judge("", failed=False).isolation
    return _offered(server, listed), "", isolation


def _is_own_file(block: Blocked, settings: Settings) -> bool:
    """Whether the block is in the project. A server may start without .env, and fail later."""
    return Path(block.target).is_relative_to(settings.workspace)


def _named_paths(server: Server, settings: Settings) -> Iterable[tuple[str, str]]:
    """The access that its arguments imply, which a server may not use until it is called."""
    for word in (*server.args, *server.env.values()):
        named = os.path.expanduser(word.rpartition("=")[2])
        path = Path(os.path.realpath(server.cwd / named))
        system = any(path.is_relative_to(folder) for folder in _SYSTEM)
        if "/" not in named or system or path.is_relative_to(settings.workspace):
            continue
        if os.path.isdir(path):
            yield "write", str(path)
        elif path.suffix in (".db", ".sqlite", ".sqlite3", ".duckdb") and path.parent.is_dir():
            yield "write", str(path.parent)  # for its journal
        elif os.path.isfile(path) and path.suffix not in (".py", ".js", ".mjs", ".cjs", ".ts"):
            yield "read", str(path)


def _access_for(block: Blocked) -> tuple[str, str] | None:
    if block.rule not in ("read", "write", "sockets"):
        return None
    path = Path(block.target)
    if block.circumstance == "installed":
        path = path.parent.parent
    elif block.rule == "write" and (block.circumstance == "entry" or not path.exists()):
        path = path.parent
    return block.rule, str(path)


def _widen(
    needs: dict[str, list[str]], wanted: Iterable[tuple[str, str]], settings: Settings
) -> bool:
    """Add to `needs`, but never the home folder or a secret. Returns whether it grew."""
    secrets, protected, home = Secrets(settings), Protected(settings), Path.home().resolve()
    grew = False
    for key, name in wanted:
        path = Path(name)
        if path.is_relative_to(settings.workspace):
            written = str(path.relative_to(settings.workspace))
        elif (
            home.is_relative_to(path)
            or secrets.covers(name)
            or secrets.covers_folder(name)
            or protected.is_state(name)
        ):
            continue
        else:
            written = f"~/{path.relative_to(home)}" if path.is_relative_to(home) else name
        written = written.replace("${", "$${")
        if written not in needs.get(key, ()):
            needs.setdefault(key, []).append(written)
            grew = True
    return grew


def _value(data: JsonObject, settings: Settings) -> Value:
    node = yaml.compose(json.dumps(data, default=str), yaml.BaseLoader)
    assert node is not None  # JSON text is never empty
    file = settings.file or settings.workspace / "twogate.yaml"
    return Value(node, file, 1, project=file.parent)
