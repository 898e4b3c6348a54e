"""`twogate hook AGENT`: pass the payload to the background gateway, and print its answer.

An agent runs the tool when a hook crashes or is slow, so every failure here ends in a denial.
A warm call imports no library, and Python looks for none until `find_libraries`.
"""

import _socket
import os
import sys
import time

from twogate import __version__, known_agents
from twogate.entrances.hooks import wire
from twogate.launch import find_libraries

_MOST_TRIES = 3
_LARGE_PRIME = 0xC96C5795D7870F75


def main(arguments: list[str]) -> int:
    """Answer the hook on standard input, and return the exit status."""
    names = known_agents.names()
    agent = next((word for word in arguments if word in names), None)
    if agent is None:
        print(f"twogate: {_usage()}", file=sys.stderr)
        return 2  # which every agent takes for a denial
    deadline, payload = time.monotonic() + wire.DEADLINE, bytearray()
    try:
        _set_alarms()
        while chunk := os.read(0, 1 << 20):
            payload += chunk
        root = _project_root(agent, bytes(payload))
        answer, errors = b"", b""
        if (config := _config(arguments, agent, root)) is not None:
            answer, errors = _answer(agent, bytes(payload), config, root, deadline)
    except BaseException as error:  # noqa: BLE001
        _clear_alarms()
        from twogate.agents.dialect import failure_answer

        answer, errors = failure_answer(agent, bytes(payload), str(error) or type(error).__name__)
    _clear_alarms()
    try:
        wire.write_all(1, answer)
        wire.write_all(2, errors)
    except OSError:
        return 2
    return 1 if errors else 0


def _usage() -> str:
    return f"usage: twogate hook {'|'.join(known_agents.names())} [--config FILE | --user]"


def _give_up(*_: object) -> None:
    raise SystemExit("the hook ran out of time, or was told to stop")


def _set_alarms() -> None:
    if sys.platform != "win32":
        import _signal  # type: ignore[import-not-found,unused-ignore]

        for number in (_signal.SIGALRM, _signal.SIGTERM, _signal.SIGHUP):
            _signal.signal(number, _give_up)
        _signal.alarm(int(wire.DEADLINE))


def _clear_alarms() -> None:
    if sys.platform != "win32":
        sys.modules["_signal"].alarm(0)


def _config(arguments: list[str], agent: str, root: str) -> str | None:
    """Return the config, or "" for the one that governs `root`. None leaves the agent alone.

    Every hook that `init` wrote comes to "", so that they share a gateway, which answers once.
    """
    words, named = [part for word in arguments for part in _split_option(word)], ""
    while "--config" in words[:-1]:
        at = words.index("--config")
        named = os.path.expanduser(words[at + 1])
        del words[at : at + 2]
    if words == [agent, "--user"] and not named:
        os.environ[wire.FROM_HOME] = "1"
    elif words != [agent]:
        raise ValueError(_usage())
    os.environ[wire.SOURCE] = f"{wire.FROM_HOME in os.environ} {named}"
    exported = os.path.expanduser(os.environ.get("TWOGATE_CONFIG", ""))
    folder, name = os.path.split(os.path.join(root, named))
    if name != "twogate.yaml" or named == exported:
        return named or exported
    if wire.FROM_HOME in os.environ:
        return _for_hook_at_home(named, root)
    # In a moved or copied project, the hooks still name the config of the place that it came from.
    above = known_agents.project_folders(root)
    if any(map(known_agents.holds_hooks, above)):
        return ""
    in_worktree = any(os.path.isfile(os.path.join(each, ".git")) for each in above)
    return "" if in_worktree and known_agents.holds_hooks(folder) else named


def _for_hook_at_home(config: str, root: str) -> str | None:
    """One project's hook in the home folder is called all over its repository's worktrees."""
    folder = os.path.dirname(config)
    if (root + os.sep).startswith(folder + os.sep):
        return ""
    find_libraries()
    from pathlib import Path

    from twogate.config.projects import folders_over
    from twogate.config.tracked_files import linked_worktree

    if Path(folder) in folders_over(Path(root)):
        return ""
    # A worktree that was moved by hand cannot be matched to its repository, so all of it counts.
    return None if linked_worktree(Path(root)) else config


