"""`audit report`, checked by reading its HTML."""

import json
import sqlite3
import sys
from base64 import b64encode
from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta
from hashlib import sha256
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import pytest

from support.fake_secrets import GITHUB
from support.harness import ALLOW_ALL, needs
from twogate_audit.log.erasures import erase_some
from twogate_audit.log.log import Log
from twogate_audit.report.charts import Timeline

RULES = """package twogate.test

deny contains "no" if contains(input.args.command, "forbidden")

ask contains "why" if contains(input.args.command, "deploy")

allow := true
"""
ODD = "</code><script>alert(1)</script><img src=x> {{ 7 * 7 }} \u202e\x1b[2J\ud800\u3164\xa0"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tree = TreeBuilder()
        self.feed(html)
        self.root = self.tree.close()
        self.ids = {one.get("id"): one for one in self.root.iter()}

    def handle_starttag(self, tag, attrs):
        self.tree.start(tag, dict(attrs))
        if tag == "meta":
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)

    def text(self, section):
        return words(self.ids[section])

    def rows(self, section):
        tables = [t for t in self.ids[section].iter("table") if t.get("class") != "ranked"]
        return [[words(cell) for cell in row] for t in tables for row in t.findall("tbody/tr")]

    def totals(self):
        return {
            a.get("href")[1:]: int(a[0].text.replace(",", "")) for a in self.root.find(".//nav")
        }


def words(element):
    return " ".join(" ".join(element.itertext()).split())


def report(site, *options, status=0):
    file = site.out / "report.html"
    done = site.twogate("audit", "report", "--output", str(file), "--force", *options)
    assert done.returncode == status, done.stderr
    page = Page(file.read_text())
    links = [a.get("href") for a in page.root.iter("a")]
    assert [link for link in links if link[1:] not in page.ids] == []
    return page


def answer(site, verb, result):
    done = site.twogate("approvals", verb, result["permission"]["approval_id"])
    assert done.returncode == 0, done.stderr


@pytest.fixture
def write(site, monkeypatch):
    """Appends a record at a minute of 1 March 2025, for what would take days to bring about."""
    with closing(Log.open(site.state)) as log:

        def append(minute, kind, fields, payload=None, times=1):
            now = datetime.fromisoformat("2025-03-01T00:00Z").timestamp() + 60 * minute
            with monkeypatch.context() as patch, log.appending() as appender:
                patch.setattr("time.time", lambda: now)
                for _ in range(times):
                    call = f"c{appender.frontier.size}"
                    names = {"id": call, "call_id": call, "principal": "dev", "session_id": "s"}
                    names |= {"workspace": "/a", "tool": "t", "decision": "deny"}
                    names = {} if kind == "policy" else names
                    record = appender.append(kind, names | fields, payload)
            log.checkpoint()
            return record

        yield append


@needs("bwrap")
def test_the_numbers_are_those_of_the_log(site):
    site.policy(RULES)
    assert site.sh(f"echo forbidden {GITHUB}")["status"] == "permission_denied"
    assert site.sh("echo forbidden private", session_id="gone")["status"] == "permission_denied"
    assert site.sh("echo x > $OUT/x")["status"] == "sandbox_denied"
    answer(site, "approve", site.sh("echo deploy 1"))
    assert site.sh("echo deploy 1")["status"] == "ok"
    answer(site, "deny", site.sh("echo deploy 2"))
    site.sh("echo deploy 3")
    site.policy(ALLOW_ALL)
    site.configure(profile="none")
    assert site.sh("echo bare")["status"] == "ok"
    site.stop()
    done = site.twogate("audit", "erase", "--session", "gone", "--reason", "on request", "--yes")
    assert done.returncode == 0, done.stderr

    page = report(site)
    assert page.totals() == {
        "activity": 8,
        "permission": 2,
        "sandbox": 1,
        "approvals": 3,
        "own": 1,
        "inferred": 0,
        "policy": 1,
        "observed": 0,
        "unisolated": 1,
        "unresolved": 0,
    }
    bars = page.ids["activity"].findall(".//rect/title")
    assert sum(int(bar.text.rpartition(" ")[2]) for bar in bars) == 8
    masked, erased = (row[2] for row in page.rows("permission"))
    assert ("masked" in masked, "erased" in erased) == (True, True)
    assert GITHUB not in words(page.root)
    assert "private" not in words(page.root)
    assert "The payloads of 1 record;" in page.text("coverage")
    assert "on request" in page.rows("erased")[0][2]
    assert str(site.out / "x") in page.rows("sandbox")[0][3]
    for section, said in (("own", "deploy 1"), ("refused", "deploy 2"), ("unanswered", "deploy 3")):
        assert [said in row[2] for row in page.rows(section)] == [True]
    assert "echo bare" in page.rows("unisolated")[0][2]
    assert '-deny contains "no"' in page.text("policy")
    evidence = {row[0].split()[0]: row[1] for row in page.rows("controls") if len(row) > 1}
    assert (evidence["AC-5"], evidence["AU-6"]) == ("Self-approved : 1", "None")


