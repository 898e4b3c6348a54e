"""Reads a package manager's settings: whole, or less credentials for a sandbox.

What cannot be parsed is left out.
"""

import os
import re
import tomllib
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import msgspec

from twogate.isolation.layers import gradle_scripts
from twogate.isolation.toolchains import names_a_registry
from twogate.isolation.url_logins import PLACEHOLDER, without_channel_token, without_logins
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
# A build fails without these, even if all that it needs is cached.
_LOGIN_PROPERTY = re.compile(r"(?i)(?!signing|systemProp)[\w.]+(user(name)?|password|pwd?|token)")
_AS_VARIABLE = "ORG_GRADLE_PROJECT_"
_XML_ITEMS = ("server", "mirror", "proxy", "profile", "repository", "pluginRepository", "property")
_UNREADABLE = (ValueError, SyntaxError, RecursionError)
_LINE = re.compile(r"""\s*("[^"]*"|[^=\s]+)\s*[=\s]?\s*(.*)""", re.S)


class Filtered(msgspec.Struct):
    text: str = ""
    values: list[tuple[str, str]] = msgspec.field(default_factory=list)
    """Each value that was kept, with its key in dotted form."""

    def values_of(self, key: str) -> Iterator[str]:
        return (value for name, value in self.values if f".{name}".endswith(f".{key}"))


def _format(path: str) -> str:
    name = os.path.basename(path)
    if name.endswith(".toml") or name in ("config", "credentials"):
        return "toml"
    if name.endswith(("condarc", "mambarc", ".yml", ".yaml")):
        return "yaml"
    if name.endswith((".gradle", ".gradle.kts")) or os.path.dirname(path).endswith("/init.d"):
        return "script"
    return "xml" if name.endswith(".xml") else "lines"


def without_credentials(name: str, text: str) -> Filtered:
    """Filter the text of a settings file, whose name tells its format."""
    found = Filtered()
    try:
        match _format(name):
            case "toml":
                import tomlkit

                found.text = tomlkit.dumps(_tree(tomllib.loads(text), "", found) or {})
            case "yaml":
                import yaml

                text = without_channel_token(text) if name.endswith("rc") else text
                kept = _tree(_loaded_yaml(text), "", found)
                found.text = yaml.safe_dump(kept, sort_keys=False) if isinstance(kept, dict) else ""
            case "xml":
                root = ElementTree.fromstring(text)
                _element(root, found)
                found.text = ElementTree.tostring(root, "unicode") if len(root) else "<settings/>"
            case "script":
                found.text = gradle_scripts.without_credentials(text, _is_credential)
            case _:
                found.text = "".join(_lines(text, found, is_build=name.endswith(".properties")))
    except _UNREADABLE:
        return Filtered()
    return found


def every_value(name: str, text: str) -> list[tuple[str, str]]:
    """Return each value with its dotted key, credentials too. An item goes by its name or id."""
    try:
        match _format(name):
            case "toml":
                return list(_flattened(tomllib.loads(text)))
            case "yaml":
                return list(_flattened(_loaded_yaml(text)))
            case "xml":
                return list(_flattened(_as_tree(ElementTree.fromstring(text))))
            case "script":
                return list(gradle_scripts.repositories(text))
    except _UNREADABLE:
        return []
    lines = filter(None, map(_LINE.fullmatch, _entries(text)))
    pairs = [(line[1].strip('"').rstrip(":"), _unquoted(line[2])) for line in lines]
    is_escaped = name.endswith(".properties")
    return [(key, re.sub(r"\\(.)", r"\1", value) if is_escaped else value) for key, value in pairs]


def _unquoted(value: str) -> str:
    return re.sub(r"""\A(["'])(.*)\1\Z""", r"\2", value.strip())


def _flattened(node: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _flattened(value, f"{path}.{key}" if path else str(key))
    elif isinstance(node, list):
        for number, item in enumerate(node):
            if isinstance(item, dict):
                label = next(
                    (item[key] for key in ("id", "name", "service") if key in item), number
                )
                item = {label if isinstance(label, str) else number: item}
            yield from _flattened(item, path)
    elif node is not None:
        yield path, str(node)


def _as_tree(element: ElementTree.Element) -> Any:
    children = [(child.tag.rpartition("}")[2], _as_tree(child)) for child in element]
    if children and all(tag in _XML_ITEMS for tag, _ in children):
        return [tree for _, tree in children]
    return dict(children) or (element.text or "").strip()


def _is_credential(key: str) -> bool:
    return bool(_CREDENTIAL.search(key)) and not _HARMLESS.fullmatch(key)


def _value(key: str, value: str, found: Filtered) -> str | None:
    kept = without_logins(value)
    has_option = re.search(r"(?i)-\S*(passw|token|secret|key)\S*=", kept or "")
    if kept is None or has_option or masked_text(kept) != kept:
        return None
    found.values.append((key, kept.strip().strip("\"'")))
    return kept


def _tree(node: Any, path: str, found: Filtered) -> Any:
    if isinstance(node, dict):
        are_names = path.rpartition(".")[2] in _OF_NAMES
        pairs = (
            (key, _tree(value, f"{path}.{key}", found))
            for key, value in node.items()
            if not _is_credential(str(key)) or (are_names and isinstance(value, dict))
            if without_logins(str(key)) == str(key)
        )
        return {key: value for key, value in pairs if value is not None} or None
    if isinstance(node, list):
        return [kept for each in node if (kept := _tree(each, path, found)) is not None]
    return _value(path, node, found) if isinstance(node, str) else node


def _loaded_yaml(text: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        return None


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


def _entries(text: str) -> Iterator[str]:
    """Yield each `key = value`, `key value` and heading. A value goes on in indented lines."""
    uncommented = re.sub(r"(?m)^\s*[#;!].*\n?", "", text).replace("\\\n", "")
    return map(str.strip, re.split(r"\n(?![ \t]+(?![\w.@/:-]+[ \t]*=))", uncommented))


def _lines(text: str, found: Filtered, *, is_build: bool) -> Iterator[str]:
    for entry in _entries(text):
        if re.fullmatch(r"\[[\w.:-]+\]", entry):
            yield entry + "\n"
        elif line := _LINE.fullmatch(entry):
            key = line[1].strip('"')
            is_plain = not is_build or _BUILD_PROPERTY.match(key) or _names_repository(key, line[2])
            is_kept = is_plain and not _is_credential(key)
            if is_kept and (value := _value(key, line[2], found)) is not None:
                yield f"{entry[: line.start(2)]}{value}\n"
            elif is_build and _LOGIN_PROPERTY.fullmatch(key):
                yield f"{key}={PLACEHOLDER}\n"


def _names_repository(key: str, value: str) -> bool:
    return bool(re.fullmatch(r"https?://\S+", value)) and names_a_registry(_AS_VARIABLE + key)
