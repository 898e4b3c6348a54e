"""The policy file that says which tools of a moved server run unasked."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from twogate.config.documents import Document
from twogate.config.edit_plan import EditPlan

NOT_ALLOWED = "the agent did not allow it"
_ADVICE = "Those in `_tools` run unasked, unless commented out."
# A list under this heading has every tool that its server did not call destructive.
_UNREVIEWED = "Comment a line out to be asked about that tool."
_RULES = """\
# The tools of the MCP server {server}. {advice}
package twogate.{package}

_tools := [
{tools}]

allow contains {{"id": "{package}", "reason": "The policy lists this tool."}} if {{
	input.action.kind == "call"
	input.tool.server == {server}
	input.tool.name in _tools
}}
"""
_ASKING = """
ask contains {{"id": "{package}", "reason": "The agent's own rule asks about this tool."}} if {{
	input.action.kind == "call"
	input.tool.server == {server}
	input.tool.name in {tools}
}}
"""
_FILES = """
allow contains {{"id": "{package}", "reason": "This server was given this path."}} if {{
	input.action.kind in {{"read", "write"}}
	input.action.secret == false
	input.tool.server == {server}
	some given in {paths}
	startswith(concat("", [input.action.path, "/"]), given)
}}
"""
_STRING = r'"(?:[^"\\\n]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_HEADING = re.compile(rf"# The tools of the MCP server ({_STRING})\. ")
_ENTRY = re.compile(rf"^[ \t]+({_STRING}),$", re.M)


@dataclass(frozen=True)
class Listing:
    server: str
    document: Document

    @property
    def allowed(self) -> list[str]:
        """The tools that are not commented out."""
        return [json.loads(name, strict=False) for name in _ENTRY.findall(self.document.text)]

    @property
    def is_unreviewed(self) -> bool:
        """Whether the list was made without regard to the agent's own rules."""
        return _UNREVIEWED in self.document.text and bool(self.allowed)

    def keep_only(self, tools: Sequence[str]) -> None:
        """Comment out all other tools, and mark the list as reviewed."""

        def line(entry: re.Match[str]) -> str:
            name = json.loads(entry[1], strict=False)
            return entry[0] if name in tools else _line(name, NOT_ALLOWED)

        self.document.text = _ENTRY.sub(line, self.document.text).replace(_UNREVIEWED, _ADVICE)


def listings(plan: EditPlan, folders: Sequence[Path]) -> Iterator[Listing]:
    """The lists of tools in these folders of policies."""
    for path in sorted(path for folder in folders for path in folder.glob("mcp_*.rego")):
        if heading := _HEADING.match((document := plan.document(path)).text):
            yield Listing(json.loads(heading[1], strict=False), document)


def write_listing(
    plan: EditPlan,
    folder: Path,
    server: str,
    tools: Mapping[str, str | None],
    always_asked: Sequence[str],
    paths: Sequence[str],
) -> Path:
    """Plan a server's policy file, and return its path.

    `tools` maps each to why it is still asked about, or to None. The server may use `paths`.
    """
    package = "mcp_" + re.sub(r"\W", "_", server, flags=re.ASCII).lower()
    while (document := plan.document(folder / f"{package}.rego")).text:
        package += "_"
    names = {"server": json.dumps(server), "package": package}
    lines = "".join(f"{_line(name, why)}\n" for name, why in tools.items())
    document.text = _RULES.format(**names, advice=_ADVICE, tools=lines)
    if always_asked:
        document.text += _ASKING.format(**names, tools=json.dumps(always_asked))
    if paths:
        given = json.dumps([f"{path}/" for path in paths], ensure_ascii=False)
        document.text += _FILES.format(**names, paths=given)
    return document.path


def _line(name: str, why_asked: str | None) -> str:
    return f"\t# {json.dumps(name)}, # {why_asked}" if why_asked else f"\t{json.dumps(name)},"
