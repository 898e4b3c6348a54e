"""Asks at the block: makes an offer when a call ends, and finds it when the call comes again."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import structs

from twogate.actions.files import Paths
from twogate.feedback import offers as words
from twogate.isolation.half_done import with_repeats
from twogate.isolation.isolator import Isolator
from twogate.isolation.paths import within_any
from twogate.masking.env_files import is_env_file
from twogate.model import NO_ACCESS, Access, Action, Blocked, Decision, Outcome, Ruling, Status
from twogate.permission.access_requests import access_in, rulings_on
from twogate.permission.env_files import offers_env_file
from twogate.permission.policy.active import Policy
from twogate.stages import Admitted, Judged, Offer
from twogate.state import State
from twogate.state.fingerprints import Fingerprints
from twogate.state.offers import OpenOffers, offer_at
from twogate.threads import at_once_or_in_thread, in_thread

if TYPE_CHECKING:
    from twogate.isolation.lifting import Lift

_ASSIGNMENT = re.compile(r"(?<![^\s;&|(])[A-Za-z_]\w*=\S*")
_FIRST_WORD = re.compile(r"(?:\A|[;&|({\n]|\b(?:then|do|else)\b)[ \t]*([^\s;&|({]+)")
# All that these touch is among the call's actions, so no other block can be theirs.
_START_NOTHING = frozenset(("cp", "ln", "mkdir", "mv", "rm", "rmdir", "sleep", "tee", "touch"))
_FILTERS = frozenset(("cat", "cut", "grep", "head", "jq", "sed", "sort", "tail", "uniq", "wc"))
_MOST_KEYS, _MOST_ACTIONS = 16, 500


class Resends:
    """Only a person's yes gives what is offered, so a block that a program fakes gains nothing."""

    def __init__(self, isolator: Isolator, paths: Paths) -> None:
        self._isolator, self._paths = isolator, paths

    async def offer_after(
        self,
        state: State,
        policy: Policy,
        admitted: Admitted,
        outcome: Outcome,
        labels: Sequence[str],
    ) -> tuple[Outcome, Offer | None]:
        """Return what sending this call again would ask for, and an outcome that says so."""
        from twogate.isolation.lifting import Lifter, joined  # which only Linux can import

        lifts = await in_thread(Lifter(self._isolator, admitted, outcome).lifts)
        lifts = await self._permitted(policy, _with_labels(admitted, labels), lifts)
        in_the_way = [one for one in lifts if not one.access and one.block.bearing == "cause"]
        is_hopeless = in_the_way and outcome.status is Status.SANDBOX_DENIED
        helpful = [] if is_hopeless else [one for one in lifts if one.access]
        access = joined(helpful, access_in(admitted.actions))
        access = access and with_repeats(access, outcome.sent)
        reasons = [one.objection for one in (in_the_way or lifts) if one.objection]
        if self._would_leak(admitted, access):
            access, reasons = NO_ACCESS, [words.ENV_FILE_AND_NETWORK]
        isolation = replace(outcome.isolation, offered=access)
        notes = [] if access else words.never_offered(reasons)
        if not access and await self._could_load(policy, admitted, lifts):
            notes = [words.LOAD_ENV_FILE]
        outcome = replace(outcome, isolation=isolation, notes=(*notes, *outcome.notes))
        if not (access or outcome.unasked):
            return outcome, None
        blocks = [one.block for one in helpful if access]
        blocks += (block for block in isolation.blocked if block.circumstance == "unasked")
        earlier = admitted.offer.rules if admitted.offer else ()
        rules = dict.fromkeys((*earlier, *outcome.asking) if access.requests else ())
        offer = Offer(access, outcome.unasked, rules=tuple(rules)[:_MOST_KEYS])
        return outcome, await in_thread(_Digests(state.fingerprints, admitted).bound, offer, blocks)

    async def _permitted(
        self, policy: Policy, admitted: Admitted, lifts: Sequence["Lift"]
    ) -> list["Lift"]:
        """Take the access out of each lift for which the policy would not ask a person."""
        if not (wanted := Access.of(item for one in lifts for item in one.access.items())):
            return list(lifts)
        rulings = await rulings_on(policy, admitted, wanted, self._paths, or_outright=True)
        refused = {
            item: why
            for item, ruling in zip(wanted.items(), rulings, strict=True)
            if (why := _refusal(ruling))
        }
        reasons = (next(filter(None, map(refused.get, one.access.items())), None) for one in lifts)
        return [
            replace(one, access=NO_ACCESS, objection=why) if why else one
            for one, why in zip(lifts, reasons, strict=True)
        ]

    async def _could_load(
        self, policy: Policy, admitted: Admitted, lifts: Sequence["Lift"]
    ) -> bool:
        """Whether all that is in the way is a `.env`, which a command could ask to load."""
        files = Access(read=tuple(one.block.target for one in lifts))
        is_command = bool(admitted.command_args) and self._isolator.profile_of(admitted).is_offline
        is_read = all(one.block.circumstance is None and not one.access for one in lifts)
        if not (files and is_command and is_read and all(map(is_env_file, files.read))):
            return False
        rulings = await rulings_on(policy, admitted, files, self._paths, or_outright=False)
        return all(offers_env_file(ruling.rules) for ruling in rulings)

    def _would_leak(self, admitted: Admitted, access: Access) -> bool:
        has_env_file = offers_env_file(admitted.verdict.rules) or any(
            map(self._paths.secrets.covers, access.read)
        )
        profile = self._isolator.profile_of(admitted).with_access(access)
        return bool(access) and has_env_file and not profile.is_offline

    async def offer_to(self, state: State, offers: OpenOffers, judged: Judged) -> Offer | None:
        """Return the offer that this call takes up, less what its sandbox has come to have."""
        digests = _Digests(state.fingerprints, judged)
        keys = await at_once_or_in_thread(digests.all_keys)
        for seq in reversed([seq for seq, offer in offers.items() if offer.fits(keys)]):
            found = await state.query(offer_at, state.sealer, seq)
            if found is not None and await in_thread(digests.is_part_of, found):
                access = await in_thread(self._lacking, judged, found.access)
                return structs.replace(found, access=access) if access or found.changes else None
        return None

    def _lacking(self, judged: Judged, access: Access) -> Access:
        from twogate.isolation.lifting import has

        profile = self._isolator.profile_of(judged)
        paths = set(map(os.path.normpath, (*access.read, *access.write, *access.sockets)))
        # A link that has appeared since would lead to what nobody has checked.
        if not all(within_any(os.path.realpath(path), paths) for path in paths):
            return NO_ACCESS
        return Access.of(item for item in access.items() if not has(profile, *item))


