import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness import ROOT


@pytest.mark.slow
def test_ten_refunds_of_99_at_once_cannot_pass_a_limit_of_100(site, service):
    site.policy((ROOT / "examples/cookbook/policies/totals/totals.rego").read_text())
    shutil.copy(ROOT / "examples/orders/orders.py", site.ws)
    # Large enough that the server itself would pay all ten.
    store = site.write("orders.json", json.dumps({"A-1042": {"total": 5000, "refunds": []}}))
    orders = {"command": "python", "args": ["orders.py"], "profile": "none"}
    session = {"remember": ["refund_order"], "max_repeats": "off"}
    site.configure(mcpServers={"orders": orders}, session=session)

    def refund(session_id):
        call = {"name": "refund_order", "arguments": {"order_id": "A-1042", "amount": 99}}
        return service.post("agent", "/v1/calls", call | {"session_id": session_id})["status"]

    assert refund("another") == "ok"
    with ThreadPoolExecutor(10) as pool:
        statuses = sorted(pool.map(refund, ["ticket"] * 10))
    assert statuses == ["ok"] + ["permission_denied"] * 9
    assert json.loads(store.read_text())["A-1042"]["refunds"] == [99, 99]
