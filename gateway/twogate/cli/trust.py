"""`twogate trust`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from twogate.cli.output import ConfigOption, print_lines, say
from twogate.config import load
from twogate.config.grants import grant_entries
from twogate.config.settings import SHIPPED_PROFILES, Handler, Profile, Settings
from twogate.config.trust import grant, revoke
from twogate.errors import UsageError


def trust(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="The config. Default: as for --config.")
    ] = None,
    config: ConfigOption = None,
    remove: Annotated[bool, typer.Option("--remove", help="Withdraw the trust.")] = False,
) -> None:
    if file and config and file != config:
        raise UsageError("name the config once: as FILE or with --config")
    path = load.config_path(file or config)
    if remove:
        if local := load.local_file(path):
            revoke(local)
        say(f"No longer trusted: {path}" if revoke(path) else f"Was not trusted: {path}")
        return
    show_config(path, load.read_settings(path))
    grant(path)
    if local := load.foreign_overrides(path):
        grant(local, as_it_is=True)
        say(f"Trusted until it changes, since git tracks it: {local}")
    say(f"Trusted, with any later edits: {path}")
    say(f"To undo: twogate trust --remove {shlex.quote(str(path))}")


def show_config(path: Path, settings: Settings) -> None:
    """Print what a config would start, and what that could reach."""
    if local := load.local_file(path):
        print_lines([f"With the overrides in: {local}"])
    print_lines(_summary(path, settings))


def granted(file: Path) -> Iterator[str]:
    """Yield a line for each kind of grant in a file of grants."""
    for name, entries in grant_entries(file).items():
        yield f"Granted {name}: {', '.join(entry.written() for entry in entries)}"


def _summary(path: Path, settings: Settings) -> Iterator[str]:
    yield f"Workspace: {settings.workspace}"
    policies = ", ".join([*settings.policy.packs, *map(str, settings.policy.paths)]) or "none"
    yield f"Policies: {policies} (default: {settings.policy.default})"
    if settings.observing:
        yield "Mode: observe, so NO RULE STOPS A CALL"
    if settings.policy.disable:
        yield f"Rules switched off: {', '.join(settings.policy.disable)}"
    if settings.policy.opa:
        yield f"Calls are sent for a decision to: {settings.policy.opa.url}"
    yield from (f"Checkpoints are published to: {place}" for place in settings.audit.publish)
    if settings.policy.grants:
        yield from granted(settings.policy.grants)
    if opened := [pattern[1:] for pattern in settings.secrets if pattern.startswith("!")]:
        yield f"Not treated as secret: {', '.join(opened)}"
    yield f"Built-in tools: {', '.join(settings.builtin_tools) or 'none'}"
    yield f"  profile: {settings.profile}"
    for name, server in settings.servers.items():
        command = load.written_command(path, name)
        if server.url:
            yield f"Server {name} is sent calls at: {command[0]}"
            if server.headers:
                yield f"  with headers: {', '.join(server.headers)}"
            continue
        yield f"Server {name} starts: {shlex.join(command)}"
        yield f"  in: {server.cwd}"
        if server.env:
            yield f"  with variables: {', '.join(server.env)}"
        yield f"  profile: {server.profile}"
    used = {settings.profile, *(server.profile for server in settings.servers.values())}
    used |= {handler.profile for handler in settings.handlers if handler.argv}
    yield from (_handler(path, handler) for handler in settings.handlers)
    for name, profile in settings.profiles.items():
        if name in used or name not in SHIPPED_PROFILES:
            yield f"Profile {name}: {'; '.join(_reach(profile))}"


def _handler(path: Path, handler: Handler) -> str:
    does = "is sent calls at" if handler.url else f"runs under profile {handler.profile}"
    written = load.written_handler(path, handler.name)
    return f"Handler {handler.name} ({handler.when}) {does}: {written}"


def _reach(profile: Profile) -> Iterator[str]:
    if not profile.isolated:
        yield "NO ISOLATION, reaches all that you can"
        return
    yield "writes the workspace" if profile.writes_workspace else "reads the workspace"
    hosts = ", ".join(map(str, profile.network))
    yield "network: " + ("the host's" if profile.host_network else hosts or "none")
    for key in ("read", "write", "sockets", "listen", "env"):
        if entries := getattr(profile, key):
            yield f"{key}: {', '.join(map(str, entries))}"
