"""Reads /proc. Any process may be gone by the time it is read."""

import os
from collections.abc import Iterable

PROCESS_LISTERS = ("ps", "pgrep", "pkill", "pidof", "killall", "pstree", "top", "lsof", "fuser")
PORT_LISTERS = ("ss", "netstat", "lsof", "fuser")


def _read(path: str) -> str:
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            return os.fsdecode(os.read(file, 1 << 15))
        finally:
            os.close(file)
    except OSError:
        return ""


def _fields(path: str, *keys: str) -> dict[str, str]:
    text = _read(path)
    parts = {key: text.partition(f"\n{key}:") for key in keys}
    return {
        key: rest.partition("\n")[0].strip() for key, (_, found, rest) in parts.items() if found
    }


def _kibibytes(fields: dict[str, str], *keys: str) -> int:
    return sum(int(fields.get(key, "0").split()[0]) for key in keys)


def mount_points(pid: int | str) -> set[str]:
    """Return the mount points that a process sees."""
    return set(all_mount_points(pid))


def all_mount_points(pid: int | str) -> list[str]:
    """Return the mount point of each mount, even of one that lies under another."""
    with open(f"/proc/{pid}/mountinfo", "rb") as table:
        points = [line.split(b" ", 5)[4] for line in table]
    return [os.fsdecode(_unescaped(point) if b"\\" in point else point) for point in points]


def _unescaped(point: bytes) -> bytes:
    return point.decode("unicode_escape").encode("latin-1")


def others() -> list[int]:
    """Return the ids of all processes in the sandbox but the observer."""
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def newest() -> int:
    """Return the id that the sandbox gave out last."""
    return int(_read("/proc/loadavg").rpartition(" ")[2] or 0)


def _threads(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []


def thread_count(pids: Iterable[int]) -> int:
    return sum(len(_threads(pid)) for pid in pids)


def leader(thread: int) -> int:
    """Return the id of the process that a thread belongs to."""
    return int(_fields(f"/proc/{thread}/status", "Tgid").get("Tgid", thread))


def argv(pid: int) -> list[str]:
    return _read(f"/proc/{pid}/cmdline").split("\0")[:-1][:200]


def directory(pid: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return "/"


def is_stopped(thread: int) -> bool:
    """Return whether a thread waits for its tracer, or has ended."""
    return _read(f"/proc/{thread}/stat").rpartition(") ")[2][:1] in ("t", "Z", "X", "")


def processor(thread: int) -> int:
    """Return the processor that a thread last ran on."""
    return int(_read(f"/proc/{thread}/task/{thread}/stat").rpartition(")")[2].split()[36])


def stored_in_shm() -> int:
    """Return how many KiB /dev/shm holds."""
    shm = os.statvfs("/dev/shm")
    return (shm.f_blocks - shm.f_bfree) * shm.f_frsize // 1024


def _places(pids: Iterable[int]) -> list[str]:
    # The last thread answers for a process whose first has exited.
    return [f"/proc/{pid}/task/{ids[-1]}" for pid in pids if (ids := _threads(pid))]


def memory_of(pids: Iterable[int]) -> int:
    """Return how many KiB these processes use."""
    return _unshared(_places(pids), 0)


def uses_more_than(limit: int, pids: Iterable[int]) -> bool:
    """Return whether these processes and /dev/shm use more than `limit` bytes of memory."""
    stored, places = stored_in_shm(), _places(pids)
    if (sum(map(_resident, places)) + stored) * 1024 <= limit:
        return False
    # Forked processes share pages. Counting each once is slow, so it comes second.
    # A share grows when a sharer exits, so one pass over several can count a page twice.
    return all(_unshared(places, stored) * 1024 > limit for _ in range(2))


def _resident(place: str) -> int:
    keys = "RssAnon", "RssShmem", "VmSwap"
    return _kibibytes(_fields(f"{place}/status", *keys), *keys)


def _unshared(places: list[str], stored: int) -> int:
    private = shared = 0
    for place in places:
        share = _fields(f"{place}/smaps_rollup", "Pss_Anon", "Pss_Shmem", "SwapPss")
        if "Pss_Anon" in share:
            private += _kibibytes(share, "Pss_Anon", "SwapPss")
            shared += _kibibytes(share, "Pss_Shmem")
        else:
            private += _resident(place)
    return private + max(shared, stored)
