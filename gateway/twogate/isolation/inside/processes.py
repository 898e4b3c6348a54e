"""What /proc says of the sandbox's processes. Any of them may be gone by the time it is read."""

import os


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read(1 << 15))
    except OSError:
        return ""


def _fields(path: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in _read(path).split("\n"))
    return {key: value.strip() for key, _, value in pairs}


def _kibibytes(fields: dict[str, str], *keys: str) -> int:
    return sum(int(fields.get(key, "0").split()[0]) for key in keys)


def mount_points(pid: int | str) -> set[str]:
    with open(f"/proc/{pid}/mountinfo", "rb") as table:
        points = [line.split(b" ", 5)[4] for line in table]
    return {os.fsdecode(point.decode("unicode_escape").encode("latin-1")) for point in points}


def others() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def _threads(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []


def thread_count() -> int:
    return sum(len(_threads(pid)) for pid in others())


def leader(thread: int) -> int:
    return int(_fields(f"/proc/{thread}/status").get("Tgid", thread))


def argv(pid: int) -> list[str]:
    return _read(f"/proc/{pid}/cmdline").split("\0")[:-1][:200]


def directory(pid: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return "/"


def has_spare_processor(polling: bool) -> bool:
    """Counts what could run now, less the thread that asks and the one that may be polling."""
    runnable = _read("/proc/loadavg").partition("/")[0].rpartition(" ")[2]
    return runnable.isdigit() and max(int(runnable) - 1 - polling, 1) < len(os.sched_getaffinity(0))


def uses_more_than(limit: int) -> bool:
    shm = os.statvfs("/dev/shm")
    stored = (shm.f_blocks - shm.f_bfree) * shm.f_frsize // 1024
    # The last thread answers for a process whose first has exited.
    places = [f"/proc/{pid}/task/{ids[-1]}" for pid in others() if (ids := _threads(pid))]
    statuses = [_fields(f"{place}/status") for place in places]
    resident = sum(_kibibytes(status, "RssAnon", "RssShmem", "VmSwap") for status in statuses)
    if (resident + stored) * 1024 <= limit:
        return False
    # Forked processes share pages. Counting each once is slow, so it comes second.
    # A share grows when a sharer exits, so one pass over several can count a page twice.
    return all(_unshared(places, stored) * 1024 > limit for _ in range(2))


def _unshared(places: list[str], stored: int) -> int:
    private = shared = 0
    for place in places:
        share = _fields(f"{place}/smaps_rollup")
        if "Pss_Anon" in share:
            private += _kibibytes(share, "Pss_Anon", "SwapPss")
            shared += _kibibytes(share, "Pss_Shmem")
        else:
            private += _kibibytes(_fields(f"{place}/status"), "RssAnon", "RssShmem", "VmSwap")
    return private + max(shared, stored)
