"""The overview page, in a browser."""

import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from random import Random
from urllib.parse import parse_qs, urlsplit

import apsw
import pytest
from playwright.sync_api import expect

from support.histories import History
from twogate.console import verification as verifying
from twogate.console.overview import chart
from twogate_audit.log.log import Log

HOSTILE = '<img src=x onerror="alert(1)">&rule=' + "w" * 200
PATIENT = {"timeout": 30_000}


def legend(page):
    items = (item.rsplit(maxsplit=1) for item in page.locator(".legend li").all_inner_texts())
    return {word.lower().replace(" ", "_"): int(number.replace(",", "")) for word, number in items}


def write(console, path):
    call = {"name": "write_file", "arguments": {"path": path, "content": "x"}}
    return console.post("agent", "/v1/calls", call)


def test_from_an_empty_log_to_a_tampered_one(console, site):
    site.configure(profile="none", approvals={"wait": "0s"})
    page = console.open("approver", "/console/overview")
    expect(page.get_by_role("heading", name="No calls yet")).to_be_visible(**PATIENT)
    expect(page.locator("#log")).to_contain_text("Verified", **PATIENT)
    expect(page.locator("#log")).to_contain_text("only self-consistent")
    assert console.faults(page) == []

    for path in ("notes", "frozen", "frozen"):
        write(console, path)
    approval = write(console, "release")["permission"]["approval_id"]
    assert site.twogate("approvals", "approve", approval).returncode == 0
    assert write(console, "release")["status"] == "ok"
    page.reload()
    assert legend(page) == Counter(call["status"] for call in site.listing("audit", "list"))
    assert page.locator("#rules tbody td.number").all_inner_texts()[0] == "2"
    bars = page.locator("#rules .meter rect:not([width='0.0%'])")
    tones = bars.evaluate_all("all => all.map(bar => bar.classList[0])")
    assert tones == ["bad", "wait"]  # The second rule only held a call.
    expect(page.locator("#waits")).to_contain_text("1 asked for: 1 approved, 0 denied")
    expect(page.locator("#log")).to_contain_text("written since are not checked yet")
    assert page.locator("a[href*='/audit']").count() == 0

    with closing(apsw.Connection(str(site.state / "log.sqlite"))) as db:
        db.set_busy_timeout(10_000)
        (seq,) = db.execute("SELECT min(seq) FROM records WHERE type = 'outcome'").fetchone()
        db.execute("DELETE FROM payloads WHERE seq = ?", (seq,))
    forged = page.request.post("/console/overview/verify", headers={"origin": console.url})
    assert forged.status == 401
    page.get_by_role("button", name="Check again").click()
    expect(page.locator("#log")).to_contain_text(f"record {seq} has lost its payload", **PATIENT)
    expect(page.locator("#alarm")).to_contain_text("The log does not verify")
    expect(page.locator("#log")).not_to_contain_text("Verified")


def test_each_period_agrees_with_the_listing(console, site):
    page = console.open("auditor", "/console/overview")
    expect(page.locator("#log")).to_contain_text("Verified", **PATIENT)
    with closing(Log.open(site.state)) as log:
        history = History(log, Random(1), rules=("reads", HOSTILE, "\u202e\0" + "x" * 100_000))
        history.now -= 50 * 86400
        history.write(400, seconds_apart=9000)
        history.now = time.time() - 2 * 86400
        history.write(400, seconds_apart=350)
    calls = site.listing("audit", "list")
    page.reload()
    expect(page.locator("#log")).to_contain_text(re.compile(r"8\d\d records, checked"), **PATIENT)
    totals = []
    for period in ("24 hours", "7 days", "30 days", "All"):
        page.get_by_role("link", name=period, exact=True).click()
        expect(page.locator(".periods [aria-current]")).to_have_text(period)
        link = page.locator(".tiles a").first.get_attribute("href")
        since = parse_qs(urlsplit(link).query).get("since", [""])[0].removesuffix("Z")
        expected = Counter(call["status"] for call in calls if call["time"] >= since)
        assert legend(page) == expected
        in_table = page.locator(".numbers td.number").all_text_contents()
        drawn = page.locator(".segment title").all_text_contents()
        assert sum(map(int, in_table)) == expected.total()
        assert sum(int(title.split()[-1]) for title in drawn) == expected.total()
        totals.append(expected.total())
    assert totals == sorted(set(totals))
    row = page.locator("#rules tr", has_text=HOSTILE)
    wanted = parse_qs(urlsplit(row.get_by_role("link").first.get_attribute("href")).query)
    assert wanted == {"rule": [HOSTILE], "status": ["permission_denied"]}
    assert page.locator("main img").count() == 0
    blocked = page.locator("#blocks td.number").all_inner_texts()
    assert sum(map(int, blocked)) == expected["sandbox_denied"]
    page.get_by_text("Show the numbers").click()
    assert console.faults(page) == []
    assert page.goto("/console/overview?period=week").status == 400


@pytest.mark.parametrize("last", ["2026-03-01", "2026-04-20", "9999-01-01"])
def test_bars_are_few_and_to_scale(last):
    by_day = {"2026-03-01": Counter(ok=30, running=7)} | {last: Counter(ok=30, running=7)}
    drawn = chart(by_day, "2026-03-01", "2026-03-02")
    assert len(drawn.bars) <= 45
    assert drawn.ticks == [(0, 100), (10, 75), (20, 50), (30, 25), (40, 0)]
    assert [(one.top, one.height) for one in drawn.bars[0].segments] == [(25, 75), (7.5, 17.5)]


def test_a_check_imports_nothing_from_the_workspace_and_is_kept(tmp_path, monkeypatch):
    (tmp_path / "json.py").write_text("raise SystemExit('imported')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with closing(Log.open(tmp_path / "log")) as log:
        History(log, Random(1)).write(10)
    verification = verifying.Verification(tmp_path / "log")
    assert verification.refresh()
    verified = verification.checks(None).last.verified
    assert (verified.size, verified.fault) == (10, None)
    assert not verification.refresh()

    failing = [sys.executable, "-c", "raise SystemExit('out of memory')"]
    monkeypatch.setattr(verifying, "worker_argv", lambda module: failing)
    assert verification.refresh(fresh_for=0)
    check = verification.checks(None).last
    assert (check.verified, check.failure) == (None, "out of memory")


def test_a_check_ends_with_its_server():
    endless = "import time; v.examine = lambda *_, **__: time.sleep(600)"
    program = f"import {verifying.__name__} as v; {endless}; v.main()"
    command = [sys.executable, "-c", program, "", ""]
    env = {verifying._DATABASE: ""}
    done = subprocess.run(command, input=b"", env=env, capture_output=True, timeout=60, check=False)
    assert (done.returncode, done.stderr) == (1, b"")
