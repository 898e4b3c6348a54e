"""Every release must go on with the logs of earlier ones. `make_log_fixture.py` made these."""

import json
import shutil
from contextlib import closing

import apsw
import pytest

from support.harness import ROOT

LOGS = sorted((ROOT / "tests" / "cases" / "logs").glob("v*"))
CALLS = {
    "written": "ok",
    "denied": "permission_denied",
    "asked": "approval_pending",
    "approved": "ok",
    "erased": "ok",
    "command": "ok",
}


def schema(folder):
    with closing(apsw.Connection(str(folder / "log.sqlite"))) as db:
        parts = db.execute("SELECT type, name FROM sqlite_schema").fetchall()
        columns = "SELECT s.name, c.name FROM sqlite_schema s, pragma_table_info(s.name) c"
        return {*parts, *db.execute(columns)}


def test_a_change_of_schema_comes_with_a_migration(site):
    assert site.twogate("audit", "checkpoint").returncode == 0
    new = schema(site.state)
    assert LOGS
    for log in LOGS:
        shutil.rmtree(site.state)
        shutil.copytree(log / "state", site.state)
        assert site.twogate("audit", "checkpoint").returncode == 0
        assert schema(site.state) == new


@pytest.mark.parametrize("log", LOGS, ids=lambda log: log.name)
def test_it_verifies_lists_shows_and_takes_new_records(site, log):
    shutil.copytree(log / "state", site.state)
    kept = ("--key", log / "first.key", "--checkpoint", log / "first.checkpoint")
    (before,) = site.listing("audit", "verify", *kept)
    assert (before["signed"], before["erased"]) == (before["size"], 2)
    with closing(apsw.Connection(str(site.state / "log.sqlite"))) as db:
        types = set(db.execute("SELECT type FROM records").get)
    assert types == {"decision", "approval", "outcome", "policy", "event", "erasure"}
    assert {call["call_id"]: call["status"] for call in site.listing("audit", "list")} == CALLS
    assert "naïve" in site.twogate("audit", "show", "command").stdout
    (story,) = site.listing("audit", "show", "erased")
    assert "to be forgotten" not in json.dumps(story)

    assert site.call("write_file", path="new.txt", content="x")["status"] == "ok"
    site.stop()
    assert site.twogate("audit", "rotate-key").returncode == 0
    (after,) = site.listing("audit", "verify", *kept)
    assert after["signed"] == after["size"] >= before["size"] + 3
    assert len(site.listing("audit", "list")) == len(CALLS) + 1


@pytest.mark.parametrize("log", LOGS, ids=lambda log: log.name)
def test_a_restored_database_verifies_and_takes_new_records(site, postgres, log):
    postgres.run((log / "postgres.sql").read_text())
    shutil.copytree(log / "state", site.state, ignore=shutil.ignore_patterns("log.sqlite"))
    site.configure(profile="none", state={"database": postgres.url})
    assert site.call("write_file", path="new.txt", content="x")["status"] == "ok"
    site.stop()
    kept = ("--key", log / "first.key", "--checkpoint", log / "first.checkpoint")
    (verified,) = site.listing("audit", "verify", *kept)
    assert (verified["signed"], verified["erased"]) == (verified["size"], 2)
    *old, _ = site.listing("audit", "list")
    assert {call["call_id"]: call["status"] for call in old} == CALLS


def test_a_role_that_cannot_upgrade_a_database_is_told_who_can(site, postgres):
    postgres.run((LOGS[0] / "postgres.sql").read_text())
    shutil.copytree(LOGS[0] / "state", site.state, ignore=shutil.ignore_patterns("log.sqlite"))
    role, url = postgres.role()
    postgres.run(f"GRANT USAGE ON SCHEMA twogate TO {role}")
    postgres.run(f"GRANT SELECT ON ALL TABLES IN SCHEMA twogate TO {role}")
    site.configure(state={"database": url})
    refused = site.twogate("audit", "list")
    assert "from an earlier release; upgrade it with `twogate state init`" in refused.stderr
    site.configure(state={"database": postgres.url})
    assert site.twogate("state", "init").returncode == 0
    site.configure(state={"database": url})
    assert len(site.listing("audit", "list")) == len(CALLS)


@pytest.mark.parametrize("part", [(), ("--session", "gone"), ("--session", "kept")])
def test_a_bundle_from_across_the_rotation_verifies_with_either_key(site, part):
    shutil.copytree(LOGS[0] / "state", site.state)
    bundle = site.out / "bundle"
    done = site.twogate("audit", "export", "--format", "bundle", "--output", bundle, *part)
    assert done.returncode == 0, done.stderr
    shutil.rmtree(site.state)
    for key in (LOGS[0] / "first.key", LOGS[0] / "state" / "verifier.key"):
        done = site.twogate("audit", "verify", "--bundle", bundle, "--key", key)
        assert done.returncode == 0, done.stdout + done.stderr
