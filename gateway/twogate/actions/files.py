"""Turns a path into a `read` or `write` action."""

import os
from typing import Literal

from twogate.errors import InputError
from twogate.isolation.secrets import Secrets, is_link_to_secret
from twogate.model import Action

LONGEST_PATH = 4096


class Paths:
    """Resolves paths, and tells whether each is in the workspace and whether it is a secret."""

    def __init__(self, workspace: str, secrets: Secrets) -> None:
        self.workspace, self.secrets = workspace, secrets

    def action(
        self,
        kind: Literal["read", "write"],
        path: str,
        cwd: str | None = None,
        *,
        recursive: bool = False,
        removes: bool = False,
    ) -> Action:
        """Return the action for a path. A relative one starts at `cwd`, or at the workspace."""
        if "\0" in path or len(path) > LONGEST_PATH:
            raise InputError(f"a path has at most {LONGEST_PATH} characters and no NUL")
        named = os.path.join(self.workspace, cwd or "", os.path.expanduser(path))
        real = os.path.realpath(named)
        # A link named .env is a secret, and so is a link to one.
        if os.path.isdir(real):
            secret = any(map(self.secrets.covers_folder, {real, os.path.abspath(named)}))
        else:
            secret = self.secrets.is_secret(real, os.path.abspath(named))
        secret = secret or is_link_to_secret(real, self.workspace, self.secrets)
        facts = {"path": real, "in_workspace": self.holds(real), "secret": secret}
        if kind == "write":
            if secret and not removes and not os.path.lexists(real):
                facts["new"] = True
            facts |= {"recursive": recursive, "removes": removes}
            if recursive:
                facts["whole_home"] = _within(os.path.realpath(os.path.expanduser("~")), real)
        return Action(kind, facts)

    def holds(self, real: str) -> bool:
        """Whether this resolved path is in the workspace."""
        return _within(real, self.workspace)


def _within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)
