"""A config's text as a tree of nodes that know their lines. No scalar is given a type here."""

import bisect
import contextlib
import json
import re
from pathlib import Path
from typing import Any

import yaml

from twogate.errors import ConfigError
from twogate.formats import jsonc

_CONSTANTS = {"true": True, "false": False, "null": None, "": None}
_MAX_EXPANDED = 1_000_000
_PASTED_BLOCK_INDENT = re.compile(r'^[ \t]+(?="mcpServers"\s*:)', re.MULTILINE)
_BLANK_TO_LINE_END = re.compile(r"[ \t]*[#\n\0]")
_ALIAS = re.compile(r"\*[\w-]+[\s,\]}\0]", re.ASCII)
_ODD_SPACE = re.compile(r"[^\S \t\n]")
_QUOTE_IT = "a value that starts with {0} means something else in YAML; put it in quotes"
_HINTS = (
    (re.compile(r"^```"), "remove the Markdown fence around the config"),
    (re.compile(r"^ *\t"), "indent with spaces, not tabs"),
    (re.compile(r"""[\[,{:]\s*[^\s"']*\$\{"""), "inside [ ] or { }, put ${NAME} in quotes"),
    (re.compile(r'"[^"]*\\'), "write a backslash twice, or use single quotes"),
    (re.compile(r"\]:\d"), "put an IPv6 address in quotes"),
    (re.compile(r"^[{}]"), "paste a JSON block without its outermost braces"),
)


class _Loader(yaml.BaseLoader):
    """YAML, with what comes along when JSON is pasted: tabs, `//` comments, a last comma.

    It extends PyYAML's scanner, since only that knows whether a tab or `//` is inside a string.
    """

    def scan_to_next_token(self) -> None:
        while True:
            super().scan_to_next_token()
            if not (length := self._ignorable()):
                return
            self.forward(length)

    def _ignorable(self) -> int:
        text, at = str(self.buffer), self.pointer
        if text[at] == "\t":
            indents = not text[text.rfind("\n", 0, at) + 1 : at].strip()
            return int(bool(self.flow_level or not indents or _BLANK_TO_LINE_END.match(text, at)))
        if self.flow_level:
            return max(text.find("\n", at) - at, 0) if text.startswith("// ", at) else 0
        return int(at > 0 and text.startswith("},", at - 1))

    def fetch_tag(self) -> None:
        raise yaml.MarkedYAMLError(problem=_QUOTE_IT.format("!"), problem_mark=self.get_mark())

    def fetch_alias(self) -> None:
        if not _ALIAS.match(str(self.buffer), self.pointer):
            raise yaml.MarkedYAMLError(problem=_QUOTE_IT.format("*"), problem_mark=self.get_mark())
        super().fetch_alias()


def read_tree(text: str, file: Path) -> yaml.Node | None:
    """The file's one document, or None if it is empty. An agent's file may be JSON or TOML."""
    try:
        if file.suffix == ".toml":
            return _read_toml(text, file)
        return (_read_yaml if file.suffix in (".yaml", ".yml") else _read_json)(text, file)
    except RecursionError:
        raise ConfigError("nested too deeply", file) from None


def data_of(node: yaml.Node) -> Any:
    """A node as plain data. A number stays the text that was typed."""
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): data_of(each) for key, each in node.value}
    if isinstance(node, yaml.SequenceNode):
        return list(map(data_of, node.value))
    return node.value if getattr(node, "style", None) else _CONSTANTS.get(node.value, node.value)


def node_of(data: object, line: int) -> yaml.Node:
    """Plain data as a node, all of it on that line. Line 0 is none."""
    mark = mark_of(line)
    if isinstance(data, dict):
        pairs = [(node_of(key, line), node_of(each, line)) for key, each in data.items()]
        return yaml.MappingNode("", pairs, mark)
    if isinstance(data, list):
        return yaml.SequenceNode("", [node_of(each, line) for each in data], mark)
    if data is None or isinstance(data, bool):
        return yaml.ScalarNode("", json.dumps(data), mark)
    return yaml.ScalarNode("", str(data), mark, style='"')


