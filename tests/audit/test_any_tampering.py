"""Within a checkpoint kept elsewhere, whatever is done to a store is caught."""

import json
import random
import shutil
from contextlib import closing

import apsw
import pytest
import rfc8785

from twogate_audit.log import records
from twogate_audit.log.checkpoints import Verifier
from twogate_audit.log.folder import Folder
from twogate_audit.log.log import Log
from twogate_audit.log.merkle import Frontier
from twogate_audit.verify import examine

KEPT, SIZE, ROUNDS = 21, 27, 12
COLUMNS = f"seq, body, node, {records.INDEX_COLUMNS}"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A log, and its checkpoints by size."""
    path, notes = tmp_path_factory.mktemp("original"), {}
    with closing(Log.open(path)) as log:
        for seq in range(SIZE):
            call = {"id": f"id{seq // 2}", "call_id": f"c{seq // 2}", "started": seq % 2 == 0}
            fields = {**call, "principal": "ana", "session_id": f"s{seq % 3}", "tool": "read"}
            with log.appending() as appender:
                appender.append("outcome" if seq % 2 else "decision", fields, {"text": seq})
            if seq % 3 == 2:
                notes[seq + 1] = log.checkpoint().note
    return path, notes


class Forgery:
    """A copy of the log as a list of rows, each with its payload, to change and write back."""

    def __init__(self, source, path):
        self.folder = Folder(shutil.copytree(source, path))
        with closing(apsw.Connection(str(self.folder.database))) as db:
            db.row_trace = lambda cursor, row: dict(
                zip((column[0] for column in cursor.get_description()), row, strict=True)
            )
            joined = "payloads.body AS payload FROM records JOIN payloads USING (seq)"
            self.rows = list(db.execute(f"SELECT records.*, salt, {joined} ORDER BY seq"))
        self.notes = None

    def rebuild(self):
        """As the key's holder would: renumber, hash, index and sign everything anew."""
        signer, tree, reached = self.folder.signer(None), Frontier(), ""
        self.notes = {0: signer.sign(0, tree.root).note}
        for seq, row in enumerate(self.rows):
            record = json.loads(row["body"]) | {"seq": seq}
            record["payload"] = records.payload_digest(row["salt"], row["payload"])
            record.pop("behind", None)
            if (reached := max(reached, record["time"])) > record["time"]:
                record["behind"] = reached
            tree = tree.extended(body := rfc8785.dumps(record))
            row |= {"body": body, "node": tree.nodes[-1], **records.index_of(record)._asdict()}
            if seq % 3 == 2 or seq == len(self.rows) - 1:
                self.notes[tree.size] = signer.sign(tree.size, tree.root).note
        self.folder.checkpoint.write_text(self.notes[tree.size], "utf-8")

    def write(self):
        with closing(apsw.Connection(str(self.folder.database))) as db:
            triggers = list(db.execute("SELECT name, sql FROM sqlite_schema WHERE type='trigger'"))
            db.execute("PRAGMA synchronous = OFF; BEGIN")
            for name, _ in triggers:
                db.execute(f"DROP TRIGGER {name}")
            db.execute("DELETE FROM records; DELETE FROM payloads")
            for seq, row in enumerate(self.rows):
                values, row = COLUMNS.replace(", ", ", :"), row | {"seq": seq}
                db.execute(f"INSERT INTO records ({COLUMNS}) VALUES (:{values})", row)
                if row["payload"] is not None:
                    db.execute("INSERT INTO payloads VALUES (:seq, :salt, :payload)", row)
            if self.notes:
                db.execute("DELETE FROM checkpoints")
                db.executemany("INSERT INTO checkpoints VALUES (?, ?)", self.notes.items())
            db.execute(";".join([*(sql for _, sql in triggers), "COMMIT"]))
        return self.folder.path


