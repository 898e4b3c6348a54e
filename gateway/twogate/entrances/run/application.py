"""Runs one application and records its start and end. No policy is asked: the user typed it."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from twogate.config.load import current_folder
from twogate.config.openings import Opening
from twogate.config.settings import Profile, Settings
from twogate.credentials.routes import routes_for
from twogate.errors import GatewayError, UsageError
from twogate.feedback.blocks import phrase, remedy
from twogate.formats.text import visible
from twogate.isolation.attribution.evidence import Ending
from twogate.isolation.executor import Command, Executor
from twogate.isolation.inside import view
from twogate.isolation.isolator import Isolator
from twogate.isolation.offers import Offers, narrowest_for_writing
from twogate.masking import learn_settings
from twogate.masking.truncation import ClippedOutput
from twogate.model import Access, Blocked, Caller, Isolation, JsonObject, Outcome, text_block
from twogate.state import State
from twogate.threads import in_thread
from twogate.views.opening import open_line


@dataclass(frozen=True)
class RunResult:
    """The exit status, and the lines to show the user."""

    status: int
    remarks: tuple[str, ...]


async def run_application(
    settings: Settings, profile: Profile | None, caller: Caller, argv: Sequence[str]
) -> RunResult:
    """Run a command under a profile, or else the usual one. If this raises, it has not run."""
    folder = str(current_folder())
    learn_settings(settings)
    async with contextlib.AsyncExitStack() as stack:
        state = State.open(
            settings.place, observing=settings.observing, audit=settings.audit, mask=settings.mask
        )
        stack.callback(state.close)
        isolator = Isolator(settings, routes_for)
        stack.push_async_callback(isolator.aclose)
        is_usual = profile is None
        profile = profile or await _usual_for(argv, folder, settings, isolator)
        executor = await stack.enter_async_context(isolator.executor(profile, caller, layered=True))
        _require_shown(executor, folder, settings)

        async def record(name: str, payload: JsonObject) -> None:
            await state.record_event(name, caller, settings.workspace, payload)

        chosen: JsonObject = {"profile": profile.name, "enforced": profile.isolated}
        chosen |= {"opened": profile.access.to_json()} if profile.access else {}
        await record("run_started", {"argv": list(argv), "cwd": folder, **chosen})
        command = Command(argv, folder, executor.env, (0, 1, 2), time_limit=profile.limits.time)
        output = ClippedOutput(settings.limits.output)
        try:
            with executor.watch(shlex.join(argv)) as refusals:
                ending, faults = await _run_command(executor, command, output.add)
        except GatewayError as error:
            await record("run_finished", {"exit_code": None, "error": str(error)})
            raise
        outcome = refusals.judge(output.text(), failed=ending.code != 0, ending=ending)
        told = replace(outcome, content=(text_block(output.text()),), exit_code=ending.code)
        missed = isolator.surroundings.missed
        outcome = await missed.noted(told, profile, os.environ, caller, shlex.join(argv))
        evidence = {"isolation": outcome.isolation.to_json(), "ended": list(ending.ended)}
        try:
            await record("run_finished", {"exit_code": ending.code, **evidence})
        except GatewayError as error:
            faults.append(f"the command ran, but its end was not recorded: {error}")
    status = ending.code or int(ending.code is None or bool(faults))
    line = _open_line(outcome.isolation, isolator.offers) if is_usual else None
    advice = [f"To open that for this project: {line}"] if line else []
    return RunResult(status, (_summary(outcome, ending), *advice, *faults))


def _open_line(isolation: Isolation, offers: Offers) -> str | None:
    items = []
    for block in (each for each in isolation.blocked if each.circumstance not in ("above", "wide")):
        if block.rule == "write":
            is_entry = block.circumstance == "entry"
            items.append(("write", narrowest_for_writing(block.target, is_entry=is_entry)))
        elif block.rule in ("read", "sockets", "network"):
            items.append(("hosts" if block.rule == "network" else block.rule, block.target))
    return open_line(Access.of(i for i in items if not offers.objection(*Opening(*i).real)))


async def _usual_for(
    argv: Sequence[str], folder: str, settings: Settings, isolator: Isolator
) -> Profile:
    if not any(each.command for each in isolator.openings):
        return isolator.usual
    # Reading a command takes imports that most runs can do without.
    from twogate.actions.files import Paths
    from twogate.actions.shell.command import command_actions
    from twogate.permission.opened import usual_for

    paths = Paths(str(settings.workspace), isolator.secrets)
    actions = await in_thread(command_actions, shlex.join(argv), paths, folder)
    return await usual_for(actions, isolator, paths)


async def _run_command(
    executor: Executor, command: Command, on_output: Callable[[bytes], None]
) -> tuple[Ending, list[str]]:
    if sys.platform == "win32":
        # Only `none` gets this far, so there is nothing to keep the console from.
        await executor.start(command)
        return await executor.wait(), []
    from twogate.entrances.run.foreground import run_in_foreground

    return await run_in_foreground(executor, command, on_output)


def _require_shown(executor: Executor, folder: str, settings: Settings) -> None:
    if not executor.profile.isolated:
        return
    from twogate.isolation.sandbox.lease import Lease

    assert isinstance(executor, Lease)
    if executor.spec.layout.kind_at(folder) not in view.SHOWN:
        raise UsageError(
            f"profile '{executor.profile.name}' does not show the current folder, {folder}; "
            f"change to the workspace, {settings.workspace}, or add the folder to `read`"
        )


def _summary(outcome: Outcome, ending: Ending) -> str:
    blocks = [f"{phrase(block)} ({_lifted_by(block)})" for block in outcome.isolation.blocked]
    head = _headline(outcome.isolation, ending) + (":" if blocks else "")
    return "\n  ".join([head, *blocks, *map(visible, outcome.notes)])


def _headline(isolation: Isolation, ending: Ending) -> str:
    profile = f"profile '{visible(str(isolation.profile))}'"
    if ending.code is None:
        state = (
            f"{profile}: the sandbox was lost, and with it the exit status; try `twogate doctor`"
        )
    elif not isolation.enforced:
        state = f"{profile}: this ran with no isolation"
    elif not isolation.observed:
        state = f"{profile} was enforced but not observed, so blocks may have gone unseen"
    else:
        return f"{profile} blocked" if isolation.blocked else f"{profile} blocked nothing"
    return f"{state}. It blocked" if isolation.blocked else state


def _lifted_by(block: Blocked) -> str:
    if block.rule == "protected":
        return "protected: no profile opens it"
    if block.rule == "fetch":
        return "to allow it, use `twogate open --fetch`"
    if block.rule == "push":
        return "only an agent's command can push"
    return f"to allow it, {remedy(block, 'it')}"
