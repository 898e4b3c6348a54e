"""Turns what a person typed after `twogate open` into openings, and says what each one risks."""

import asyncio
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from twogate.actions.files import Paths
from twogate.actions.shell.command import command_actions
from twogate.config.folders import local_principal
from twogate.config.load import current_folder
from twogate.config.openings import PATH_KEYS, Opening
from twogate.config.projects import top_of
from twogate.config.sections.network import host_rule
from twogate.config.settings import Settings
from twogate.config.tracked_files import ask_git
from twogate.errors import InputError, UsageError
from twogate.feedback.grants import runs_anything
from twogate.formats.git_url import spelt
from twogate.formats.text import nearest
from twogate.isolation.inside.view import within
from twogate.isolation.isolator import Isolator
from twogate.isolation.paths import follow
from twogate.state import State
from twogate.views.opening import OPTIONS, opening_json

_RUNS_THE_PROJECT = re.compile(
    r"g?make|just|task|rake|cmake|ninja|bazel|tox|nox|py\.?test|pre-commit|cargo|go|mvn|gradle|sbt"
    r"|dotnet|mix|composer|pip[\d.]*|alembic|django-admin|flask|rails"
)


class Opener:
    """Checks the words of one `twogate open`. Its methods raise UsageError."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._isolator = settings, Isolator(settings)

    def things(self, key: str, typed: str) -> list[str]:
        """Return what an option's value stands for, as `Access` spells it."""
        if not typed.strip() or not typed.isprintable():
            raise UsageError(f"{OPTIONS[key]} needs a name, with no control characters")
        if key in PATH_KEYS:
            if not (real := os.path.realpath(os.path.expanduser(typed))).isprintable():
                raise UsageError(f"{typed} leads to a name that cannot be shown")
            # A program that goes by the user's own link needs that too.
            named = os.path.abspath(os.path.expanduser(typed))
            is_users = os.path.realpath(named) == real and not self._planted_link(typed)
            return [real, named] if is_users and named != real else [real]
        return [{"hosts": _host, "env": _variable, "fetch": self._remote}.get(key, str)(typed)]

    def _planted_link(self, typed: str) -> str | None:
        path = os.path.join(current_folder(), os.path.expanduser(typed))
        return self._isolator.writable.planted_link(follow(path)[1] if os.name == "posix" else ())

    def _remote(self, typed: str) -> str:
        """A remote's name can be given another URL, so only the URL that it has now is kept."""
        top = top_of(here := current_folder())
        url = ask_git(top, "ls-remote", "--get-url", "--", typed) or typed
        if url == typed and not re.search("[/:]", typed) and not os.path.isdir(typed):
            raise UsageError(f"there is no remote {typed!r} here; name one, or give its URL")
        if (found := spelt(url, str(here if url == typed else top))) is None:
            raise UsageError("--fetch takes a remote over HTTP, SSH or git://, or a folder")
        return found

    def command(self, typed: str) -> tuple[str, ...]:
        """Return the words that a command must start with."""
        paths = Paths(str(self._settings.workspace), self._isolator.secrets)
        try:
            words = shlex.split(typed := re.sub(r"[: ]\*$", "", typed.strip()))
            actions = command_actions(typed, paths, str(current_folder())) if words else ()
        except (ValueError, InputError) as error:
            raise UsageError(f"--for takes a command: {error}") from None
        runs = [action.facts["argv"] for action in actions if action.kind == "exec"]
        if words and not runs and len(words) == 1 and runs_anything(words):
            runs = [words]
        if not runs or runs[0][1:] != words[1:]:
            raise UsageError(
                "--for takes the plain words that one command starts with, such as 'gh pr'"
            )
        return tuple(runs[0])

    def runs_agents_code(self, command: tuple[str, ...]) -> bool:
        """Whether the agent can write the program, or it is one that runs the project's code."""
        name, found = os.path.basename(command[0]), shutil.which(command[0])
        is_fixed = found and not self._isolator.writable.touches(os.path.abspath(found))
        return not is_fixed or runs_anything([name]) or bool(_RUNS_THE_PROJECT.fullmatch(name))

    def check(self, key: str, thing: str, typed: str) -> None:
        """Refuse what could never take force."""
        protected = self._isolator.protected
        if key == "credentials" and thing not in (known := self._settings.credentials):
            advice = f"did you mean {near!r}?" if (near := nearest(thing, known)) else ""
            advice = advice or "define it under `credentials` in twogate.yaml first"
            raise UsageError(f"there is no credential {thing!r}; {advice}")
        if key not in PATH_KEYS:
            return
        if protected.is_state(thing) or within(thing, "/proc") or thing == "/dev":
            raise UsageError(f"{thing} is never shown in a sandbox")
        if key == "write" and protected.is_read_only(thing):
            raise UsageError(f"{thing} is protected, so no sandbox can write it")
        if not os.path.exists(thing):
            is_folder = typed.endswith("/") or not os.path.splitext(thing)[1]
            if not (key == "write" and is_folder and os.path.isdir(os.path.dirname(thing))):
                raise UsageError(f"{thing} does not exist")
        elif key == "sockets" and not (Path(thing).is_socket() or os.path.isdir(thing)):
            raise UsageError(f"{thing} is not a socket; for a file, use --read or --write")
        elif key != "sockets" and Path(thing).is_socket():
            raise UsageError(f"{thing} is a socket; use --socket")

    def risks(self, opening: Opening, typed: str) -> Iterator[str]:
        """Yield each reason why no prompt would offer this."""
        key, thing = opening.real
        if why := self._isolator.offers.objection(key, thing):
            yield f"{thing} {why}, so no prompt would offer it."
        elif (key, thing.partition(":")[0]) == ("hosts", "*"):
            yield "this is every public host, so commands could send your code anywhere."
        if key in PATH_KEYS and (link := self._planted_link(typed)):
            yield f"{link} is a link that the agent could have made. It leads to {thing}."


def record_change(settings: Settings, event: str, changed: Sequence[Opening]) -> None:
    payload = {"by": local_principal().id, "access": [*map(opening_json, changed)]}
    with closing(State.open(settings.place, audit=settings.audit)) as state:
        asyncio.run(state.record_event(event, None, settings.workspace, payload))


def _host(typed: str) -> str:
    rule = None if "/" in typed else host_rule(typed.strip())
    if rule is None or not (rule.port is None or 0 < rule.port < 1 << 16):
        raise UsageError(
            f"{typed!r} is not a host; write a name, *.name or an address, with or without :PORT"
        )
    return str(rule)


def _variable(typed: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", typed, re.A):
        raise UsageError("--env takes the name of one variable, with no value and no $")
    return typed
