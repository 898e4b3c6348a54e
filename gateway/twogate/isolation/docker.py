"""Tells when a command needs Docker's daemon, and its sandbox has no way there."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from twogate.config.settings import Profile
from twogate.model import Action, Blocked

_OF_THE_DAEMON = frozenset(
    {"build", "container", "cp", "create", "down", "exec", "image", "images", "info", "inspect"}
    | {"kill", "load", "logs", "network", "ps", "pull", "push", "restart", "rm", "rmi", "run"}
    | {"save", "start", "stats", "stop", "system", "tag", "top", "up", "volume"}
)
_ELSEWHERE = ("-H", "--host", "-c", "--context")


def daemon_users(actions: Iterable[Action]) -> list[Action]:
    """Return the commands that surely need the usual daemon."""
    runs = (a for a in actions if a.facts.get("program") in ("docker", "docker-compose"))
    return [run for run in runs if _needs_daemon(run)]


def _needs_daemon(run: Action) -> bool:
    argv, name = run.facts["argv"], run.facts["subcommand"]
    if name not in argv or "--help" in argv:
        return False
    words = run.facts["args"] if name in ("compose", "buildx") else [name]
    is_elsewhere = any(word.startswith(_ELSEWHERE) for word in argv[1 : argv.index(name)])
    return not (is_elsewhere or _OF_THE_DAEMON.isdisjoint(words))


def lacked_socket(run: Action, profile: Profile, env: Mapping[str, str]) -> Blocked | None:
    """Return the block that this command would meet. None if it may get through."""
    named = env.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
    path = Path(os.path.realpath(named.removeprefix("unix://")))
    granted = [Path(os.path.realpath(each)) for each in profile.sockets]
    # A context may lead to another daemon.
    if any(path.is_relative_to(each) or "docker" in str(each) for each in granted):
        return None
    if not (named.startswith("unix://") and os.path.exists(path)):
        return None
    return Blocked("network", str(path), "sockets", "gateway", argv=tuple(run.facts["argv"]))
