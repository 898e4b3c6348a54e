"""The offers that a session's blocked calls have left open. They are a part of its tally.

An outcome's record names the calls that its offer is for by keyed digests, and its payload holds
the offer. So only a call that fits one costs a query.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeAlias

from twogate.model import Access, JsonObject, Rule, Status
from twogate.stages import Offer
from twogate.state.sealing import Sealer
from twogate_audit.log.record_types import DecisionRecord, OutcomeRecord
from twogate_audit.read import lookup
from twogate_audit.stores.store import Transaction

_MOST = 16
_REFUSALS = (Status.PERMISSION_DENIED, Status.SANDBOX_DENIED)


class OpenOffer(NamedTuple):
    """What the records say of one offer."""

    keys: tuple[str, ...]
    sure_keys: tuple[str, ...]
    is_firm: bool
    """The block made the call fail, and nobody has been asked yet."""
    may_be_mended: bool = False
    """The agent has since done what may have removed the cause."""
    approval_id: str | None = None
    scope: str | None = None
    """Set once a person has answered that approval."""

    def fits(self, keys: Collection[str]) -> bool:
        is_current = self.scope is not None or not self.may_be_mended
        return any(key in keys for key in (*self.sure_keys, *(self.keys * is_current)))


OpenOffers: TypeAlias = Mapping[int, OpenOffer]
"""By the `seq` of the outcome that made each, oldest first. A change makes a new mapping."""


def after_decision(offers: OpenOffers, record: DecisionRecord) -> OpenOffers:
    if record.takes is None or (offer := offers.get(record.takes)) is None:
        return offers
    if record.status in _REFUSALS:
        return _without(offers, record.takes)
    scope = offer.scope if record.approval_id == offer.approval_id else None
    asked = offer._replace(is_firm=False, approval_id=record.approval_id, scope=scope)
    return {**offers, record.takes: asked}


def after_answer(offers: OpenOffers, approval_id: str | None, scope: str | None) -> OpenOffers:
    """An answer must reach the call, whatever the agent did while it waited for one."""
    return {
        seq: offer._replace(scope=scope) if offer.approval_id == (approval_id or "") else offer
        for seq, offer in offers.items()
    }


def after_outcome(offers: OpenOffers, record: OutcomeRecord, *, may_change: bool) -> OpenOffers:
    """`may_change` is that of the call's decision."""
    taken = None if record.takes is None else offers.get(record.takes)
    if taken and (taken.scope != "session" or record.offer_keys):
        offers = _without(offers, record.takes)
    # A snapshot leaves out ignored files, so an install may be a change that it does not count.
    has_worked = may_change and record.status in (Status.OK, Status.UNRESOLVED)
    has_changed = bool(record.changed) or (has_worked and record.changed is None)
    kept = [
        (seq, offer._replace(may_be_mended=True))
        if has_changed or (has_worked and not offer.is_firm)
        else (seq, offer)
        for seq, offer in offers.items()
        if offer.keys[:1] != record.offer_keys[:1]
    ]
    if record.offer_keys:
        is_firm = record.status == Status.SANDBOX_DENIED
        kept.append((record.seq, OpenOffer(record.offer_keys, record.offer_sure_keys, is_firm)))
    return dict(kept[-_MOST:])


def _without(offers: OpenOffers, seq: int | None) -> OpenOffers:
    return {at: offer for at, offer in offers.items() if at != seq}


def entry(offer: Offer) -> tuple[JsonObject, JsonObject]:
    """Return what an offer adds to an outcome's record, and to its payload."""
    fields = {"offer_keys": list(offer.keys), "offer_sure_keys": list(offer.sure_keys)}
    held = {"access": offer.access.to_json(), "changes": offer.changes, "parts": offer.parts}
    return fields, {"offer": held | {"rules": [rule.to_json() for rule in offer.rules]}}


def offer_at(transaction: Transaction, sealer: Sealer, seq: int) -> Offer | None:
    """Return the offer that the outcome at this position made, unless it has been erased."""
    payload = sealer.payload_of(transaction, lookup.record_at(transaction, seq))
    if not (held := (payload or {}).get("offer")):
        return None
    changes = tuple(map(tuple, held["changes"]))
    access, rules = Access.from_json(held["access"]), map(Rule.from_json, held.get("rules", ()))
    return Offer(access, changes, parts=tuple(held["parts"]), seq=seq, rules=tuple(rules))