def test_observed_calls_and_a_handlers_denials_are_told_apart(site):
    site.policy(RULES)
    site.configure(profile="none", mode="observe")
    assert [site.sh(f"echo {word}")["status"] for word in ("forbidden", "deploy", "a")] == [
        "ok"
    ] * 3
    command = [sys.executable, "-c", "raise SystemExit(2)"]
    guard = {"when": "before", "command": command, "profile": "none"}
    site.configure(profile="none", handlers={"guard": guard})
    assert site.sh("echo b")["status"] == "permission_denied"
    page = report(site)
    assert [row[3].split()[0] for row in page.rows("observed")] == ["denied", "held"]
    assert ["handler guard" in row[3] for row in page.rows("permission")] == [True]
    assert page.rows("handlers") == [["guard", "0", "0", "1", "0"]]
    assert (page.totals()["approvals"], page.totals()["unisolated"]) == (0, 3)


def test_what_an_agent_wrote_stays_text_and_nothing_is_loaded(site, write):
    fields = {"status": "permission_denied", "tool": "<b>x", "session_id": '"><a href=x>'}
    write(0, "decision", fields, {"arguments": {"command": ODD}})
    page = report(site)
    (said,) = page.ids["permission"].iter("code")
    assert "".join(said.itertext()) == "command: " + ascii(ODD)[1:-1]
    assert [mark.text for mark in said] == ["\\u202e", "\\x1b", "\\ud800", "\\u3164", "\\xa0"]
    for element in page.root.iter():
        assert element.tag not in ("script", "img", "link", "iframe")
        assert not {"src", "style"} & set(element.attrib)
    digest = b64encode(sha256(page.root.find(".//style").text.encode()).digest()).decode()
    policy = page.root.find(".//meta[@http-equiv]").get("content")
    assert policy.startswith(f"default-src 'none'; style-src 'sha256-{digest}'")


def test_approvals_by_others_inferred_ones_and_unresolved_calls(site, write):
    request = {"approval_id": "apr", "approval": "requested", "binding": "b", "expires": "2026"}
    asked = write(0, "decision", {**request, "status": "approval_pending"})
    given = {"approval": "approved", "approver": "lead", "channel": "cli", "scope": "once"}
    write(2.5, "approval", {**given, "id": asked["id"], "approval_id": "apr"})
    prompted = write(3, "decision", {"started": True, "by": "agent", "enforced": True})
    write(4, "approval", {**given, "id": prompted["id"], "approver": "dev", "inferred": True})
    withdrawn = write(5, "decision", {"started": True, "enforced": False})
    write(6, "outcome", {"id": withdrawn["id"], "status": "gateway_error", "ran": False})
    page = report(site)
    ((*_, who, wait),) = page.rows("independent")
    assert (who.startswith("approved by lead"), wait) == (True, "2 min 30 s")
    assert [row[4] for row in page.rows("inferred")] == ["unknown"]
    assert [page.totals()[key] for key in ("own", "unresolved", "unisolated")] == [0, 1, 0]


