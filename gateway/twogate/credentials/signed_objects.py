"""Recognises the two things that the gateway signs: git's commits and tags."""

import hashlib
import re

from twogate.model import Action

_HASH = rb"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_PERSON = rb"[^<>\n]*<[^<>\n]*> -?\d+ [+-]\d{4,}"
_HEADS = {
    "commit": re.compile(
        rb"tree %b\n(?:parent %b\n)*author %b\ncommitter %b\n" % (_HASH, _HASH, _PERSON, _PERSON)
    ),
    "tag": re.compile(
        rb"object %b\ntype (?:commit|tree|blob|tag)\ntag [^\s]+\ntagger %b\n" % (_HASH, _PERSON)
    ),
}
# Such as `encoding`, or `mergetag` with the lines that continue it.
_FURTHER_HEADER = re.compile(rb"([a-z][a-z0-9-]*)? .*")


def kind_of(payload: bytes) -> str | None:
    """Return `commit` or `tag` if the payload is a well-formed one."""
    head, blank_line, _ = payload.partition(b"\n\n")
    if blank_line and b"\0" not in payload:
        for kind, pattern in _HEADS.items():
            if found := pattern.match(head + b"\n"):
                rest = head[found.end() :]
                lines = rest.split(b"\n") if rest else []
                return kind if all(map(_FURTHER_HEADER.fullmatch, lines)) else None
    return None


def action_for(what: str, key_format: str, key: str, payload: bytes) -> Action:
    """Return a signature as the policy sees it. The summary is the same if it is tried again."""
    subject = payload.partition(b"\n\n")[2].partition(b"\n")[0]
    facts = {
        "summary": f"sign a {what} with {key}",
        "object": what,
        "format": key_format,
        "key": key,
        "subject": subject[:200].decode(errors="replace"),
        "sha256": hashlib.sha256(payload).hexdigest(),
    }
    return Action("sign", facts)
