"""Keyed digests of calls, by which a record can say "the same call" and not say which."""

import hmac
import json
import secrets

from twogate.model import JsonObject, Overwrites, ToolCall
from twogate.stages import Judged, Received
from twogate.state import key_values
from twogate_audit import large_json
from twogate_audit.errors import IntegrityError
from twogate_audit.event_loop import before_slow_step
from twogate_audit.log import parts
from twogate_audit.log.log import Log
from twogate_audit.log.records import plain

_SORTED = json.JSONEncoder(separators=(",", ":"), sort_keys=True, default=plain)


def sorted_if_large(value: object) -> object:
    """The value, or if it is large its JSON, written in pieces so that other threads can run."""
    if not large_json.exceeds(value):
        return value
    return parts.Encoded(_text(value))


def _text(value: object) -> bytes:
    return large_json.dumps(value, _SORTED).encode()


class Fingerprints:
    """Digests that tell equal values apart from others, and tell nothing without the key."""

    def __init__(self, log: Log) -> None:
        file = log.folder.fingerprint_key
        with log.store.writing() as transaction:
            text = log.folder.read(file)
            # With a new key, no repeated call would be recognised as the same.
            known = key_values.get(transaction, "key", "fingerprint")
            is_used = known or transaction.first("SELECT 1 FROM records WHERE id IS NOT NULL")
            if text is None and not is_used:
                log.folder.write(file, text := secrets.token_hex(32))
            key = (text or "").strip().encode()
            if len(key) != 64:
                raise IntegrityError(f"{file} is missing or damaged{log.folder.key_advice}")
            self._keyed = hmac.new(key, digestmod="sha256")  # a copy is quicker to make
            if known and known != self.of(None):
                raise IntegrityError(f"{file} is not this log's{log.folder.key_advice}")
            if log.folder.server and not known:
                key_values.put(transaction, "key", "fingerprint", self.of(None))

    def of(self, value: object) -> str:
        """Return a value's fingerprint. Any `Encoded` in it must have its keys sorted."""
        large_json.before_walking(value)
        around, encoded, _ = parts.spliced(value, sort_keys=True)
        digest = self._keyed.copy()
        for piece in parts.interleaved(around, [one.text for one in encoded]):
            if len(piece) > large_json.LARGE:
                before_slow_step()
            digest.update(piece)
        return digest.hexdigest()

    def key_for(self, purpose: str) -> bytes:
        """Return a key of 32 bytes. No fingerprint gives it away, since JSON holds no NUL."""
        digest = self._keyed.copy()
        digest.update(b"\0" + purpose.encode())
        return digest.digest()

    def of_call(self, call: ToolCall) -> str:
        """Equal for calls with the same tool and arguments."""
        return self._of_items(_text(call.tool), _text(_sent(call)))

    def of_stage(self, stage: Received) -> JsonObject:
        """A decision's `fingerprint` and `repeat_key`. Calls that would fail alike share that."""
        call, judged = stage.call, stage if isinstance(stage, Judged) else None
        tool, work = _text(call.tool), (sent := _text(_sent(call)))
        if judged and judged.handover and judged.command_args:
            # A model words its description of a command anew each time.
            work = _text({k: v for k, v in call.arguments.items() if k != "description"})
        elif call.sent_digest:
            work = _text(call.sent_digest)
        terms: list[object] = (
            [judged.verdict.decision, judged.profile_grants] if judged else [None, None]
        )
        if judged and judged.access:  # with which it may well not fail
            terms.append(repr(judged.access))
        return {
            "fingerprint": self._of_items(tool, sent),
            "repeat_key": self._of_items(tool, work, *map(_text, terms)),
        }

    def _of_items(self, *texts: bytes) -> str:
        """Return what `of` would for a list of the values that have this JSON."""
        digest = self._keyed.copy()
        digest.update(b"[%b]" % b",".join(texts))
        return digest.hexdigest()

    def of_files(self, overwrites: Overwrites | None) -> JsonObject:
        """A record's `files` and `folders`. A plain digest of a short secret could be guessed."""
        if overwrites is None:
            return {}
        folders = {"folders": self.of(overwrites.folders)} if overwrites.folders else {}
        return {"files": [self.of(file)[:24] for file in overwrites.files], **folders}


def _sent(call: ToolCall) -> object:
    """Calls that could not be read have no arguments to tell them apart."""
    return call.malformed or call.arguments
