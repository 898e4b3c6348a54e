"""Kills a process that asyncio started."""

import asyncio
import contextlib
import os
import signal
import sys


def kill_child(child: asyncio.SubprocessTransport | asyncio.subprocess.Process) -> None:
    """Kill a child, and leave the reaping to asyncio's watcher.

    asyncio's own `kill` and `close` poll first. That reaps a child which has just died, and the
    watcher then logs "Unknown child process" and reports status 255.
    """
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        if sys.platform == "linux":
            pid = child.pid if isinstance(child, asyncio.subprocess.Process) else child.get_pid()
            # This raises once the child is reaped, when its number may be another's.
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            os.kill(pid, signal.SIGKILL)
        else:
            child.kill()
