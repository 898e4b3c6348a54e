"""Finding the MCP servers in an agent's settings."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from twogate.agents.registration import MCP_SERVER_NAME
from twogate.agents.settings_files import dig
from twogate.agents.setup import AgentSetup, ServerDefinition, ServerTable
from twogate.model import JsonObject
from twogate.setup.receipts import Receipt


def find_servers(agent: AgentSetup) -> list[list[ServerDefinition]]:
    """The definitions of each server that is switched on. The one that counts comes last."""
    by_name: dict[str, list[ServerDefinition]] = {}
    for table in agent.servers.tables():
        for name, entry in agent.plan.settings(table.path).table(*table.keys).items():
            if isinstance(entry, dict):
                if agent.servers.merges_definitions and name in by_name:
                    entry = _merged(by_name[name][-1].entry, entry)
                by_name.setdefault(name, []).append(ServerDefinition(name, entry, table))
    return [found for found in by_name.values() if _is_on(agent, found[-1])]


def _merged(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: _merged(below.get(key), value) for key, value in above.items()}


def _is_on(agent: AgentSetup, server: ServerDefinition) -> bool:
    entry = server.entry
    args = entry["args"] if isinstance(entry.get("args"), list) else []
    words = [Path(str(word)).name for word in (entry.get("command"), *args)]
    if server.name == MCP_SERVER_NAME or ("twogate" in words and "mcp" in words):
        return False
    is_disabled = entry.get("enabled") is False or entry.get("disabled")
    return not (agent.servers.is_switched_off(server.name) or is_disabled)


def before_move(agent: AgentSetup, name: str) -> ServerDefinition:
    """The definition that a moved server had: from the receipt, or from a file that keeps it."""
    entry: JsonObject = {}
    receipt = Receipt(agent.plan.config, agent.name)
    for table in agent.servers.tables():
        keys = [*table.keys, name]
        steps = receipt.files.get(str(table.path), {}).get("steps", ())
        earlier = (step.get("old") for step in steps if step.get("keys") == keys)
        entry = _merged(entry, next(earlier, None) or agent.plan.settings(table.path).table(*keys))
    return ServerDefinition(name, entry, table)


def file_with_hook_on(agent: AgentSetup, name: str) -> Path | None:
    """The file of a hook that matches the server's name, which a moved tool would not have."""
    plan, pattern = agent.plan, re.compile(rf"mcp_.*{re.sub(r'[^A-Za-z0-9]', '.', name)}")
    hook_files = map(plan.settings, (agent.home_hooks_file, agent.hooks_file))
    for file in (*agent.settings_in_force(plan.root), *hook_files):
        groups = (group for event in file.table("hooks") for group in file.items("hooks", event))
        if any(pattern.search(str(dig(group, "matcher"))) for group in groups):
            return file.path
    return None


def tables_with_gateway(agent: AgentSetup) -> Iterator[ServerTable]:
    """This project's private tables that have Twogate's server, as `init` writes it."""
    for table in agent.servers.tables():
        args = agent.plan.settings(table.path).items(*table.keys, MCP_SERVER_NAME, "args")
        is_ours = args[-5:-1] == ["-m", "twogate", "mcp", "--config"]
        if is_ours and not table.everywhere and not agent.plan.is_shared(table.path):
            yield table
