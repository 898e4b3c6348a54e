"""Commands that write to the log mask the gateway's secrets, in a shell that lacks them too."""

import json
from urllib.parse import quote

from support.fake_secrets import PLAIN, stored
from support.harness import ROOT

PASSWORD = "Sunflower/pie é"


def test_reasons_are_masked_without_the_gateways_variables(site):
    site.policy('package twogate.t\n\nask contains "always"\n')
    site.configure(profile="none")
    site.env["DB_PASSWORD"] = PASSWORD
    asked = [site.call("read_file", {"session_id": name}, path=name) for name in "ab"]
    del site.env["DB_PASSWORD"]
    reason = f"use {PASSWORD}, or {quote(PASSWORD)}, but not Sunflowers"
    masked = "use [masked:DB_PASSWORD], or [masked:DB_PASSWORD], but not Sunflowers"
    for verb, result in zip(("approve", "deny"), asked, strict=True):
        approval = result["permission"]["approval_id"]
        done = site.twogate("approvals", verb, approval, "--reason", reason)
        assert (done.returncode, masked in done.stdout) == (0, True), done.stderr
    done = site.twogate("audit", "erase", "--session", "a", "--yes", "--reason", reason)
    assert done.returncode == 0, done.stderr
    assert masked in site.call("read_file", {"session_id": "b"}, path="b")["message"]
    assert b"Sunflower/" not in stored(site)
    assert site.twogate("audit", "verify").returncode == 0


def test_a_secret_that_no_gateway_has_run_with(site):
    site.configure(profile="none")
    site.call("read_file", {"session_id": "a"}, path="a")
    site.configure(mcpServers={"s": {"command": "x", "env": {"ORDERS_TOKEN": PLAIN}}})
    site.twogate("audit", "erase", "--session", "a", "--yes", "--reason", f"it showed {PLAIN}")
    assert json.dumps("it showed [masked:ORDERS_TOKEN]").encode() in stored(site)
    assert PLAIN.encode() not in stored(site)


def test_nothing_opens_the_log_without_its_mask():
    sources = (ROOT / "gateway").rglob("*.py")
    opening = [path.name for path in sources if "Log.open(" in path.read_text(encoding="utf-8")]
    assert opening == ["known_secrets.py"]
