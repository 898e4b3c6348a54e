"""Merges data files into the one document that policies see as `data`."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from twogate.errors import ConfigError
from twogate.model import JsonObject
from twogate.permission.engines.regorus.engine import long_integers
from twogate.permission.policy.packages import DECISIONS, PACKS, RESERVED, ROOT
from twogate.permission.policy.sources import is_users
from twogate.permission.rego.syntax import (
    Module,
    Names,
    Ref,
    Source,
    definitions_in,
    dotted,
    overlap,
)

_YAML = "tag:yaml.org,2002:"
_MOST_REPEATED = 4 << 20
"""How much text YAML's aliases may stand for. Nested ones grow exponentially."""
_EXPONENT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)[eE][-+]?[0-9]+")


def merge_data(files: Sequence[Source], modules: Sequence[Module]) -> JsonObject:
    """Merge the files. As in OPA, a file's folder says where its content goes, not its name."""
    merged: JsonObject = {}
    empty: list[Source] = []
    for file in files:
        document = _parse(file)
        if document is None:
            empty += [] if _is_from_log(file) else [file]
            continue
        for folder in reversed(_folders(file)):
            document = {folder: document}
        if not isinstance(document, dict):
            cause = "a data file at the top of a policy folder must hold an object"
            raise ConfigError(cause, file.origin)
        for _, number in long_integers(document):
            cause = f"{number} needs more than 64 bits and would be rounded; write it in a rule"
            raise ConfigError(cause, file.origin)
        _refuse_shadowing(document, modules, file)
        _refuse_decisions(document.get(ROOT[1]), ROOT, file)
        _merge(merged, document, ("data",), file)
    for file in empty:
        _refuse_empty(file, merged, modules)
    return merged


def _folders(file: Source) -> list[str]:
    return file.name.split("/")[2:-1]


def _is_from_log(file: Source) -> bool:
    """Whether it is part of a stored policy. That has decided calls, so it loads even if empty."""
    return isinstance(file.origin, str)


def _refuse_empty(file: Source, merged: JsonObject, modules: Sequence[Module]) -> None:
    """Refuse an empty file: rules on absent data do not fire, so a failed save would stop them.

    A file of comments alone may stay, as long as no rule misses data that it could hold.
    """
    remedy = "Restore it, remove it, or write {} in it"
    lines = [line.strip() for line in file.text.strip().split("\n")]
    if not all(line.startswith("#") for line in lines if line) or not lines[0]:
        cause = f"this file is empty or null, so rules on its data would not fire. {remedy}"
        raise ConfigError(cause, file.origin)
    names, place = Names(modules), ("data", *_folders(file))
    for rule in definitions_in(modules):
        for ref, _ in names.references(rule):
            is_a_rule = any(overlap(ref, path) for path in names.definitions)
            if overlap(ref, place) and not is_a_rule and not _occupies(merged, ref):
                reader = f"{rule.place} reads {dotted(ref)}"
                cause = f"this file is empty but for comments, and {reader}, which no file sets"
                raise ConfigError(cause, file.origin)


def _parse(file: Source) -> Any:
    if not file.text.strip():
        return None
    try:
        if file.name.lower().endswith(".json"):
            document = json.loads(file.text, object_pairs_hook=_unique)
        else:
            document = _Loader(file).get_single_data()
        # This turns keys into strings, unties YAML's aliases, and refuses what JSON cannot hold.
        encoded = json.dumps(document, allow_nan=False, ensure_ascii=False).encode()
        return json.loads(encoded, object_pairs_hook=_unique, parse_float=_number)
    except json.JSONDecodeError as error:
        raise ConfigError(f"not valid JSON: {error.msg}", file.origin, error.lineno) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise ConfigError(f"not valid YAML: {error.problem}", file.origin, line) from None
    except yaml.YAMLError as error:
        raise ConfigError(f"not valid YAML: {error}", file.origin) from None
    except (ValueError, TypeError, RecursionError) as error:
        raise ConfigError(f"not valid data: {error}", file.origin) from None


