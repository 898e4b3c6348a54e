"""Starts the background gateway, once, however many hooks find it missing at the same moment.

Whoever takes the lock makes the socket, and hands both to the gateway. So a request can wait in
the socket while Python loads, and a gateway that dies leaves no lock behind.
"""

import _socket
import contextlib
import fcntl
import os
import socket
import subprocess
import time

from twogate.entrances.hooks import wire
from twogate.launch import twogate_argv


def connect_or_start(path: str, config: str, root: str) -> _socket.socket:
    """Connect to the gateway at this address, starting it if no other hook is doing so."""
    folder = os.path.dirname(path)
    state = os.path.dirname(folder)
    os.makedirs(state, 0o700, exist_ok=True)
    os.makedirs(folder, 0o700, exist_ok=True)
    if os.stat(folder).st_uid != os.geteuid():
        raise PermissionError(f"{folder} belongs to another user")
    os.chmod(folder, 0o700)
    deadline = time.monotonic() + wire.SILENCE
    with open(f"{path}.lock", "ab", opener=_private) as lock:
        while time.monotonic() < deadline:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                with contextlib.suppress(OSError):
                    return wire.connect(path)
                time.sleep(0.01)
            else:
                _start(path, config, root, lock.fileno())
                return wire.connect(path)
    raise TimeoutError(f"the background gateway neither answers nor ends; see {path}.log")


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _start(path: str, config: str, root: str, lock: int) -> None:
    folder, name = os.path.split(path)
    environment = dict(os.environ)
    # The gateway starts in another folder, and is told its config.
    environment.pop("TWOGATE_CONFIG", None)
    if environment.get("TWOGATE_STATE_DIR"):
        environment["TWOGATE_STATE_DIR"] = os.path.dirname(folder)
    os.chdir(folder)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name)
    with (
        socket.socket(socket.AF_UNIX) as listener,
        open(f"{path}.log", "wb", opener=_private) as log,
    ):
        listener.bind(name)
        os.chmod(name, 0o600)
        listener.listen(socket.SOMAXCONN)
        handed = (listener.fileno(), lock)
        # It gets none of the agent's pipes, or the agent would wait for it to end.
        subprocess.Popen(
            [*twogate_argv(), "hook", "--serve", path, config, root, *map(str, handed)],
            cwd=root,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=handed,
            start_new_session=True,
        )
