"""The `handlers` section."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from twogate.config.sections.network import private_url, signing_secret
from twogate.config.settings import Handler, Profile
from twogate.config.values import Readers, Value, read_present, without_dots

_MOMENTS = ("before", "after", "after_edit", "stop")
_KEYS = (
    *("when", "tools", "files", "command", "protect", "profile", "url", "secret", "timeout"),
    "replaces",
)
_NEEDS = {"protect": "command", "profile": "command", "secret": "url"}
_SCRIPT = re.compile(r"[\w./~][\w./-]*\w\.(py|sh|bash|js|mjs|cjs|ts|rb|pl|php|ps1)")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*["]""")


def read_handlers(section: Value, profiles: Mapping[str, Profile]) -> tuple[Handler, ...]:
    return tuple(_handler(name, value, profiles) for name, value in section.entries().items())


def _handler(name: str, value: Value, profiles: Mapping[str, Profile]) -> Handler:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        value.fail("a handler's name is up to 64 letters, digits, `_`, `.` and `-`")
    keys = value.section(_KEYS)
    if "when" not in keys:
        value.fail(f"`when` is missing; choose from {', '.join(_MOMENTS)}")
    when = keys["when"].choice(_MOMENTS)
    if ("command" in keys) == ("url" in keys):
        value.fail("give either `command` or `url`")
    for key, needed in _NEEDS.items():
        if key in keys and needed not in keys:
            keys[key].fail(f"this applies only to a handler with a `{needed}`")
    if "files" in keys and when != "after_edit":
        keys["files"].fail("this applies only with `when: after_edit`")
    if "replaces" in keys and when != "after":
        keys["replaces"].fail("this applies only with `when: after`")
    if "tools" in keys and when == "stop":
        keys["tools"].fail("a stop is no tool's call, so this does not apply")
    readers: Readers = {
        "tools": _patterns,
        "files": _patterns,
        "url": private_url,
        "secret": signing_secret,
        "timeout": Value.time_limit,
        "replaces": Value.flag,
        "profile": lambda profile: profile.choice(profiles, "profile"),
    }
    chosen = read_present(keys, readers)
    chosen.setdefault("profile", "read-only" if when == "before" else "workspace")
    if "command" in keys:
        argv, named = read_command(keys["command"])
        more = keys["protect"].each(Value.path) if "protect" in keys else ()
        chosen |= {"argv": argv, "code": (*named, *more)}
    return Handler(name, when, **chosen)


def _patterns(value: Value) -> tuple[str, ...]:
    return value.words() or value.fail("an empty list matches nothing; leave it out")


def read_command(value: Value) -> tuple[tuple[str, ...], list[Path]]:
    """The command's words, with the files among them made absolute, and those files."""
    words = _split(value) if value.is_text else list(value.each(Value.text))
    if not words or not words[0]:
        value.expected("a program and its arguments")
    files: list[Path] = []
    for at, word in enumerate(words):
        if at == 0 and not os.path.dirname(word):
            continue  # it is looked for on PATH
        path = without_dots(value.file.parent / os.path.expanduser(word))
        if os.path.isfile(path):
            words[at] = str(path)
            files.append(path)
        elif at == 0 or _SCRIPT.fullmatch(word):  # or the agent could supply it
            value.fail(
                f"word {at + 1} of {value.shown} is not a file "
                f"(relative paths start at {value.file.parent})"
            )
    return tuple(words), files


def _split(value: Value) -> list[str]:
    text = value.word().strip()
    if re.search(r"[|&;<>`$\n]", _QUOTED.sub("", text)):
        value.fail("no shell reads this command; put pipes, variables and the like in a script")
    try:
        return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError:
        value.fail("a quote is not closed")


def written_target(handler: Value) -> str:
    """A handler's command line or URL with `${NAME}` left in, so that it shows no secret."""
    keys = handler.section(_KEYS)
    target = keys.get("url") or keys["command"]
    return target.written() if target.is_text else shlex.join(target.each(Value.written))
