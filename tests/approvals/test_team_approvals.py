import base64
import grp
import http.server
import json
import os
import subprocess
import threading

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from support.harness import eventually
from twogate.actions.preview import edit_diff
from twogate.model import Action

COUNT = "echo x >> count"


def asking(**reason):
    return (
        f"package twogate.test\n\nask contains {json.dumps({'reason': 'why', **reason})} if true\n"
    )


@pytest.fixture
def site(site):
    site.policy(asking())
    # A call that waited this long would time the test out.
    site.configure(approvals={"wait": "1h"})
    return site


def runs(site):
    return (site.ws / "count").read_text().count("x") if (site.ws / "count").exists() else 0


def approve(site, result, *flags):
    return site.twogate("approvals", "approve", result["permission"]["approval_id"], *flags)


def read_until(stream, text):
    seen = ""
    while not seen.endswith(text):
        char = stream.read(1)
        assert char, seen
        seen += char
    return seen


def test_a_call_waits_only_while_someone_watches(site):
    site.write("a.txt", "one\ntwo\n")
    watcher = site.start("approvals", "watch", stderr=subprocess.PIPE)
    assert "watching" in watcher.stderr.readline()
    site.send("edit_file", {"path": "a.txt", "old_text": "two", "new_text": "\x1b[2Jtoo"})
    shown = read_until(watcher.stdout, "[s]? ")
    assert "-two\n" in shown
    assert "+\\x1b[2Jtoo\n" in shown
    assert "\x1b" not in shown
    print("y", file=watcher.stdin, flush=True)
    assert site.receive()["status"] == "ok"

    site.send("run_shell_command", {"command": COUNT})
    read_until(watcher.stdout, "[s]? ")
    print("n\nUse the Makefile", file=watcher.stdin, flush=True)
    assert "Use the Makefile" in site.receive()["message"]

    site.send("run_shell_command", {"command": COUNT})
    read_until(watcher.stdout, "[s]? ")
    watcher.terminate()
    assert site.receive()["status"] == "approval_pending"
    assert site.sh("echo other")["status"] == "approval_pending"
    assert runs(site) == 0


def test_keys_that_were_meant_for_one_call_do_not_answer_the_next(site):
    first, second = (site.sh(f"echo {n}")["permission"]["approval_id"] for n in (1, 2))
    keys, terminal = os.openpty()
    watcher = site.start("approvals", "watch", stdin=terminal)
    read_until(watcher.stdout, "[s]? ")
    os.write(keys, b"y")
    site.twogate("approvals", "deny", first)
    read_until(watcher.stdout, f"{second}: Approve")
    read_until(watcher.stdout, "[s]? ")
    os.write(keys, b"\n")
    assert read_until(watcher.stdout, "[s]? ").startswith(f"{second}: Approve")
    assert [each["id"] for each in site.listing("approvals", "list")] == [second]
    for descriptor in (keys, terminal):
        os.close(descriptor)


def test_an_approval_for_the_session_covers_that_call_and_that_session(site):
    assert approve(site, site.sh(COUNT, session_id="a"), "--session").returncode == 0
    assert [site.sh(COUNT, session_id="a")["status"] for _ in range(2)] == ["ok", "ok"]
    assert site.sh(COUNT, session_id="b")["status"] == "approval_pending"
    assert site.sh(f"{COUNT} ", session_id="a")["status"] == "approval_pending"
    site.stop()
    assert site.sh(COUNT, session_id="a")["status"] == "ok"
    site.policy("package twogate.test\n\ndeny := true\n")
    assert site.sh(COUNT, session_id="a")["status"] == "permission_denied"
    assert runs(site) == 3
    assert site.twogate("audit", "verify").returncode == 0


@pytest.mark.parametrize(
    ("needs", "bar"),
    [({"approvers": "finance"}, "a member of finance"), ({"self_approval": False}, "other than")],
)
def test_a_rule_says_who_may_approve(site, needs, bar):
    approve(site, site.sh(COUNT))
    site.policy(asking(**needs))
    pending = site.sh(COUNT)
    done = approve(site, pending)
    assert (done.returncode, bar in done.stderr) == (2, True)
    assert site.sh(COUNT)["permission"] == pending["permission"]
    assert runs(site) == 0


def test_a_member_of_the_group_approves(site):
    site.policy(asking(approvers=grp.getgrgid(os.getgid()).gr_name))
    approve(site, site.sh(COUNT))
    assert (site.sh(COUNT)["status"], runs(site)) == ("ok", 1)


def test_a_webhook_announces_and_the_call_waits(site):
    posts = []

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response(500 if len(posts) == 1 else 200)
            self.end_headers()

    secret = "whsec_" + base64.b64encode(b"k" * 32).decode()
    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        webhook = {"url": f"http://127.0.0.1:{server.server_port}/hook", "secret": secret}
        serve = {"url": "https://gate.example.com"}
        site.configure(approvals={"wait": "1h", "webhook": webhook}, serve=serve)
        site.send("run_shell_command", {"command": f"{COUNT} # <!channel>"})
        eventually(lambda: len(posts) == 2)
        server.shutdown()
    body, headers = posts[1]
    message = Webhook(secret).verify(body, headers)
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(body + b" ", headers)
    assert "&lt;!channel&gt;" in message["text"]
    link = f"https://gate.example.com/console/approvals/one?id={message['approval']['id']}"
    assert message["url"] == link
    assert message["blocks"][-1]["text"]["text"] == f"<{link}|Review it>"
    site.twogate("approvals", "approve", message["approval"]["id"])
    assert (site.receive()["status"], runs(site)) == ("ok", 1)


def test_a_diff_shows_nothing_that_the_agent_could_not_read(tmp_path):
    (file := tmp_path / "a").write_text("private\nold\n")

    def diff(arguments, **facts):
        facts = {"path": str(file), "in_workspace": True, "secret": False} | facts
        return edit_diff(arguments, [Action("write", facts)]) or ""

    edit = {"edits": [{"oldText": "old", "newText": "new"}]}
    assert " private\n-old\n+new\n" in diff(edit)
    assert "-private\n-old\n+x\n\\ No newline" in diff({"content": "x"})
    for hidden in ({"secret": True}, {"in_workspace": False}):
        assert diff({"content": "x"}, **hidden) == ""
        assert diff(edit, **hidden).endswith("@@ -1 +1 @@\n-old\n+new\n")
