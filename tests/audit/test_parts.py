"""A long value is stored once, and every reader is still given the whole payload."""

import asyncio
import hmac
import json
import random
import shutil
import string
from contextlib import closing
from dataclasses import replace

import apsw
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from support.fake_secrets import GITHUB
from support.harness import ROOT
from support.serving import Service
from support.state import attempt, finish
from twogate.approvals.rules import key_for
from twogate.model import (
    Caller,
    Principal,
    Result,
    Retry,
    Status,
    ToolCall,
    text_block,
)
from twogate.state import State, entries
from twogate_audit.errors import StorageError
from twogate_audit.log import erasures, parts
from twogate_audit.log.log import Log
from twogate_audit.log.place import Place
from twogate_audit.log.record_types import OutcomeRecord
from twogate_audit.read import lookup
from twogate_audit.read.payloads import payload_of
from twogate_audit.stores.sqlite import store
from twogate_audit.verify import examine, verify

POLICY = 'package twogate.test\n\nallow := true\nask contains "held" if input.args.path == "held"\n'


def words(seed, count, letters=string.ascii_lowercase, between=" "):
    chance = random.Random(seed)
    return between.join("".join(chance.choices(letters, k=40)) for _ in range(count))


def stored(site):
    with closing(apsw.Connection(str(site.state / "log.sqlite"))) as db:
        bodies = "SELECT body FROM payloads UNION ALL SELECT body FROM parts"
        return db.execute(f"SELECT sum(length(body)) FROM ({bodies})").get


def on_disk(site, text):
    return any(text.encode() in file.read_bytes() for file in site.state.glob("log.sqlite*"))


def append(log, value, like=None):
    part = parts.Part(value, log.mask, like and parts.Part(like, log.mask))
    with log.appending() as appender:
        return appender.append("event", {"event": "test"}, {"data": part, "again": [part]})


def read(log, record):
    with log.store.reading() as transaction:
        return payload_of(transaction, lookup.record_at(transaction, record["seq"]))


@pytest.fixture
def log(place):
    with closing(Log.open(place)) as opened:
        yield opened


PIECES = st.sampled_from(
    ['"', "\\", "\n", "\n+", " ", "\0", "\x7f", "é", "😀", "\ud800", "\\u00e9"]
)
TEXTS = st.lists(PIECES | st.integers(0, 3).map(lambda n: words(n, 4, "aé\n"))).map("".join)


def test_the_bytes_are_those_of_plain_json(tmp_path):
    @settings(max_examples=150, deadline=None, derandomize=True)
    @given(TEXTS, TEXTS)
    def check(text, other):
        value = [other, text.replace("\n", "\n+"), text.split(" "), 10**30, 1.0]
        record = append(log, value, like={"text": text})
        with log.store.reading() as transaction:
            row = transaction.first("SELECT salt, body FROM payloads WHERE seq = ?", record["seq"])
            body = parts.checked(transaction, record["seq"], record["payload"], *row)
        assert body.decode() == json.dumps({"data": value, "again": [value]}, separators=(",", ":"))

    with closing(Log.open(tmp_path / "state")) as log:
        check()


def test_a_part_goes_with_the_last_payload_that_needs_it(log, place):
    text = words(1, 100)
    first, second = append(log, text), append(log, f"see {text}", like=text)
    for record, left in ((first, 2), (second, 0)):
        assert read(log, second)["data"] == f"see {text}"
        with log.appending() as appender:
            erasures.erase_some(appender, iter([record["seq"]]), {"by": "me", "of": {}}, None)
            assert appender.transaction.first("SELECT count(*) FROM parts") == (left,)
        log.checkpoint()
        assert verify(place).erased == record["seq"] + 1


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ("DELETE FROM parts", "record 0 has a payload that does not match"),
        ("REPLACE INTO parts SELECT digest, CAST('1' AS BLOB) FROM parts", "does not match its"),
        ("REPLACE INTO parts SELECT digest, payloads.body FROM parts, payloads", "not match its"),
        ("DELETE FROM part_uses", "the index that erasing reads"),
        ("INSERT INTO part_uses SELECT 9, digest FROM parts", "no record accounts for"),
        ("INSERT INTO parts VALUES ('stray', x'31')", "no record accounts for"),
    ],
)
def test_tampering_is_found_and_spoils_no_later_payload(tmp_path, change, fault):
    with closing(Log.open(tmp_path / "state")) as log:
        append(log, words(1, 100))
        log.checkpoint()
        with log.store.writing() as transaction:
            transaction.run(change)
        assert fault in examine(tmp_path / "state").fault
        assert read(log, append(log, words(1, 100)))["data"] == words(1, 100)


@pytest.mark.parametrize(
    ("tool", "key", "text"),
    [
        ("write_file", "content", words(2, 4000, "жёлтый漢字😀", between="\n")),
        ("run_shell_command", "command", f": {words(3, 2000)}"),
    ],
    ids=["lines in other letters", "many words"],
)
def test_arguments_are_stored_once_however_often_a_held_call_is_sent(site, tool, key, text):
    site.policy('package twogate.test\n\nask contains "held" if true\n')
    site.configure(profile="none")
    arguments = {key: text} | ({"path": "held"} if tool == "write_file" else {})
    site.call("write_file", path="first", content="")
    before = stored(site)
    for _ in range(3):
        assert site.call(tool, **arguments)["status"] == "approval_pending"
    _, approval = site.listing("approvals", "list")
    assert approval["arguments"] == arguments
    if tool == "write_file":
        assert approval["diff"].count("\n+") == 4001
    assert site.twogate("approvals", "approve", approval["id"]).returncode == 0
    assert site.call(tool, **arguments)["status"] == "ok"
    assert stored(site) - before < 1.15 * len(json.dumps(text, ensure_ascii=False).encode())