def test_only_a_real_change_of_policy_is_one(site, write):
    def decide(minute, name, workspace="/a", loads=False):
        if loads:
            write(minute, "policy", {"policy": name}, {"files": {"p": name}, "options": {}})
        write(minute, "decision", {"policy": name, "workspace": workspace, "status": "ok"})

    decide(0, "old", loads=True)
    decide(60, "other", "/b", loads=True)
    decide(61, "old", loads=True)  # a restart
    decide(62, "new", loads=True)
    decide(63, "old")  # a process that has not reloaded
    decide(64, "new")
    decide(65, "other", "/b")
    decide(120, "old", loads=True)

    def diffs(*period):
        return [words(pre) for pre in report(site, *period).root.iter("pre")]

    change, revert = "p @@ -1 +1 @@ -old +new", "p @@ -1 +1 @@ -new +old"
    assert diffs() == [change, revert]
    assert diffs("--since", "2025-03-01T01:02Z", "--until", "2025-03-01T02:00Z") == [change]
    assert diffs("--since", "2025-03-01T01:03Z") == [revert]


def test_a_long_list_names_a_command_that_gives_the_rest_but_approvals_are_whole(site, write):
    write(0, "decision", {"status": "permission_denied"}, times=7)
    write(60, "decision", {"status": "permission_denied"}, times=130)
    asked = write(61, "decision", {"started": True, "enforced": True})
    inferred = {"id": asked["id"], "approval": "approved", "approver": "dev"}
    write(62, "approval", inferred, times=300)
    page = report(site, "--since", "2025-03-01T01:00Z")
    assert (page.totals()["permission"], len(page.rows("permission"))) == (130, 100)
    rest = page.ids["permission"].find("p[@class='rest']")
    assert "30 are left out" in rest.text
    assert len(site.listing(*rest[0].text.split()[1:])) == 130
    assert len(page.rows("inferred")) == 300


def test_times_and_bars_are_those_of_the_zone(site, write):
    write(18 * 60 + 29, "decision", {"status": "permission_denied"})
    write(18 * 60 + 31, "decision", {"status": "permission_denied"})
    page = report(site, "--since", "2025-02", "--until", "2025-03", "--tz", "Asia/Kolkata")
    times = [row[0] for row in page.rows("permission")]
    assert times == ["2025-03-01 23:59:00 +05:30", "2025-03-02 00:01:00 +05:30"]
    bars = page.ids["activity"].findall(".//rect/title")
    assert [bar.text for bar in bars] == ["2025-03-01: 1", "2025-03-02: 1"]
    assert page.ids["activity"].findall(".//text")[-1].text == "2025-03-31"
    assert "had not ended" not in page.text("coverage")
    assert "had not ended" in report(site, "--until", "2999-01").text("coverage")


def test_records_of_another_period_do_not_count_after_a_clock_step(site, write):
    denied = {"status": "permission_denied", "policy": "old"}
    request = {"approval_id": "apr", "approval": "requested", "binding": "b", "expires": "2026"}
    asked = write(10, "decision", {**request, "status": "approval_pending"}, {})
    write(11, "decision", denied)
    write(500, "decision", {**denied, "policy": "new", "masked": True}, {})
    write(501, "event", {"event": "stray"})
    erasure = {"by": "dev", "of": {"before": "x"}, "erased": [[2, 2]], "payloads": 1}
    write(502, "erasure", erasure)
    write(
        5,
        "approval",
        {"approval": "approved", "approver": "lead", "approval_id": "apr", "id": asked["id"]},
    )
    write(12, "decision", denied)
    page = report(site, "--until", "2025-03-01T01:00Z")
    assert [page.totals()[key] for key in ("activity", "permission", "policy")] == [3, 2, 0]
    for said in ("4: among numbers 0 to 6", "other periods: 3 Erased Nothing", "Masked Nothing"):
        assert said in page.text("coverage")
    assert (page.rows("erased"), "stray" in page.text("activity")) == ([], False)
    assert page.rows("independent")[0][4] == "unknown the clock was set back"


def test_a_restated_erasure_is_no_second_one_and_an_outcome_may_lack_a_payload(site, write):
    call = write(0, "decision", {"started": True, "enforced": True}, {"arguments": {"a": "b"}})
    with closing(Log.open(site.state)) as log, log.appending() as appender:
        erase_some(appender, iter([0]), {"by": "dev", "of": {"principal": "dev"}}, None)
        restated = {"by": "dev", "of": {}, "erased": [[0, 0]], "payloads": 0, "restates": 1}
        appender.append("erasure", restated)
    write(1, "outcome", {"id": call["id"], "status": "sandbox_denied", "blocked": ["file"]})
    page = report(site)
    assert [row[2:] for row in page.rows("erased")] == [["principal dev", "1", "1"]]
    assert "The payloads of 1 record;" in page.text("coverage")
    assert page.rows("sandbox")[0][3].startswith("file erased")


