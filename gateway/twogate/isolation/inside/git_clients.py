"""Finds out which remote a process of git's is trying to reach over HTTP.

That only names what a person is offered, so a process gains nothing by posing as git.
"""

import os

_WITH_A_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")
_PUSHES = ("push", "pre-push", "lock", "unlock")
_NAME_A_REMOTE = ("fetch", "pull", "push", "pre-push")
_MOST_ANCESTORS = 6


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(1 << 15))
    except OSError:
        return ""


def _lineage(proc: str, pid: str) -> list[tuple[str, str, list[str]]]:
    """Return the id, program and operands of a process, and of its nearest ancestors."""
    found: list[tuple[str, str, list[str]]] = []
    while len(found) < _MOST_ANCESTORS and (line := _read(f"{proc}/{pid}/cmdline")):
        words = line.removesuffix("\0").split("\0")
        pairs = zip(words, words[1:], strict=False)  # noqa: RUF007 - itertools is one more import
        operands = [w for before, w in pairs if w[:1] != "-" and before not in _WITH_A_VALUE]
        found.append((pid, os.path.basename(words[0]), operands))
        pid = _read(f"{proc}/{pid}/status").partition("\nPPid:\t")[2].partition("\n")[0]
    return found


def is_client(program: str) -> bool:
    return os.path.basename(program) in ("git-remote-http", "git-remote-https", "git-lfs")


def wish_of(pid: int | str, proc: str = "/proc", *, or_above: bool = False) -> list[str]:
    """Return the direction, a URL or else a remote's name, and for LFS the folder; or nothing.

    With `or_above`, the process may be one that git has started.
    """
    if not (or_above or is_client(_read(f"{proc}/{pid}/cmdline").partition("\0")[0])):
        return []
    lineage = _lineage(proc, str(pid))
    while or_above and lineage and not is_client(lineage[0][1]):
        del lineage[0]
    if not (lineage and lineage[0][2]):
        return []
    (client, program, operands), *above = lineage
    if program != "git-lfs":
        verbs = (words[0] for _, name, words in above if name == "git" and words)
        verb = next((each for each in verbs if not each.startswith("remote-")), "")
        return ["push" if verb == "push" else "fetch", operands[-1], ""]
    try:
        folder = os.readlink(f"{proc}/{client}/cwd")
    except OSError:
        return []
    remote = "".join(operands[1:2]) if operands[0] in _NAME_A_REMOTE else ""
    return ["push" if operands[0] in _PUSHES else "fetch", remote, folder]
