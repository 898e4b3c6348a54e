"""What a log of a million records costs beside one of 100,000, and `verify` beside a plain loop.

    .venv/bin/python benchmarks/audit.py [--small RECORDS] [--large RECORDS]

Exit status 1 if a ratio is past its target.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import re
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import apsw

from twogate.config.settings import PolicySettings, Settings
from twogate.model import Caller, Principal, ToolCall
from twogate.pipeline.gateway import Gateway
from twogate_audit.export.formats import Export
from twogate_audit.log import records
from twogate_audit.log.log import Log
from twogate_audit.log.record_types import parse_record
from twogate_audit.read.payloads import payload_of
from twogate_audit.read.stories import find_stories
from twogate_audit.stores.sqlite.store import SqliteStore
from twogate_audit.summary import tables
from twogate_audit.verify import verify

SAME, PROPORTION, FLAT, BESIDE_LOOP = 1.2, 1.2, 1.2, 3
SAMPLES, RECORDS_A_CHECKPOINT, CALLS_A_SESSION = 500, 4, 200
SOURCE = "".join(f"def step_{n}(order):\n    return order.total * {n}\n\n\n" for n in range(40))
CALLS = [
    ("read_file", {"path": "orders.py"}),
    ("search_codebase", {"pattern": "step_1"}),
    ("write_file", {"path": "notes.md", "content": "Totals include tax.\n" * 10}),
    ("edit_file", {"path": "orders.py", "old_text": "* 39", "new_text": "* 40"}),
    ("read_file", {"path": ".env"}),
]
INSERT = (
    f"INSERT INTO records (seq, body, node, {records.INDEX_COLUMNS})"
    f" VALUES (?, ?, ?{', ?' * len(records.Index._fields)})"
)
# For these records it gives the bytes of RFC 8785.
canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode


async def real_calls(root):
    """The records and payloads that a gateway writes for each of CALLS."""
    (workspace := root / "workspace").mkdir()
    (workspace / "orders.py").write_text(SOURCE)
    caller = Caller(Principal("benchmark"), "session")
    settings = Settings(workspace, root / "real", policy=PolicySettings(packs=("autonomous",)))
    async with Gateway.open(settings) as gateway:
        for number, (tool, arguments) in enumerate(CALLS):
            await gateway.call(ToolCall(caller, str(number), tool, arguments), longest_wait=0)
    calls = {}
    with closing(Log.open(root / "real")) as log, log.store.reading() as transaction:
        for row in transaction.rows(
            "SELECT seq, body FROM records WHERE id IS NOT NULL ORDER BY seq"
        ):
            record = records.parse_fields(*row)
            payload = payload_of(transaction, parse_record(*row))
            record.pop("behind", None)
            calls.setdefault(record["id"], []).append(
                (record, payload, json.dumps(payload, separators=(",", ":")).encode())
            )
    ends = [call[-1][0]["status"] for call in calls.values()]
    assert ends == ["ok"] * 4 + ["permission_denied"], ends
    return list(calls.values())


def call_id(number):
    # Real ids are random, which is the worst case for an index.
    return sha256(b"%d" % number).hexdigest()[:24]


class Growing:
    """A log, to which copies of the real calls are added under new names."""

    def __init__(self, path, shapes, calls=0):
        self.path, self.shapes, self.calls = path, shapes, calls
        self.log = Log.open(path)
        self.signer = self.log.folder.signer(None)

    def next_call(self):
        names = {
            "id": os.urandom(16).hex(),
            "call_id": call_id(self.calls),
            "session_id": call_id(-1 - self.calls // CALLS_A_SESSION),
        }
        shape = self.shapes[self.calls % len(self.shapes)]
        self.calls += 1
        return [(record | names, payload, text) for record, payload, text in shape]

    def grow(self, size):
        """Write the rows directly, as appending them takes too long. `verify` checks them all."""
        with self.log.appending() as appender:
            tree = appender.frontier
        self.log.close()
        signed, now = tree.size, records.timestamp(time.time())
        with closing(apsw.Connection(str(self.path / "log.sqlite"))) as db:
            db.execute("PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000000").fetchall()
            db.execute("BEGIN")
            while tree.size < size:
                for record, _, text in self.next_call():
                    seq, salt = tree.size, os.urandom(records.SALT_BYTES)
                    digest = records.payload_digest(salt, text)
                    record |= {"seq": seq, "time": now, "payload": digest}
                    tree = tree.extended(body := canonical(record).encode())
                    db.execute("INSERT INTO payloads VALUES (?, ?, ?)", (seq, salt, text))
                    db.execute(INSERT, (seq, body, tree.nodes[-1], *records.index_of(record)))
                if tree.size >= signed + RECORDS_A_CHECKPOINT:
                    note = self.signer.sign(signed := tree.size, tree.root).note
                    db.execute("INSERT INTO checkpoints VALUES (?, ?)", (signed, note))
            db.execute("COMMIT")
        with closing(Log.open(self.path)) as log:
            tables.update(log.store)  # as the gateway that wrote them would have

    def append(self):
        with self.log.appending() as appender:
            for record, payload, _ in self.next_call():
                appender.append(record["type"], record, payload)

    def show(self):
        name = call_id(random.randrange(self.calls))
        (story,) = find_stories(self.log.store, name)
        assert story.call.first.call_id == name


def plain_loop(path):
    rows = "SELECT records.body, salt, payloads.body FROM records LEFT JOIN payloads USING (seq)"
    count = 0
    for body, salt, payload in apsw.Connection(str(path / "log.sqlite")).execute(rows):
        json.loads(body)
        sha256(body).digest()
        if payload is not None:
            sha256(salt + payload).digest()
        count += 1
    return count


def verifying(path):
    return verify(path).size


def exporting(path):
    with closing(SqliteStore.existing(path / "log.sqlite")) as store:
        return sum(1 for _ in Export(store, payloads=True).records())


def summarising(path):
    with closing(SqliteStore.create(path / "log.sqlite")) as store:
        tables.rebuild(store)
        with store.reading() as transaction:
            return tables.watermark(transaction)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def one_pass(work, path):
    """Microseconds for a record, and the process's peak memory in MB."""
    start = time.perf_counter()
    count = work(path)
    spent = time.perf_counter() - start
    # getrusage would count the parent's memory too.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return spent / count * 1e6, int(peak[1]) / 1024


