"""Typed records, beside the bytes that were signed."""

import json
import re
import shutil
from contextlib import closing

import msgspec
import pytest

from support.harness import ROOT
from twogate_audit.errors import IntegrityError
from twogate_audit.export.formats import Export
from twogate_audit.log.log import Log
from twogate_audit.log.record_types import Record, parse_record
from twogate_audit.read import lookup
from twogate_audit.read.stories import find_stories
from twogate_audit.summary import tables
from twogate_audit.verify import examine

LOGS = sorted((ROOT / "tests" / "cases" / "logs").glob("v*"))
NAMES = dict.fromkeys(("id", "call_id", "principal", "session_id", "workspace", "tool"), "a")


@pytest.mark.parametrize("fixture", LOGS, ids=lambda log: log.name)
def test_the_types_have_every_field_that_a_gateway_wrote(fixture, tmp_path):
    folder = shutil.copytree(fixture / "state", tmp_path / "state")
    with closing(Log.open(folder)) as log, log.store.reading() as transaction:
        rows = lookup.bodies_between(transaction, 0, lookup.log_size(transaction))
    for seq, body in rows:
        typed = json.loads(msgspec.json.encode(parse_record(seq, body)))
        assert typed | json.loads(body) == typed


def test_what_a_later_release_adds_is_verified_exported_and_shown(tmp_path):
    with closing(Log.open(tmp_path)) as log:
        with log.appending() as appender:
            first = appender.append("decision", NAMES | {"status": "ok", "quorum": {"of": 2}})
            second = appender.append("suspension", NAMES | {"until": 7})
        log.checkpoint()
        tables.update(log.store)
        assert examine(tmp_path).fault is None
        assert list(map(json.loads, Export(log.store).records())) == [first, second]
        (story,) = find_stories(log.store, "a")
    assert [entry["record"] for entry in story.to_json()["records"]] == [first, second]
    assert (story.call.status, type(story.entries[1].record)) == ("ok", Record)


@pytest.mark.parametrize(
    "body",
    [
        *(None, "{}", b"", b"[]", b"{}", b"\xff", b'{"type":[]}', b"[" * 100_000),
        json.dumps({"v": 1, "seq": 3, "time": "", "type": "decision"}).encode(),
        json.dumps(NAMES | {"v": 1, "seq": 3, "time": "", "type": "decision", "rules": 5}).encode(),
    ],
    ids=range(10),
)
def test_any_other_shape_is_an_error_that_names_the_record(body):
    with pytest.raises(IntegrityError, match="record 3 is"):
        parse_record(3, body)


def test_only_the_log_and_the_state_write_sql_against_the_log():
    names = "records|payloads|parts|part_uses|checkpoints|handovers|kept|summary_[a-z]+"
    sql = re.compile(
        rf"\b(FROM|INTO|JOIN|UPDATE) ({names})\b"
        r"|\btransaction\.(run|first|rows)\(|\bstate\.write\("
        r"|\blookup\.(select|latest|paged)\b|\.lookup import [^\n]*\b(select|latest|paged)\b"
    )
    gateway = ROOT / "gateway" / "twogate"
    found = {
        file.relative_to(gateway).parts[0]
        for file in gateway.rglob("*.py")
        if sql.search(file.read_text(encoding="utf-8"))
    }
    assert found == {"state"}
