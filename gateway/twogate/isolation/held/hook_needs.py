"""Tells a file that one of git's hooks needs from those that its programs look for by habit."""

import os
import re

from twogate.isolation import git, git_config
from twogate.isolation.inside import view
from twogate.isolation.paths import real_home
from twogate.isolation.plan.layout import Layout

_LARGEST = 1 << 20


def is_needed(layout: Layout, workspace: str, path: str, hook: str, command: str) -> bool:
    """Return whether a hook would have found this path outside, and was written to use it.

    `command` is that of the process which looked for it.
    """
    is_kept_out = layout.kind_at(path) in (view.ABSENT, view.PRIVATE, view.SECRET)
    if not is_kept_out or view.within(path, workspace) or not os.access(path, os.R_OK):
        return False
    # `wanted` has real paths, and the sandbox lacks the links that lead to them.
    if os.path.realpath(path) in layout.wanted:
        return True
    if os.path.isdir(path) and any(os.path.dirname(each) == path for each in layout.wanted):
        return True
    if not view.within(path, real_home()):
        return path in command.split(" ")
    settings = (each.entry for each in git_config.of_user())
    values = (each.value or "" for each in settings if each.section not in ("core", "safe"))
    code = re.sub(r"(?m)^\s*#.*", "", os.fsdecode(git.start_of(hook, _LARGEST) or b""))
    words = set(re.findall(r"[\w.@+-]+", " ".join((code, command, *values))))
    names = os.path.relpath(path, real_home())
    return os.path.isfile(path) and words.issuperset(re.findall(r"[\w.@+-]+", names))