def test_a_result_that_a_server_sends_twice_is_stored_once(place):
    text, call = words(1, 4000), ToolCall(Caller(Principal("ann"), "s"), "c", "tool", {})
    result = Result("c", "s", "tool", Status.OK, True, Retry.NEVER, "", (text_block(text),))
    result = replace(result, upstream_extras={"structuredContent": {"result": text}})
    with closing(State.open(place)) as state:
        asyncio.run(finish(state, structs.replace(attempt(), call=call), result))
        with state.reading() as transaction:
            outcome = lookup.latest(transaction, OutcomeRecord, "type = 'outcome'")
            assert parts.size(transaction, outcome.seq) < 1.02 * len(text)
            assert entries.restored(payload_of(transaction, outcome)["result"]) == result


def test_a_secret_in_a_long_value_is_masked_in_each_place(site):
    site.policy(POLICY)
    site.configure(profile="none")
    site.call("write_file", {"call_id": "c"}, path="held", content=f"{words(1, 99)}\n{GITHUB}\né")
    (story,) = site.listing("audit", "show", "c")
    (entry,) = story["records"]
    assert entry["record"]["masked"] is True
    assert json.dumps(entry["payload"]).count("[masked:") == 3  # arguments, input and diff
    assert not on_disk(site, GITHUB)


def test_sessions_share_a_part_and_are_erased_apart(site):
    site.configure(profile="none")
    shared, own = words(1, 100), words(2, 100)
    for session, content in (("a", shared), ("a", own), ("b", shared)):
        site.call("write_file", {"session_id": session}, path="file", content=content)
    site.stop()
    assert on_disk(site, own[:40])
    assert site.twogate("audit", "erase", "--session", "a", "--yes").returncode == 0
    assert not on_disk(site, own[:40])
    bundle = site.out / "bundle"
    site.twogate("audit", "export", "--format", "bundle", "--output", bundle, "--session", "b")
    assert site.twogate("policy", "replay", "--recorded", "--bundle", bundle).returncode == 0
    line = json.loads((bundle / "payloads.jsonl").read_text("ascii").splitlines()[0])
    assert line["payload"]["arguments"]["content"] == shared
    assert line["payload"]["policy_input"]["args"]["content"] == shared
    assert site.twogate("audit", "erase", "--session", "b", "--yes").returncode == 0
    assert not on_disk(site, shared[:40])
    assert verify(site.state).erased == 6


def test_an_unchanged_list_of_tools_is_stored_once_and_each_offer_can_be_read(site):
    service = Service(site)
    names = [tool["name"] for tool in service.get("agent", "/v1/tools?session_id=0")["tools"]]
    before = stored(site)
    for session in range(1, 6):
        service.get("agent", f"/v1/tools?session_id={session}")
    assert stored(site) - before < 5 * 50
    assert site.twogate("audit", "erase", "--session", "0", "--yes").returncode == 0
    exported = site.twogate("audit", "export", "--payloads", "--session", "5").stdout
    offered = json.loads(exported)["payload_data"]["data"]["tools"]
    assert [tool["name"] for tool in offered] == names


def test_a_log_without_parts_verifies_where_it_cannot_be_upgraded(private_state, monkeypatch):
    shutil.copytree(ROOT / "tests/cases/logs/v1/state", private_state)
    before = (private_state / "log.sqlite").read_bytes()
    monkeypatch.setattr(store.os, "access", lambda *_: False)  # root may write anywhere
    assert verify(private_state).erased == 2
    assert (private_state / "log.sqlite").read_bytes() == before


def test_an_upgrade_gives_a_gateways_role_its_rights_to_parts(site, postgres):
    old, (role, url) = ROOT / "tests/cases/logs/v1", postgres.role()
    postgres.run((old / "postgres.sql").read_text())
    postgres.run(
        f"GRANT USAGE ON SCHEMA twogate TO {role}; GRANT ALL ON twogate.kept TO {role};"
        f" GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA twogate TO {role}"
    )
    shutil.copytree(old / "state", site.state, ignore=shutil.ignore_patterns("log.sqlite"))
    with pytest.raises(StorageError, match="twogate state init"):
        Log.open(Place(site.state, url))
    Log.open(Place(site.state, postgres.url)).close()
    with closing(Log.open(Place(site.state, url))) as log:
        assert read(log, append(log, words(1, 100)))["data"] == words(1, 100)
        with pytest.raises(StorageError, match="permission"), log.store.writing() as transaction:
            transaction.run("DELETE FROM parts")


def test_large_arguments_have_the_fingerprints_that_earlier_logs_hold(tmp_path):
    arguments = {"z": "é" * 200_000, "a": list(range(40_000))}
    judged = structs.replace(attempt("c", "ask", arguments, tool="tool"), profile_grants="p")
    binding = {
        "principal": "ann",
        "workspace": "/ws",
        "tool": ["tool", None, {}],
        "arguments": arguments,
        "context": {},
        "actions": [{"kind": "write", "path": "/private/path"}],
        "profile": "p",
    }
    with closing(State.open(tmp_path / "state")) as state:
        marks, bound = state.fingerprints.of_stage(judged), key_for(state, judged)
    with closing(Log.open(tmp_path / "state")) as log:
        key = log.folder.fingerprint_key.read_bytes()
    for found, value in (
        (marks["fingerprint"], ["tool", arguments]),
        (marks["repeat_key"], ["tool", arguments, "ask", "p"]),
        (bound.binding, [binding, {}]),
        (bound.subject, binding | {"actions": []}),
    ):
        text = json.dumps(value, sort_keys=True, separators=(",", ":"))
        assert found == hmac.digest(key.strip(), text.encode(), "sha256").hex()
