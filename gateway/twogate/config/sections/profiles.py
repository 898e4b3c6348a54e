"""The `profiles` section."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from twogate.config.sections.network import read_host_rule, read_port
from twogate.config.settings import SHIPPED_PROFILES, Profile
from twogate.config.values import Readers, Value

_LEAST_MEMORY, _LEAST_BARE_SIZE = 1 << 20, 1 << 14


def _variable(value: Value) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name := value.text()):
        value.fail("expected the name of a variable alone, such as CI")
    return name


def _file_size(value: Value) -> int:
    size = value.size()
    if size < _LEAST_BARE_SIZE and not value.text().strip()[-1].isalpha():
        value.fail(f"a number alone counts bytes; did you mean {value.written()}MiB? If not, add B")
    return size


def _memory(value: Value) -> int:
    if (size := value.size()) < _LEAST_MEMORY:
        if value.text().strip()[-1].isalpha():
            value.expected("at least 1MiB, since no command starts in less")
        unit = "GiB" if size < 64 else "MiB"
        value.fail(f"a number alone counts bytes; did you mean {value.written()}{unit}?")
    return size


_LISTS: Readers = {
    "read": Value.path,
    "write": Value.path,
    "listen": read_port,
    "sockets": Value.path,
    "env": _variable,
}
_LIMITS: Readers = {
    "time": Value.time_limit,
    "memory": _memory,
    "processes": Value.count,
    "file_size": _file_size,
}
_KEYS = ("extends", *_LISTS, "network", "limits", "observe")


def read_profiles(section: Value | None) -> dict[str, Profile]:
    """Read the user's profiles, each with what it inherits, and add the shipped ones."""
    written = section.entries() if section else {}
    profiles = dict(SHIPPED_PROFILES)
    for name, value in written.items():
        if name in profiles:
            value.fail(f"a shipped profile cannot be redefined; use a new name that extends {name}")
        if not re.fullmatch(r"\w[\w.-]*", name):
            value.fail("a profile's name is made of letters, digits, `_`, `.` and `-`")
    keys = {name: value.section(_KEYS) for name, value in written.items()}
    names = [*profiles, *written]
    parents = {name: _parent(keys[name].get("extends"), names) for name in written}
    for name in written:
        chain = [name]
        while chain[-1] not in profiles:
            if (parent := parents[chain[-1]]) in chain:
                circle = " -> ".join([*chain, parent])
                keys[chain[-1]]["extends"].fail(f"profiles extend each other in a cycle: {circle}")
            chain.append(parent)
        for child in reversed(chain[:-1]):
            profiles[child] = _extend(profiles[parents[child]], child, keys[child])
    return profiles


def _parent(extends: Value | None, names: list[str]) -> str:
    if extends is None:
        return "workspace"
    if (name := extends.choice(names, "profile")) == "none":
        extends.fail("`none` has no sandbox to adjust, so it cannot be extended")
    return name


def _extend(parent: Profile, name: str, keys: Mapping[str, Value]) -> Profile:
    changes: dict[str, Any] = {
        key: tuple(dict.fromkeys(getattr(parent, key) + keys[key].each(read)))
        for key, read in _LISTS.items()
        if key in keys
    }
    if "limits" in keys:
        changes["limits"] = replace(parent.limits, **keys["limits"].fields(_LIMITS))
    if "observe" in keys:
        changes["observe"] = keys["observe"].flag()
    profile = replace(parent, name=name, **changes)
    return _with_network(profile, keys["network"]) if "network" in keys else profile


def _with_network(profile: Profile, value: Value) -> Profile:
    if value.is_text:
        if (word := value.text()) not in ("host", "none"):
            value.fail("expected host, none, or a list of hosts such as [example.com]")
        profile = replace(profile, reaches_registries=profile.reaches_registries and word == "host")
        return replace(profile, host_network=word == "host", network=())
    rules = value.each(read_host_rule)
    profile = replace(profile, reaches_registries=profile.reaches_registries and bool(rules))
    network = tuple(dict.fromkeys(profile.network + rules)) if rules else ()
    return replace(profile, host_network=False, network=network)
