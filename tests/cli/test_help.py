"""What `--help` shows."""

import re

from typer.testing import CliRunner

from support import surface
from twogate.cli.app import COMMANDS, app


def test_no_flag_seems_to_take_a_value():
    names = {
        re.match(r"twogate((?: [a-z][a-z-]*)*)", line)[1] for line in surface.pinned("commands")
    }
    for name in {"", "audit", *names}:
        shown = CliRunner().invoke(app, [*name.split(), "--help"])
        assert (shown.exit_code, "<bool>" in shown.output) == (0, False), name


def test_no_summary_is_cut_short():
    def shown(*words):
        return " ".join(CliRunner().invoke(app, [*words, "--help"]).output.split())

    listed = shown()
    assert [name for name, (_, text) in COMMANDS.items() if f"{name} {text}" not in listed] == []
    assert "Starts the MCP servers to ask them." in shown("policy")
