"""The parent's end of a worker process."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import anyio
from anyio.abc import Process

import twogate
from twogate.errors import GatewayError

# `-I` also drops the user's site-packages, where Twogate itself may be installed.
_START = (
    "import sys; sys.path.append(sys.argv[1]); from twogate.permission.rego.worker import main; "
    "main(int(sys.argv[2]), float(sys.argv[3]))"
)
_NEEDED_BY_PYTHON = ("SYSTEMROOT", "LD_LIBRARY_PATH")


class RegoError(Exception):
    """Regorus refused a request, in its own words. The worker is still usable."""


class WorkerProcess:
    def __init__(self, process: Process, lifeline: int) -> None:
        self._process, self._lifeline = process, lifeline
        self.usable = True

    @classmethod
    async def start(cls, longest: float) -> Self:
        """Start a worker that gives up by itself on a request that takes `longest` seconds."""
        home = Path(twogate.__file__).parent.parent
        environment = {name: os.environ[name] for name in _NEEDED_BY_PYTHON if name in os.environ}
        theirs, ours = os.pipe()
        try:
            process = await anyio.open_process(
                [sys.executable, "-I", "-c", _START, str(home), str(theirs), str(longest)],
                stderr=subprocess.DEVNULL,
                cwd=home.anchor,
                env=environment | {"TZ": "UTC"},
                start_new_session=True,
                pass_fds=[theirs] if sys.platform == "linux" else [],
            )
        except BaseException as error:
            os.close(ours)
            if isinstance(error, OSError):
                raise GatewayError(f"the policy engine did not start: {error}") from error
            raise
        finally:
            os.close(theirs)
        return cls(process, ours)

    async def request(self, verb: str, body: bytes, seconds: float) -> Any:
        """One at a time. A request cut short ends the worker, so no reply is ever left over."""
        try:
            with anyio.fail_after(seconds):
                reply = await self._exchange(b"%s %s\n" % (verb.encode(), body))
        except TimeoutError:
            await self.aclose()
            raise GatewayError(f"the policy took longer than {seconds:g} s to {verb}") from None
        except (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
            await self.aclose()
            status = self._process.returncode
            raise GatewayError(f"the policy engine crashed (exit status {status})") from None
        except BaseException:
            await self.aclose()
            raise
        outcome, _, answer = reply.partition(b" ")
        if outcome != b"ok":
            raise RegoError(json.loads(answer))
        return json.loads(answer)

    async def _exchange(self, line: bytes) -> bytes:
        assert self._process.stdin
        assert self._process.stdout
        await self._process.stdin.send(line)
        chunks = [await self._process.stdout.receive()]
        while not chunks[-1].endswith(b"\n"):
            chunks.append(await self._process.stdout.receive())
        return b"".join(chunks)

    async def aclose(self) -> None:
        if not self.usable:
            return
        self.usable = False
        with suppress(ProcessLookupError):
            self._process.kill()
        os.close(self._lifeline)
        with anyio.CancelScope(shield=True):
            await self._process.aclose()
