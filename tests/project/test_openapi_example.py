"""The cookbook's REST API, behind the real bridge."""

import json
import re
import shutil

import pytest

from support.harness import ROOT, needs, output
from support.mock_api import TOKEN, MockApi

EXAMPLE = ROOT / "examples/openapi"
FASTMCP = (ROOT / ".tools/servers/python").resolve()


@pytest.fixture
def api(site):
    server = MockApi(roots=site.ws / "roots.pem")
    yield server
    server.shutdown()
    server.server_close()


@needs("bwrap")
@pytest.mark.skipif(not FASTMCP.exists(), reason="not installed: .tools/servers")
@pytest.mark.slow
def test_reads_run_and_writes_ask(site, api):
    (site.ws / "policies/test.rego").unlink()
    shutil.copytree(EXAMPLE, site.ws, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".venv"))
    config = site.config.read_text().replace("api.example.com", api.address)
    config = config.replace(".venv", str(FASTMCP))
    site.config.write_text(config.replace("env:\n", "env:\n      SSL_CERT_FILE: roots.pem\n"))
    site.env["SHOP_TOKEN"] = TOKEN

    read = site.call("get_order", id="A-1042")
    assert (read["status"], read["isolation"]["enforced"]) == ("ok", True), read
    assert json.loads(output(read)) == {"login": "pat"}
    assert [(each.method, each.path, each.has_token) for each in api.seen] == [
        ("GET", "/orders/A-1042", True)
    ]
    # The API's own name for the refund starts with `get`.
    refund = site.call("post_get_refund", order="A-1042", amount=5)
    deletion = site.call("delete_order_for_good", id="A-1042")
    assert [refund["status"], deletion["status"]] == ["approval_pending"] * 2
    assert site.call("post_get_refund", order="A-1042", amount="5")["status"] == "invalid_input"
    assert api.writes == []

    assert site.twogate("approvals", "approve", refund["permission"]["approval_id"]).returncode == 0
    assert site.call("post_get_refund", order="A-1042", amount=5)["status"] == "ok"
    assert api.writes == ["POST /refunds"]
    assert json.loads(api.seen[-1].body) == {"order": "A-1042", "amount": 5}


def test_the_page_shows_the_files_as_they_are():
    page = (ROOT / "docs/cookbook.md").read_text()
    shown = dict(re.findall(r"\]\(\.\./examples/openapi/(\S+)\):\n\n```\w+\n(.*?)```", page, re.S))
    names = ("bridge.py", "twogate.yaml", "policies/shop.rego")
    assert shown == {name: (EXAMPLE / name).read_text() for name in names}
