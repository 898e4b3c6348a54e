"""Weighs the use of a kernel feature that the sandbox refuses to every command."""

import os
import re
from pathlib import Path

from twogate.isolation.attribution.blocks import PROTECTED, Observation, Weight
from twogate.isolation.attribution.error_output import ErrorOutput
from twogate.isolation.inside import features
from twogate.isolation.inside.channel import Message
from twogate.model import Blocked

# Runtimes try these as they start, and do without.
_PROBED = (features.IO_URING, features.KEYRINGS, features.USERFAULTFD)
# The setting that keeps a feature from an ordinary user, and the value from which it does.
_CLOSED_BY = {
    features.PERF: ("kernel/perf_event_paranoid", 3),
    features.BPF: ("kernel/unprivileged_bpf_disabled", 1),
}
_REFUSED = r"not permitted|no permission|\bEPERM\b"
_COMPLAINTS = {
    features.NAMESPACES: rf"{_REFUSED}|(user|new) namespace|\b(unshare|setns)\b|usable sandbox",
    features.PERF: rf"{_REFUSED}|perf_event",
    features.BPF: rf"{_REFUSED}|\be?bpf\b",
    features.TERMINAL_INPUT: rf"{_REFUSED}|TIOCSTI",
    features.LISTENER: rf"{_REFUSED}|seccomp",
    features.VSOCK: r"family not supported|EAFNOSUPPORT|vsock",
    features.USERFAULTFD: r"not permitted|userfaultfd",
    features.IO_URING: r"function not implemented|io_uring",
    features.KEYRINGS: r"function not implemented|keyctl|add_key|request_key",
}


def _works_outside(feature: str) -> bool:
    if feature == features.VSOCK:
        return os.path.exists("/dev/vsock")
    if feature not in _CLOSED_BY:
        return True
    setting, closed_from = _CLOSED_BY[feature]
    try:
        value = int(Path("/proc/sys", setting).read_text())
    except OSError:  # the kernel was built without it
        return False
    return value < closed_from or os.geteuid() == 0


def feature_observation(event: Message) -> Observation | None:
    """Return the block that a "feature" event shows, if any."""
    feature = event["target"]
    if not _works_outside(feature):
        return None
    block = Blocked("process", feature, PROTECTED, circumstance="filtered")
    weight = Weight.ROUTINE if feature in _PROBED else Weight.STRONG
    return Observation(block, weight, event["error"], event["pid"])


def is_blamed(feature: str, errors: ErrorOutput) -> bool:
    """Return whether a failure's output fits the refusal of this feature."""
    if errors.is_silent:
        return feature not in _PROBED
    return bool(re.search(_COMPLAINTS[feature], errors.text, re.I))
