"""Finds a program's interpreter. The kernel opens it directly, so no traced call names it."""

import os
import struct

_MOST_NESTED, _HEAD, _LONGEST_PATH = 6, 256, 4096
_ELF_64_LITTLE, _PT_INTERP, _MOST_SEGMENTS = b"\x7fELF\x02\x01", 3, 64


def _named_by(file: int) -> bytes:
    head = os.pread(file, _HEAD, 0)
    if head.startswith(b"#!"):
        return head[2:].partition(b"\n")[0].replace(b"\t", b" ").lstrip(b" ").partition(b" ")[0]
    if head.startswith(_ELF_64_LITTLE):
        table, size, count = struct.unpack_from("<Q14xHH", head, 32)
        for number in range(min(count, _MOST_SEGMENTS)):
            kind, offset = struct.unpack("<I4xQ", os.pread(file, 16, table + number * size))
            if kind == _PT_INTERP:
                return os.pread(file, _LONGEST_PATH, offset)
    return b""


def missing_interpreter(program: str, cwd: str) -> str | None:
    """Return the interpreter or loader that a program needs, if it does not exist."""
    for _ in range(_MOST_NESTED):
        # The command may have put a pipe or a terminal in the program's place by now.
        file = os.open(program, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            name = _named_by(file).partition(b"\0")[0]
        except (struct.error, OverflowError):
            return None
        finally:
            os.close(file)
        if not name:
            return None
        program = os.path.join(cwd, os.fsdecode(name))
        if not os.path.exists(program):
            return program
    return None
