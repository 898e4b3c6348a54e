"""A change that needs a person's yes, and the words in which they see it."""

import difflib
from dataclasses import dataclass, field

from twogate.isolation.held.tree import Content, digest_of

_LONGEST_SUMMARY = 330


@dataclass(frozen=True)
class Change:
    """The new state of one file, or of one key in a repository's config."""

    path: str
    value: str
    """The digest of the file's new content, or the key with its new values."""
    summary: str = field(default="", compare=False)
    diff: str = field(default="", compare=False)

    @property
    def token(self) -> str:
        """What an approval of this very change is bound to."""
        return f"{self.value} {self.path}"


def way_back(path: str) -> Change:
    """Stands for a yes to bringing back the content that an accepted change replaces."""
    return Change(path, "back")


def file_change(path: str, old: Content | None, new: Content | None) -> Change:
    """Describe a file's change. None is a file that does not exist."""
    lines = list(difflib.unified_diff(_lines(old), _lines(new), path, path, lineterm=""))
    changed = " ".join(" ".join(line.split()) for line in lines[2:] if line.startswith(("+", "-")))
    if new is None:
        summary = "is removed"
    elif len(changed) > _LONGEST_SUMMARY:
        summary = f"changes by more than can be shown here, beginning: {changed[:120]}"
    else:
        summary = f"changes: {changed}"
    return Change(path, digest_of(new), summary, "\n".join(lines))


def _lines(content: Content | None) -> list[str]:
    if content is None:
        return []
    lines = content.data.decode(errors="backslashreplace").removesuffix("\n").split("\n")
    return lines if content.kind == "file" else [f"({content.kind})", *lines]
