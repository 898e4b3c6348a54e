"""Reaches one handler, as a command under its profile or at its URL."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from twogate.config.settings import KIB, MIB, Handler, Profile, Server, Settings
from twogate.errors import ConfigError, GatewayError
from twogate.feedback.blocks import described
from twogate.formats import http
from twogate.isolation.executor import Command, Executor
from twogate.isolation.isolator import Isolator
from twogate.isolation.sandbox.capture import input_file
from twogate.isolation.sandbox.pipes import OutputPipe
from twogate.isolation.sandbox.variables import basic_variables
from twogate.masking.truncation import ClippedOutput
from twogate.model import Caller, Principal
from twogate.stages import new_id

_MOST_BYTES = 64 * KIB
MOST_REPLACING = 64 * MIB
"""The longest answer of a handler that replaces results."""
_MOST_IN_ARGUMENTS = 24 * KIB
_CANNOT_RUN = 126
"""From this exit status up, a shell is saying that the program was missing or killed."""


class Reply(msgspec.Struct, frozen=True):
    output: str
    errors: str = ""
    status: int | None = None
    """The exit status, or None from a URL."""
    blocked: str = ""
    """What the sandbox refused it, in words."""


async def post_to(handler: Handler, body: bytes) -> Reply:
    """Ask a handler that is at a URL."""
    url, secret = handler.url, handler.secret
    headers = {"content-type": "application/json", "accept-encoding": "identity"}
    headers |= http.signed_headers(secret, f"msg_{new_id()}", body) if secret else {}
    received, most = bytearray(), MOST_REPLACING if handler.replaces else _MOST_BYTES
    try:
        async with http.post(url, body, headers, timeout=None) as response:
            if not response.is_success:
                raise GatewayError(f"it answered with HTTP status {response.status_code}")
            async for chunk in response.aiter_raw():
                received += chunk
                if len(received) > most:
                    raise GatewayError(f"its answer is over {most // KIB:,} KiB")
    except http.RequestError as error:
        raise GatewayError(f"it could not be reached ({error})") from error
    return Reply(received.decode(errors="replace"))


class _WholeOutput:
    """Keeps all of a replacement, of which a part would be of no use."""

    def __init__(self) -> None:
        self._data = bytearray()

    def add(self, data: bytes) -> None:
        self._data += data[: MOST_REPLACING + 1 - len(self._data)]

    def text(self) -> str:
        if len(self._data) > MOST_REPLACING:
            raise GatewayError(f"its answer is over {MOST_REPLACING // KIB:,} KiB")
        return self._data.decode(errors="replace")


class Program:
    """A handler that is a command."""

    def __init__(self, handler: Handler, settings: Settings, isolator: Isolator) -> None:
        self._handler, self._isolator = handler, isolator
        self._profile = profile = settings.profiles[handler.profile]
        # Many programs run what they find in their folder, as make does.
        self._cwd = str(settings.workspace) if profile.isolated else settings.workspace.anchor
        self._config = settings.file
        self._check_code()

    def _check_code(self) -> None:
        """This holds until `twogate open` changes where the agent can write."""
        handler, isolator = self._handler, self._isolator
        self._prepared: tuple[list[str], Profile] | None = None
        for path in () if self._profile.isolated else handler.code:
            if isolator.writable.touches(str(path)):
                raise ConfigError(
                    f"handlers.{handler.name}: profile `none` would run {path} outside the "
                    "sandbox, and it lies where the agent writes; move it, or use another profile",
                    self._config,
                )
        self._checked_under = isolator.openings

    async def ask(self, caller: Caller, body: bytes, files: Sequence[str]) -> Reply:
        """Run it with `body` as input. `files` are absolute, so that none reads as an option."""
        if self._checked_under != self._isolator.openings:
            self._check_code()
        argv, profile = self._prepared = self._prepared or self._prepare()
        # Its /tmp and its home are not the session's, where the agent could leave things for it.
        owner = Principal(f"handler {self._handler.name} for {caller.principal.id}")
        own_session = Caller(owner, caller.session_id)
        output = _WholeOutput() if self._handler.replaces else ClippedOutput(_MOST_BYTES)
        errors = ClippedOutput(_MOST_BYTES)
        status, blocked = 0, ""
        for batch in _batches(files):
            async with self._isolator.executor(profile, own_session) as executor:
                code, refused = await self._run(executor, [*argv, *batch], body, output, errors)
            status, blocked = max(status, code), blocked or refused
        if status >= _CANNOT_RUN:
            said = "" if self._handler.replaces else errors.text().strip()
            raise GatewayError(f"it ended with status {status}" + (said and f": {said}"))
        return Reply(output.text(), errors.text(), status, blocked)

    async def _run(
        self,
        executor: Executor,
        argv: Sequence[str],
        body: bytes,
        output: ClippedOutput | _WholeOutput,
        errors: ClippedOutput,
    ) -> tuple[int, str]:
        with (
            executor.watch(" ".join(argv)) as refusals,
            input_file(body) as source,
            contextlib.closing(OutputPipe(output.add)) as out,
            contextlib.closing(OutputPipe(errors.add)) as err,
        ):
            stdio = (source.fileno(), out.writer, err.writer)
            try:
                await executor.start(Command(argv, self._cwd, self._env(executor), stdio))
                ending = await executor.wait()
            except asyncio.CancelledError:
                await executor.close()
                raise
        if ending.code is None:
            raise GatewayError("its sandbox ended before it did")
        said = output.text() + errors.text()
        isolation = refusals.judge(said, failed=ending.code != 0, ending=ending).isolation
        return ending.code, described(isolation) if ending.code and isolation.blocked else ""

    def _prepare(self) -> tuple[list[str], Profile]:
        """Return its command line, and its profile widened so that its own code is readable."""
        handler, writable, profile = self._handler, self._isolator.writable, self._profile
        argv = [self._program(handler.argv[0]), *handler.argv[1:]]
        if not profile.isolated:
            return argv, profile
        from twogate.isolation.plan.toolchains import server_code

        as_server = Server(handler.name, argv[0], Path("/"), tuple(argv[1:]))
        code = [*map(Path, server_code(as_server, os.defpath, writable)), *handler.code]
        outside = (path for path in code if path.exists() and not writable.touches(str(path)))
        return argv, replace(profile, read=tuple(dict.fromkeys((*profile.read, *outside))))

    def _program(self, name: str) -> str:
        if os.path.isabs(name):
            return name
        if found := self._isolator.writable.find_program(name):
            return found
        if not (found := shutil.which(name)):
            raise GatewayError(f"its program {name} is not on PATH")
        if self._profile.isolated and not self._is_agent_writable(os.path.dirname(found)):
            return found
        raise GatewayError(f"the agent could replace {found}; name it by its path to protect it")

    def _env(self, executor: Executor) -> dict[str, str]:
        """Return an environment in which the agent cannot replace a program or a module."""
        # One such as `make test` runs the project's code anyway, and must see what a command does.
        is_guarded = self._handler.when == "before" or self._handler.code
        env = basic_variables(executor) if is_guarded else dict(executor.env)
        folders = [each for each in env["PATH"].split(os.pathsep) if os.path.isabs(each)]
        agents = [folder for folder in folders if self._is_agent_writable(folder)]
        path = [folder for folder in folders if folder not in agents]
        env["PATH"] = os.pathsep.join(path + agents * executor.profile.isolated)
        scripts = [file for file in self._handler.code if _is_python(file)]
        beside = {os.path.dirname(os.path.realpath(script)) for script in scripts}
        if any(map(self._is_agent_writable, beside)) or (
            self._handler.when == "before" and not scripts
        ):
            env["PYTHONSAFEPATH"] = "1"
        return env

    def _is_agent_writable(self, folder: str) -> bool:
        isolator = self._isolator
        is_protected = isolator.protected.is_read_only(os.path.realpath(folder))
        return isolator.writable.touches(folder) and not is_protected


def _is_python(file: Path) -> bool:
    with contextlib.suppress(OSError), file.open("rb") as source:
        line = source.readline(200)
        return file.suffix == ".py" or (line.startswith(b"#!") and b"python" in line)
    return False


def _batches(files: Sequence[str]) -> Iterator[list[str]]:
    """Split files into at least one batch, each short enough for a command line."""
    batch: list[str] = []
    size = 0
    for file in files:
        if batch and size + len(file) > _MOST_IN_ARGUMENTS:
            yield batch
            batch, size = [], 0
        batch.append(file)
        size += len(file) + 1
    yield batch
