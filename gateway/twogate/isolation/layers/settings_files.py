"""Reads a package manager's settings, less credentials. What cannot be parsed is left out."""

import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from twogate.masking import masked_text

# A proxy's address goes too: it would lead past the sandbox's own.
_CREDENTIAL = re.compile(
    r"(?i)auth|token|pass(w|phrase|\b)|pwd|secret|cred|key|user(name)?\b|login|ident|otp\b|cookie"
    r"|header|client.?(cert|ssl)|certfile|cert.?file.?path|prox(y\b|ies|y_|y\.|yhost|yport)"
    r"|\A(env|servers|http-basic)\Z"
)
_HARMLESS = re.compile(r"(?i)GOPROXY|GONOPROXY|httpsCaFilePath|\S*:registry")
# Below these, the keys are names that the user chose.
_OF_NAMES = ("registries", "source", "repositories", "npmScopes", "npmRegistries", "scopes")
# Any other property of a build is the user's own, and may be a secret under any name.
_BUILD_PROPERTY = re.compile(r"(org\.gradle(?!\.project)|kotlin|android|maven|project\.build)\.")
_IN_URL = re.compile(r"(?<=://)[^/\s]*@|/t/[\w-]{16,}(?=/|\Z)|\?\S*")
# In a channel's URL, conda takes whatever follows /t/ for a token, however short.
_CONDA_TOKEN = re.compile(r"/t/[\w-]+")
_TOKEN_IN_PATH = re.compile(r"://\S*/(?=[a-z]*[A-Z\d])(?=[A-Z\d]*[a-z])[A-Za-z\d]{16,}(/|\Z)")
_LINE = re.compile(r"""\s*("[^"]*"|[^=\s]+)\s*[=\s]?\s*(.*)""", re.S)


@dataclass
class Filtered:
    text: str = ""
    values: list[tuple[str, str]] = field(default_factory=list)
    """Each value that was kept, with its key in dotted form."""

    def values_of(self, key: str) -> Iterator[str]:
        return (value for name, value in self.values if f".{name}".endswith(f".{key}"))


def without_credentials(name: str, text: str) -> Filtered:
    """Filter the text of a settings file, whose name tells its format."""
    name, found = os.path.basename(name), Filtered()
    try:
        if name.endswith(".toml") or name == "config":
            import tomlkit

            kept = _tree(tomllib.loads(text), "", found)
            found.text = tomlkit.dumps(kept or {})
        elif name.endswith(("condarc", "mambarc")):
            found.text = _yaml(_CONDA_TOKEN.sub("", text), found)
        elif name.endswith((".yml", ".yaml")):
            found.text = _yaml(text, found)
        elif name.endswith(".xml"):
            root = ElementTree.fromstring(text)
            _element(root, found)
            found.text = ElementTree.tostring(root, "unicode") if len(root) else "<settings/>"
        else:
            found.text = "".join(_lines(text, found, is_build=name.endswith(".properties")))
    except (ValueError, SyntaxError, RecursionError):
        return Filtered()
    return found


def _is_credential(key: str) -> bool:
    return bool(_CREDENTIAL.search(key)) and not _HARMLESS.fullmatch(key)


def _value(key: str, value: str, found: Filtered) -> str | None:
    if "://" in value:
        value = _IN_URL.sub("", value)
    has_option = re.search(r"(?i)-\S*(passw|token|secret|key)\S*=", value)
    if has_option or _TOKEN_IN_PATH.search(value) or masked_text(value) != value:
        return None
    found.values.append((key, value.strip().strip("\"'")))
    return value


def _tree(node: Any, path: str, found: Filtered) -> Any:
    if isinstance(node, dict):
        are_names = path.rpartition(".")[2] in _OF_NAMES
        pairs = (
            (key, _tree(value, f"{path}.{key}", found))
            for key, value in node.items()
            if not _is_credential(str(key)) or (are_names and isinstance(value, dict))
            if _IN_URL.sub("", str(key)) == str(key)
        )
        return {key: value for key, value in pairs if value is not None} or None
    if isinstance(node, list):
        return [kept for each in node if (kept := _tree(each, path, found)) is not None]
    return _value(path, node, found) if isinstance(node, str) else node


def _yaml(text: str, found: Filtered) -> str:
    import yaml

    try:
        kept = _tree(yaml.safe_load(text), "", found)
    except yaml.YAMLError:
        return ""
    return yaml.safe_dump(kept, sort_keys=False) if isinstance(kept, dict) else ""


def _element(parent: ElementTree.Element, found: Filtered) -> None:
    parent.tag, parent.attrib = parent.tag.rpartition("}")[2], {}
    for child in list(parent):
        key, text = child.tag.rpartition("}")[2], (child.text or "").strip()
        is_plain = _BUILD_PROPERTY.match(key) or text in ("true", "false") or "://" in text
        is_kept = not _is_credential(key) and (parent.tag != "properties" or is_plain)
        if is_kept and (kept := _value(key, text, found) if text else child.text or "") is not None:
            child.text = kept
            _element(child, found)
        else:
            parent.remove(child)


def _lines(text: str, found: Filtered, *, is_build: bool) -> Iterator[str]:
    """Filter `key = value` and `key value`. A value goes on in indented lines."""
    uncommented = re.sub(r"(?m)^\s*[#;!].*\n?", "", text).replace("\\\n", "")
    for entry in re.split(r"\n(?![ \t]+(?![\w.@/:-]+[ \t]*=))", uncommented):
        if re.fullmatch(r"\[[\w.:-]+\]", entry := entry.strip()):
            yield entry + "\n"
        elif line := _LINE.fullmatch(entry):
            key = line[1].strip('"')
            is_kept = not _is_credential(key) and (not is_build or _BUILD_PROPERTY.match(key))
            if is_kept and (value := _value(key, line[2], found)) is not None:
                yield f"{entry[: line.start(2)]}{value}\n"