def _with_labels(admitted: Admitted, earned: Sequence[str]) -> Admitted:
    """Return the call as rules will see it next time, in a session that has gained its labels."""
    session = admitted.policy_input["session"]
    session = session | {"labels": sorted({*session["labels"], *admitted.labels, *earned})}
    return structs.replace(admitted, policy_input=admitted.policy_input | {"session": session})


def _refusal(ruling: Ruling) -> str | None:
    if ruling.decision is Decision.DENY:
        return words.denied(ruling)
    if ruling.action.facts.get("secret") and not offers_env_file(ruling.rules):
        return f"{ruling.action.facts['path']} may hold a key or a credential"
    return None


class _Digests:
    """Tells whether a call is an earlier one again, or the part of it that met a block."""

    def __init__(self, fingerprints: Fingerprints, judged: Judged) -> None:
        self._fingerprints, self._workspace = fingerprints, str(judged.workspace)
        self._call, self._actions = judged.call, judged.actions[:_MOST_ACTIONS]
        self._commands = [str(self._call.arguments.get(n)) for n in sorted(judged.command_args)]
        self._programs = [action for action in self._actions if action.kind == "exec"]

    def _of(self, *value: object) -> str:
        return self._fingerprints.of(["offer", self._workspace, *value])[:16]

    def _whole(self) -> str:
        """A model words its description of a command anew each time, so that is left out."""
        if not self._commands:
            return self._of(self._call.tool, self._call.arguments)
        return self._of(self._commands, [each.facts["cwd"] for each in self._programs[:1]])

    def _key(self, action: Action) -> str:
        names = ("argv", "cwd", "path", "host", "port")
        return self._of(action.kind, *(action.facts.get(name) for name in names))

    def _assignments(self) -> set[str]:
        """A variable that is set anew may well be the agent's own remedy."""
        return {self._of(each) for text in self._commands for each in _ASSIGNMENT.findall(text)}

    def _first_words(self) -> list[str]:
        """Those of its statements. A wrapper such as `sh -c` has no action to tell it by."""
        words = (word for text in self._commands for word in _FIRST_WORD.findall(text))
        return [self._of(word) for word in list(dict.fromkeys(words))[:_MOST_ACTIONS]]

    def all_keys(self) -> set[str]:
        return {self._whole(), *map(self._key, self._actions)}

    def is_part_of(self, offer: Offer) -> bool:
        """It may add filters of its output, as in `| tail`."""
        parts = set(offer.parts)
        if self._whole() in parts:
            return True
        acting = {self._key(each) for each in self._programs if not _is_filter(each)}
        is_within = {*acting, *self._assignments(), *self._first_words()[:1]} <= parts
        return is_within and not parts.isdisjoint(map(self._key, self._programs))

    def bound(self, offer: Offer, blocks: Sequence[Blocked]) -> Offer:
        """Return the offer with the keys of this call, and of its parts that met these blocks."""
        culprits = [action for block in blocks for action in self._culprits(block)]
        keys = tuple(dict.fromkeys((self._whole(), *map(self._key, culprits))))[:_MOST_KEYS]
        sure = (self._key(action) for action in culprits if _cannot_be_mended(action))
        sure_keys = keys if offer.changes else tuple(dict.fromkeys(sure))[:_MOST_KEYS]
        parts = {self._whole(), *map(self._key, self._programs)}
        parts.update(self._assignments(), self._first_words())
        return structs.replace(offer, keys=keys, sure_keys=sure_keys, parts=tuple(sorted(parts)))

    def _culprits(self, block: Blocked) -> Iterator[Action]:
        """Yield the actions that name what was blocked, or else the programs that may have."""
        named = [action for action in self._actions if _names(action, block)]
        own = [each for each in self._programs if _is_process(each, block.argv)]
        yield from named or own or filter(_may_start_anything, self._programs)


