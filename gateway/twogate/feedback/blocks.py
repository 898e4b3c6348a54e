"""Words for what a profile blocked, and for what would lift each block."""

import posixpath

from twogate.formats.text import shorten, visible
from twogate.model import Blocked, Isolation

_MOST_NAMED = 4
_VERBS = {"fs_read": "reading", "fs_write": "writing", "network": "reaching"}
_OF_ROUTES = {
    "credentials": "using a credential at {}",
    "fetch": "fetching from {}",
    "push": "pushing to {}",
    "requests": "a request to {} that needs approval",
    "policy": "a request to {} that the policy denies",
}
"""No key of a profile lifts these."""
_LIMITS = {
    "time": "running longer than",
    "memory": "using more memory than",
    "processes": "running more processes than",
    "file_size": "writing a file larger than",
}
_ON_PROCESSES = {"ptrace": "using ptrace on", "signal": "signalling"}
_INSTEAD = {
    "read": "Use what is in the workspace",
    "write": "Write inside the workspace",
    "network": "Work without that host",
    "sockets": "Work without that socket",
    "observe": "Work without the debugger, or set `ASAN_OPTIONS=detect_leaks=0` for a sanitizer",
}
_EXPLANATIONS = {
    "above": "{} is a repository above the project. It is not shown if it holds home, if it "
    "ignores the project, or if the config narrows the workspace.",
    "absent": "The profile names {}, or a folder above it, but that did not exist when the "
    "sandbox started.",
    "copied": "{} is hidden as a secret: it cannot be copied, and an archive gets a blank file "
    "in its place, or nothing. Leave it out, as `tar --exclude` does.",
    "pattern": "A pattern in the profile fits {}, but a profile takes no patterns.",
    "tracked": "{} is hidden as a secret, since it holds what is not committed. Leave it out, as "
    "`git add -A -- . ':!FILE'` does.",
    "secret": "{} is hidden as a secret, so it cannot be changed or removed.",
}
_OUT_OF_REACH = {
    "attaching": "A debugger can follow only a program that the same command starts.",
    "filtered": "No profile opens that kernel feature: work without it, or ask the user to run "
    "the command.",
    "outside": "That process runs outside the sandbox, where no profile reaches: ask the user.",
}
_NEEDS_A_YES = {
    "held": "A change that could run a program or change a permission takes no force until the "
    "user accepts it with `twogate trust`. Later commands see it, and your file tools do not.",
    "unasked": "The user's own git would obey that setting, so it needs their yes: send the same "
    "command again, and they are asked.",
}


def _target(block: Blocked) -> str:
    return visible(shorten(block.target, 300))


def phrase(block: Blocked) -> str:
    if block.resource == "limit":
        name, _, amount = block.target.partition(" ")
        return f"{_LIMITS[name]} {amount}"
    if block.resource == "process":
        call, _, pid = block.target.partition(" ")
        if call not in _ON_PROCESSES:
            return f"using {_target(block)}"
        return f"{_ON_PROCESSES[call]} {f'process {pid}' if pid else 'its own processes'}"
    if block.rule in _OF_ROUTES:
        return _OF_ROUTES[block.rule].format(_target(block))
    whose = "the host's " if block.circumstance == "diverted" else ""
    return f"{_VERBS[block.resource]} {whose}{_target(block)}"


def described(isolation: Isolation) -> str:
    """For example: profile 'workspace' blocked writing /srv/report.txt"""
    phrases = [phrase(block) for block in isolation.blocked[:_MOST_NAMED]]
    if more := len(isolation.blocked) - len(phrases):
        phrases.append(f"{more} more")
    listed = " and ".join(filter(None, (", ".join(phrases[:-1]), phrases[-1])))
    return f"profile '{isolation.profile}' blocked {listed}"


def consequence(isolation: Isolation) -> str:
    """What the blocks meant for a call that succeeded."""
    if all(block.circumstance == "diverted" for block in isolation.blocked):
        return "that part went to a private folder of the same name"
    if all(block.circumstance == "held" for block in isolation.blocked):
        return "only the sandbox sees that part"
    # A listing of a folder that is not shown succeeds, on its stand-in.
    if all(block.resource == "fs_read" for block in isolation.blocked):
        return "it went on without what the host has there"
    return "that part did not happen"


def remedy(block: Blocked, subject: str = "that") -> str:
    """Say how the user can lift a block. A profile mounts each path, so that must exist first."""
    key = f"`{block.rule}`"
    match block.circumstance:
        case "absent":
            return f"create what is named under {key}"
        case "entry":
            return f"add its folder to {key}"
        case "new":
            return f"add its folder, or the file once it exists, to {key}"
        case "wide":
            return f"add only the part of it that is needed to {key}"
        case "above":
            return f"add the folder that holds it to {key}"
        case "installed":
            prefix = posixpath.dirname(posixpath.dirname(block.target))
            return f"add {visible(shorten(prefix, 300))} to {key}"
    if block.rule == "observe":
        return "set `observe: false`"
    return f"raise {key}" if block.resource == "limit" else f"add {subject} to {key}"


def advice(isolation: Isolation, workspace: str | None = None) -> str:
    """Say what would lift the blocks. With a `workspace`, also suggest another way to a model."""
    blocks = isolation.blocked[:_MOST_NAMED]
    liftable = [block for block in blocks if block.rule not in ("protected", *_OF_ROUTES)]
    explained = {block.circumstance: block for block in reversed(liftable)}
    sentences = [
        text.format(_target(block))
        for circumstance, block in explained.items()
        if (text := _EXPLANATIONS.get(circumstance or ""))
    ]
    if liftable:
        first = liftable[0]
        change = " and ".join(dict.fromkeys(map(remedy, liftable)))
        change += " in a profile in twogate.yaml"
        if workspace is None:
            sentences.append(f"To allow it, {change}.")
        elif isolation.offered:
            instead = _INSTEAD.get(first.rule, "Work without it")
            sentences.append(f"Otherwise, {instead[0].lower()}{instead[1:]}.")
        elif first.target.startswith(workspace + "/") and first.rule != "sockets":
            sentences.append(f"Work without that file, or ask the user to {change}.")
        else:
            instead = _INSTEAD.get(first.rule, "Do the work in smaller steps")
            sentences.append(f"{instead}, or ask the user to {change}.")
    circumstances = {block.circumstance for block in isolation.blocked}
    told = _NEEDS_A_YES | _OUT_OF_REACH
    sentences += (text for name, text in told.items() if name in circumstances)
    fixed = (block for block in blocks if block.circumstance not in told)
    if protected := [block for block in fixed if block.rule == "protected"]:
        why = (
            "cannot be moved or removed, because it holds a secret or protected file"
            if protected[0].circumstance == "holding"
            else "is protected, because it governs the agent or runs outside the sandbox"
        )
        sentences.append(
            f"{_target(protected[0])} {why}: no profile opens it, and only the user can change it."
        )
    return " ".join(sentences)
