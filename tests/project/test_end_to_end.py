"""The official MCP client, two real servers and a shell, through both gates and into the log."""

import json
import shutil
import subprocess
import sys

import pytest

from mcp import Client, StdioServerParameters
from support.harness import ROOT, TWOGATE, eventually, needs

pytestmark = needs("bwrap")

FILES_POLICY = 'package twogate.files\n\nallow if input.tool.server == "files"\n'


@needs("mcp-server-filesystem", "node")
@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.slow
async def test_each_kind_of_call_meets_its_gate(site, mode):
    example = ROOT / "examples" / "orders"
    site.policy((example / "policies" / "orders.rego").read_text())
    site.write("policies/files.rego", FILES_POLICY)
    site.write("notes.txt", "hello\n")
    site.write(".env", "KEY=hidden\n")
    site.configure(
        builtin_tools=["run_shell_command"],
        mcpServers={
            "orders": {"command": sys.executable, "args": [example / "orders.py"]},
            "files": {"command": shutil.which("mcp-server-filesystem"), "args": [site.ws]},
        },
    )
    server = StdioServerParameters(
        command=TWOGATE[0], args=[*TWOGATE[1:], "mcp"], env=site.env, cwd=site.ws
    )
    statuses = []

    async def call(tool, **arguments):
        answer = await client.call_tool(tool, arguments)
        result = answer.meta["twogate/result"]
        statuses.append(result["status"])
        assert bool(answer.is_error) is (result["status"] != "ok")
        return answer, result

    def approve():
        (pending,) = eventually(lambda: site.listing("approvals", "list"))
        assert not (site.ws / "orders.json").exists()
        assert site.twogate("approvals", "approve", pending["id"]).returncode == 0

    async with Client(server, mode=mode) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert {"lookup_order", "read_text_file", "run_shell_command"} <= names

        answer, _ = await call("lookup_order", order_id="A-1042")
        assert answer.structured_content["item"] == "Desk lamp"
        _, result = await call("lookup_order", order_id="A-1042\n")
        assert "order_id" in result["message"]
        await call("update_order", order_id="A-1042", status="shipped")
        approve()
        _, result = await call("update_order", order_id="A-1042", status="shipped")
        assert result["permission"]["by"] == "reviewer"
        await call("refund_order", order_id="A-1042", amount=5)
        answer, _ = await call("run_shell_command", command='echo x > "$OUT/new.txt"')
        assert str(site.out / "new.txt") in answer.content[0].text
        await call("run_shell_command", command="echo 'Permission denied' >&2; exit 1")
        answer, _ = await call("read_text_file", path=str(site.ws / "notes.txt"))
        assert [block.text for block in answer.content] == ["hello\n"]
        answer, _ = await call("read_text_file", path=str(site.ws / ".env"))
        assert "hidden" not in answer.model_dump_json()

    assert statuses == [
        *("ok", "invalid_input", "approval_pending", "ok", "permission_denied"),
        *("sandbox_denied", "tool_error", "ok", "sandbox_denied"),
    ]
    order = json.loads((site.ws / "orders.json").read_text())["A-1042"]
    assert (order["updates"], order["refunds"]) == ([{"status": "shipped"}], [])
    assert not (site.out / "new.txt").exists()
    assert [row["status"] for row in site.listing("audit", "list")] == statuses
    assert site.twogate("audit", "verify").returncode == 0


def test_the_demo_runs_from_a_wheel_outside_the_checkout(site):
    dist, target = site.folder / "dist", site.folder / "site-packages"
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", dist]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    shutil.unpack_archive(next(dist.glob("*.whl")), target, "zip")
    site.env["PYTHONPATH"] = str(target)
    where = "import twogate, twogate_audit as a, twogate_policies as p; print(twogate, a, p)"
    assert site.outside(f"python -c '{where}'").count(str(target)) == 3

    done = site.twogate("demo")

    assert done.returncode == 0, done.stdout + done.stderr
    results = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("  result")]
    assert set(results) == {
        *("ok", "tool_error", "invalid_input", "permission_denied", "approval_pending"),
        *("sandbox_denied", "unresolved", "gateway_error"),
    }
    assert not site.state.exists()
