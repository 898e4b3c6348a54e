"""A result without its secrets, and the refusal of an edit that would write a mask over one."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from twogate.actions.overwrites import is_interpreter, named_files
from twogate.errors import InputError
from twogate.formats.text import decode, visible
from twogate.isolation.git import start_of
from twogate.masking import MASK, masked, masks_for, texts_in
from twogate.masking.env_files import LoadedValues
from twogate.model import Action, JsonObject, Outcome, Result
from twogate.stages import Admitted
from twogate_audit import large_json

MASKED_NOTE = (
    "Secrets were masked: [masked:…] stands for a real value, which is unchanged where it is. "
    "Do not copy a mask into a file or a command."
)
_LARGEST = 16 << 20
_COPIERS = ("cp", "mv", "cat", "tee", "install", "rsync")


def masked_result(result: Result) -> Result:
    rules, blocks = result.permission.rules, result.isolation.blocked
    texts = (
        (result.message, result.content, result.upstream_extras),
        [(rule.reason, rule.hint) for rule in rules],
        [block.target for block in blocks],
    )
    large_json.before_walking(texts)
    if (shown := masked(texts)) is texts:
        return result
    (message, content, extras), reasons, targets = shown
    rules = tuple(replace(r, reason=a, hint=b) for r, (a, b) in zip(rules, reasons, strict=True))
    blocks = tuple(replace(b, target=t) for b, t in zip(blocks, targets, strict=True))
    return replace(
        result,
        message=message if MASKED_NOTE in message else f"{message} {MASKED_NOTE}",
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


def masks_in_file(path: str, *, only_given: bool) -> set[str]:
    return masks_for(_text_of(path), only_given=only_given)


def may_write_mask(arguments: JsonObject, actions: Sequence[Action]) -> bool:
    """Whether the full check is needed. Large arguments always get it, as looking takes as long."""
    is_assumed = bool(_copied(actions)) or large_json.exceeds(arguments)
    return is_assumed or any("[masked:" in text for text in texts_in(arguments))


def refuse_mask_over_secret(arguments: JsonObject, actions: Sequence[Action], folder: str) -> None:
    """Raises InputError. A mask may go into a file that holds no secret for it to replace."""
    with_masks = _with_masks(texts_in(arguments))
    sources = _copied(actions)
    targets = _targets(arguments, actions, folder) if with_masks else _written(actions)
    for path in targets:
        text = _text_of(path)
        if not (hidden := masks_for(text)):
            continue
        written = [mask for line in with_masks for mask in MASK.findall(line)]
        # Lines that the file holds already may stay, and move.
        kept = set(_with_masks([text]))
        new = _with_masks(_text_of(each) for each in sources if each != path)
        if kept:
            written, new = [], new + with_masks
        found = (mask for line in new if line not in kept for mask in MASK.findall(line))
        written += [mask for mask in found if mask in hidden]
        if written:
            raise InputError(
                f"{min(written)} is a mask, and {visible(path)} holds the real value, which this "
                "would overwrite. Make smaller edits whose old and new text both leave the mask "
                "out, or ask the user to change that line"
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
