"""When adding a blocked path to the profile is not the whole of the remedy."""

import fnmatch
import os

from twogate.isolation.inside import view
from twogate.isolation.paths import within_any
from twogate.isolation.plan.layout import Layout
from twogate.model import Blocked, Circumstance


def holds_fixed(layout: Layout, folder: str) -> bool:
    """Whether something at or below it stays in place under every profile."""
    fixed = (*layout.guarded, *layout.of_kind(view.PROTECTED, view.PINNED))
    return any(view.within(path, folder) for path in fixed)


def _is_installed(program: str) -> bool:
    folder = os.path.dirname(program)
    prefix, home = os.path.dirname(folder), os.path.realpath(os.path.expanduser("~"))
    # Nobody should be advised to open all of home for one program.
    is_wide = view.within(home, prefix) or prefix == f"{home}/.local"
    return os.path.basename(folder) == "bin" and os.path.isdir(f"{prefix}/lib") and not is_wide


def circumstance(layout: Layout, block: Blocked, operation: str) -> Circumstance | None:
    path = block.target
    kind = layout.kind_at(path)
    if block.rule == "protected":
        return "holding" if layout.kinds.get(path) == view.PINNED else None
    for key, named in layout.unavailable:
        if key in (block.rule, "write"):
            if view.within(path, named):
                return "absent"
            if fnmatch.fnmatchcase(path, named) or fnmatch.fnmatchcase(path, f"{named}/*"):
                return "pattern"
    if block.rule == "read":
        return "installed" if operation == "run" and _is_installed(path) else None
    in_open_folder = layout.kind_at(os.path.dirname(path)) in view.WRITABLE
    if kind == view.SECRET and (in_open_folder or operation != "remove"):
        return "secret" if path in layout.mounts else None
    if kind == view.WRITE or (operation == "remove" and not in_open_folder):
        return "entry"
    is_new_file = operation in ("write", "create") and not os.path.lexists(path)
    return "new" if is_new_file and not within_any(path, layout.of_kind(view.SECRET)) else None