def _number(text: str) -> float:
    """Read 1e3 as the integer 1000, which OPA would otherwise print as 1000.0."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _unique(pairs: Iterable[tuple[str, Any]]) -> JsonObject:
    found: JsonObject = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} appears twice")
        found[key] = value
    return found


class _Loader(yaml.SafeLoader):
    """Reads scalars as OPA does: dates and `12:30` are strings, and `1e3` is a number."""

    def __init__(self, file: Source) -> None:
        super().__init__(file.text)
        self._file = file
        self._size = self._repeated = 0
        """The document's length with its aliases written out, and their share of that."""
        self._anchor_sizes: dict[str | None, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, start = self.peek_event(), self._size  # type: ignore[no-untyped-call]
        node = super().compose_node(parent, index)
        # In braces, keys without values are how YAML writes a set.
        is_blank = node is not None and node.tag == f"{_YAML}null" and not node.value
        if is_blank and index is not None and not (parent.flow_style or _is_from_log(self._file)):
            what = f"the key {index.value!r}" if isinstance(index, yaml.Node) else "this item"
            cause = f"{what} has no value; if that is meant, write [], {{}} or null"
            raise self._error(cause, event)
        if isinstance(event, yaml.AliasEvent):
            self._count_alias(event)
        else:
            self._size += 8 + len(getattr(event, "value", ""))
            self._anchor_sizes[event.anchor] = self._size - start
        return node

    def _count_alias(self, alias: yaml.AliasEvent) -> None:
        # An anchor that is still open would hold itself.
        size = self._anchor_sizes.get(alias.anchor, _MOST_REPEATED + 1)
        self._size, self._repeated = self._size + size, self._repeated + size
        if self._repeated > _MOST_REPEATED:
            raise self._error(f"YAML aliases expand to more than {_MOST_REPEATED >> 20} MiB", alias)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if tag in (f"{_YAML}timestamp", f"{_YAML}value") or ":" in value:
            return f"{_YAML}str"
        return f"{_YAML}float" if _EXPONENT.fullmatch(value) else tag

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise self._error(f"the key {key.value!r} appears twice", key)
            seen.add(str(key.value))
        return node

    def _error(self, cause: str, place: Any) -> ConfigError:
        return ConfigError(cause, self._file.origin, place.start_mark.line + 1)


def _merge(into: JsonObject, document: JsonObject, path: Ref, file: Source) -> None:
    for key, value in document.items():
        if key not in into:
            into[key] = value
        elif isinstance(value, dict) and isinstance(into[key], dict):
            _merge(into[key], value, (*path, key), file)
        else:
            raise ConfigError(f"another data file sets {dotted((*path, key))} too", file.origin)


def _refuse_shadowing(document: JsonObject, modules: Sequence[Module], file: Source) -> None:
    for rule in definitions_in(modules):
        if _occupies(document, rule.path):
            cause = f"this data would hide the rule {dotted(rule.path)} at {rule.place}"
            raise ConfigError(cause, file.origin)
    for path in (*RESERVED, PACKS) if is_users(file) else RESERVED:
        if _occupies(document, path):
            raise ConfigError(f"{dotted(path)} is reserved for Twogate", file.origin)


def _occupies(document: Any, path: Ref) -> bool:
    for key in path[1:]:
        if key is None or not isinstance(document, dict):
            break
        if key not in document:
            return False
        document = document[key]
    return True


def _refuse_decisions(document: Any, path: Ref, file: Source) -> None:
    if isinstance(document, dict):
        for key, value in document.items():
            if key in DECISIONS:
                cause = f"data may not set {dotted((*path, key))}: only rules decide"
                raise ConfigError(cause, file.origin)
            _refuse_decisions(value, (*path, key), file)