def _split_option(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--config=") else [word]


def _project_root(agent: str, payload: bytes) -> str:
    """The payload's `cwd` follows the agent's `cd`, so it counts only in the agent's worktrees."""
    facts = known_agents.facts(agent)
    root = os.environ.get(facts.project_variable or "")
    if not root and facts.roots_field and f'"{facts.roots_field}"'.encode() in payload:
        import json

        # With no folder open, the hook runs in that of the agent's settings.
        if (roots := json.loads(payload).get(facts.roots_field)) is not None:
            root = next(iter(roots), None) or os.path.expanduser("~")
    root = os.path.realpath(root or os.getcwd())
    if facts.worktrees_folder and f"/{facts.worktrees_folder}/".encode() in payload:
        find_libraries()
        from twogate.entrances.hooks.worktrees import entered_worktree

        hooks_folder = os.path.join(state_folder(), "hooks")
        return entered_worktree(root, payload, facts.worktrees_folder, hooks_folder) or root
    return root


def state_folder() -> str:
    """Return the same as `config.folders.state_dir`, which would take long to import."""
    if named := os.environ.get("TWOGATE_STATE_DIR"):
        return os.path.join(os.getcwd(), os.path.expanduser(named))
    if sys.platform == "linux" and "XDG_STATE_HOME" not in os.environ:
        return os.path.expanduser("~/.local/state/twogate")
    find_libraries()
    from twogate.config.folders import state_dir

    return str(state_dir())


def _config_folder() -> str:
    """Return the same as `config.folders.config_dir`."""
    if named := os.environ.get("TWOGATE_CONFIG_DIR"):
        return os.path.join(os.getcwd(), os.path.expanduser(named))
    if sys.platform == "linux" and "XDG_CONFIG_HOME" not in os.environ:
        return os.path.expanduser("~/.config/twogate")
    find_libraries()
    from twogate.config.folders import config_dir

    return str(config_dir())


def _identity(config: str, root: str) -> bytes:
    """Return all that two hooks must have in common to share a gateway."""
    facts = [config, root, __version__, sys.executable, __file__]
    # An upgrade in place may keep the version, and always writes this file anew.
    facts += [str(os.stat(__file__).st_mtime_ns), _config_folder()]
    facts += [os.environ.get(name, "") for name in ("PATH", "HOME", "XDG_CONFIG_HOME")]
    facts += sorted(f"{n}={value}" for n, value in os.environ.items() if n.startswith("GIT_CONFIG"))
    if os.path.isdir("/proc/self/ns"):
        facts += [os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "net")]
    return os.fsencode("\0".join(facts))


def _answer(
    agent: str, payload: bytes, config: str, root: str, deadline: float
) -> tuple[bytes, bytes]:
    """Return what to print on standard output, and on standard error."""
    config = config and os.path.join(root, config)
    if not hasattr(_socket, "AF_UNIX"):
        find_libraries()
        from twogate.entrances.hooks.daemon import answer_in_process

        return answer_in_process(agent, payload, config, root)
    identity = _identity(config, root)
    # The checksum only chooses a name. The gateway refuses a request for another config or root.
    name = f"{int.from_bytes(identity) % _LARGE_PRIME:016x}"
    path = os.path.join(state_folder(), "hooks", name)
    assert sys.platform != "win32"
    variables = wire.pack_environment(dict(os.environb))
    for _ in range(_MOST_TRIES):
        try:
            link = wire.connect(path)
        except (FileNotFoundError, ConnectionRefusedError, BlockingIOError):
            from twogate.entrances.hooks.daemon_start import connect_or_start

            link = connect_or_start(path, config, root)
        left = b"%f" % (deadline - time.monotonic())
        place = os.fsencode(f"{config}\0{root}")
        request = wire.pack(wire.HOOK, place, agent.encode(), left, variables, payload)
        if answer := _exchange(link, request, path):
            return answer
    raise ConnectionError(f"the background gateway does not start; see {path}.log")


def _exchange(link: _socket.socket, request: bytes, path: str) -> tuple[bytes, bytes] | None:
    """Return the answer, or None if an idle gateway went away before it took the request."""
    taken = False
    try:
        link.sendall(request)
        while (message := wire.receive(link))[0] == wire.ALIVE:
            taken = True
    except TimeoutError:
        raise TimeoutError(f"the background gateway does not answer; see {path}.log") from None
    except OSError:
        if taken:
            raise ConnectionError(f"the background gateway died; see {path}.log") from None
        return None
    finally:
        link.close()
    return message[1], message[2]
