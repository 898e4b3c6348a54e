"""Tries a real sandbox: it must run a command, stop a write, and see that it did."""

import contextlib
import tempfile
from dataclasses import replace
from pathlib import Path

from twogate.config.settings import SHIPPED_PROFILES, Settings
from twogate.errors import GatewayError
from twogate.isolation.isolator import Isolator
from twogate.isolation.sandbox.capture import capture
from twogate.model import Caller, Outcome, Principal

_SCRIPT = 'echo started; echo escaped > "$0"'


async def trial(settings: Settings, *, observe: bool) -> str | None:
    """Run a command in a real sandbox. Return what went wrong, or None."""
    try:
        with tempfile.TemporaryDirectory(prefix="twogate-doctor-") as scratch:
            target = Path(scratch).resolve() / "outside"
            apart = replace(settings, state_dir=target.with_name("state"))
            outcome = await _try_to_write(apart, target, observe)
            if target.exists():
                return "a command wrote outside the sandbox"
    except (GatewayError, OSError) as error:
        return str(error)
    output = "".join(block["text"] for block in outcome.content).strip()
    if not output.startswith("started"):
        return f"the sandbox started but ran no command ({output or 'it gave no reason'})"
    if observe and not any(block.target == str(target) for block in outcome.isolation.blocked):
        return "the observer did not see a write that was blocked"
    return None


async def _try_to_write(settings: Settings, target: Path, observe: bool) -> Outcome:
    profile = replace(SHIPPED_PROFILES["read-only"], observe=observe)
    profile = replace(profile, limits=replace(profile.limits, time=20))
    argv = ["/bin/sh", "-c", _SCRIPT, str(target)]
    settings.state_dir.mkdir(mode=0o700)
    async with (
        contextlib.aclosing(Isolator(settings)) as isolator,
        isolator.executor(profile, Caller(Principal("doctor"), "doctor")) as executor,
    ):
        return await capture(executor, argv, cwd="/", stdin=b"", request=str(target), most=2000)