def mark_of(line: int) -> yaml.Mark:
    return yaml.Mark("", 0, line - 1, 0, None, 0)


def _read_toml(text: str, file: Path) -> yaml.Node | None:
    import tomllib

    try:
        data = tomllib.loads(text)
    except ValueError as error:
        raise ConfigError(f"not valid TOML: {error}", file) from None
    return node_of(data, 0) if data else None


def _read_json(text: str, file: Path) -> yaml.Node | None:
    """Read JSON with any kind of comment, or else YAML."""
    try:
        root = jsonc.parse(text)
    except ValueError as fault:
        if not (isinstance(fault, json.JSONDecodeError) and file.suffix.startswith(".json")):
            return _read_yaml(text, file)
        if not text.lstrip().startswith("/"):  # YAML would take a comment there for a key
            with contextlib.suppress(ConfigError):
                return _read_yaml(text, file)
        raise ConfigError(f"not valid JSON: {fault.msg}", file, fault.lineno) from None
    ends = [found.start() for found in re.finditer("\n", text)]

    def line(at: int) -> int:
        return bisect.bisect(ends, at) + 1

    def converted(node: jsonc.Node) -> yaml.Node:
        mark, members = mark_of(line(node.start)), node.members
        if isinstance(node.value, dict):
            pairs = [
                (node_of(each.key, line(each.start)), converted(each.node)) for each in members
            ]
            return yaml.MappingNode("", pairs, mark)
        if isinstance(node.value, list):
            return yaml.SequenceNode("", [converted(each.node) for each in members], mark)
        if isinstance(node.value, str):
            return node_of(node.value, mark.line + 1)
        return yaml.ScalarNode("", text[node.start : node.end], mark)

    return converted(root)


def _read_yaml(text: str, file: Path) -> yaml.Node | None:
    text = _PASTED_BLOCK_INDENT.sub("", text)
    try:
        root: yaml.Node | None = yaml.compose(text, _Loader)
        if root is not None:
            _expanded_size(root, {}, file)
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text, file) from None  # PyYAML's own message quotes the line
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError("this line holds a control character", file, line) from None
    except (ValueError, OverflowError):
        raise ConfigError("a \\U escape names no character", file) from None
    return root


def _explain(error: yaml.MarkedYAMLError, text: str, file: Path) -> ConfigError:
    lines = text.rstrip("\n").split("\n")
    at = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    cause = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line < at:
        cause += f" ({error.context}, from line {error.context_mark.line + 1})"
    if "undefined alias" in cause:
        cause += f"; {_QUOTE_IT.format('*')}"
    elif odd := _ODD_SPACE.search(text, 0, sum(len(line) + 1 for line in lines[: at + 1])):
        line = text.count("\n", 0, odd.start()) + 1
        cause += f"; line {line} has U+{ord(odd[0]):04X}, which YAML does not take for a space"
    elif "quotes" not in cause:
        cause += next((f"; {hint}" for sign, hint in _HINTS if sign.search(lines[at])), "")
    return ConfigError(cause, file, at + 1)


def _expanded_size(node: yaml.Node, sizes: dict[int, int | None], file: Path) -> int:
    """Refuse aliases that loop or multiply, before anything follows them."""
    line = node.start_mark.line + 1
    if id(node) in sizes:
        if (known := sizes[id(node)]) is None:
            raise ConfigError("an alias refers to the value that holds it", file, line)
        return known
    sizes[id(node)] = None
    if isinstance(node, yaml.ScalarNode):
        size = 1 + len(node.value)
    else:
        pairs = node.value if isinstance(node, yaml.MappingNode) else [node.value]
        size = 1 + sum(_expanded_size(child, sizes, file) for pair in pairs for child in pair)
    if size > _MAX_EXPANDED:
        raise ConfigError("this value is too large, with its aliases written out", file, line)
    sizes[id(node)] = size
    return size
