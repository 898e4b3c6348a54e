"""Answers a change of owner that names a user or group which the sandbox does not have.

A sandbox has one user and one group, and the kernel refuses any other with EINVAL. Programs expect
that root's change works, and `tar`, `rsync` and `install` fail if it does not. So it succeeds where
it would outside, and the file stays the user's, who can then still change it.
"""

import errno
import os
import stat
from collections.abc import Callable

from . import kernel, processes

ID_ARGUMENTS = {"chown": 1, "lchown": 1, "fchown": 1, "fchownat": 2}
"""Which argument is the user. The group follows it."""
UNCHANGED = 0xFFFFFFFF
_MODE_ARGUMENTS = {"mkdir": 1, "mkdirat": 2}
NAMES = frozenset({*ID_ARGUMENTS, *_MODE_ARGUMENTS})

_AfterCall = Callable[[int], None]


class Owners:
    """Knows what each change would return outside, and has traced calls return that."""

    def __init__(self, report: Callable[[int], None] = lambda _: None) -> None:
        self._report, self._reported = report, 0
        self.user, self.group = os.getuid(), os.getgid()
        self.error_for_user = errno.EPERM if self.user else 0
        # A user's further groups all look alike in the sandbox, so any one may be among them.
        self.error_for_group = 0 if set(os.getgroups()) - {self.group} else self.error_for_user

    def enter(
        self, pid: int, name: str, arguments: tuple[int, ...], after: _AfterCall | None
    ) -> _AfterCall | None:
        """Return what to do with the call's result, which includes `after`."""
        if name in _MODE_ARGUMENTS:
            self._keep_fillable(pid, _MODE_ARGUMENTS[name], arguments)
            return after
        user, group = (each & UNCHANGED for each in arguments[ID_ARGUMENTS[name] :][:2])
        if user not in (UNCHANGED, self.user):
            error = self.error_for_user
        elif group not in (UNCHANGED, self.group):
            error = self.error_for_group
        else:
            return after

        def answer(result: int) -> None:
            # The kernel looks at the owner last, so a missing or read-only file keeps its error.
            if result == -errno.EINVAL:
                kernel.set_result(pid, -error)
                if not error and pid != self._reported:
                    self._reported = pid
                    self._report(pid)
            if after:
                after(result)

        return answer

    def _keep_fillable(self, pid: int, index: int, arguments: tuple[int, ...]) -> None:
        """Root's tar fills a read-only folder by a capability. It sets the mode afterwards."""
        if self.user == 0 and ~arguments[index] & stat.S_IRWXU:
            program = next(iter(processes.argv(pid)), "")
            if os.path.basename(program) in ("tar", "gtar"):
                kernel.set_argument(pid, index, arguments[index] | stat.S_IRWXU)
