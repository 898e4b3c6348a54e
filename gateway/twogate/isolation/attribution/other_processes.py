"""What a command could not do to other processes: trace them, signal them, or see them."""

import os
import re
from collections.abc import Mapping

from twogate.config.settings import Profile
from twogate.isolation import listeners
from twogate.isolation.attribution.blocks import PROTECTED, Observation, Weight
from twogate.isolation.inside.channel import Message
from twogate.isolation.inside.processes import PORT_LISTERS, PROCESS_LISTERS
from twogate.model import UNOBSERVED, Blocked

_ONLY_LIST = ("ps", "pstree", "top", "ss", "netstat")
"""These succeed even if they find nothing."""
_MOST_SURVEYS = 200


def _could_signal(pid: int) -> bool:
    try:
        return os.geteuid() in (0, os.stat(f"/proc/{pid}").st_uid)
    except OSError:
        return False


def process_observation(event: Message) -> Observation | None:
    """Return the block that a "trace" or a "signal" shows, if any."""
    other = event["target"]
    if event["operation"] == "signal":
        if not _could_signal(int(other)):
            return None
        block = Blocked("process", f"signal {other}", PROTECTED, circumstance="outside")
    elif other:
        block = Blocked("process", f"ptrace {other}", PROTECTED, circumstance="attaching")
    else:
        block = Blocked("process", "ptrace", "observe", lifted_by=UNOBSERVED)
    return Observation(block, Weight.STRONG, event["error"], event["pid"])


class Surveys:
    """The programs that listed processes or ports. Nothing refuses them, but they see too few."""

    def __init__(self) -> None:
        self._programs: dict[int, str] = {}

    def record(self, event: Message) -> None:
        if len(self._programs) < _MOST_SURVEYS:
            self._programs[event["pid"]] = event["target"]

    def notes(self, profile: Profile, request: str, codes: Mapping[int, int]) -> list[str]:
        """Tell of those that found nothing, or that are in the command's own words."""
        words = set(re.findall(r"\w+", request[: 1 << 16])) if self._programs else set()
        programs = {
            name
            for pid, name in self._programs.items()
            if codes.get(pid) or (name in _ONLY_LIST and name in words)
        }
        notes = []
        if not programs.isdisjoint(PROCESS_LISTERS):
            notes.append(
                "The sandbox shows only its own processes, so this says nothing of the user's."
            )
        if not (programs.isdisjoint(PORT_LISTERS) or profile.host_network):
            ports = sorted({port for _, port, _ in listeners.on_loopback() if str(port) in words})
            notes.append(
                "The sandbox has its own ports, so this says nothing of the user's"
                + (f": outside it, something listens on port {ports[0]}." if ports else ".")
            )
        return notes
