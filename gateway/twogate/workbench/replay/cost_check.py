"""Reads a stranger's policy once in a process that can be killed, before it is read for real.

The engine has a time limit, but the checks before it run in Python, and a few lines of Rego can
keep them busy for hours.
"""

import json
import sys
from contextlib import suppress

import anyio

from twogate.errors import ConfigError, GatewayError
from twogate.launch import worker_argv
from twogate.model import JsonObject
from twogate.permission.engines.regorus.rewrite import check_for_embedded
from twogate.permission.policy.policy_set import PolicySet
from twogate.workbench.replay.stored import MALFORMED

SECONDS = 10.0


async def refuse_if_costly(digest: str, source: JsonObject) -> None:
    """Raise GatewayError if reading takes too long. Other faults are left for the real reading."""
    command = worker_argv(__name__)
    refusal = f"the bundle is refused: its policy {digest}"
    try:
        with anyio.fail_after(SECONDS):
            done = await anyio.run_process(command, input=json.dumps(source).encode(), check=False)
    except TimeoutError:
        raise GatewayError(f"{refusal} takes longer than {SECONDS:g} s to read") from None
    except (OSError, anyio.BrokenResourceError, ExceptionGroup) as error:
        raise GatewayError(f"{refusal} could not be read: {error}") from error
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise GatewayError(f"{refusal} could not be read: {cause or done.returncode}")


def main() -> None:
    async def read(source: JsonObject) -> None:
        with suppress(ConfigError, *MALFORMED):
            chosen = await PolicySet.from_files(source["files"], source["options"], for_opa=True)
            check_for_embedded(chosen.modules)

    try:
        anyio.run(read, json.load(sys.stdin))
    except GatewayError as error:
        sys.exit(str(error))
