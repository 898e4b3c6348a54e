"""A decision as its record and payload hold it. They may be a stranger's, so no shape is sure."""

import json
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from twogate.masking import MASK
from twogate.model import Action, Decision, JsonObject, Rule, Ruling, Verdict, strictest
from twogate.permission.self_protection import RULE_ID as SELF_PROTECTION
from twogate_audit.log.records import Record, label

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)
"""What reading JSON of an unexpected shape raises."""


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
    record: Record
    payload: JsonObject
    verdict: Verdict
    """What the gateway acted on."""
    own: Verdict
    """What the policy alone said."""

    @classmethod
    def read(cls, record: Record, payload: JsonObject) -> Self:
        """Raises one of MALFORMED."""
        rulings = tuple(_ruling(one["action"], one) for one in payload["rulings"])
        own = tuple(
            _ruling(payload["rulings"][at]["action"], one)
            for at, one in enumerate(payload.get("policy_rulings") or payload["rulings"])
        )
        facts, digest = payload["policy_input"], record["policy"]
        names = [
            digest,
            *payload["command_args"],
            *(r.id for one in rulings + own for r in one.rules),
        ]
        if not (
            own
            and all(isinstance(name, str) for name in names)
            and isinstance(facts["args"], dict)
            and isinstance(facts["tool"]["inert"], bool)
            and isinstance(facts["principal"]["id"], str)
        ):
            raise ValueError("not a decision")
        return cls(record, payload, Verdict(rulings, digest), Verdict(own, digest))

    @property
    def actions(self) -> list[Action]:
        return [ruling.action for ruling in self.own.rulings]

    @property
    def is_masked(self) -> bool:
        """Whether the policy saw something else than is stored. It never saw the result."""
        if not self.record.get("masked"):
            return False
        ids = [rule.id for ruling in self.verdict.rulings for rule in ruling.rules]
        seen = [self.payload["policy_input"], [action.to_json() for action in self.actions], ids]
        return MASK.search(json.dumps(seen)) is not None

    @property
    def others(self) -> list[Ruling]:
        """The rulings that are not the policy's."""
        own = self.own.rulings
        return [
            ruling
            for at, ruling in enumerate(self.verdict.rulings)
            if at >= len(own) or ruling != own[at]
        ]

    def contradiction(self) -> str | None:
        """Others' rulings cannot be repeated, but they can only have made the verdict stricter."""
        record, verdict, facts = self.record, self.verdict, self.payload["policy_input"]
        for own, final in zip(self.own.rulings, verdict.rulings, strict=False):
            protects = [rule.id for rule in final.rules] == [SELF_PROTECTION]
            is_stricter = strictest((own.decision, final.decision)) is final.decision
            if final != own and not (protects and is_stricter):
                return "a ruling of the policy was replaced"
        if any(added.action != Action("call") for added in verdict.rulings[len(self.actions) :]):
            return "an action was not put to the policy"
        if record.get("decision") != verdict.decision:
            return f"the record says {record.get('decision')}, and its rulings {verdict.decision}"
        if record.get("rules") != list(dict.fromkeys(label(rule.id) for rule in verdict.rules)):
            return "the record names other rules than its rulings do"
        if facts["args"] != self.payload.get("arguments"):
            return "the policy was shown other arguments than the call's"
        if label(facts["principal"]["id"]) != record.get("principal"):
            return "the policy was shown another principal than the call's"
        is_enforced = record.get("mode") != "observe"
        if record.get("started") and verdict.decision is Decision.DENY and is_enforced:
            return "the call started, although it was denied"
        return None


def _ruling(action: JsonObject, stored: JsonObject) -> Ruling:
    facts = {key: value for key, value in action.items() if key != "kind"}
    rules = tuple(Rule(**rule) for rule in stored["rules"])
    hash(rules)  # a verdict puts them in a set
    return Ruling(Action(action["kind"], facts), Decision(stored["decision"]), rules)
