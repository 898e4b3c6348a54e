"""Keeps a command that has access of its own from finding the agent's code by a search path."""

import os
import re
from collections.abc import Mapping

from twogate.isolation.inside import view
from twogate.isolation.paths import WritableFolders
from twogate.isolation.plan.layout import Layout

_FINDS_CODE = re.compile(
    r"(?:PYTHON|NODE_|CLASS|GEM_|LD_LIBRARY_)?PATH|PERL5LIB|RUBYLIB|LD_PRELOAD|BASH_ENV"
)


def sealed_variables(
    env: Mapping[str, str], layout: Layout, writable: WritableFolders
) -> dict[str, str]:
    """Return the variables, less each entry of a search path that the agent can write."""

    def is_fixed(entry: str) -> bool:
        is_own = layout.kind_at(os.path.realpath(entry)) == view.PRIVATE
        return os.path.isabs(entry) and not (is_own or writable.touches(entry))

    sealed = dict(env)
    for name in filter(_FINDS_CODE.fullmatch, env):
        sealed[name] = ":".join(filter(is_fixed, env[name].split(":")))
        # An empty PATH would stand for the current folder.
        if not sealed[name]:
            del sealed[name]
    return {"PATH": os.defpath} | sealed
