import csv
import io
import json
import os
import signal
import sys
from contextlib import closing
from urllib.parse import quote

import pytest

from support import hooks
from support.harness import eventually, needs
from twogate.console.audit import page_of
from twogate.state import State
from twogate_audit.log.log import Log
from twogate_audit.read.selection import Selection
from twogate_audit.summary.reader import Summary

HOSTILE = '<img src=x onerror="alert(1)">\x1b[2J\u202egnp.exe'
SHOWN = '<img src=x onerror="alert(1)">U+001B[2JU+202Egnp.exe'
UNREACHED = "Not reached"


def way(page, call):
    """The words of the drawing, and the step that it marks."""
    page.goto(f"/console/audit/call?id={call}")
    marked = page.locator(".way .here .gate").all_inner_texts()
    return page.locator(".way strong").all_inner_texts(), marked


def ids(site):
    return {call["call_id"]: call["id"] for call in site.listing("audit", "list")}


def send(site, name, tool="read_file", session="s", **arguments):
    site.send(tool, arguments, call_id=name, session_id=session)
    return site.receive()


def listed(page):
    links = page.locator(".calls td:first-child a")
    return links.evaluate_all("all => all.map(a => new URL(a.href).searchParams.get('id'))")


def answer(site, verb, result, reason="fine"):
    done = site.twogate("approvals", verb, result["permission"]["approval_id"], "--reason", reason)
    assert done.returncode == 0, done.stderr


def add_calls(site, count, fields):
    """Refused calls, of a record each."""
    State.open(site.state).close()
    with closing(Log.open(site.state)) as log, log.appending() as appender:
        for number in range(count):
            record = dict.fromkeys(("principal", "session_id", "workspace", "tool"), "usual")
            record |= {"id": f"c{number}", "call_id": f"c{number}", "decision": "deny"}
            record |= {"status": "permission_denied", "rules": [], **fields(number)}
            appender.append("decision", record, {"arguments": {"path": f"file-{number}"}})


@needs("bwrap")
def test_a_call_is_drawn_as_stopped_by_the_gate_that_stopped_it(console, site):
    site.configure(session={"max_repeats": 2})
    site.write("release", "notes")
    shell, outside = "run_shell_command", site.out / "data.txt"
    send(site, "schema", path=5)
    send(site, "policy", path="frozen")
    answer(site, "deny", send(site, "asked", path="release"), "not on a Friday")
    send(site, "reviewer", path="release")
    answer(site, "approve", send(site, "asked again", path="release"), "it is signed off")
    send(site, "approved", path="release")
    send(site, "waiting", path="release")
    send(site, "sandbox", shell, command=f"cat {outside}")
    send(site, "in part", shell, command=f"cat {outside}; true")
    send(site, "ok", shell, command="echo hello | tee made.txt")
    send(site, "fails", shell, command="exit 3")
    for _ in range(3):
        send(site, "denied often", session="loop", path="frozen")
    for _ in range(3):
        send(site, "invalid often", session="other loop", path=5)
    site.send(shell, {"command": "touch begun; sleep 600"}, call_id="slow", session_id="s")
    eventually((site.ws / "begun").exists)
    calls, page = ids(site), console.open("auditor", "/console/audit")

    allowed, asks, here = (
        ["Passed", "Passed", "Not needed"],
        ["Passed", "Asks a person"],
        "Stopped here",
    )
    for name, words, marked in (
        ("schema", [here, *[UNREACHED] * 3, "Invalid input"], ["Schema"]),
        ("policy", ["Passed", here, UNREACHED, UNREACHED, "Permission denied"], ["Permission"]),
        ("asked", [*asks, here, UNREACHED, "Approval pending"], ["Approval"]),
        ("reviewer", [*asks, here, UNREACHED, "Permission denied"], ["Approval"]),
        ("approved", [*asks, "Passed", "Passed", "OK"], []),
        ("waiting", [*asks, "Waiting here", UNREACHED, "Approval pending"], ["Approval"]),
        ("sandbox", [*allowed, here, "Sandbox denied"], ["Sandbox"]),
        ("in part", [*allowed, "Blocked in part", "OK"], []),
        ("ok", [*allowed, "Passed", "OK"], []),
        ("fails", [*allowed, "Passed", "Tool error"], []),
        ("denied often", ["Passed", "Refused", *[UNREACHED] * 2, "Budget exhausted"], ["Outcome"]),
        ("invalid often", ["Refused", *[UNREACHED] * 3, "Budget exhausted"], ["Outcome"]),
        ("slow", [*allowed, "Enforced", "Running"], []),
    ):
        assert way(page, calls[name]) == (words, marked), name
    site.process.kill()
    site.process.wait()
    assert way(page, calls["slow"]) == ([*allowed, "Enforced", "Unresolved"], [])

    for name, section, texts in (
        ("policy", "#actions", ["it is frozen", str(site.ws / "frozen")]),
        ("asked", "#way", ["since been denied"]),
        ("reviewer", "#approval", ["Denied by", "not on a Friday"]),
        ("approved", "#approval", ["also made the call", "their account", "Took", "signed off"]),
        ("ok", "#changes", ["made.txt"]),
        ("ok", "#result", ["hello"]),
        ("sandbox", "#blocked", ["Reading a file", str(outside)]),
    ):
        way(page, calls[name])
        shown = page.inner_text(section)
        assert [text for text in texts if text not in shown] == [], name
    assert console.faults(page) == []

    drawn = {name: way(page, calls[name]) for name in ("policy", "approved", "sandbox", "ok")}
    assert site.twogate("audit", "erase", "--session", "s", "--yes").returncode == 0
    for name, before in drawn.items():
        assert way(page, calls[name]) == before
        assert "Erased by record" in page.inner_text("#arguments")
        assert "hello" not in page.content()
    page.goto("/console/audit?session=s")
    assert "arguments no longer kept" in page.inner_text(".calls")


