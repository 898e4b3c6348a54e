"""Paths, as the policy sees them."""

import os
from typing import Literal

from twogate.errors import InputError
from twogate.isolation.secrets import Secrets
from twogate.model import Action

_LONGEST = 4096


class Paths:
    def __init__(self, workspace: str, secrets: Secrets) -> None:
        self.workspace, self._secrets = workspace, secrets

    def action(self, kind: Literal["read", "write"], path: str) -> Action:
        if "\0" in path or len(path) > _LONGEST:
            raise InputError(f"a path has at most {_LONGEST} characters and no NUL")
        named = os.path.join(self.workspace, os.path.expanduser(path))
        real = os.path.realpath(named)
        inside = (real + os.sep).startswith(self.workspace.rstrip(os.sep) + os.sep)
        # A link named .env is a secret, and so is a link to one.
        covers = self._secrets.covers_folder if os.path.isdir(real) else self._secrets.covers
        secret = covers(real) or covers(os.path.abspath(named))
        return Action(kind, {"path": real, "in_workspace": inside, "secret": secret})
