"""Words for what a profile blocked, and for what would lift each block."""

from twogate.model import Blocked, Isolation
from twogate.text import shorten, visible

_MOST_NAMED = 4
_VERBS = {"fs_read": "reading", "fs_write": "writing", "network": "reaching"}
_LIMITS = {
    "time": "running longer than",
    "memory": "using more memory than",
    "processes": "running more processes than",
    "file_size": "writing a file larger than",
}
_INSTEAD = {
    "read": "Use what is in the workspace",
    "write": "Write inside the workspace",
    "network": "Work without that host",
    "sockets": "Work without that socket",
}


def _target(block: Blocked) -> str:
    return visible(shorten(block.target, 300))


def phrase(block: Blocked) -> str:
    if block.resource == "limit":
        name, _, amount = block.target.partition(" ")
        return f"{_LIMITS[name]} {amount}"
    return f"{_VERBS[block.resource]} {_target(block)}"


def described(isolation: Isolation) -> str:
    """For example: profile 'workspace' blocked writing /srv/report.txt"""
    phrases = [phrase(block) for block in isolation.blocked[:_MOST_NAMED]]
    if more := len(isolation.blocked) - len(phrases):
        phrases.append(f"{more} more")
    listed = " and ".join(filter(None, (", ".join(phrases[:-1]), phrases[-1])))
    return f"profile '{isolation.profile}' blocked {listed}"


def advice(isolation: Isolation, workspace: str | None = None) -> str:
    """With a workspace, this is for a model, which may find another way by itself."""
    blocks = isolation.blocked[:_MOST_NAMED]
    keys = list(dict.fromkeys(block.rule for block in blocks if block.rule != "protected"))
    sentences = []
    if keys:
        names = " and ".join(f"`{key}`" for key in keys)
        verb = "raise" if all(key.startswith("limits.") for key in keys) else "add that to"
        remedy = f"{verb} {names} in a profile in twogate.yaml"
        first = next(block for block in blocks if block.rule == keys[0])
        if workspace is None:
            sentences.append(f"To allow it, {remedy}.")
        elif first.target.startswith(workspace + "/"):
            sentences.append(f"Work without that file, or ask the user to {remedy}.")
        else:
            instead = _INSTEAD.get(first.rule, "Do the work in smaller steps")
            sentences.append(f"{instead}, or ask the user to {remedy}.")
    if protected := [block for block in blocks if block.rule == "protected"]:
        sentences.append(
            f"{_target(protected[0])} is protected, because it governs the agent or runs outside "
            "the sandbox: no profile opens it, and only the user can change it."
        )
    return " ".join(sentences)