def test_handlers_faults_budgets_and_observing_are_drawn_as_what_they_are(console, site):
    script = "import sys; t = sys.stdin.read(); print('no'); sys.exit(2 if 'veto' in t else 9)"
    handler = {"when": "before", "tools": ["write_file"], "profile": "none"}
    handlers = {"review": handler | {"command": [sys.executable, "-c", script]}}
    site.write("frozen", "ice")
    site.write("release", "notes")
    site.configure(profile="none", handlers=handlers, session={"max_calls": 1})
    send(site, "veto", "write_file", "a", path="veto", content="")
    send(site, "budget", session="a", path="release")
    send(site, "crash", "write_file", "b", path="crash", content="")
    site.configure(profile="none", handlers=handlers, mode="observe")
    send(site, "waived denial", path="frozen")
    send(site, "waived question", path="release")
    send(site, "waived crash", "write_file", path="crash", content="")
    site.policy("package twogate.test\n\nallow := 5\n")
    site.configure(profile="none")
    send(site, "fault", path="release")
    site.policy('package twogate.test\n\nask contains "always"\n')
    read = {"file_path": str(site.ws / "release")}
    for name in ("prompted", "went on"):
        asking = hooks.before(site, "claude", "Read", read, tool_use_id=name)
        assert hooks.hook(site, "claude", asking).decision == "ask"
    hooks.hook(
        site, "claude", asking | {"hook_event_name": "PostToolUse", "tool_response": "notes"}
    )
    for pid in hooks.gateway_pids(site):
        os.kill(pid, signal.SIGTERM)
    calls, page = ids(site), console.open("auditor", "/console/audit")

    waived, bare, unknown = "Waived by observe mode", "Not enforced", "Not recorded"
    rest = [UNREACHED, UNREACHED]
    for name, words, marked in (
        ("veto", ["Passed", "Stopped here", *rest, "Permission denied"], ["Permission"]),
        ("budget", [*rest, *rest, "Budget exhausted"], ["Outcome"]),
        ("crash", ["Passed", "Failed here", *rest, "Gateway error"], ["Permission"]),
        ("fault", [unknown, unknown, *rest, "Gateway error"], ["Outcome"]),
        ("waived denial", ["Passed", waived, "Not needed", bare, "OK"], []),
        ("waived question", ["Passed", "Asks a person", waived, bare, "OK"], []),
        ("waived crash", ["Passed", waived, "Not needed", bare, "OK"], []),
        ("went on", ["Passed", "Asks a person", "Passed", bare, "OK"], []),
    ):
        assert way(page, calls[name]) == (words, marked), name
    assert "(inferred)" in page.inner_text("#approval")
    assert way(page, calls["prompted"])[0][2] == unknown
    way(page, calls["veto"])
    assert "review: deny" in page.inner_text(".handlers")


