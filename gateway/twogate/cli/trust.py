"""`twogate trust`."""

import contextlib
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from twogate.cli.options import ConfigOption, YesOption
from twogate.cli.output import confirm, print_lines, say
from twogate.cli.review import diff_lines
from twogate.config import load
from twogate.config.accepted import in_force
from twogate.config.accepted.changes import Review
from twogate.config.files import TREE, Files
from twogate.config.folders import state_dir
from twogate.config.grants import GRANTS_NAME, grant_entries, read_grants
from twogate.config.projects import folders_over
from twogate.config.settings import SHIPPED_PROFILES, Handler, Profile, Server, Settings
from twogate.config.tracked_files import checkout_of
from twogate.config.trust import grant, is_trusted, revoke
from twogate.errors import ConfigError, UsageError
from twogate.isolation.held.waiting import Waiting, waiting_changes


def trust(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="The config. Default: as for --config.")
    ] = None,
    config: ConfigOption = None,
    remove: Annotated[bool, typer.Option("--remove", help="Withdraw the trust.")] = False,
    discard: Annotated[
        bool, typer.Option("--discard", help="Drop the changes that wait, and accept nothing.")
    ] = False,
    yes: YesOption = False,
) -> None:
    if file and config and file != config:
        raise UsageError("name the config once: as FILE or with --config")
    if remove and discard:
        raise UsageError("give --remove or --discard, not both")
    path = load.config_meant(file or config)
    if remove:
        if local := load.local_file(path):
            revoke(local)
        say(f"No longer trusted: {path}" if revoke(path) else f"Was not trusted: {path}")
        return
    review, held = Review.of(path, follows_links=not discard), held_changes(path)
    if discard:
        _discard(review, held, yes)
        return
    # Held changes can wait in a project that has no config of its own.
    has_config = bool(review) or in_force(path).exists(path)
    # Nor may accepting them give trust, in passing, to a config that came with the tree.
    if held and has_config and not (file or config or is_trusted(path)):
        say(f"This stays untrusted. To trust it: twogate trust {shlex.quote(str(path))}")
        has_config = False
    is_done = [_trust(path, review, yes)] if has_config or not held else []
    for change in held:
        _show(change)
        is_done.append(_agrees(f"Accept this change to {change.path}?", yes))
        if is_done[-1]:
            change.accept()
            print_lines([f"Accepted: {change.path}"])
    if not all(is_done):
        say("What you did not accept still waits. To drop it: twogate trust --discard")
        raise typer.Exit(1)


def _trust(path: Path, review: Review | None, yes: bool) -> bool:
    """Trust the config, with the changes that wait. Returns False if the person declines."""
    files = review.files if review else in_force(path)
    if review and not files.exists(path):
        print_lines(diff_lines(review))
        if agreed := _agrees(f"Accept that {path} is gone, with all its rules?", yes):
            review.accept()
            revoke(path)
            say(f"No longer in force: {path}")
        return agreed
    try:
        settings = load.read_settings(path, files=files)
        if review:
            read_grants(path.with_name(GRANTS_NAME), files)
            for root in settings.policy.paths:
                for file, _, entry in files.policy_files(root):
                    entry.text(file)
    except ConfigError as error:
        if review is None:
            raise
        print_lines(diff_lines(review))
        remedy = "Nothing was accepted. Mend it, or run: twogate trust --discard"
        raise UsageError(f"{error}. {remedy}") from error
    show_config(path, settings, files)
    if review:
        say("", "These changes were made while an agent could write the files:")
        print_lines(diff_lines(review))
        if not _agrees("Accept these changes?", yes):
            return False
        review.accept()
        say("Accepted.")
    grant(path)
    if local := load.foreign_overrides(path):
        grant(local, as_it_is=True)
        say(f"Trusted until it changes, since git tracks it: {local}")
    say(f"Trusted, with your own later edits: {path}")
    say(f"To undo: twogate trust --remove {shlex.quote(str(path))}")
    return True


