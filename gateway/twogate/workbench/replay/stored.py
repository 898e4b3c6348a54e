"""Reads a decision's rulings back from its payload, which may be a stranger's and of any shape."""

import json
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from twogate.masking import MASK
from twogate.model import Action, Decision, JsonObject, Ruling, Verdict, strictest
from twogate.permission.self_protection import RULE_ID as SELF_PROTECTION
from twogate_audit.log.record_types import DecisionRecord
from twogate_audit.log.records import label

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)
"""The errors that reading JSON of an unexpected shape raises."""


class Unchecked(StrEnum):
    """Why a decision cannot be checked."""

    ERASED_INPUT = "the input was erased"
    MASKED_INPUT = "a secret in the input was masked"
    MISSING_INPUT = "the input is missing"
    ERASED_POLICY = "the policy's source was erased"
    MASKED_POLICY = "a secret in the policy's source was masked"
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
