"""The inbox, in a real browser."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from twogate.console.approvals import LISTED, listed
from twogate.console.render import diff_lines, in_full
from twogate_audit.read.approvals import Pending

HOSTILE = "<img src=x onerror=alert(1)>\u202e\x1b"
SPELLED = "<img src=x onerror=alert(1)>U+202EU+001B"
expect.set_options(timeout=30_000)


def write(console, content, wait=0, **beside):
    call = {"name": "write_file", "arguments": {"path": "release", "content": content}, **beside}
    return console.post("agent", f"/v1/calls?wait={wait}", call)


def ask(console, content, **beside):
    return write(console, content, **beside)["permission"]["approval_id"]


def button(page, name):
    return page.get_by_role("button", name=name)


def status(console, approval):
    return console.get("agent", f"/v1/approvals/{approval}")["status"]


def forged(page, path, **fields):
    send = """([path, fields]) => fetch(path, {
        method: "POST", body: new URLSearchParams({key: localStorage.getItem("key"), ...fields}),
    }).then(response => response.status)"""
    return page.evaluate(send, [f"/console/approvals/{path}", fields])


def watched(page):
    with page.expect_response(lambda sent: "watching" in (sent.request.post_data or "")):
        page.goto("/console/approvals")


def test_a_waiting_call_is_approved_and_runs_and_a_denial_reaches_the_agent(site, console):
    page = console.open("approver")
    assert console.faults(page) == []
    with ThreadPoolExecutor() as agent:
        watched(page)
        held = agent.submit(write, console, "v1\n", 45)
        expect(page.locator(".diff .added").last).to_have_text("+v1")
        expect(page).to_have_title(re.compile(r"^\(1\) Approvals"))
        expect(page.get_by_role("status")).to_contain_text("A new call needs approval")
        for told in (
            "an-agent asks",
            "it is a release",
            f"Write {site.ws}/release",
            "Not enforced",
        ):
            expect(page.locator("article")).to_contain_text(told)
        assert not (site.ws / "release").exists()
        button(page, "Approve once").click()
        assert held.result()["status"] == "ok"
        assert (site.ws / "release").read_text() == "v1\n"
        expect(page.locator("#verdict")).to_contain_text("Approved once by an-approver (console)")

        watched(page)
        held = agent.submit(write, console, "v2\n", 45)
        expect(button(page, "Deny")).to_be_enabled()
        expect(page.locator(".steps")).to_contain_text("OK write_file release")
        page.keyboard.type("a s\n")
        page.keyboard.press("Alt+Shift+R")
        page.keyboard.type("Not today.\nAsk on Monday.")
        page.keyboard.press("Alt+Shift+A")
        expect(button(page, "Approve once")).to_be_focused()
        page.keyboard.press("Shift+Tab")
        page.keyboard.press("Enter")
        denial = held.result()
    assert denial["status"] == "permission_denied"
    assert re.search(r"Not today\..+Ask on Monday\.", denial["message"], re.S)
    assert (site.ws / "release").read_text() == "v1\n"
    expect(page.locator("#verdict")).to_contain_text("Denied by an-approver")
    assert console.faults(page) == []

    page.goto(f"/console/approvals/one?id={ask(console, 'v3')}")
    button(page, "Approve for the session").click()
    expect(page.locator("#verdict")).to_contain_text("Approved for the session")
    assert [write(console, "v3")["status"] for _ in range(2)] == ["ok", "ok"]


def test_an_auditor_cannot_approve_and_keeps_no_call_waiting(site, console):
    site.configure(profile="none", approvals={"wait": "1h"})
    page = console.open("auditor")
    watched(page)
    pending = write(console, "v1", wait=3600)
    approval = pending["permission"]["approval_id"]
    expect(page.locator("article")).to_contain_text("can read but not answer")
    assert page.locator("main button").count() == 0
    for answer in ("once", "session", "deny"):
        assert forged(page, "answer", id=approval, answer=answer) == 403
    assert (status(console, approval), (site.ws / "release").exists()) == ("pending", False)
    assert page.goto("/console/approvals/one?id=apr_0").status == 404


@pytest.mark.parametrize(
    ("needs", "bar"),
    [('"approvers": "finance"', "a member of finance"), ('"self_approval": false', "other than")],
)
def test_a_rule_says_who_may_approve(site, console, needs, bar):
    site.policy(f'package twogate.test\n\nask contains {{"reason": "why", {needs}}} if true\n')
    # The sign-in link stands for the user who also makes this call.
    approval = site.sh("true")["permission"]["approval_id"]
    page = console.blank_page()
    page.goto(console.link)
    expect(page.locator(".answer")).to_contain_text(re.compile(f"cannot approve.*{bar}"))
    assert page.locator("main button").all_inner_texts() == ["Deny"]
    assert forged(page, "answer", id=approval, answer="once") == 403
    assert forged(page, "answer", id=approval, answer="maybe") == 400
    assert forged(page, "answer", id=approval, answer="deny", reason="x" * 10_001) == 400
    assert [each["id"] for each in site.listing("approvals", "list")] == [approval]
    button(page, "Deny").click()
    expect(page.locator("#verdict")).to_contain_text("Denied")


def test_what_comes_and_goes_moves_nothing_and_a_lost_race_is_told(console):
    first, second = ask(console, "first"), ask(console, "second")
    page = console.open("approver", f"/console/approvals/one?id={second}")
    page.set_viewport_size({"width": 360, "height": 740})
    reason = page.get_by_label("Reason")
    reason.fill("half a thou")
    place = button(page, "Approve once").bounding_box()
    third, fourth = ask(console, "third"), ask(console, "fourth")
    console.post("approver", f"/v1/approvals/{first}/deny")
    expect(page.locator(f"#queue a[href$={first}]")).to_have_count(0)
    expect(page.locator("#queue a")).to_have_count(3)
    console.post("approver", f"/v1/approvals/{second}/deny")
    expect(page.get_by_role("status")).to_contain_text("no longer waits. Denied")
    expect(reason).to_be_focused()
    assert reason.input_value() == "half a thou"
    assert button(page, "Approve once").bounding_box() == place
    expect(button(page, "Approve once")).to_be_disabled()

    page.route("**/news", lambda route: route.abort())
    page.keyboard.press("Alt+Shift+N")
    page.wait_for_url(f"**{third}")
    expect(page.locator("#trouble")).to_contain_text("may be out of date")
    reason.fill("fine by me")
    console.post("approver", f"/v1/approvals/{third}/deny")
    button(page, "Approve once").click()
    expect(page.locator("#opened [role=alert]")).to_contain_text(
        re.compile("not recorded.*already denied.*fine by me", re.S)
    )
    assert (status(console, third), status(console, fourth)) == ("denied", "pending")


def test_back_and_reload_come_to_the_same_call_and_no_reason_moves(console):
    page = console.open("approver")
    first = ask(console, "first")
    page.wait_for_url(f"**/one?id={first}")
    second = ask(console, "second")
    page.goto("/console/approvals")
    page.get_by_label("Reason").fill("about the first")
    expect(page.locator("#answering")).to_contain_text(
        re.compile(f"write_file release.*{first}", re.S)
    )
    button(page, "Deny").click()
    expect(page.locator("#verdict")).to_contain_text("Denied")
    for move in (page.go_back, page.reload):
        move()
        expect(page.locator("article")).to_contain_text(first)
        expect(page.locator("main button")).to_have_count(0)

    page.goto("/console/approvals")
    expect(page.locator("#answering")).to_contain_text(second)
    assert page.get_by_label("Reason").input_value() == ""
    page.get_by_label("Reason").fill("about the second")
    third = ask(console, "third")
    console.post("approver", f"/v1/approvals/{second}/approve")
    page.reload()
    expect(page.locator("#answering")).to_contain_text(second)
    assert page.locator("main button").all_inner_texts() == ["Withdraw"]
    assert page.get_by_label("Reason").input_value() == ""
    assert status(console, third) == "pending"


def test_a_card_tells_of_other_sessions_of_a_newer_request_and_of_its_withdrawal(site, console):
    old = ask(console, "v1", session_id="one")
    page = console.open("approver")
    ask(console, "v1", session_id="two")
    expect(page.locator("#sessions")).to_contain_text(re.compile("Several.*one.*two", re.S))
    site.write("release", "mine\n")
    new = ask(console, "v1", session_id="one")
    expect(button(page, "Approve once")).to_be_disabled()
    page.get_by_role("link", name="a new approval").click()
    expect(page.locator(".diff")).to_contain_text("-mine")
    assert (page.locator("#queue a").count(), status(console, old)) == (1, "superseded")
    button(page, "Approve for the session").click()
    expect(page.locator("#verdict")).to_contain_text("can repeat the call until")
    assert write(console, "v1", session_id="one")["status"] == "ok"

    page.get_by_role("link", name="Approvals in force").click()
    page.get_by_role("link", name="write_file").click()
    assert console.faults(page) == []
    button(page, "Withdraw").click()
    expect(page.locator("#verdict")).to_contain_text("Withdrawn by an-approver")
    assert ask(console, "v1", session_id="one") != new
    reader = console.open("auditor", "/console/overview")
    expect(reader.locator("main")).to_contain_text("3 asked for: 1 approved, 0 denied")
    for call in site.listing("audit", "list"):
        assert reader.goto(f"/console/audit/call?id={call['id']}").status == 200
    assert reader.goto("/console/sessions/one?id=one&principal=an-agent").status == 200


def test_an_approval_expires_in_view(site, console):
    site.configure(profile="none", approvals={"expires": "2s"})
    page = console.open("approver")
    approval = ask(console, "v1")
    page.goto(f"/console/approvals/one?id={approval}")
    expect(page.locator("#verdict")).to_contain_text("Expired unanswered")
    expect(page.locator("#queue a")).to_have_count(0)
    assert forged(page, "answer", id=approval, answer="once") == 409


def test_all_that_an_agent_wrote_is_text_and_nothing_hides(site, console):
    site.policy(
        "package twogate.test\n\n"
        'ask contains {"reason": input.context.why, "profile": "online"} if true\n'
    )
    site.configure(profile="workspace")
    beside = {"session_id": "<i>s</i>", "context": {"why": HOSTILE, HOSTILE: [HOSTILE]}}
    console.post("agent", "/v1/calls", {"name": HOSTILE, "arguments": {HOSTILE: 1}, **beside})
    token = "ghp_" + "a1B2c3D4e5F6" * 3
    content = f"{HOSTILE}{'x' * 100_000}{' ' * 900}mid{chr(10) * 700}tail {token}\n"
    page = console.open("approver", f"/console/approvals/one?id={ask(console, content, **beside)}")
    start = f"{SPELLED}{'x' * 100_000}900 spacesmid"
    assert f"{start}700 line breaks\ntail [masked:" in page.locator(".arguments").first.inner_text()
    assert f"+{start}\n+699 such blank lines\n+tail" in page.locator(".diff").inner_text()
    for part in (".reasons", ".steps", ".arguments >> nth=1"):
        expect(page.locator(part)).to_contain_text("<img src=x onerror=alert(1)>")
    expect(page.locator("article")).to_contain_text("Part of this call is masked")
    assert token not in page.content()
    assert not {"\u202e", "\x1b"} & set(page.content())
    assert page.locator("main img, main i").count() == 0
    expect(button(page, "Deny")).to_be_enabled()
    assert console.faults(page) == []

    call = {"name": "run_shell_command", "arguments": {"command": f"rm -r '/{HOSTILE}'"}, **beside}
    console.post("agent", "/v1/calls?wait=0", call)
    page.locator("#queue a", has_text=SPELLED).click()
    expect(page.locator(".actions")).to_contain_text(f"Remove /{SPELLED} and all below it outside")
    for told in ("Widened Approving grants it in place of workspace", "overwrite is not shown"):
        expect(page.locator("article")).to_contain_text(told)


def test_a_flood_buries_no_other_call(console):
    for number in range(LISTED + 5):
        ask(console, str(number))
    other = ask(console, "other", session_id="other")
    page = console.open("approver")
    assert page.title().startswith(f"({LISTED + 6})")
    assert page.locator("#queue a").count() == LISTED
    assert page.locator("#queue a").last.get_attribute("href").endswith(other)
    expect(page.locator("#queue")).to_contain_text("And 6 more")


def test_many_sessions_of_one_principal_bury_no_other_principal():
    flood = [Pending(n, f"apr_{n}", f"session-{n}\nbot", "") for n in range(1000)]
    other = Pending(1000, "apr_other", "session\nother", "")
    assert listed([*flood, other]) == [*flood[: LISTED - 1], other]


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("a\n\n\n        b", "a\n\n\n        b"),
        ("a" + "\t" * 20 + "b", "a20 tabsb"),
        ("a" + " \n" * 5 + "b", "a5 spaces, 5 line breaks\nb"),
    ],
)
def test_only_long_blank_runs_are_counted(text, read):
    assert re.sub("<.*?>", "", in_full(text)) == read


def test_a_diff_keeps_its_repeated_lines():
    assert [tone for tone, _ in diff_lines("-x\n" * 6 + "+\n" * 6)] == ["removed"] * 6 + ["added"]
