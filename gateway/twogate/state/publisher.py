"""Sending checkpoints elsewhere. Each destination has a thread, so none holds up anything else."""

import asyncio
import math
import os
import re
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from twogate.config.settings import AuditSettings, Destination, Receiver
from twogate.diagnostics import log_to
from twogate.errors import GatewayError
from twogate.formats import http
from twogate.formats.text import visible
from twogate_audit.log.checkpoints import Checkpoint

_TIME_LIMIT = 10
_AT_EXIT = 3


def publish(checkpoint: Checkpoint, destination: Destination) -> None:
    if isinstance(destination, Receiver):
        cause = _post(checkpoint, destination)
    else:
        cause = _file(checkpoint, destination)
    if cause:
        raise GatewayError(f"the checkpoint was not published to {destination}: {cause}")


def _file(checkpoint: Checkpoint, folder: Path) -> str | None:
    # With the root in the name, a rewritten log's checkpoint lands beside the true one.
    origin = re.sub(r"[^A-Za-z0-9]", "-", checkpoint.note.partition("\n")[0])
    file = folder / f"{origin}-{checkpoint.size:012}-{checkpoint.root.hex()[:16]}.checkpoint"
    note = checkpoint.note.encode()
    try:
        folder.mkdir(exist_ok=True)  # not its parents: they may be a share that is not mounted
        if not os.path.lexists(file):
            with suppress(FileExistsError):
                _create_atomically(file, note)
                return None
        with suppress(PermissionError):  # a drop box may not be read back
            if not file.is_file() or file.read_bytes() != note:
                return f"{file.name} is there already, and holds something else"
    except OSError as error:
        return error.strerror or type(error).__name__
    return None


def _create_atomically(file: Path, content: bytes) -> None:
    draft = file.with_name(f".{os.urandom(8).hex()}.draft")
    try:
        _create(draft, content)
        try:
            os.link(draft, file)
        except OSError:  # some shares have no links
            _create(file, content)
    finally:
        with suppress(OSError):
            draft.unlink()


def _create(file: Path, content: bytes) -> None:
    with file.open("xb", buffering=0) as stream:
        try:
            stream.write(content)
            os.fsync(stream.fileno())
        except OSError:
            file.unlink()
            raise


def _post(checkpoint: Checkpoint, receiver: Receiver) -> str | None:
    headers = {"content-type": "text/plain; charset=utf-8"}
    if receiver.token:
        headers["authorization"] = f"Bearer {receiver.token}"
    try:
        status = http.post_blocking(receiver.url, checkpoint.note.encode(), headers, _TIME_LIMIT)
    except http.RequestError as error:
        return str(error)
    return None if 200 <= status < 300 else f"it answered {status}"


class Publisher:
    def __init__(self, settings: AuditSettings) -> None:
        self._every = settings.every
        self._changed = threading.Condition()
        self._latest: Checkpoint | None = None
        self._closing, self._deadline = False, math.inf
        self._threads = {
            one: threading.Thread(
                target=self._serve, args=(one,), name="twogate-publish", daemon=True
            )
            for one in settings.publish
        }
        for thread in self._threads.values():
            thread.start()

    def offer(self, checkpoint: Checkpoint) -> None:
        """Queue a checkpoint without waiting. It replaces any unsent one, which it covers."""
        with self._changed:
            self._latest = checkpoint
            self._changed.notify_all()

    async def drain(self) -> None:
        """Wait as `close` would, without blocking a loop that has other gateways to serve."""
        self._wind_up()
        while self._time_left() and any(thread.is_alive() for thread in self._threads.values()):
            await asyncio.sleep(0.01)

    def close(self) -> None:
        """Give the latest checkpoint a last, short chance."""
        self._wind_up()
        while self._threads:
            destination, thread = self._threads.popitem()
            thread.join(self._time_left())
            if thread.is_alive():
                warn(f"the checkpoint was not published to {destination} before the exit")

    def _wind_up(self) -> None:
        with self._changed:
            self._closing, self._deadline = True, min(self._deadline, time.monotonic() + _AT_EXIT)
            self._changed.notify_all()

    def _time_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def _serve(self, destination: Destination) -> None:
        sent, fault, last = None, None, False
        while not last:
            with self._changed:
                while self._latest == sent and not self._closing:
                    self._changed.wait()
                checkpoint, last = self._latest, self._closing
            if checkpoint and checkpoint != sent:
                try:
                    publish(checkpoint, destination)
                    sent, fault = checkpoint, None
                except GatewayError as error:
                    if str(error) != fault:
                        warn(fault := str(error))
            with self._changed:
                self._changed.wait_for(lambda: self._closing, self._every)


def warn(text: str) -> None:
    with suppress(OSError, ValueError):  # stderr may be closed, or a file on a full disk
        log_to(sys.stderr).warning(visible(text))
