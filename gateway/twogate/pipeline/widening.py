"""The second half of step 5: adds to a judged call the access that a yes would give it."""

from typing import Protocol

from msgspec import structs

from twogate.actions.files import Paths
from twogate.credentials.foreseen import writes_foreseen
from twogate.isolation.docker import daemon_users, lacked_socket
from twogate.isolation.half_done import repeat_of
from twogate.isolation.isolator import Isolator
from twogate.model import NO_ACCESS, Access, Decision, Rule, Ruling
from twogate.permission.access_requests import access_in, rulings_on
from twogate.permission.needs import Needs
from twogate.permission.opened import line_for
from twogate.permission.policy.active import Policy
from twogate.pipeline.recorder import Recorder
from twogate.pipeline.resends import Resends
from twogate.stages import Judged, Offer
from twogate.state.offers import OpenOffers
from twogate.threads import in_thread


class Decide(Protocol):
    async def __call__(self, requested: Access, offer: Offer | None, *, needs_met: bool) -> Judged:
        """Put the call to the policy again, with an action for each thing that is requested."""


class Widening:
    """The access comes from rules, from what the call names, and from an earlier block."""

    def __init__(
        self, isolator: Isolator, paths: Paths, needs: Needs, resends: Resends, recorder: Recorder
    ) -> None:
        self._isolator, self._paths, self._needs = isolator, paths, needs
        self._resends, self._recorder = resends, recorder

    async def with_access(
        self, policy: Policy, judged: Judged, offers: OpenOffers, decide: Decide, *, dry_run: bool
    ) -> Judged:
        """A rule that asks only in order to add access need not ask if the call lacks none."""
        needs_met, for_access = False, tuple[Rule, ...]()
        if judged.asks and (rules := judged.verdict.rules):
            met = await decide(NO_ACCESS, None, needs_met=True)
            for_access = tuple(rule for rule in rules if rule not in met.verdict.rules)
            if for_access and not (await self._needs.with_foreseen(judged)).access:
                judged, needs_met = met, True
                if judged.is_denied:
                    return judged
        if offers and (offer := await self._resends.offer_to(self._recorder.state, offers, judged)):
            judged = await decide(offer.access, offer, needs_met=needs_met)
        judged = await self._needs.added_to(judged, dry_run=dry_run)
        writes = await self._writes_that_ask(policy, judged)
        judged = judged.with_access(
            Access.of(("requests", w.action.facts["summary"]) for w in writes)
        )
        if contested := await self._contested(policy, judged):
            requested = access_in(judged.actions) | contested
            again = await decide(requested, judged.offer, needs_met=needs_met)
            judged = again.with_access(judged.access)
        if judged.asks and not (dry_run or judged.unreachable):
            judged = self._without_its_daemon(judged)
        if judged.is_denied or not judged.access:
            return structs.replace(judged, access=NO_ACCESS)
        if judged.access.requests:
            asking = (rule for write in writes for rule in write.rules)
            judged = judged.with_asking((*(judged.offer.rules if judged.offer else ()), *asking))
        line = await in_thread(line_for, judged.access, judged.actions, self._isolator.offers)
        return structs.replace(judged, open_line=line, asking_for_access=for_access)

    async def _writes_that_ask(self, policy: Policy, judged: Judged) -> list[Ruling]:
        """Return the rulings on known requests that would stop the call again after a yes."""
        credentials = self._isolator.usual.credentials if judged.asks else ()
        if not (actions := credentials and list(writes_foreseen(judged, credentials))):
            return []
        ruled = await policy.decide(judged.policy_input, actions, judged.command_args)
        # A write that was sent already is listed as such.
        listed = judged.access.requests
        asking = (one for one in ruled.rulings if one.decision is Decision.ASK)
        return [one for one in asking if repeat_of(one.action.facts["summary"]) not in listed]

    def _without_its_daemon(self, judged: Judged) -> Judged:
        """Mark a call that needs Docker's socket, which no yes gives."""
        if not (runs := daemon_users(judged.actions)):
            return judged
        isolator = self._isolator
        env = isolator.surroundings.variables_of(judged.call.caller)
        lacked = lacked_socket(runs[0], isolator.profile_of(judged), env)
        return structs.replace(judged, unreachable=lacked)

    async def _contested(self, policy: Policy, judged: Judged) -> Access:
        """Return the added access that the policy has yet to see, and may object to."""
        if not judged.access or judged.unreachable:
            return NO_ACCESS
        unruled = judged.access - access_in(judged.actions)
        if not (unruled and judged.asks):
            return unruled
        rulings = await rulings_on(policy, judged, unruled, self._paths, or_outright=False)
        return access_in(r.action for r in rulings if r.rules and r.decision is not Decision.ALLOW)