def passes(small, large):
    """For each kind of pass and each log: its cost, in a fresh process."""
    found = {}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for path in (small, large, small):
            for work in (plain_loop, verifying, exporting, summarising):
                found.setdefault((work, path), []).append(pool.apply(one_pass, (work, path)))
    return {key: [*map(statistics.mean, zip(*runs, strict=True))] for key, runs in found.items()}


def met(name, unit, base, figure, target):
    ratio = figure / base
    print(f"{name:34} {base:8.2f} {figure:8.2f} {unit:3} ratio {ratio:.2f}, target {target}")
    return ratio <= target


def measure(root, sizes):
    shapes, paths = asyncio.run(real_calls(root)), (root / "small", root / "large")
    small = Growing(paths[0], shapes)
    small.grow(sizes[0])
    shutil.copytree(*paths)
    large = Growing(paths[1], shapes, small.calls)
    large.grow(sizes[1])
    os.sync()
    for size, path in zip(sizes, paths, strict=True):
        print(f"{size:,} records: {(path / 'log.sqlite').stat().st_size / 1e6:,.0f} MB")

    found, results = passes(*paths), []
    for name, work in (("verify", verifying), ("export", exporting), ("summary", summarising)):
        times, peaks = zip(*(found[work, path] for path in paths), strict=True)
        results.append(met(f"{name} a record: small, large", "µs", *times, PROPORTION))
        results.append(met(f"{name}'s memory: small, large", "MB", *peaks, FLAT))
    for path in paths:
        times = found[plain_loop, path][0], found[verifying, path][0]
        results.append(met(f"{path.name}, a record: loop, verify", "µs", *times, BESIDE_LOOP))

    logs = [Growing(grown.path, shapes, grown.calls) for grown in (small, large)]
    for name in ("show", "append"):
        pairs = [[seconds(getattr(log, name)) for log in logs] for _ in range(SAMPLES)]
        times = (statistics.median(column) * 1000 for column in zip(*pairs, strict=True))
        results.append(met(f"{name} a call: small, large", "ms", *times, SAME))
    for grown in logs:
        grown.log.close()
    return all(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", type=int, default=100_000, metavar="RECORDS")
    parser.add_argument("--large", type=int, default=1_000_000, metavar="RECORDS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not measure(Path(folder).resolve(), (options.small, options.large)))
