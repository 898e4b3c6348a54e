"""Decides whether a sandbox's root is served through FUSE, and says what that replaces."""

import os

from twogate.isolation.inside import kernel, view
from twogate.isolation.inside.channel import Message
from twogate.isolation.inside.masks import MASK
from twogate.isolation.plan.layout import EMPTY_FOLDER, SPARE_ROOT, Layout

# For tests, which try both ways on one machine.
SWITCH = "_NO_FUSE_FOR_TESTS"

failures: list[str] = []
"""Why FUSE failed in this process. It is not tried again."""


def why_no_fuse() -> str | None:
    """Return why the observer must trace every look-up, or None."""
    if failures:
        return f"FUSE could not be mounted: {failures[0]}"
    if os.environ.get(SWITCH):
        return "FUSE is switched off"
    if kernel.MACHINE != "x86_64":
        return "the quicker way is built only for x86-64"
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        return f"/dev/fuse cannot be opened ({error.strerror})"
    return None


def replacements(layout: Layout) -> Message:
    """Return the stand-ins and masks that bubblewrap has mounted, for `inside.fuse_mounts`."""
    mounts = {p: m for p, m in layout.mounts.items() if p not in layout.deferred and not m.copy}
    masks = [path for path, m in mounts.items() if m.kind == view.SECRET and not m.is_folder]
    places = {"spare": SPARE_ROOT, "empty": EMPTY_FOLDER}
    return {"stand_ins": layout.stand_ins(), "masks": [MASK, *masks], **places}
