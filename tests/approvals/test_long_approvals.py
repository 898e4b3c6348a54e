"""A call with very many actions stays readable, and its odd one stays in view."""

import json

RULE = """package twogate.own

ask contains sprintf("%s is new", [input.action.path]) if input.action.kind == "write"
"""


def test_like_actions_and_reasons_are_counted(site):
    site.policy(RULE)
    site.configure(approvals={"wait": "0s"})
    result = site.sh("touch f{1..600} ../out/odd g{1..600}")
    assert result["status"] == "approval_pending"
    assert len(result["message"]) < 2000
    shown = site.twogate("approvals", "list").stdout
    assert f'"path": "{site.out}/odd"' in shown
    assert "and 1,195 more like these" in shown
    assert "and 1,196 more like these" in shown
    assert len(shown.splitlines()) < 30
    assert len(json.loads(site.twogate("approvals", "list", "--json").stdout)["actions"]) == 1202
