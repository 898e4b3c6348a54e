"""A command loads only what it needs, since imports are most of a short command's time."""

import json
import subprocess
import sys

import pytest

from twogate.cli.app import COMMANDS

LISTING = """
import sys
from twogate.__main__ import main
try: main()
finally: print("\\nloaded:", *sys.modules, file=sys.stderr)
"""
SELDOM = {"structlog", "psycopg", "aiohttp", "httpx2", "fastapi", "mcp", "jinja2"}
FOR_TYPER = {"pydantic", "rich"}
GATEWAY = {"twogate.pipeline", "twogate.actions", "twogate.workbench", "jsonschema"}


@pytest.mark.parametrize(
    ("line", "unneeded"),
    [
        ("--help", {*GATEWAY, *FOR_TYPER, "asyncio", "twogate.config", "twogate.model"}),
        ("policy --help", {*GATEWAY, *FOR_TYPER}),
        ("approvals list", {*GATEWAY, *FOR_TYPER}),
        ("audit verify --help", GATEWAY),
        ("policy explain ls", {*FOR_TYPER, "twogate.workbench.lint", "twogate.workbench.replay"}),
        ("open", {"rich", "twogate.pipeline"}),
        ("check", FOR_TYPER),
    ],
)
def test_a_command_loads_only_what_it_needs(site, line, unneeded):
    site.configure(profile="workspace")
    call = json.dumps({"name": "read_file", "arguments": {"path": "a"}})
    argv = [sys.executable, "-c", LISTING, *line.split()]
    done = subprocess.run(
        argv, cwd=site.ws, env=site.env, input=call, capture_output=True, text=True, timeout=60
    )
    loaded = set(done.stderr.partition("\nloaded:")[2].split())
    assert (done.returncode, "typer" in loaded) == (0, True), done.stderr
    assert loaded & (SELDOM | unneeded) == set()


def test_every_command_loads_without_the_extras():
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["psycopg", "opentelemetry.sdk", "opentelemetry.exporter"]))
from twogate.cli.app import load_command
for name in {list(COMMANDS)}: load_command(name)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_the_hooks_gateway_loads_no_schema_gate():
    script = "import sys, twogate.entrances.hooks.daemon; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "twogate.pipeline.steps" in loaded
    assert loaded & {*SELDOM, "jsonschema", "pydantic", "typer"} == set()
