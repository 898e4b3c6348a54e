"""Reads recorded decisions and policies from a log or from a bundle.

A payload may be a stranger's, and of any shape.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Self, TypeGuard

from twogate.masking import MASK
from twogate.model import Action, Decision, JsonObject, Ruling, Verdict, strictest
from twogate.permission.self_protection import RULE_ID as SELF_PROTECTION
from twogate_audit.bundle.reader import Bundle
from twogate_audit.bundle.verify import verify_bundle
from twogate_audit.log.erasures import Erasures
from twogate_audit.log.record_types import DecisionRecord, Record, from_fields
from twogate_audit.log.records import label
from twogate_audit.read import lookup
from twogate_audit.read.payloads import payload_of
from twogate_audit.read.selection import Selection, matches_name
from twogate_audit.stores.store import Store, Transaction

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)
"""The errors that reading JSON of an unexpected shape raises."""
_PAGE = 200


class Unchecked(StrEnum):
    """Why a decision cannot be checked."""

    ERASED_INPUT = "the input was erased"
    MASKED_INPUT = "a secret or personal data in the input was masked"
    MISSING_INPUT = "the input is missing"
    ERASED_POLICY = "the policy's source was erased"
    MASKED_POLICY = "a secret or personal data in the policy's source was masked"
    MISSING_POLICY = "the policy's source is missing"
    FAILING_POLICY = "the policy failed on several earlier decisions"
    CENTRAL_POLICY = "a central OPA decided"
    NEEDS_OPA = "only OPA can evaluate the policy"


@dataclass(frozen=True)
class StoredDecision:
    record: DecisionRecord
    payload: JsonObject
    verdict: Verdict
    """The verdict that the gateway acted on."""
    own: Verdict
    """The verdict of the policy alone."""

    @classmethod
    def read(cls, record: DecisionRecord, payload: JsonObject) -> Self:
        """Read the rulings and check the payload's shape. Raises one of MALFORMED."""
        stored, facts = payload["rulings"], payload["policy_input"]
        rulings = own = tuple(map(Ruling.from_json, stored))
        if overruled := payload.get("policy_rulings"):  # which leave out their actions
            own = tuple(
                Ruling.from_json(one | {"action": stored[at]["action"]})
                for at, one in enumerate(overruled)
            )
        rules = {rule for ruling in rulings + own for rule in ruling.rules}
        names = [*payload["command_args"], *(rule.id for rule in rules)]
        if not (
            own
            and record.policy is not None
            and all(isinstance(name, str) for name in names)
            and isinstance(facts["args"], dict)
            and isinstance(facts["tool"]["inert"], bool)
            and isinstance(facts["principal"]["id"], str)
        ):
            raise ValueError("not a decision")
        return cls(record, payload, Verdict(rulings, record.policy), Verdict(own, record.policy))

    @property
    def actions(self) -> list[Action]:
        return [ruling.action for ruling in self.own.rulings]

    @property
    def is_masked(self) -> bool:
        """Whether masks changed what the policy saw. Masks in the result do not matter."""
        if not self.record.masked:
            return False
        ids = [rule.id for ruling in self.verdict.rulings for rule in ruling.rules]
        seen = [self.payload["policy_input"], [action.to_json() for action in self.actions], ids]
        return MASK.search(json.dumps(seen)) is not None

    @property
    def others(self) -> list[Ruling]:
        """The rulings that the policy did not make, such as a handler's."""
        own = self.own.rulings
        return [
            ruling
            for at, ruling in enumerate(self.verdict.rulings)
            if at >= len(own) or ruling != own[at]
        ]

    def contradiction(self) -> str | None:
        """Say how the record and its rulings disagree, if they do.

        Rulings other than the policy's cannot be repeated, but they can only have made the verdict
        stricter.
        """
        record, verdict, facts = self.record, self.verdict, self.payload["policy_input"]
        for own, final in zip(self.own.rulings, verdict.rulings, strict=False):
            protects = [rule.id for rule in final.rules] == [SELF_PROTECTION]
            is_stricter = strictest((own.decision, final.decision)) is final.decision
            if final != own and not (protects and is_stricter):
                return "a ruling of the policy was replaced"
        if any(added.action != Action("call") for added in verdict.rulings[len(self.actions) :]):
            return "an action was not put to the policy"
        if record.decision != verdict.decision:
            return f"the record says {record.decision}, and its rulings {verdict.decision}"
        if record.rules != tuple(dict.fromkeys(label(rule.id) for rule in verdict.rules)):
            return "the record names other rules than its rulings do"
        if facts["args"] != self.payload.get("arguments"):
            return "the policy was shown other arguments than the call's"
        if label(facts["principal"]["id"]) != record.principal:
            return "the policy was shown another principal than the call's"
        is_enforced = record.mode != "observe"
        if record.started and verdict.decision is Decision.DENY and is_enforced:
            return "the call started, although it was denied"
        return None


@dataclass(frozen=True)
class Entry:
    """A recorded decision, with its payload unless that is gone."""

    record: DecisionRecord
    payload: JsonObject | None
    erased: bool


class LogTrail:
    """Reads a log in pages, so that no transaction stays open while a policy is evaluated."""

    def __init__(self, store: Store) -> None:
        self._store, self._erasures = store, Erasures()

    def decisions(self, selection: Selection) -> Iterator[Entry]:
        with self._store.reading() as transaction:
            period = selection.seq_range(transaction)
        for start in period[::_PAGE]:
            end = min(start + _PAGE, period.stop)
            with self._store.reading() as transaction:
                page = lookup.records_between(transaction, start, end)
            for record in page:
                if _is_selected(record, selection):
                    with self._store.reading() as transaction:
                        entry = Entry(record, *self._payload(transaction, record))
                    yield entry

    def policy(self, digest: str) -> JsonObject | Unchecked:
        with self._store.reading() as transaction:
            if (record := lookup.policy_sources(transaction, digest)) is None:
                return Unchecked.MISSING_POLICY
            payload, erased = self._payload(transaction, record)
        return payload or (Unchecked.ERASED_POLICY if erased else Unchecked.MISSING_POLICY)

    def _payload(self, transaction: Transaction, record: Record) -> tuple[JsonObject | None, bool]:
        """Return the record's payload, and whether the log says that it was erased."""
        payload = payload_of(transaction, record)
        if payload is None and record.seq not in self._erasures:
            self._erasures = Erasures.of(transaction)
        return payload, record.seq in self._erasures


class BundleTrail:
    """Reads a bundle, which comes from outside, so that anyone could have made it."""

    def __init__(self, path: Path) -> None:
        """Raises AuditError unless the whole bundle verifies."""
        verify_bundle(path)
        self._bundle = Bundle(path)

    def decisions(self, selection: Selection) -> Iterator[Entry]:
        for entry in self._bundle.entries():
            record = from_fields(entry.record["seq"], entry.record)
            if _is_selected(record, selection):
                yield Entry(record, entry.payload, entry.erased)

    def policy(self, digest: str) -> JsonObject | Unchecked:
        return self._bundle.policy(digest) or Unchecked.MISSING_POLICY


Trail = LogTrail | BundleTrail
"""Yields decisions, oldest first, and gives the `files` and `options` of the policies they name."""


def _is_selected(record: Record, selection: Selection) -> TypeGuard[DecisionRecord]:
    return (
        isinstance(record, DecisionRecord)
        and selection.includes_time(record.time)
        and matches_name(selection.session_id, record.session_id)
        and matches_name(selection.workspace, record.workspace)
    )