def test_a_call_that_waited_is_drawn_by_its_last_decision(console, site):
    site.configure(profile="none", approvals={"wait": "60s"})
    site.write("release", "notes")
    page = console.open("auditor", "/console/audit")
    console.get("approver", "/v1/approvals?wait=0.01")
    site.send("read_file", {"path": "release"}, call_id="held")
    (asked,) = console.get("approver", "/v1/approvals?wait=30")["approvals"]
    console.post("approver", f"/v1/approvals/{asked['id']}/approve", {"reason": "go"})
    assert site.receive()["status"] == "ok"
    words = ["Passed", "Asks a person", "Passed", "Not enforced", "OK"]
    assert way(page, ids(site)["held"]) == (words, [])
    assert "an-approver" in page.inner_text("#approval")
    assert "a token of the gateway" in page.inner_text("#approval")


def test_what_an_agent_wrote_stays_text_and_can_be_read_whole(console, site):
    long = HOSTILE + "x" * 100_000 + "THE END"
    site.policy("package twogate.test\n\nask contains input.args.content\n")
    writing = {"path": HOSTILE.replace("/", ""), "content": long}
    answer(site, "approve", send(site, "first", "write_file", HOSTILE, **writing), long)
    assert send(site, HOSTILE, "write_file", HOSTILE, **writing)["status"] == "ok"
    send(site, "odd", HOSTILE, **{long: [long]})
    send(site, "unreadable", long)
    calls, page = ids(site), console.open("auditor", "/console/audit")
    assert SHOWN in page.inner_text(".calls")
    for call in (None, calls["unreadable"], calls["odd"], calls[HOSTILE]):
        if call:
            way(page, call)
        assert page.locator("main img").count() == 0
        assert not {"\x1b", "\u202e"} & set(page.content())
        assert len(page.content()) < 100_000
        assert console.faults(page) == []
    for section in ("#arguments", "#actions", "#approval", "#about"):
        assert SHOWN in page.inner_text(section), section
    assert "THE END" not in page.inner_text("#arguments")
    page.locator("#arguments").get_by_role("link", name="Show everything").click()
    page.wait_for_url("**whole=1")
    for section in ("#arguments", "#actions", "#approval"):
        assert "x" * 100_000 + "THE END" in page.inner_text(section), section

    way(page, calls["odd"])
    page.locator("#about a").first.click()
    page.wait_for_url("**tool=*")
    assert listed(page) == [calls["odd"]]
    way(page, calls[HOSTILE])
    assert page.goto(page.get_attribute("#about a[href*=sessions]", "href")).status == 200
    assert "write_file" in page.inner_text("main")
    page.goto(f"/console/audit?session={quote(HOSTILE)}")
    with page.expect_navigation():
        page.get_by_role("button", name="Filter").click()
    assert listed(page) == [calls[HOSTILE], calls["first"]]
    assert page.goto(f"/console/audit?since={quote(HOSTILE)}").status == 400
    assert page.locator("main img").count() == 0


