"""What every store promises."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from twogate.state import key_values
from twogate_audit.errors import StorageError
from twogate_audit.log.log import Log
from twogate_audit.verify import verify

COUNT = "SELECT count(*) FROM records"


@pytest.fixture
def log(place):
    with closing(Log.open(place)) as log:
        yield log


def add(log, count=1, text="private"):
    with log.appending() as appender:
        for _ in range(count):
            appender.append("event", {"event": "note"}, {"text": text})


def test_asking_makes_nothing(place):
    assert (place.exists(), place.existing(), verify(place).size) == (False, None, 0)
    assert not place.folder.exists()
    place.create().close()
    assert place.exists()


def test_writers_that_start_together_leave_no_gap(place):
    def write(_):
        with closing(Log.open(place)) as log:
            for _ in range(25):
                add(log, 2)
            log.checkpoint()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(6)))
    verified = verify(place)
    assert (verified.size, verified.signed) == (300, 300)


def test_a_snapshot_stands_still_and_sees_only_what_is_committed(log):
    add(log, 40)
    with log.store.reading() as before:
        rows = before.rows("SELECT seq FROM records ORDER BY seq")
        assert next(rows) == (0,)
        add(log)
        assert (before.first(COUNT), len(list(rows))) == ((40,), 39)
    with log.appending() as appender:
        appender.append("event", {"event": "note"})
        with log.store.reading() as beside:
            assert (beside.first(COUNT), appender.transaction.first(COUNT)) == ((41,), (42,))


@pytest.mark.parametrize(
    "sql",
    [
        *(f"DELETE FROM {table}" for table in ("records", "checkpoints", "handovers")),
        *(f"UPDATE {table} SET body = body" for table in ("records", "payloads")),
        *(f"UPDATE {table} SET note = ''" for table in ("checkpoints", "handovers")),
        "INSERT INTO records (seq, body, node, type) VALUES (99, '', '', '')",
        "INSERT INTO checkpoints VALUES (-1, '')",
    ],
)
def test_a_change_is_refused_and_undoes_its_whole_transaction(log, place, sql):
    def write():
        with log.appending() as appender:
            appender.append("event", {"event": "undone"})
            appender.transaction.run(sql)

    add(log)
    log.rotate_key({})
    with pytest.raises(StorageError, match="append-only"):
        write()
    add(log)
    assert verify(place).size == 3


def test_text_is_kept_whole_and_sorts_by_its_bytes(log):
    names = ["", "a", "B", "a\nz", "a b", "a-", "é", "z", "a\0b", "a\0010000b", "$1?%s'", "😀"]
    with log.store.writing() as transaction:
        for name in names:
            key_values.put(transaction, "kind", name, name)
    with log.store.reading() as transaction:
        assert list(key_values.every(transaction, "kind").items()) == [
            (n, n) for n in sorted(names)
        ]
        assert transaction.first("SELECT 1 FROM records WHERE seq = ?", 2**63 - 1) is None


def test_rows_stream_in_flat_memory_and_beside_each_other(log):
    add(log, 400, "x" * 100_000)
    every = "SELECT seq, body FROM payloads ORDER BY seq"
    tracemalloc.start()
    try:
        with log.store.reading() as transaction:
            pairs = zip(transaction.rows(every), transaction.rows(every), strict=True)
            assert sum(one == other for one, other in pairs) == 400
        assert tracemalloc.get_traced_memory()[1] < 15_000_000
    finally:
        tracemalloc.stop()
