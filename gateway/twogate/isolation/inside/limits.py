"""Finds the command to end when a sandbox passes a limit. All its commands share the limits."""

from collections.abc import Container, Mapping, Sequence

from . import ancestry, processes

_THREADS_PER_PROCESS = 16

Trees = Mapping[int, Sequence[int]]
"""The processes of each command."""


def trees(leaving_out: Container[int] = ()) -> dict[int, list[int]]:
    """Return the processes of each command, by its number."""
    found: dict[int, list[int]] = {}
    for pid in processes.others():
        if (number := ancestry.command_of(pid)) and number not in leaving_out:
            found.setdefault(number, []).append(pid)
    return found


def with_most_processes(alive: Trees, most: int) -> int | None:
    """Return the command with the most processes or threads, if all together have too many."""
    counts = {number: len(pids) for number, pids in alive.items()}
    if sum(counts.values()) <= most:
        counts = {number: processes.thread_count(pids) for number, pids in alive.items()}
        most *= _THREADS_PER_PROCESS
    return _largest(counts) if sum(counts.values()) > most else None


def with_most_memory(alive: Trees, most: int) -> int | None:
    """Return the command that uses the most memory, if all together use too much."""
    everyone = [pid for pids in alive.values() for pid in pids]
    if not alive or not processes.uses_more_than(most, everyone):
        return None
    amounts = {number: processes.memory_of(pids) for number, pids in alive.items()}
    # /dev/shm has no owner. It was within the limit until the newest command came.
    amounts[max(alive)] += processes.stored_in_shm()
    return _largest(amounts)


def _largest(amounts: Mapping[int, int]) -> int:
    return max(amounts, key=lambda number: (amounts[number], number))