def test_filters_paging_and_exports_agree_with_the_commands(console, site):
    page = console.open("auditor", "/console/audit")
    assert "No calls are on record" in page.inner_text("main")
    add_calls(site, 230, lambda number: {"tool": "odd" if number % 2 else "even"})
    site.write("release", "notes")
    answer(site, "approve", send(site, "asked", path="release"))
    send(site, "=1+1", path="release")
    (used,) = site.listing("audit", "list", "--status", "ok")

    page.get_by_label("Tool", exact=True).fill("odd")
    page.get_by_role("button", name="Filter").click()
    page.wait_for_url("**/console/audit?tool=odd")
    assert "file-229" in page.inner_text(".calls")
    assert console.faults(page) == []
    pages = [[f"c{number}" for number in range(229, 0, -2)][at : at + 50] for at in (0, 50, 100)]
    for number, link in ((0, "Older"), (1, "Older"), (2, "Newer"), (1, "Newer"), (0, None)):
        assert listed(page) == pages[number]
        assert page.locator("[rel=next]").count() == (number < 2)
        assert page.locator("[rel=prev]").count() == (number > 0)
        if link:
            with page.expect_navigation():
                page.get_by_role("link", name=link).click()

    filters = {
        key: used[key] for key in ("workspace", "principal", "approver", "decision", "status")
    }
    filters |= {"session": "s", "rule": used["rules"][0]}
    for key, value in filters.items():
        page.goto(f"/console/audit?{key}={quote(value)}&since=1h")
        expected = site.listing("audit", "list", f"--{key}", value, "--newest-first")
        assert listed(page) == [call["id"] for call in expected], key
    page.goto("/console/audit?until=2001-03-01&tz=Asia/Tokyo")
    assert "2001-03-02 00:00:00+09:00. Time zone: Asia/Tokyo" in page.inner_text("#period")
    assert "No calls match" in page.inner_text("main")

    for query, explanation in (
        ("since=03/04/2026", "could mean 2026-03-04 or 2026-04-03"),
        ("status=okk", "did you mean 'ok'"),
        ("principle=me", "did you mean 'principal'"),
        ("tool=a&tool=b", "more than once"),
        ("tz=Mars", "not a time zone"),
    ):
        assert page.goto(f"/console/audit?{query}").status == 400
        assert explanation in page.inner_text("form [role=alert]")
        assert page.request.get(f"/console/audit/export?kind=calls&{query}").status == 400
    assert page.input_value("[name=tz]") == "Mars"

    page.goto("/console/audit?tool=read_file")
    page.get_by_text("Export", exact=True).click()
    saved = {}
    for button, flags in (
        ("Calls as CSV", ["csv"]),
        ("Approvals as CSV", ["csv", "--rows", "approvals"]),
        ("OCSF events", ["ocsf"]),
        ("Records as JSON Lines", ["jsonl", "--payloads"]),
    ):
        page.get_by_label("Add free text").set_checked("--payloads" in flags)
        with page.expect_download() as download:
            page.get_by_role("button", name=button).click()
        saved[button] = download.value.path().read_text()
        written = site.twogate("audit", "export", "--tool", "read_file", "--format", *flags)
        assert saved[button] == written.stdout, button
    assert len(list(csv.DictReader(io.StringIO(saved["Calls as CSV"])))) == 2
    assert "payload_data" in json.loads(saved["Records as JSON Lines"].splitlines()[0])
    whole = page.request.get("/console/audit/export?kind=ocsf").text()
    assert len(whole) > 1 << 16
    assert whole == site.twogate("audit", "export", "--format", "ocsf").stdout

    # No record tells a lost call from a running one, and the answer is complete all the same.
    add_calls(site, 8500, lambda n: {"id": f"lost{n}", "status": None})
    page.goto("/console/audit?status=running")
    assert page.inner_text(".empty h2") == "No calls match"
    assert page.locator("[rel=next]").count() == 0
    page.goto("/console/audit?status=unresolved")
    assert listed(page) == [f"lost{n}" for n in range(8499, 8449, -1)]
    assert page.locator("[rel=next]").count() == 1

    assert page.goto("/console/audit/call?id=asked").status == 404
    approver = console.open("approver")
    for path in ("audit", f"audit/call?id={used['id']}", "audit/export?kind=jsonl"):
        assert approver.request.get(f"/console/{path}").status == 403
        assert console.send("agent", "GET", f"/console/{path}").status_code == 401


@pytest.mark.parametrize("forward", [False, True])
@pytest.mark.parametrize("selection", [Selection(tool="rare"), Selection(session_id="rare")])
def test_pages_give_each_match_once_and_read_no_other_call(site, monkeypatch, selection, forward):
    rare = {"tool": "rare", "session_id": "rare"}
    add_calls(site, 1500, lambda number: rare if number % 12 == 3 else {})
    expected, read, call_at = [f"c{number}" for number in range(3, 1500, 12)], [], Summary.call_at
    monkeypatch.setattr(Summary, "call_at", lambda *given: read.append(call_at(*given)) or read[-1])
    pages, cursor = [], (None, -1 if forward else None)
    with closing(State.open(site.state)) as state, state.summary() as summary:
        while not pages or cursor != (None, None):
            pages.append(page := page_of(summary, selection, *cursor))
            cursor = (None, page.newer) if forward else (page.older, None)
    assert [len(page.calls) for page in pages] == [50, 50, 25]
    pages = pages[::-1] if forward else pages
    assert [call.id for page in pages for call in page.calls] == expected[::-1]
    assert [page.newer is not None for page in pages] == [False, True, True]
    assert [page.older is not None for page in pages] == [True, True, False]
    assert {call.id for call in read} == set(expected)