def test_it_says_which_erasures_removed_damaged_payloads(site, write):
    write(0, "decision", {"status": "ok"}, {}, times=3)
    with closing(Log.open(site.state)) as log, log.appending() as appender:
        appender.transaction.run("DELETE FROM payloads")
        erasure = {"by": "dev", "of": {"principal": "dev"}}
        appender.append("erasure", {**erasure, "erased": [[0, 1]], "payloads": 2, "damaged": [1]})
        appender.append("erasure", {**erasure, "erased": [[2, 2]], "payloads": 1})
    page = report(site)
    assert sorted(row[3] for row in page.rows("erased")) == ["1", "2 1 already damaged"]
    assert "did not match its hash" in page.text("erased")
    assert "1 of them already damaged" in page.text("coverage")


def test_it_says_how_much_of_the_period_the_given_checkpoint_misses(site, write):
    write(0, "decision", {"status": "ok"})
    kept = ("--checkpoint", str(site.write("kept", site.twogate("audit", "checkpoint").stdout)))
    write(60, "decision", {"status": "ok"}, times=2)
    assert "does not cover 2 of" in report(site, *kept).text("verification")
    early = report(site, *kept, "--until", "2025-03-01T01:00Z")
    assert "does not cover" not in early.text("verification")


def test_an_empty_period_says_so(site, write):
    write(0, "decision", {"status": "ok"})
    page = report(site, "--since", "2025-04-01", "--until", "2025-04-30", "--tz", "Europe/Paris")
    period = "2025-04-01 00:00:00 +02:00 up to 2025-05-01 00:00:00 +02:00 Time zone Europe/Paris"
    assert period in page.text("coverage")
    assert "Nothing was recorded in this period" in words(page.root)
    assert "self-consistent" in page.text("verification")


@pytest.mark.parametrize("body", [{"status": "ok"}, {"time": 5}, None])
def test_a_log_that_fails_is_reported_first(site, write, body):
    write(0, "decision", {"status": "ok"})
    record = write(1, "decision", {"status": "permission_denied"})
    kept = site.write("kept", site.twogate("audit", "checkpoint").stdout)
    assert "passed" in report(site, "--checkpoint", str(kept)).text("verification")
    with closing(sqlite3.connect(site.state / "log.sqlite")) as db, db:
        db.execute("DROP TRIGGER records_update")
        changed = json.dumps(body and record | body).encode()
        db.execute("UPDATE records SET body = ? WHERE seq = 1", (changed,))
    page = report(site, status=1)
    assert page.root.find("body").get("class") == "unsound"
    first = words(page.root.find(".//section"))
    assert first.startswith("✗ The log FAILED verification record 1 ")


def test_a_payload_that_was_lost_does_not_pass_for_erased(site, write):
    write(0, "decision", {"status": "permission_denied"}, {"arguments": {}})
    with closing(sqlite3.connect(site.state / "log.sqlite")) as db, db:
        db.execute("DELETE FROM payloads")
    assert "erased or lost" in report(site, status=1).rows("permission")[0][2]


def test_no_log_is_made_and_no_file_is_overwritten(site):
    assert site.twogate("audit", "report").returncode == 1
    (file,) = site.ws.glob("twogate-report-*.html")
    assert "there is no log" in Page(file.read_text()).text("verification")
    assert (file.stat().st_mode & 0o777, site.state.exists()) == (0o600, False)
    file.write_text("mine")
    assert "--force" in site.twogate("audit", "report", "--output", str(file)).stderr
    assert file.read_text() == "mine"


@pytest.mark.parametrize("hours", [0, 61, 62, 400, 1487, 1488, 10_416, 500_000])
def test_a_chart_of_any_period_holds_every_call(hours):
    first = datetime(2025, 3, 1, 23)
    ends = [(first + timedelta(hours=n)).isoformat(timespec="hours") for n in (0, hours)]
    bars = Timeline.between(*ends).bars(Counter(ends))
    assert len(bars) <= 62
    assert (sum(bars), bool(bars[0] and bars[-1])) == (2, True)