def _names(action: Action, block: Blocked) -> bool:
    facts = action.facts
    if action.kind == "connect":
        is_local = facts["host"] == "localhost" and block.target.endswith(f":{facts['port']}")
        return is_local or block.target in (facts["host"], f"{facts['host']}:{facts['port']}")
    return action.kind in ("read", "write") and facts["path"] == os.path.realpath(block.target)


def _cannot_be_mended(action: Action) -> bool:
    """The agent can put a server of its own on loopback, and a file of its own in /tmp."""
    facts = action.facts
    is_local = re.fullmatch(r"localhost|127\..*|::1|0\.0\.0\.0", facts.get("host", ""))
    return action.kind != "exec" and not (is_local or facts.get("temporary"))


def _is_process(program: Action, argv: Sequence[str]) -> bool:
    """A script's process has its interpreter's words before its own."""
    name, *args = program.facts["argv"]
    start = len(argv) - len(args) - 1
    is_named = start >= 0 and os.path.basename(argv[start]) == os.path.basename(name)
    return is_named and list(argv[start + 1 :]) == args


def _is_filter(program: Action) -> bool:
    return bool(program.facts["read_only"]) and program.facts["program"] in _FILTERS


def _may_start_anything(program: Action) -> bool:
    facts = program.facts
    is_staging = (facts["program"], facts["subcommand"]) == ("git", "add")
    return not (facts["read_only"] or is_staging or facts["program"] in _START_NOTHING)
