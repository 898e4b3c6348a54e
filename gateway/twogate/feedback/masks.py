"""A result with its masks, and the refusal of a call that would write one over a real value."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from twogate.actions.overwrites import is_interpreter, named_files
from twogate.config.settings import PERSONAL_DATA, Settings
from twogate.errors import InputError
from twogate.formats.text import decode, visible
from twogate.isolation.git import start_of
from twogate.masking import (
    MASK,
    NO_KINDS,
    Kinds,
    masked,
    masks_for,
    texts_in,
    without_personal_data,
)
from twogate.masking.env_files import LoadedValues
from twogate.model import Action, JsonObject, Outcome, Result
from twogate.stages import Admitted
from twogate_audit import large_json

T = TypeVar("T")

MASKED_NOTE = (
    "Secrets were masked: [masked:…] stands for a real value, which is unchanged where it is. "
    "Do not copy a mask into a file or a command."
)
PERSONAL_NOTE = (
    "Personal data was masked: [masked:…] stands for a real value, which is unchanged where it is. "
    "Do not copy a mask into a file or a call."
)
_AS_A_VALUE = re.compile(rf"""(?:\A|['"])({MASK.pattern})(?:\Z|\\?['"])""", re.ASCII)
_LARGEST = 16 << 20
_COPIERS = ("cp", "mv", "cat", "tee", "install", "rsync")


def with_note(value: T, kinds: Kinds) -> tuple[T, str]:
    """Return a JSON value with its masks, and the note on them. That is empty if it needs none."""
    without_secrets = masked(value)
    shown = without_personal_data(without_secrets, kinds)
    if without_secrets is not value:
        return shown, MASKED_NOTE
    return shown, "" if shown is value else PERSONAL_NOTE


def noting_masks(result: Result) -> Result:
    """Say so if a result that comes from the log has masks which it did not have at first."""
    texts = texts_in((result.content, result.upstream_extras))
    if result.masked or not any(f"[masked:{k}]" in text for k in PERSONAL_DATA for text in texts):
        return result
    return replace(
        result, message=f"{result.message} {PERSONAL_NOTE}", noteworthy=True, masked=True
    )


def masked_result(result: Result, kinds: Kinds) -> Result:
    rules, blocks = result.permission.rules, result.isolation.blocked
    texts = (
        (result.message, result.content, result.upstream_extras),
        [(rule.reason, rule.hint) for rule in rules],
        [block.target for block in blocks],
    )
    large_json.before_walking(texts)
    shown, note = with_note(texts, kinds)
    if not note:
        return result
    (message, content, extras), reasons, targets = shown
    rules = tuple(replace(r, reason=a, hint=b) for r, (a, b) in zip(rules, reasons, strict=True))
    blocks = tuple(replace(b, target=t) for b, t in zip(blocks, targets, strict=True))
    return replace(
        result,
        message=message if note in message else f"{message} {note}",
        content=content,
        upstream_extras=extras,
        permission=replace(result.permission, rules=rules),
        isolation=replace(result.isolation, blocked=blocks),
        noteworthy=True,
        masked=True,
    )


def masking_env_files(admitted: Admitted) -> Callable[[Outcome], Outcome] | None:
    """Read the `.env` files that a yes has opened. Return what masks their values in an outcome."""
    if not (values := LoadedValues(admitted.access.read)):
        return None

    def hidden(text: str) -> str:
        return values.masked_text(masked(text))

    def with_masks(outcome: Outcome) -> Outcome:
        content = tuple(block | {"text": hidden(block["text"])} for block in outcome.content)
        blocks = tuple(replace(b, target=hidden(b.target)) for b in outcome.isolation.blocked)
        notes = tuple(map(hidden, outcome.notes))
        notes += (MASKED_NOTE,) * (content != outcome.content)
        isolation = replace(outcome.isolation, blocked=blocks)
        return replace(outcome, content=content, isolation=isolation, notes=notes)

    return with_masks


def masks_in_file(path: str, kinds: Kinds = NO_KINDS, *, only_given: bool) -> set[str]:
    return masks_for(_text_of(path), kinds, only_given=only_given)


def may_write_mask(arguments: JsonObject, actions: Sequence[Action]) -> bool:
    """Whether the full check is needed. Large arguments always get it, as looking takes as long."""
    is_assumed = bool(_copied(actions)) or large_json.exceeds(arguments)
    return is_assumed or any("[masked:" in text for text in texts_in(arguments))


def refuse_mask_over_value(
    arguments: JsonObject, actions: Sequence[Action], folder: str, settings: Settings
) -> None:
    """Raises InputError. A mask may go into a file that holds no value for it to replace."""
    with_masks = _with_masks(texts_in(arguments))
    # Only a replacing handler knows what it has hidden, and under which names.
    kinds, is_unknown = settings.mask.results, any(each.replaces for each in settings.handlers)
    if with_masks and not _written(actions):
        _refuse_mask_as_value(arguments, kinds, any_name=is_unknown)
    sources = _copied(actions)
    targets = _targets(arguments, actions, folder) if with_masks else _written(actions)
    for path in targets:
        text = _text_of(path)
        if not (hidden := masks_for(text, kinds)) and not (is_unknown and text):
            continue
        written = [mask for line in with_masks for mask in MASK.findall(line)]
        # Lines that the file holds already may stay, and move.
        kept = set(_with_masks([text]))
        new = _with_masks(_text_of(each) for each in sources if each != path)
        if kept:
            written, new = [], new + with_masks
        found = (mask for line in new if line not in kept for mask in MASK.findall(line))
        written += [mask for mask in found if mask in hidden or is_unknown]
        if written:
            raise InputError(
                f"{min(written)} is a mask, and {visible(path)} holds the real value, which this "
                "would overwrite. Make smaller edits whose old and new text both leave the mask "
                "out, or ask the user to change that line"
            )


def _refuse_mask_as_value(arguments: JsonObject, kinds: Kinds, *, any_name: bool) -> None:
    """What a call outside the files would overwrite cannot be seen, as with a customer's record."""
    for mask in (mask for text in texts_in(arguments) for mask in _AS_A_VALUE.findall(text)):
        if any_name or mask[len("[masked:") : -1] in kinds:
            raise InputError(
                f"{mask} is a mask, and the tool would take it for the real value. Leave that "
                "field out, name the record by its id, or ask the user for the value"
            )


def _with_masks(texts: Iterable[str]) -> list[str]:
    lines = {line for text in texts if "[masked:" in text for line in text.splitlines()}
    return [line.lstrip("+-").strip() for line in lines if MASK.search(line)]


def _written(actions: Sequence[Action]) -> list[str]:
    return [action.facts["path"] for action in actions if action.kind == "write"]


def _copied(actions: Sequence[Action]) -> list[str]:
    """Return the files that the call copies, since a rewrite may go to a new file first."""
    if not _written(actions) or not any(a.facts.get("program") in _COPIERS for a in actions):
        return []
    return [a.facts["path"] for a in actions if a.kind == "read" and not a.facts.get("secret")]


def _targets(arguments: JsonObject, actions: Sequence[Action], folder: str) -> list[str]:
    paths = _written(actions)
    programs = [a for a in actions if a.kind in ("exec", "opaque") and not a.facts.get("read_only")]
    has_script = any(each.kind == "opaque" or is_interpreter(each) for each in programs)
    if has_script or (programs and not paths):
        paths += named_files(arguments, programs, folder)
    return list(dict.fromkeys(paths))


def _text_of(path: str) -> str:
    data = start_of(path, _LARGEST) if os.path.isfile(path) else None
    return decode(data or b"", "replace")
