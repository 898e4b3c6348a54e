"""Reads, repeats and inserts the system calls of a stopped thread. For x86-64 only."""

import ctypes
import struct

from . import kernel

_GETREGS, _SETREGS = 12, 13
_RAX, _ORIG_RAX, _RIP, _RSP = 10, 15, 16, 19
_ARGUMENTS = (14, 13, 12, 7, 9, 8)
_SYSCALL_SIZE, _RED_ZONE, _WORD = 2, 128, 8
_SET_MODE_FILTER, _ALL_THREADS = 1, 1


class Registers:
    """A thread's registers at one stop. Each method raises OSError if the thread has gone."""

    def __init__(self, thread: int) -> None:
        self._thread, self._values = thread, (ctypes.c_long * 27)()
        kernel.checked(kernel.ptrace(_GETREGS, thread, 0, ctypes.addressof(self._values)))
        self.number: int = self._values[_ORIG_RAX]
        self.result: int = self._values[_RAX]
        self.arguments = tuple(self._values[index] % 2**64 for index in _ARGUMENTS)

    def _set(self, changes: dict[int, int]) -> None:
        values = type(self._values)(*self._values)
        for index, value in changes.items():
            values[index] = value
        kernel.checked(kernel.ptrace(_SETREGS, self._thread, 0, ctypes.addressof(values)))

    def repeat_call(self) -> None:
        """Have the thread, whose call has returned, make the one that these registers hold."""
        self._set({_RIP: self._values[_RIP] - _SYSCALL_SIZE, _RAX: self.number})

    def add_filter_instead(self, code: bytes) -> None:
        """Turn the call that is about to be made into one that installs a seccomp filter.

        The filter is written below the stack, so the thread must be on an ordinary one.
        """
        header = struct.Struct("HP")
        start = (self._values[_RSP] - _RED_ZONE - header.size - len(code)) // _WORD * _WORD
        program = header.pack(len(code) // _WORD, start + header.size) + code
        for at in range(0, len(program), _WORD):
            kernel.write_word(self._thread, start + at, program[at : at + _WORD])
        arguments = dict(zip(_ARGUMENTS, (_SET_MODE_FILTER, _ALL_THREADS, start), strict=False))
        self._set({_ORIG_RAX: kernel.NUMBERS["seccomp"], **arguments})
