"""Joins the user's terminal to one that was made inside the sandbox.

The user's own is never handed in: a program that holds it could type into the user's shell, or
read what they type later.

With input and output both on the terminal, it is raw, and the inner one does all the work. In a
pipeline it is shared with other programs, so it keeps its settings and passes whole lines, except
while the command has changed the inner one's, as a pager or a password prompt does.
"""

import contextlib
import fcntl
import os
import select
import sys
import termios
import threading
from collections.abc import Callable
from typing import Any

from twogate.entrances.run.pumps import CHUNK, Pumps
from twogate.isolation.sandbox.pipes import write_all

_INPUT, _OUTPUT, _LOCAL, _KEYS = 0, 1, 3, 6
# Lines arrive already edited and echoed. Python names this flag only from 3.13.
_EXTPROC = 0x800 if sys.platform == "darwin" else 0x10000
_LINES = termios.ICANON | termios.ECHO
# Nothing announces a change of the foreground job, or of a terminal's settings.
_POLL_SECONDS = 0.05

_Mode = list[Any]


def _raw(mode: _Mode, *, shared: bool) -> _Mode:
    raw: _Mode = [*mode[:_KEYS], list(mode[_KEYS])]
    raw[_INPUT] &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON | termios.ISTRIP)
    raw[_LOCAL] &= ~(_LINES | termios.ECHONL | termios.ISIG | termios.IEXTEN)
    if not shared:
        raw[_OUTPUT] &= ~termios.OPOST
    raw[_KEYS][termios.VMIN], raw[_KEYS][termios.VTIME] = 1, 0
    return raw


def _foreground_group(terminal: int) -> int | None:
    try:
        return os.tcgetpgrp(terminal)
    except OSError:  # it is not this session's terminal
        return None


def on_terminal() -> list[int]:
    """Return the standard streams that are the user's terminal. Others count as pipes."""
    found = [stream for stream in (0, 1, 2) if os.isatty(stream)]
    names = [_foreground_group(stream) or os.fstat(stream).st_rdev for stream in found]
    return [stream for stream, name in zip(found, names, strict=True) if name == names[0]]


class Terminal:
    """Copies keys, output, size and modes between the user's terminal and the inner one."""

    def __init__(self, streams: list[int], master: int, slave: int, pumps: Pumps) -> None:
        self._keyboard = streams[0]
        self._screen = next((stream for stream in streams if stream), 0)
        self._shared = streams[:2] != [0, 1]
        self._master, self._slave, self._pumps = master, slave, pumps
        self._lock = threading.Lock()
        self._saved: _Mode | None = None
        self._released = self._input_has_ended = False
        os.set_blocking(master, False)
        self._line_mode = self._copy_settings()
        self.resize()

    def _copy_settings(self) -> int:
        # From the background, or beside a pager, the settings found are another program's.
        mode = termios.tcgetattr(self._keyboard)
        if mode[_LOCAL] & _LINES != _LINES:
            mode = termios.tcgetattr(self._master)
        if self._shared:
            mode[_LOCAL] |= _EXTPROC
            mode[_OUTPUT] &= ~termios.OPOST
        termios.tcsetattr(self._master, termios.TCSANOW, mode)
        return int(mode[_LOCAL] & ~_EXTPROC)

    def resize(self) -> None:
        """Copy the window's size. The kernel then sends SIGWINCH to the inner foreground job."""
        with contextlib.suppress(OSError):
            size = fcntl.ioctl(self._screen, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)

    def relay(self, on_output: Callable[[bytes], None]) -> None:
        self._adapt()
        self._pumps.start(self._pass_keys)
        self._pumps.start(self._show, on_output)

    def _show(self, on_output: Callable[[bytes], None]) -> None:
        for data in self._pumps.output(self._master):
            on_output(data)
            if self._shared:
                self._adapt()  # so that echo is off before a password prompt shows
            with contextlib.suppress(OSError):
                write_all(self._screen, data)

    def _pass_keys(self) -> None:
        while not self._pumps.is_over:
            if not self._adapt() or self._line_is_waiting():
                self._pumps.pause(_POLL_SECONDS)
            elif self._pumps.readable(self._keyboard, _POLL_SECONDS) and self._adapt():
                self._pass_typed()

    def _line_is_waiting(self) -> bool:
        """Lines go one at a time, since Ctrl-D means the end only if it arrives alone."""
        return self._saved is None and bool(select.select([self._slave], [], [], 0)[0])

    def _pass_typed(self) -> None:
        try:
            keys = os.read(self._keyboard, CHUNK)
            # Nothing is Ctrl-D on an empty line, or a hang-up, after which this call fails.
            self._pumps.feed(
                self._master, keys or termios.tcgetattr(self._keyboard)[_KEYS][termios.VEOF]
            )
        except BlockingIOError:
            pass
        except (OSError, termios.error):
            self._input_has_ended = True

    def _adapt(self) -> bool:
        """Put the user's terminal in the mode needed now, and tell whether to read its keys."""
        with self._lock, contextlib.suppress(termios.error):
            if self._released or not self._in_foreground():
                return False
            if self._saved is None:
                mode = termios.tcgetattr(self._keyboard)
                if self._shared and mode[_LOCAL] & _LINES != _LINES:
                    return False  # a neighbour in the pipeline is asking for keys
                if self._wants_keys():
                    self._saved = mode
                    raw = _raw(mode, shared=self._shared)
                    termios.tcsetattr(self._keyboard, termios.TCSANOW, raw)
                    self.resize()
            elif not self._wants_keys():
                self._restore()
            return not self._input_has_ended
        return False

    def _wants_keys(self) -> bool:
        if not self._shared:
            return True
        mode = termios.tcgetattr(self._master)
        changed = bool(mode[_LOCAL] & ~_EXTPROC != self._line_mode)
        if changed == bool(mode[_LOCAL] & _EXTPROC):
            mode[_LOCAL] ^= _EXTPROC
            termios.tcsetattr(self._master, termios.TCSANOW, mode)
        return changed

    def _in_foreground(self) -> bool:
        return _foreground_group(self._keyboard) in (None, os.getpgrp())

    def _restore(self) -> None:
        saved, self._saved = self._saved, None
        if saved is not None and self._in_foreground():
            termios.tcsetattr(self._keyboard, termios.TCSANOW, saved)

    def release(self) -> None:
        """Leave the terminal as it was found, until `resume`."""
        with self._lock, contextlib.suppress(termios.error):
            self._released, was_raw = True, self._saved is not None
            self._restore()
            if was_raw and self._in_foreground():
                # The terminal's answers to the command's queries are not for the user's shell.
                termios.tcflush(self._keyboard, termios.TCIFLUSH)

    def resume(self) -> None:
        self._released = False
        self.resize()
