"""Twogate with every gate on, and the proof from its log that they were."""

import json
import sys
from pathlib import Path

from .clients import BenchmarkError, HttpClient, Json
from .rig import Rig, free_port

TWOGATE = Path(sys.executable).with_name("twogate")
POLICY = """package twogate.benchmark

allow contains {"id": "echo", "reason": "It only echoes."} if input.tool.name == "echo"
"""


def configure(rig: Rig, upstream: str | None = None) -> None:
    server: Json = {"url": upstream} if upstream else {"command": rig.echo[0], "args": rig.echo[1:]}
    config = {
        "workspace": str(rig.workspace),
        "policy": {"paths": ["policies"]},
        "mcpServers": {"echo": server | {"shared": True}},
    }
    (rig.folder / "policies").mkdir()
    (rig.folder / "policies" / "benchmark.rego").write_text(POLICY)
    (rig.folder / "twogate.yaml").write_text(json.dumps(config))
    rig.env["TWOGATE_CONFIG"] = str(rig.folder / "twogate.yaml")
    rig.env["TWOGATE_STATE_DIR"] = str(rig.folder / "state")


async def on_stdio(rig: Rig, program: Path = TWOGATE) -> None:
    configure(rig)
    await rig.start_on_stdio([program, "mcp"])


async def over_http(rig: Rig, upstream: str | None = None, program: Path = TWOGATE) -> None:
    configure(rig, upstream)
    token = await rig.output_of(program, "token", "create", "benchmark", "--role", "agent")
    port = free_port()
    await rig.start_on_port([program, "serve", "--host", "127.0.0.1", "--port", str(port)], port)
    await rig.connect(lambda: HttpClient(port, "/mcp", token))


async def prove(rig: Rig, sandboxed: bool) -> str:
    """Fails unless the log verifies, and holds one decision and one outcome for every reply."""
    await rig.output_of(TWOGATE, "audit", "verify")
    exported = rig.folder / "records.jsonl"
    await rig.output_of(TWOGATE, "audit", "export", "--format", "jsonl", "--output", exported)
    expected: dict[str, Json] = {
        "decision": {"decision": "allow", "by": "policy", "rules": ["echo"], "enforced": sandboxed},
        "outcome": {"status": "ok", "enforced": sandboxed},
    }
    recorded: dict[str, list[str]] = {kind: [] for kind in expected}
    with exported.open() as lines:
        for record in map(json.loads, lines):
            if fields := expected.get(record["type"]):
                if {name: record.get(name) for name in fields} != fields:
                    raise BenchmarkError(f"{rig.name} should have recorded {fields}: {record}")
                recorded[record["type"]].append(record["call_id"])
    for kind, call_ids in recorded.items():
        if len(call_ids) != rig.answered or sorted(call_ids) != sorted(rig.call_ids):
            raise BenchmarkError(
                f"the {len(call_ids)} {kind}s of {rig.name} are not its {rig.answered} calls"
            )
    isolation = "enforced" if sandboxed else "not enforced"
    return f"{rig.name}: it verifies, and holds all {rig.answered:,} calls, allowed and {isolation}"
