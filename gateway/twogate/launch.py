"""How another program starts this copy of Twogate."""

import os
import sys


def twogate_argv() -> list[str]:
    """Return the words that start it.

    Python is told to import nothing from the current folder, PYTHONPATH or the like.
    """
    site = sys.modules.get("site")
    user_site = getattr(site, "USER_SITE", None)
    in_user_site = bool(user_site) and __file__.startswith(f"{user_site}{os.sep}")
    return [sys.executable, *(["-E", "-P"] if in_user_site else ["-I"]), "-m", "twogate"]