def _discard(review: Review | None, held: list[Waiting], yes: bool) -> None:
    if not (review or held):
        say("No change waits.")
        return
    print_lines(diff_lines(review) if review else ())
    for change in held:
        _show(change)
    if not _agrees("Drop these changes for good?", yes):
        raise typer.Exit(1)
    if review:
        review.discard()
    for change in held:
        change.discard()
    say("Discarded.")


def held_changes(config: Path) -> list[Waiting]:
    """The changes to agents' folders that wait in this config's project, or in the current one."""
    folders = [config.parent]
    with contextlib.suppress(UsageError):
        folders.append(load.read_settings(config, starts_servers=False).workspace)
    if (here := load.current_folder()) != config.parent and config.parent in folders_over(here):
        folders.append(checkout_of(here) or here)
    found = (
        each for folder in dict.fromkeys(folders) for each in waiting_changes(state_dir(), folder)
    )
    return list({change.path: change for change in found}.values())


def _show(change: Waiting) -> None:
    print_lines(["", f"An agent has changed {change.path}:"])
    print_lines(change.diff.expandtabs(4).removesuffix("\n").split("\n"))


def _agrees(question: str, yes: bool) -> bool:
    """With no terminal, to have run the command is the answer."""
    sys.stdout.flush()
    return yes or not (sys.stdin and sys.stdin.isatty()) or confirm(question)


def show_config(path: Path, settings: Settings, files: Files | None = None) -> None:
    """Print what a config would start, and what that could reach."""
    files = files or in_force(path)
    if local := load.local_file(path, files):
        print_lines([f"With the overrides in: {local}"])
    print_lines(_summary(path, settings, files))


def granted(file: Path, files: Files = TREE) -> Iterator[str]:
    """Yield a line for each kind of grant in a file of grants."""
    for name, entries in grant_entries(file, files).items():
        yield f"Granted {name}: {', '.join(entry.written() for entry in entries)}"


def _summary(path: Path, settings: Settings, files: Files) -> Iterator[str]:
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
        yield from granted(settings.policy.grants, files)
    if opened := [pattern[1:] for pattern in settings.secrets if pattern.startswith("!")]:
        yield f"Not treated as secret: {', '.join(opened)}"
    yield f"Built-in tools: {', '.join(settings.builtin_tools) or 'none'}"
    yield f"  profile: {settings.profile}"
    for name, server in settings.servers.items():
        yield from _server(server, load.written_command(path, name, files))
    yield from _credentials(settings)
    used = {settings.profile, *(server.profile for server in settings.servers.values())}
    used |= {handler.profile for handler in settings.handlers if handler.argv}
    yield from (_handler(path, handler, files) for handler in settings.handlers)
    for name, profile in settings.profiles.items():
        if name in used or name not in SHIPPED_PROFILES:
            yield f"Profile {name}: {'; '.join(_reach(profile))}"


def _server(server: Server, command: list[str]) -> Iterator[str]:
    if server.url:
        yield f"Server {server.name} is sent calls at: {command[0]}"
        if server.headers:
            yield f"  with headers: {', '.join(server.headers)}"
        if oauth := server.oauth:
            issuer = oauth.token_url or oauth.issuer or "the issuer that it names"
            secret = ", which is sent a client secret" if oauth.client_secret else ""
            yield f"  with OAuth tokens from: {issuer}{secret}"
        return
    yield f"Server {server.name} starts: {shlex.join(command)}"
    yield f"  in: {server.cwd}"
    if server.env:
        yield f"  with variables: {', '.join(server.env)}"
    if server.env_file:
        yield f"  with the variables in: {server.env_file}"
    yield f"  profile: {server.profile}"


def _credentials(settings: Settings) -> Iterator[str]:
    for name, credential in settings.credentials.items():
        yield f"Credential {name} can be sent to: {', '.join(map(str, credential.hosts))}"
        if words := credential.written:
            command_line = shlex.join(words) if words[1:] else words[0]
            yield f"  from this command, run OUTSIDE the sandbox: {command_line}"
        else:
            yield f"  from the variable: {credential.env}"


def _handler(path: Path, handler: Handler, files: Files) -> str:
    does = "is sent calls at" if handler.url else f"runs under profile {handler.profile}"
    written = load.written_handler(path, handler.name, files)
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
