"""One type for each kind of record, with every field that this release writes.

These types are for reading. They ignore the fields of other releases, so whatever hashes or exports
a record works on its bytes, or on `records.parse_fields`, and never on one of these.

A name in a record is a label (see `records.label`), and a time is a `records.timestamp`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from twogate_audit.errors import IntegrityError
from twogate_audit.log import records

ANSWERS = ("approved", "denied")
"""The steps of an approval that answer its request."""


class HandlerVerdict(Struct, frozen=True, gc=False):
    """What one handler said, and how many milliseconds it took."""

    name: str
    verdict: str
    ms: float = 0


class Record(Struct, frozen=True, kw_only=True, gc=False):
    """What any record may have. One of a type that this release does not know has only these."""

    v: int
    """The version of the record format."""
    seq: int
    """Its position in the log, from 0."""
    time: str
    behind: str | None = None
    """The latest time in the log, if the clock stood behind that when this was written."""
    payload: str | None = None
    """The salted hash of its payload. It stays when the payload is erased."""
    masked: bool = False
    """Whether secrets were masked in the payload."""
    mode: str = "enforce"
    """`observe` if the gateway that wrote it let every call run."""

    id: str | None = None
    """The gateway's id for the call that it belongs to."""
    call_id: str | None = None
    """The caller's id for that call."""
    tool: str | None = None
    decision: str | None = None
    """`allow`, `ask` or `deny`. None if no policy was reached."""
    principal: str | None = None
    session_id: str | None = None
    workspace: str | None = None
    agent: str | None = None

    approval_id: str | None = None
    approval: str | None = None
    """The step of that approval which this record is. `read.approvals` lists the steps."""

    @property
    def session(self) -> str | None:
        """The key of the session that it belongs to."""
        if self.session_id is None or self.principal is None:
            return None
        return records.session_key(self.principal, self.session_id)


class CallRecord(Record, frozen=True, kw_only=True):
    """A record that always names its call."""

    id: str
    call_id: str
    tool: str
    principal: str
    session_id: str
    workspace: str

    @property
    def session(self) -> str:
        return records.session_key(self.principal, self.session_id)


class DecisionRecord(CallRecord, frozen=True, kw_only=True, tag="decision"):
    """A call was started, refused or held. A call that waits for approval has several of these."""

    started: bool = False
    status: str | None = None
    """The status that the call got in place of starting."""
    by: str | None = None
    """Who decided: `policy`, `default`, `handler`, `reviewer` or `agent`."""
    rules: tuple[str, ...] = ()
    """The ids of the rules behind `decision`."""
    policy: str | None = None
    """The digest of the policy set."""
    revision: str | None = None
    """The revision of a central OPA's bundle."""
    handlers: tuple[HandlerVerdict, ...] = ()
    policy_decision: str | None = None
    """What the policy said before the handlers were heard."""
    profile: str | None = None
    enforced: bool | None = None
    """Whether the profile is enforced by a sandbox."""
    access: tuple[str, ...] = ()
    """The kinds of access that are added to the profile for this call. The payload lists it."""
    takes: int | None = None
    """The outcome whose offer it takes up."""
    opened: tuple[str, ...] = ()
    """The same for the access that `twogate open` gives it."""
    agent_sandbox: str | None = None
    """The agent whose own sandbox was to run it, in place of Twogate's."""
    fingerprint: str = ""
    """A keyed digest of the tool and its arguments."""
    repeat_key: str | None = None
    """A keyed digest that is equal for calls that would fail alike."""

    subagent: str | None = None
    turn: int | None = None
    tokens: int = 0
    """How many tokens the caller says that the session has used."""
    context: bool = False
    """Whether the payload holds a context."""
    context_inherited: bool = False
    """Whether that context was copied from an earlier call of the session."""
    labels: tuple[str, ...] = ()
    """The labels that the session gains if the call starts."""
    remembered: bool = False
    """Whether later decisions in the session see this call in their history."""
    may_change: bool = False
    """Whether running it may change how other calls end."""
    handed: bool = False
    """Whether the agent runs the call itself."""
    wrapped: bool = False
    """Whether the agent runs it through Twogate's wrapper, which records the event `launched`."""
    held: bool = False
    """Whether it was decided again, after waiting for an answer."""

    binding: str | None = None
    """A keyed digest of all that an approval of this call is valid for."""
    expires: str = ""
    """When a request for approval lapses. This and the fields below are those of a request."""
    approvers: tuple[str, ...] = ()
    """The groups that an approver must be in."""
    self_approval: bool = True
    token: str | None = None
    """The id of the token that the caller showed."""
    subject: str | None = None
    """A keyed digest that is equal for requests for one call, whichever files its paths led to."""
    files: tuple[str, ...] | None = None
    """Keyed digests of the files that the call would overwrite."""
    folders: str | None = None
    """A keyed digest of the folders that it would overwrite."""
    replaces: str | None = None
    """The approval that this request supersedes."""
    renewals: int = 0
    """How many requests in a row were superseded because those files changed."""
    unbound: bool = False
    """Whether the approval holds whatever those files contain."""


