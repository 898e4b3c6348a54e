"""Verifies the log in a child process, so that no call has to share the interpreter with it."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from twogate.launch import worker_argv, worker_environment
from twogate_audit.log.place import Place
from twogate_audit.log.records import timestamp
from twogate_audit.verify import Verified, examine

FRESH_SECONDS = 600
_NEEDED_BY_LIBPQ = re.compile("HOME|PG[A-Z]+")
_DATABASE = "_TWOGATE_DATABASE"  # not an argument, which every user could read


@dataclass(frozen=True)
class Check:
    began: str
    verified: Verified | None
    failure: str = ""
    """Why there is no result. It says nothing about the log."""


@dataclass(frozen=True)
class Checks:
    """The last check that ended, and the one that is running."""

    last: Check | None
    under_way: tuple[int, int] | None
    """How many records a running check has done, and of how many."""


class Verification:
    """Runs one check of the log at a time, and remembers the last result."""

    def __init__(self, place: Place | Path) -> None:
        self._place = Place.of(place)
        self._guard = threading.Condition()
        self._last: Check | None = None
        self._under_way: tuple[int, int] | None = None
        self._ended = 0.0

    def refresh(self, fresh_for: float = FRESH_SECONDS) -> bool:
        """Start a check and return True, unless one is running or ended within `fresh_for`."""
        with self._guard:
            if self._under_way or 0 <= time.time() - self._ended < fresh_for:
                return False
            threading.Thread(target=self._check, name="verification", daemon=True).start()
            self._under_way = (0, 0)
            return True

    def checks(self, timeout: float | None = 0) -> Checks:
        """Return the checks, after waiting at most so many seconds for a running one to end."""
        with self._guard:
            self._guard.wait_for(lambda: self._under_way is None, timeout)
            return Checks(self._last, self._under_way)

    def _check(self) -> None:
        began = timestamp(time.time())
        try:
            check = Check(began, self._run())
        except (OSError, ValueError) as error:
            check = Check(began, None, str(error))
        with self._guard:
            self._last, self._under_way, self._ended = check, None, time.time()
            self._guard.notify_all()

    def _run(self) -> Verified:
        files, said, verified = self._place.files, "", None
        keys = [str(files.keys)] if self._place.keys else []
        env = {name: text for name, text in os.environ.items() if _NEEDED_BY_LIBPQ.fullmatch(name)}
        with subprocess.Popen(
            [*worker_argv(__name__), str(files.path), *keys],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=Path(__file__).anchor,
            env=worker_environment() | env | {_DATABASE: self._place.database or ""},
            start_new_session=True,
        ) as child:
            for line in child.stdout or ():
                match line.decode(errors="replace").strip().split(" ", 1):
                    case ["progress", numbers]:
                        self._under_way = tuple(json.loads(numbers))
                    case ["result", fields]:
                        verified = Verified(**json.loads(fields))
                    case words:
                        said = " ".join(words)
        if verified is None:
            raise ChildProcessError(said or f"its process ended with status {child.returncode}")
        return verified


def main() -> None:
    """Verify the log as the child process, and print progress and the result for the server."""
    threading.Thread(target=_end_with_server, daemon=True).start()
    if sys.platform != "win32":
        os.nice(10)
    folder, *keys = map(Path, sys.argv[1:])
    place = Place(folder, os.environ[_DATABASE] or None, *keys)
    verified = examine(place, progress=lambda *numbers: _tell("progress", numbers))
    _tell("result", asdict(verified))


def _tell(kind: str, value: object) -> None:
    print(kind, json.dumps(value), flush=True)


def _end_with_server() -> None:
    """The server never writes to this pipe, which closes however the server ends."""
    os.read(0, 1)
    os._exit(1)
