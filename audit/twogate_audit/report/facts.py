"""What happened in a period, as plain data of bounded size."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from datetime import tzinfo
from itertools import takewhile

from twogate_audit.log import records
from twogate_audit.log.erasures import Erasures
from twogate_audit.log.records import Record
from twogate_audit.read import query
from twogate_audit.read.approvals import Approval, approvals
from twogate_audit.read.selection import Selection
from twogate_audit.report.charts import hour_of
from twogate_audit.report.coverage import Coverage
from twogate_audit.report.lists import Listing, Ranking, excerpt
from twogate_audit.report.policies import PolicyHistory
from twogate_audit.stores.store import Store, Transaction

_MOST_APPROVALS = 5000
"""Of each kind."""
_PAGE = 2000
_CALL_LISTS = ("permission", "sandbox", "survived", "unisolated", "unresolved", "observed")
_APPROVAL_LISTS = ("independent", "own", "inferred", "refused", "unanswered")


@dataclass
class Facts:
    coverage: Coverage
    policies: PolicyHistory = field(default_factory=PolicyHistory)
    statuses: Counter[str] = field(default_factory=Counter)
    observing: int = 0
    by_hour: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    rankings: dict[str, Ranking] = field(default_factory=lambda: defaultdict(Ranking))
    handlers: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """Each handler's verdicts before calls."""
    calls: dict[str, Listing] = field(default_factory=lambda: {k: Listing() for k in _CALL_LISTS})
    approvals: dict[str, Listing] = field(
        default_factory=lambda: {kind: Listing(_MOST_APPROVALS) for kind in _APPROVAL_LISTS}
    )


def gather(
    store: Store,
    period: Selection,
    zone: tzinfo | None,
    is_running: Callable[[str], bool],
    size: int | None = None,
) -> Facts:
    """The facts of a period. With `size`, nothing that began after that many records counts."""
    with store.reading() as transaction:
        span = period.seq_range(transaction)
        span = span if size is None else range(span.start, min(span.stop, size))
        erasures = Erasures.of(transaction)
    facts = Facts(coverage := Coverage(period, span))
    if not span:
        return facts
    for record in _records(store, span.stop):
        coverage.add(record, erasures)
        facts.policies.add(record, in_period := coverage.holds(record))
        if in_period:
            _count_record(facts, record)
    for call in query.calls(store, is_running, selection=period, before=span.stop):
        _count_call(facts, call, hour_of(call["time"], zone), _ran_unisolated(store, call))
    for approval in takewhile(lambda one: one.seq < span.stop, approvals(store, period)):
        facts.approvals[_kind_of(approval)].add(asdict(approval))
    with store.reading() as transaction:
        coverage.add_erasures(transaction)
        facts.policies.add_diffs(transaction)
    for listing in (*facts.calls.values(), *facts.approvals.values()):
        with store.reading() as transaction:
            listing.rows = [row | _details(transaction, row["id"]) for row in listing.rows]
    return facts


def _records(store: Store, stop: int) -> Iterator[Record]:
    for start in range(0, stop, _PAGE):
        with store.reading() as transaction:
            where = "seq >= ? AND seq < ? ORDER BY seq"
            page = query.select(transaction, where, start, min(start + _PAGE, stop))
        yield from page


def _count_record(facts: Facts, record: Record) -> None:
    if record["type"] == "event":
        facts.rankings["event"].add(record["event"])
    # A call that is held for approval repeats its handlers' verdicts when it is released.
    elif record["type"] == "decision" and record.get("approval") not in ("used", "reported"):
        for heard in record.get("handlers", ()):
            facts.handlers[heard["name"]][heard["verdict"]] += 1


def _ran_unisolated(store: Store, call: Record) -> bool:
    if call["enforced"] or not call["started"] or call["status"] == "not_started":
        return False
    with store.reading() as transaction:
        outcome = query.latest(transaction, "id = ? AND type = 'outcome'", call["id"])
    return outcome is None or outcome.get("ran") is not False


def _count_call(facts: Facts, call: Record, hour: str, unisolated: bool) -> None:
    status, observing = call["status"], call["mode"] == "observe"
    facts.statuses[status] += 1
    facts.observing += observing
    facts.by_hour["calls"][hour] += 1
    for key in ("tool", "principal", "workspace"):
        facts.rankings[key].add(records.label(call[key]))
    belongs = {
        "permission": status == "permission_denied",
        "sandbox": status == "sandbox_denied",
        "survived": status != "sandbox_denied" and call["blocked"],
        "unisolated": unisolated,
        "unresolved": status == "unresolved",
        "observed": observing and call["started"] and call["decision"] in ("ask", "deny"),
    }
    for name in filter(belongs.get, belongs):
        facts.calls[name].add(call)
        facts.by_hour[name][hour] += 1
    if belongs["permission"]:
        facts.rankings["denied_by"].add(call["by"] or "gateway")
        for rule in call["rules"]:
            facts.rankings["rule"].add(rule)
    if belongs["sandbox"]:
        facts.rankings["profile"].add(call["profile"] or "none")
        for resource in call["blocked"]:
            facts.rankings["resource"].add(resource)
    if unisolated:
        facts.rankings["unisolated"].add(records.label(call["tool"]))


def _kind_of(approval: Approval) -> str:
    if approval.answer != "approved":
        return "refused" if approval.answer == "denied" else "unanswered"
    return "inferred" if approval.inferred else "own" if approval.self_approved else "independent"


def _details(transaction: Transaction, call: str) -> Record:
    """What only a call's payloads tell. `arguments` and `targets` are None if erased."""
    own = query.select(transaction, "id = ? AND type IN ('decision', 'outcome') ORDER BY seq", call)
    asked, ended = query.payload(transaction, own[0]), query.payload(transaction, own[-1])
    result = (ended or {}).get("result") or {}
    blocks = (result.get("isolation") or {}).get("blocked", [])
    targets = ", ".join(block["target"] for block in blocks)
    return {
        "arguments": None if asked is None else excerpt(_spelled(asked.get("arguments"))),
        "targets": None if ended is None else excerpt(targets),
        "masked": any(record.get("masked") for record in own),
        "mode": own[0].get("mode"),
        "objectors": [
            heard["name"]
            for heard in own[0].get("handlers", ())
            if heard["verdict"] in ("ask", "deny")
        ],
    }


def _spelled(arguments: object) -> str:
    if not isinstance(arguments, dict):
        return json.dumps(arguments, ensure_ascii=False)
    # Shortest first, so that a file's content does not crowd out its path.
    texts = (
        f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in arguments.items()
    )
    return " · ".join(sorted(texts, key=len))
