"""Finds the hidden files that a command tried to copy or pack. It met a device in their place."""

import fnmatch
import os
from collections.abc import Iterator
from itertools import pairwise, takewhile

from twogate.isolation.inside import view
from twogate.isolation.inside.channel import Message
from twogate.isolation.plan.layout import Layout

# These stat each file by its path, which the observer sees. tar does not.
_ARCHIVERS = ("zip", "cpio", "pax", "rsync", "7z", "7za", "7zz")
_LEAVE_OUT = ("--exclude", "-x")
_TAR_PACKS = ("--create", "--append", "--update")
_TAR_LETTERS_WITH_VALUE = "bCfFgHIKLNTVX"
_TAR_WORDS = {"--directory": "C", "--file": "f", "--exclude": "exclude"}
# With these, the arguments alone do not say which files are taken.
_TAR_UNKNOWABLE = ("X", "--exclude-from", "--exclude-ignore", "--exclude-vcs-ignores", "--no-rec")


def _matches(path: str, pattern: str) -> bool:
    pattern = pattern.removeprefix("./").strip("/")
    return any(fnmatch.fnmatchcase(path, f"*/{pattern}{rest}") for rest in ("", "/*"))


def _tar_arguments(words: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each of tar's options with its value. An operand has the option ""."""
    rest = iter(words)
    for number, word in enumerate(rest):
        if word.startswith("--"):
            name, given, value = word.partition("=")
            value = next(rest, "") if name in _TAR_WORDS and not given else value
            yield _TAR_WORDS.get(name, name), value
        elif word.startswith("-"):
            for at, letter in enumerate(word[1:], 2):
                if letter in _TAR_LETTERS_WITH_VALUE:
                    yield letter, word[at:] or next(rest, "")
                    break
                yield letter, ""
        elif number == 0:
            for letter in word:
                yield letter, next(rest, "") if letter in _TAR_LETTERS_WITH_VALUE else ""
        else:
            yield "", word


def _packed_by_tar(hidden: list[str], argv: list[str], cwd: str) -> Iterator[str]:
    arguments = list(_tar_arguments(argv[1:]))
    options = {option for option, _ in arguments}
    packs = not options.isdisjoint((*"cru", *_TAR_PACKS))
    if not packs or any(option.startswith(_TAR_UNKNOWABLE) for option in options):
        return
    left_out = [value for option, value in arguments if option == "exclude"]
    for option, value in arguments:
        if option == "C":
            cwd = os.path.join(cwd, value)
        elif not option:
            top = os.path.normpath(os.path.join(cwd, value))
            for path in (path for path in hidden if view.within(path, top)):
                member = f"/{value.rstrip('/')}{path.removeprefix(top)}"
                if not any(_matches(member, pattern) for pattern in left_out):
                    yield path


def _source_of(copy: str, hidden: list[str], operands: tuple[str, ...]) -> list[str]:
    """Return the hidden operand whose path ends most like that of the copy."""
    given = [path for path in hidden if any(view.within(path, each) for each in operands)]

    def likeness(path: str) -> tuple[int, bool, int]:
        pairs = zip(path.split("/")[::-1], copy.split("/")[::-1], strict=False)
        return sum(takewhile(bool, (a == b for a, b in pairs))), path in operands, -len(path)

    return sorted(given, key=likeness)[-1:]


def copied(layout: Layout, event: Message, operands: tuple[str, ...]) -> list[str]:
    """Return the hidden files that this event shows a program copying or packing."""
    operation, path, argv = event["operation"], event["target"], event["argv"]
    if operation in ("pack", "copy"):
        hidden = [each for each in layout.of_kind(view.SECRET) if not layout.mounts[each].is_folder]
        if operation == "copy":
            return _source_of(path, hidden, operands)
        return list(_packed_by_tar(hidden, argv, event["cwd"]))
    if operation not in ("look", "glance") or event["error"] or not argv:
        return []
    words = [part for word in argv for part in word.split("=", 1)]
    if any(option in _LEAVE_OUT and _matches(path, value) for option, value in pairwise(words)):
        return []
    return [path] if os.path.basename(argv[0]) in _ARCHIVERS or "tarfile" in argv else []
