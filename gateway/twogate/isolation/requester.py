"""Who is behind a request that a sandboxed process makes of Twogate."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager

import msgspec

from twogate.config.settings import Profile
from twogate.isolation.executor import Executor
from twogate.isolation.paths import WritableFolders
from twogate.isolation.plan.layout import SandboxSpec
from twogate.isolation.running_call import RunningCall
from twogate.model import Access, Blocked, Caller


class Requester(msgspec.Struct, frozen=True):
    """What the gateway itself knows of a process. Nothing here is that process's own word."""

    spec: SandboxSpec
    call: RunningCall | None
    """None for `twogate run`, a handler and a server."""
    outside: Mapping[str, str]
    """The variables of the agent's shell, or else the gateway's, with their secrets."""
    report: Callable[[Blocked], None]
    """Adds a block to the call's result."""
    usually_writable: WritableFolders
    lend: Callable[[Profile, Caller], AbstractAsyncContextManager[Executor]] | None = None
    """Lends another sandbox, for what may run neither in this one nor outside."""

    @property
    def access(self) -> Access:
        return self.spec.profile.access

    @property
    def writable(self) -> WritableFolders:
        """The folders that any profile lets the agent write, and those added for this call."""
        return self.usually_writable.with_more(map(os.fspath, self.spec.profile.write))