class OutcomeRecord(CallRecord, frozen=True, kw_only=True, tag="outcome"):
    """A call that had started ended."""

    status: str
    ran: bool | None = None
    """Whether the tool ran. None if that is not known."""
    exit_code: int | None = None
    by: str | None = None
    """Who refused the call after it was admitted."""
    profile: str | None = None
    enforced: bool | None = None
    observed: bool | None = None
    """Whether the sandbox's refusals could be seen."""
    blocked: tuple[str, ...] = ()
    """The kinds of resource that the sandbox refused."""
    offer_keys: tuple[str, ...] = ()
    """Keyed digests of the calls that now ask for more access. The payload has the offer."""
    offer_sure_keys: tuple[str, ...] = ()
    """Those of them that ask whatever the session changes meanwhile."""
    takes: int | None = None
    """The earlier outcome whose offer the call took up."""
    changed: int | None = None
    """How many files it changed. None if no snapshot was taken."""
    files: tuple[str, ...] = ()
    """Keyed digests of the files that an approved call left."""
    folders: str | None = None
    labels: tuple[str, ...] = ()
    """The labels that the session gains."""
    handlers: tuple[HandlerVerdict, ...] = ()


class ApprovalRecord(CallRecord, frozen=True, kw_only=True, tag="approval"):
    """A person approved, denied or withdrew. Its `id` is that of the call that asked."""

    approval: str
    approver: str
    authenticated: str = ""
    """How Twogate knew who the approver was."""
    channel: str = ""
    scope: str | None = None
    """`once` or `session`, for an answer."""
    shown: str | None = None
    """The hash of the request's payload, which the approver was shown."""
    standing: str | None = None
    """The digest by which later calls find an approval for the session."""
    inferred: bool = False
    """The agent asked its own user and then went on. There is no request and no `approval_id`."""


class EventRecord(Record, frozen=True, kw_only=True, tag="event"):
    """Something else happened. Each field after `event` belongs to the events that it names."""

    event: str = ""
    handlers: tuple[HandlerVerdict, ...] = ()
    """`stop_handlers`: what each one said."""
    policy: str | None = None
    rules: tuple[str, ...] = ()
    """`request`: the digest of the policy set, and the ids of the rules behind `decision`."""
    holds: bool | None = None
    """`completion_checked`: whether there was no objection."""
    tells: bool = False
    """`completion_checked`: whether the agent was told of the objections."""
    told: tuple[str, ...] = ()
    """`completion_checked`: the keys of those that the agent knows of."""
    superseded_by: str | None = None
    """`approval_superseded`: the newer request."""
    token: str | None = None
    role: str | None = None
    """`token_created` and `token_revoked`: the token's id and role."""
    handover: str | None = None
    """`key_rotated`: the signed hand-over."""


class PolicyRecord(Record, frozen=True, kw_only=True, tag="policy"):
    """A process loaded a policy set. The first record of each set has its sources as payload."""

    policy: str
    """The digest of the set."""
    engine: str | None = None
    revision: str | None = None


class ErasureRecord(Record, frozen=True, kw_only=True, tag="erasure"):
    """Payloads were erased. Its own payload, if it has one, is the reason."""

    erased: tuple[tuple[int, int], ...]
    """The first and last `seq` of each run of records whose payloads went."""
    payloads: int = 0
    """How many payloads went."""
    damaged: tuple[int, ...] = ()
    """The records whose payloads did not match their hash."""
    of: dict[str, str] = {}
    """What was asked for: `principal`, `session_id` or `before`."""
    by: str | None = None
    authenticated: str | None = None
    restates: int | None = None
    """The earlier erasure that this repeats without its target, so that a bundle can show it."""


R = TypeVar("R", bound=Record)

_Known = (
    DecisionRecord | OutcomeRecord | ApprovalRecord | EventRecord | PolicyRecord | ErasureRecord
)
_KNOWN_TYPES = ("decision", "outcome", "approval", "event", "policy", "erasure")
_decode: Callable[[bytes], Record] = msgspec.json.Decoder(_Known).decode


def parse_record(seq: int, body: Any) -> Record:
    """Return the record in a row of the log. Raises `IntegrityError` if it is malformed."""
    try:
        return _decode(body)
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError):
        return from_fields(seq, records.parse_fields(seq, body))


def from_fields(seq: int, fields: records.Fields) -> Record:
    """Return the record with these fields. Raises `IntegrityError` if they do not fit its type."""
    try:
        kind: Any = _Known if fields.get("type") in _KNOWN_TYPES else Record
        record: Record = msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise IntegrityError(f"record {seq} is malformed: {error}") from error
    return record


def expect(kind: type[R], record: Record) -> R:
    """Return a record that an index gave as one of this type, once it is seen to be one."""
    if not isinstance(record, kind):
        raise IntegrityError(f"record {record.seq} does not match the index that queries read")
    return record
