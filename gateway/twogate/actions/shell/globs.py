"""Works out what a glob matches now, and whether it could match a secret later."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator

from twogate.actions.limits import WorkLimit
from twogate.isolation.secrets import Secrets

_SECRET_NAMES = (
    *(".env", ".env.local", ".netrc", ".pgpass", ".git-credentials"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"),
)
_SECRET_SUFFIXES = ("pem", "p12", "pfx")


def matches(pattern: str, cwd: str, budget: WorkLimit) -> list[str]:
    """Expand a glob as bash does by default. The standard library's search has no limit."""
    found, parts = [""], pattern.split("/")
    for number, part in enumerate(parts, 1):
        slash = "/" if number < len(parts) else ""
        budget.spend_or_raise(len(found))
        if not glob.has_magic(part):
            found = [start + part + slash for start in found]
            continue
        fits = re.compile(fnmatch.translate(part)).match
        # Before version 5.2, bash lets `.*` match the parent folder.
        parent = [".."] if slash else []
        found = [
            start + name + slash
            for start in found
            for name in (*parent, *(e.name for e in budget.entries(os.path.join(cwd, start))))
            if fits(name) and (part.startswith(".") or not name.startswith("."))
        ]
    return sorted(path for path in found if os.path.lexists(os.path.join(cwd, path)))


def links_below(folder: str, budget: WorkLimit) -> Iterator[str]:
    """Yield every symbolic link in a tree, following those that lead to folders."""
    waiting, seen = [folder], {folder}
    while waiting:
        for entry in budget.entries(waiting.pop()):
            if entry.is_symlink():
                yield entry.path
            if os.path.isdir(entry.path) and (real := os.path.realpath(entry.path)) not in seen:
                seen.add(real)
                waiting.append(real)


def aims_at_secret(pattern: str, secrets: Secrets, *, dots: bool = False) -> bool:
    """Whether it spells part of a secret's name, as `.en*` and `*.p?m` do and `*` does not.

    With `dots`, a wildcard also matches a leading dot, as it does for find, grep and git.
    """
    folder, name = os.path.split(pattern)
    if secrets.covers(re.sub(r"[*?]", "x", pattern)):
        return True
    if not name.strip("*?.") and not name.startswith("."):
        return False
    pieces = name.split(".")
    names = [known for known in _SECRET_NAMES if dots or name[0] == "." or known[0] != "."]
    if len(pieces) > 2 and not pieces[0]:
        names.append(".env." + re.sub(r"\[.*\]|[*?]", "x", ".".join(pieces[2:])))
    if len(pieces) == 1 and name.startswith("*"):
        names += (f"x.{suffix}" for suffix in _SECRET_SUFFIXES)
    if any(fnmatch.fnmatchcase(n, name) and secrets.covers(f"{folder}/{n}") for n in names):
        return True
    suffix = pieces[-1] if len(pieces) > 1 else ""
    if suffix.strip("*") and any(fnmatch.fnmatchcase(each, suffix) for each in _SECRET_SUFFIXES):
        return True
    return any(fnmatch.fnmatchcase(place, pattern) for place, _ in secrets.places)