def flipped(data, chance):
    changed = bytearray(data)
    changed[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
    return bytes(changed)


def edit(rows, at, chance):
    name = chance.choice(["principal", "session_id", "tool", "id", "call_id", "type", "added"])
    rows[at]["body"] = rfc8785.dumps(json.loads(rows[at]["body"]) | {name: "forged"})


def edit_payload(rows, at, chance):
    part = chance.choice(["salt", "payload"])
    rows[at][part] = flipped(rows[at][part], chance)


def delete(rows, at, chance):
    del rows[at : at + chance.randint(1, 4)]


def insert(rows, at, chance):
    rows.insert(at, dict(chance.choice(rows[:at] + rows[at + 1 :])))


def swap(rows, at, chance):
    other = chance.randrange(at + 1, SIZE)
    rows[at], rows[other] = rows[other], rows[at]


def swap_payloads(rows, at, chance):
    one, other = rows[at], rows[chance.randrange(at + 1, SIZE)]
    for part in ("salt", "payload"):
        one[part], other[part] = other[part], one[part]


def truncate(rows, at, chance):
    del rows[at:]


def flip_bit(rows, at, chance):
    part = chance.choice(["body", "node"])
    rows[at][part] = flipped(rows[at][part], chance)


def delete_payloads(rows, at, chance):
    for row in rows[at : chance.choice([at + 1, SIZE])]:
        row["payload"] = None


def edit_index(rows, at, chance):
    name = chance.choice(records.Index._fields)
    hide = name != "type" and rows[at][name] is not None and chance.random() < 0.5
    rows[at][name] = None if hide else chance.choice(["erasure", ""])


CHANGES = [edit, edit_payload, delete, insert, swap, swap_payloads, truncate]
"""Those that the key's holder can make consistent."""


def forgeries(original, tmp_path, change):
    """Changed copies, each with its first changed record. Both ends are always hit."""
    chance = random.Random(change.__name__)
    for number, at in enumerate([0, KEPT - 1, *chance.sample(range(KEPT), ROUNDS - 2)]):
        forgery = Forgery(original[0], tmp_path / str(number))
        change(forgery.rows, at, chance)
        yield forgery, at


@pytest.mark.parametrize(
    "change", [*CHANGES, flip_bit, delete_payloads, edit_index], ids=lambda one: one.__name__
)
def test_the_first_changed_record_is_named(original, tmp_path, change):
    for forgery, at in forgeries(original, tmp_path, change):
        verified = examine(forgery.write(), checkpoint=original[1][KEPT])
        assert verified.first_bad == at, verified
        assert verified.fault.startswith(f"record {at} ")


@pytest.mark.parametrize("change", CHANGES, ids=lambda one: one.__name__)
def test_the_holder_of_the_key_is_caught_only_by_a_kept_checkpoint(original, tmp_path, change):
    source, notes = original
    key = Verifier.parse((source / "verifier.key").read_text(), "key")
    published = {f"file {size}": note for size, note in notes.items() if size <= KEPT}
    for forgery, at in forgeries(original, tmp_path, change):
        forgery.rebuild()
        path = forgery.write()
        assert examine(path, key=key).fault is None
        assert examine(path, key=key, checkpoint=notes[KEPT]).fault is not None
        assert at - 3 < examine(path, key=key, checkpoint=published).first_bad <= at


def test_a_copy_that_is_rebuilt_with_no_change_passes(original, tmp_path):
    forgery = Forgery(original[0], tmp_path / "copy")
    forgery.rebuild()
    verified = examine(forgery.write(), checkpoint=original[1][KEPT])
    assert (verified.fault, verified.size, verified.witnessed) == (None, SIZE, KEPT)


def test_a_file_that_is_cut_short_anywhere_fails(original, tmp_path):
    whole, chance = (original[0] / "log.sqlite").read_bytes(), random.Random(0)
    for length in [0, len(whole) - 4096, *chance.sample(range(len(whole) - 4096), ROUNDS)]:
        path = shutil.copytree(original[0], tmp_path / str(length), dirs_exist_ok=True)
        (path / "log.sqlite").write_bytes(whole[:length])
        assert examine(path, checkpoint=original[1][KEPT]).fault is not None


def test_an_entry_taken_out_of_any_index_is_caught(original, tmp_path):
    with closing(apsw.Connection(str(original[0] / "log.sqlite"))) as db:
        indexes = db.execute("SELECT name, sql FROM sqlite_schema WHERE name LIKE 'by_%'").get
        used = [
            (name, sql)
            for name, sql in indexes
            if db.execute(f"SELECT 1 FROM records WHERE seq = 4 AND {sql.split('WHERE')[1]}").get
        ]
    assert len(used) >= 4
    for name, sql in used:
        path = shutil.copytree(original[0], tmp_path / name)
        with closing(apsw.Connection(str(path / "log.sqlite"))) as db:
            db.execute(f"DROP INDEX {name}; {sql} AND seq <> 4; PRAGMA writable_schema = ON")
            db.execute("UPDATE sqlite_schema SET sql = ? WHERE name = ?", (sql, name))
        assert name in examine(path, checkpoint=original[1][KEPT]).fault
