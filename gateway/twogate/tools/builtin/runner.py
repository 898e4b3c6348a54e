"""Runs the built-in tools."""

import contextlib
import marshal
import os
import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from pathlib import Path

import webencodings

from twogate.actions.searches.filters import BUILTIN_SEARCH
from twogate.actions.searches.search import FolderRead
from twogate.config.settings import Profile, Settings
from twogate.isolation.executor import Executor
from twogate.isolation.isolator import Isolator
from twogate.isolation.sandbox.capture import capture
from twogate.isolation.sandbox.variables import basic_variables
from twogate.masking.truncation import MARGIN, trim_head, trim_tail
from twogate.model import Access, Action, Outcome, ToolCall, text_block
from twogate.threads import at_once_or_in_thread

Run = Callable[[], Awaitable[Outcome]]
IsAllowed = Callable[[str], Awaitable[bool]]
"""Whether the policy would let this call fetch another URL unasked."""

# The sandbox may not see Twogate's own files, and the agent may be able to write them. So the
# worker and its one dependency arrive on standard input, ahead of the request.
_LOADER = """
import marshal, sys
for name, code in marshal.load(sys.stdin.buffer):
    module = sys.modules[name] = type(sys)(name)
    module.__package__ = name.partition(".")[0]
    exec(code, vars(module))
sys.exit(module.main())
"""


class Builtins:
    """Runs the shell and the file tools in a sandbox, and `fetch_url` in the gateway."""

    def __init__(self, settings: Settings, isolator: Isolator) -> None:
        self._isolator, self._limits = isolator, settings.limits
        self._workspace, self._profiles = str(settings.workspace), settings.profiles
        self._file_worker = _compiled("file_worker")
        self._search_worker = _compiled("file_worker", "search_worker")

    @contextlib.asynccontextmanager
    async def ready(
        self, call: ToolCall, actions: Sequence[Action], profile: Profile, is_allowed: IsAllowed
    ) -> AsyncIterator[Run]:
        """Start the sandbox if the tool needs one, and yield the function that runs the call."""
        if call.tool == "fetch_url":
            from twogate.tools.builtin.fetch import Fetch

            # It reaches every public host unless the config lists some, whatever has been added.
            if profile.network and not self._profiles[profile.name].network:
                profile = profile.with_access(Access(hosts=("*",)))
            yield lambda: Fetch(profile, self._limits, is_allowed).run(call.arguments["url"])
            return
        async with self._isolator.executor(profile, call.caller, for_agent=True) as executor:
            if call.tool == "run_shell_command":
                yield lambda: self._shell(executor, call, actions)
            else:
                yield lambda: self._file_tool(executor, call, actions[0])

    async def _shell(
        self, executor: Executor, call: ToolCall, actions: Sequence[Action]
    ) -> Outcome:
        command, most = call.arguments["command"], self._limits.output
        argv, stdin = self._isolator.shell(command)
        outcome = await capture(
            executor, argv, cwd=self._workspace, stdin=stdin, request=command, most=most
        )
        missed = self._isolator.surroundings.missed
        return await missed.noted(
            outcome, executor.profile, os.environ, call.caller, command, actions
        )

    async def _file_tool(self, executor: Executor, call: ToolCall, action: Action) -> Outcome:
        path = action.facts["path"]
        most, seam = self._limits.output, secrets.token_hex(16)
        request = call.arguments | {
            "tool": call.tool,
            "path": path,
            "left_out": action.left_out if isinstance(action, FolderRead) else (),
            "skipped": BUILTIN_SEARCH.skipped_folders,
            "most": most,
            "margin": MARGIN,
            "seam": seam,
            "secrets": self._isolator.secrets.rules,
            "exempt": await at_once_or_in_thread(self._isolator.secrets.open_files),
        }
        encoded = marshal.dumps(request)
        worker = self._search_worker if call.tool == "search_codebase" else self._file_worker
        python = os.path.realpath(sys.executable)
        outcome = await capture(
            executor,
            [python, "-I", "-S", "-X", "utf8", "-c", _LOADER],
            cwd=self._workspace,
            stdin=worker + encoded,
            request=path,
            env=basic_variables(executor),
            # read_file cuts a long file itself, and bytes that are not text grow when decoded.
            most=(most + 2 * MARGIN) * 4 + 400 if call.tool == "read_file" else most,
        )
        content = tuple(text_block(_joined(block["text"], seam)) for block in outcome.content)
        return replace(outcome, content=content, exit_code=None)


def _compiled(*workers: str) -> bytes:
    """Return the modules that `_LOADER` runs, each after those that it imports."""
    package = Path(webencodings.__file__).parent
    files = {
        "webencodings.custom": package / "custom.py",
        "webencodings.labels": package / "labels.py",
        "webencodings": package / "__init__.py",
        **{f"{__package__}.{name}": Path(__file__).with_name(f"{name}.py") for name in workers},
    }
    loaders = [SourceFileLoader(name, str(file)) for name, file in files.items()]
    return marshal.dumps([(loader.name, loader.get_code(loader.name)) for loader in loaders])


def _joined(text: str, seam: str) -> str:
    """Join the two ends of a long file, leaving out any part of a secret at the cut."""
    if len(parts := text.encode().split(seam.encode())) != 6:
        return text
    first, following, preceding, last, cut, size = parts
    head, tail = trim_head(first, following), trim_tail(preceding, last)
    missing = int(cut) + len(first + last) - len(head + tail)
    gap = f"\n[{missing:,} bytes of {int(size):,} were cut here]\n"
    return head.decode(errors="replace") + gap + tail.decode(errors="replace")
