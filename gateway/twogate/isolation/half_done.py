"""Keeps a command that the sandbox stopped half way from making its first writes again unseen."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from twogate.formats.text import shorten, visible
from twogate.model import Access, Action, Caller, Outcome

_AGAIN = ", a second time"
_MOST_SESSIONS, _MOST_NAMED = 1000, 5
_HALF_CLONE = (
    "If git has made the clone, cloning again would fail. The part that is left is "
    "`git submodule update --init --recursive` in that folder."
)


def repeat_of(summary: str) -> str:
    return summary.removesuffix(_AGAIN) + _AGAIN


def as_repeat(action: Action) -> Action:
    """Return a request's action as one that a person must approve, whatever the rules allow."""
    summary = repeat_of(action.facts["summary"])
    return replace(action, facts={**action.facts, "summary": summary, "repeats": True})


def with_repeats(offered: Access, sent: Sequence[str]) -> Access:
    """Return an offer that shows which writes the whole command would make again."""
    return offered - Access(requests=tuple(sent)) | Access(requests=tuple(map(repeat_of, sent)))


def with_half_clone(actions: Sequence[Action], outcome: Outcome) -> Outcome:
    """Tell what is left of a clone whose submodules were refused. Their URLs came with it."""
    clones = (each.facts for each in actions if each.facts.get("subcommand") == "clone")
    is_recursive = any(word.startswith("--recurs") for facts in clones for word in facts["args"])
    is_refused = any(
        "clone" in block.argv or (block.lifted_by and block.lifted_by.fetch)
        for block in outcome.isolation.blocked
    )
    if not (is_recursive and is_refused):
        return outcome
    return replace(outcome, notes=(*outcome.notes, _HALF_CLONE))


class HalfDone:
    """For each session, the digests of the writes that its stopped commands had made."""

    def __init__(self) -> None:
        self._digests: dict[tuple[str, str], set[str]] = {}

    def of(self, caller: Caller) -> Collection[str]:
        return frozenset(self._digests.get((caller.principal.id, caller.session_id), ()))

    def settled(
        self, caller: Caller, sent: dict[str, tuple[str, ...]], outcome: Outcome
    ) -> Outcome:
        """Take in a command's writes, and tell of them if it was stopped afterwards."""
        if not sent:
            return outcome
        known = self._digests.setdefault((caller.principal.id, caller.session_id), set())
        if len(self._digests) > _MOST_SESSIONS:
            del self._digests[next(iter(self._digests))]
        if not outcome.isolation.blocked:
            known.difference_update(sent)
            return outcome
        known.update(sent)
        summaries = tuple(dict.fromkeys(each for several in sent.values() for each in several))
        named = "; ".join(shorten(each, 300) for each in summaries[:_MOST_NAMED])
        note = (
            f"Already sent: {named}{'; and more' * bool(summaries[_MOST_NAMED:])}. The whole "
            "command would do that a second time, so send only the part that is left."
        )
        return replace(outcome, notes=(*outcome.notes, visible(note)), sent=summaries)
