import json

from support.harness import eventually, needs

HOSTILE = "<img src=x>\u202e\x1b/../&id=1"
SHOWN = "<img src=x>U+202EU+001B/../&id=1"


def text(page, selector):
    return " ".join(" ".join(page.locator(selector).all_inner_texts()).split())


def look_up(page, session_id):
    page.goto("/console/sessions")
    page.get_by_label("Session id").fill(session_id)
    with page.expect_navigation():
        page.get_by_role("button", name="Find").click()


def record(site, calls):
    done = site.twogate("call", stdin="".join(f"{json.dumps(call)}\n" for call in calls))
    assert done.returncode == 0, done.stderr


@needs("bwrap")
def test_a_session_gives_its_account(console, site):
    site.policy(
        "package twogate.test\n\nallow := true\n"
        'ask contains "it is a release" if input.args.path == "release"\n'
        'deny contains input.args.content if input.args.path == "frozen"\n'
    )
    site.configure(session={"labels": {"tainted": {"tools": ["read_file"]}}})
    page = console.open("auditor", "/console/sessions")
    assert "No sessions yet" in text(page, "main")

    def call(tool, turn, **arguments):
        return site.call(tool, {"session_id": HOSTILE, "turn": turn}, **arguments)

    call("write_file", 1, path=HOSTILE[:13], content="x" * 100_000)
    call("read_file", 1, path=HOSTILE[:13])
    call("write_file", 2, path="frozen", content=HOSTILE + "x" * 100_000)
    call(HOSTILE, 2)
    call("read_file", 2, path=str(site.out / "data.txt"))
    asked = call("write_file", 3, path="release", content="")
    site.send("run_shell_command", {"command": "touch began; sleep 60"}, session_id=HOSTILE)
    eventually((site.ws / "began").exists)

    page.reload()
    assert (
        "7 ✕ 1 permission denied ■ 1 sandbox denied \u203a 1 running ? 1 approval pending"
        in text(page, "tbody")
    )
    assert console.faults(page) == []
    page.get_by_role("link", name=SHOWN).click()
    assert "Running run_shell_command touch began" in text(page, "#open")
    site.process.kill()
    site.process.wait()
    page.reload()
    assert text(page, "h1") == f"Session {SHOWN}"
    assert "Labels tainted" in text(page, "#about")
    assert "Unresolved run_shell_command touch began" in text(page, "#open")
    link = page.get_by_role("link", name="See the request").get_attribute("href")
    assert link == f"/console/approvals/one?id={asked['permission']['approval_id']}"
    gates = [f"By the {gate} gate: 1" for gate in ("schema", "permission", "isolation")]
    assert page.locator("#denials h3").all_inner_texts() == gates
    assert text(page, "#denials").count(SHOWN) >= 2
    assert "<img src=x>U+202EU+001B added by write_file" in text(page, "#files")
    turns = [turn.split(" ·")[0] for turn in page.locator("#timeline h3").all_inner_texts()]
    assert turns == ["Turn 1", "Turn 2", "Turn 3", "No turn given"]
    links = page.locator(".timeline a").evaluate_all("all => all.map(a => a.search)")
    assert links == [f"?id={each['id']}" for each in site.listing("audit", "list")]
    assert not page.locator("main img").count()
    assert console.faults(page) == []

    assert site.twogate("audit", "erase", "--session", HOSTILE, "--yes").returncode == 0
    page.reload()
    assert "<img" not in text(page, "main")
    assert text(page, "#timeline").count("erased") == 7
    assert "Waiting for approval" not in text(page, "#open")
    assert "Changes that are erased, or too many to list: 1" in text(page, "#files")


def test_sessions_and_long_timelines_come_in_pages(console, site):
    site.configure(profile="none", session={"max_repeats": 1000, "snapshots": False})

    def read(session_id, path):
        return {"name": "read_file", "arguments": {"path": path}, "session_id": session_id}

    long = [read("long", "frozen"), *(read("long", f"file-{n}.") for n in range(2, 131))]
    record(site, [*long, *(read(f"s{n}", "frozen") for n in range(55))])
    console.post("agent", "/v1/calls", read("s0", "frozen"))
    page = console.open("auditor", "/console/sessions")
    newest = page.locator("tbody a").all_inner_texts()
    page.get_by_role("link", name="Older").click()
    page.get_by_role("link", name="Newest").wait_for()
    listed = newest + page.locator("tbody a").all_inner_texts()
    assert len(newest) == 50
    assert listed == ["s0", *(f"s{n}" for n in range(54, -1, -1)), "long"]

    look_up(page, " long ")
    assert text(page, "#timeline h2") == "Timeline calls 31 to 130 of 130"
    assert page.locator(".timeline code").all_inner_texts() == [
        f"file-{n}." for n in range(31, 131)
    ]
    assert "By the permission gate: 1 read_file frozen" in text(page, "#denials")
    assert "Nothing is unresolved" in text(page, "#open")
    assert "no isolation" in text(page, "li")
    with page.expect_navigation():
        page.get_by_role("link", name="Earlier").first.click()
    assert text(page, "#timeline h2") == "Timeline calls 1 to 100 of 130"
    record(site, [read("long", "last")])
    with page.expect_navigation():
        page.get_by_role("link", name="Later").first.click()
    assert text(page, "#timeline h2") == "Timeline calls 101 to 131 of 131"

    look_up(page, "s0")
    assert "Several principals" in text(page, "h2")
    with page.expect_navigation():
        page.get_by_role("link", name="an-agent").click()
    assert "Principal an-agent" in text(page, "#about")
    look_up(page, "<b>nothing")
    assert "No session has the id <b>nothing" in text(page, "main")
    assert page.get_by_label("Session id").input_value() == "<b>nothing"
    assert page.goto("/console/sessions/one?id=long&start=0").status == 400
    approver = console.open("approver", "/console/policy")
    for path in ("/console/sessions", "/console/sessions/one?id=long"):
        assert approver.goto(path).status == 403


def test_the_list_counts_only_approvals_that_still_wait(console, site):
    asked = [site.call("write_file", path="release", content=content) for content in "abcc"]
    page = console.open("auditor", "/console/sessions")
    assert "3 approval pending" in text(page, "tbody")
    for result, answer in zip(asked, ("approve", "deny"), strict=False):
        site.twogate("approvals", answer, result["permission"]["approval_id"])
    page.reload()
    assert "1 approval pending" in text(page, "tbody")
