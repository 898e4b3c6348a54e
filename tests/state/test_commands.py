import asyncio
import json
import os

import pytest
from typer.testing import CliRunner

from support.state import admit, attempt, finish, records, request, result
from twogate.cli import approvals, audit
from twogate.config.folders import local_principal
from twogate.errors import UsageError
from twogate.model import Blocked, Isolation, Status, text_block


def run(module, *words, code=0):
    done = CliRunner().invoke(module.app, [str(word) for word in words], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.stdout


def lines(module, *words):
    return [json.loads(line) for line in run(module, *words, "--json").splitlines()]


def test_reading_makes_no_state_and_needs_no_config(private_state, tmp_path):
    (broken := tmp_path / "twogate.yaml").write_text("{{{")
    assert lines(audit, "list", "--config", broken) == lines(approvals, "list") == []
    assert "no log" in run(audit, "verify", "--config", broken, code=1)
    for module, command in ((audit, "show"), (approvals, "approve"), (approvals, "deny")):
        with pytest.raises(UsageError, match="nothing"):
            run(module, command, "nothing", "--config", broken)
    assert not private_state.exists()


def test_an_approved_retry_has_its_whole_story(state, monkeypatch):
    monkeypatch.setenv("USER", "impostor")
    approval = asyncio.run(request(state, attempt("c1", "ask")))
    (shown,) = lines(approvals, "list")
    assert (shown["id"], shown["approval_id"], shown["status"]) == (approval, approval, "pending")
    assert (shown["tool"], shown["arguments"]) == ("update", {"order": "A-1042"})

    assert "A-1042" in run(approvals, "approve", approval, "--reason", "checked by phone")
    asked, answer = records()
    assert answer["approver"] == local_principal().id != "impostor"
    assert (answer["authenticated"], answer["shown"]) == (f"os-uid:{os.getuid()}", asked["payload"])
    assert "phone" not in json.dumps(answer)
    with pytest.raises(UsageError, match="already approved"):
        run(approvals, "deny", approval)
    with pytest.raises(UsageError, match="no approval"):
        run(approvals, "deny", "\udcff")

    retry = attempt("c2", "ask")
    asyncio.run(admit(state, retry))
    isolation = Isolation("online", True, True, (Blocked("fs_write", "/srv/x", "write"),))
    ended = result(Status.SANDBOX_DENIED, isolation=isolation, content=(text_block("oh no"),))
    asyncio.run(finish(state, retry, ended))
    assert lines(approvals, "list") == []
    assert [one["status"] for one in lines(approvals, "list", "--all")] == ["used"]
    assert [one["status"] for one in lines(audit, "list")] == ["approval_pending", "sandbox_denied"]
    story = run(audit, "show", "c2")
    assert story == run(audit, "show", retry.id)
    for fact in ("A-1042", "private reason", "checked by phone", "/srv/x", "oh no", "online"):
        assert fact in story
    (told,) = lines(audit, "show", "c2")
    assert [one["record"]["type"] for one in told["records"]] == ["approval", "decision", "outcome"]


def test_what_an_agent_wrote_is_shown_whole_and_stays_text(state):
    sly = "\x1b[2J\u202e\r\n  tool       safe\ud800[red]"
    arguments = {"command": "x" * 50_000 + sly + "\ufe01\u3164\xa0 the end é"}
    asyncio.run(request(state, attempt("c1", "ask", arguments, tool=sly, session=sly)))
    shown = run(approvals, "list")
    assert json.loads(shown.splitlines()[2].removeprefix("  arguments")) == arguments
    assert "\\ufe01\\u3164\\u00a0 the end é" in shown
    for text in (shown, run(audit, "list"), run(audit, "show", "c1")):
        assert text.replace("\n", "").isprintable()
        assert "\n  tool       safe" not in text
        assert "[red]" in text


def test_a_long_log_lists_each_call_once(state):
    async def fill():
        await asyncio.gather(*(admit(state, attempt(f"c{number}")) for number in range(1100)))

    asyncio.run(fill())
    assert [one["call_id"] for one in lines(audit, "list")] == [f"c{n}" for n in range(1100)]
    assert run(audit, "list").count("running") == 1100


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_verify_takes_a_checkpoint_and_a_key_as_people_save_them(state, tmp_path, encoding):
    asyncio.run(admit(state, attempt()))
    note, key = tmp_path / "note", tmp_path / "key"
    note.write_text(run(audit, "checkpoint"), encoding, newline="\r\n")
    key.write_text(run(audit, "checkpoint", "--verifier-key"), encoding, newline="\r\n")
    assert "self-consistent" in run(audit, "verify")
    assert "self-consistent" not in run(audit, "verify", "--checkpoint", note, "--key", key)
    assert "not a signed checkpoint" in run(audit, "verify", "--checkpoint", key, code=1)


def test_a_corrupt_database_fails_the_check(private_state):
    run(audit, "checkpoint")
    (private_state / "log.sqlite").write_bytes(b"rubbish" * 1000)
    assert "not a database" in run(audit, "verify", code=1)
    assert run(audit, "checkpoint", code=1) == ""
