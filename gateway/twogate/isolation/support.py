"""Whether this machine can isolate at all."""

import platform
import sys

from twogate.errors import GatewayError
from twogate.isolation.inside.syscalls import AUDIT_ARCH
from twogate.isolation.paths import AgentGround

WITHOUT_ISOLATION = "set `profile: none` in twogate.yaml, at the top and for each of `mcpServers`"


def find_bwrap(ground: AgentGround) -> str:
    if not sys.platform.startswith("linux") or platform.machine() not in AUDIT_ARCH:
        raise GatewayError(
            f"the sandbox needs Linux on x86-64 or aarch64; to go without it, {WITHOUT_ISOLATION}"
        )
    bwrap = ground.find_program("bwrap")
    if bwrap is None:
        raise GatewayError(
            "there is no sandbox, because bubblewrap (bwrap) is not on PATH outside the folders "
            "that the agent can write; install it with `sudo apt-get install bubblewrap`"
        )
    return bwrap
