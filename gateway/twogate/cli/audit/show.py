"""`twogate audit show`."""

from collections.abc import Iterable
from datetime import datetime, timedelta, tzinfo
from typing import Annotated

import typer

from twogate.cli import output
from twogate.cli.audit.options import TzOption
from twogate.cli.log_access import place_of, reading_log
from twogate.cli.output import ConfigOption, JsonOption, print_field
from twogate.errors import UsageError
from twogate.formats.text import visible
from twogate.model import JsonObject
from twogate.views.call import CHECKED_BY, confinement
from twogate.views.text import readable_json
from twogate_audit import times


def show(
    call: Annotated[str, typer.Argument(metavar="ID", help="The gateway's id, or a call id.")],
    tz: TzOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Tell one call's whole story."""
    from twogate.state.filters import zone_of
    from twogate_audit.read import query

    zone, found = zone_of(tz), False
    with reading_log(place_of(config)) as store:
        for story in query.stories(store, call, store.running.includes) if store else ():
            if as_json:
                output.print_json(story)
            else:
                _print_story(story, zone, apart=found)
            found = True
    if not found:
        raise UsageError(f"no call has the id {call!r}; see `twogate audit list`")


def _print_story(story: JsonObject, zone: tzinfo | None, apart: bool) -> None:
    print("\n" * apart + visible(f"Call {story['id']}: {story['status']}"))
    first = next(one["record"] for one in story["records"] if one["record"]["seq"] == story["seq"])
    known = {**story, "subagent": first.get("subagent")}
    for key in ("tool", "call_id", "session_id", "principal", "agent", "subagent", "workspace"):
        if known[key]:
            print_field(key, known[key])
    if story["status"] == "unresolved" and any(e["record"].get("ran") for e in story["records"]):
        print_field("note", "the agent ran it, and did not report how it ended")
    elif story["status"] == "unresolved":
        print_field("note", "it started, and its result is not known: it may have had effects")
    for entry in story["records"]:
        record = entry["record"]
        when = times.local(record["time"], zone)
        print("\n" + visible(f"{when}  {record['type']} (record {record['seq']})"))
        facts = (*_decision_facts(record), *_approval_facts(entry), *_effect_facts(record))
        for name, text in (*facts, *_payload_facts(entry)):
            print_field(name, text)


def _decision_facts(record: JsonObject) -> Iterable[tuple[str, str]]:
    if "behind" in record:
        yield "clock", f"was set back: an earlier record is dated {record['behind']}"
    if record["type"] == "decision" and record["decision"]:
        yield "decision", f"{record['decision']}, by {record['by']}"
        yield "rules", ", ".join(record["rules"]) or "none matched, so the default applied"
        yield "policy", record["policy"]
        if "policy_decision" in record:
            yield "policy said", record["policy_decision"]
        yield from ((key, record[key]) for key in ("revision", "mode") if key in record)
    for heard in record.get("handlers", ()):
        yield "handler", f"{heard['name']}: {heard['verdict']} ({heard['ms']} ms)"


def _approval_facts(entry: JsonObject) -> Iterable[tuple[str, str]]:
    record = entry["record"]
    if record.get("inferred"):
        yield "approval", "inferred: the agent asked its user, and then went on"
    elif "approval" in record:
        yield "approval", f"{record['approval_id']} {record['approval']}"
    if "approver" not in record:
        return
    name = (entry["payload"] or {}).get("names", {}).get("approver", record["approver"])
    own = ", who also made the call" if record["approver"] == record["principal"] else ""
    yield "approver", f"{name} ({record['authenticated']}, {record['channel']}){own}"
    if means := CHECKED_BY.get(record["authenticated"].partition(":")[0]):
        yield "known by", means
    if "asked" in entry:
        yield "took", _between(entry["asked"], record["time"])
    if record.get("scope") == "session":
        yield "scope", "each same call in the rest of the session"


def _between(start: str, end: str) -> str:
    seconds = (datetime.fromisoformat(end) - datetime.fromisoformat(start)) / timedelta(seconds=1)
    if seconds < 0:
        return "an unknown time, as the clock was set back"
    if seconds < 60:
        return f"{seconds:.1f} s"
    hours, rest = divmod(round(seconds), 3600)
    return (f"{hours} h " if hours else "") + f"{rest // 60} min {rest % 60} s"


def _effect_facts(record: JsonObject) -> Iterable[tuple[str, str]]:
    if "event" in record:
        yield "event", record["event"]
    if record.get("profile"):
        yield "profile", confinement(record["profile"], record["enforced"])
    if record.get("started") or "status" in record:
        yield "status", record.get("status", "started")
    if record.get("exit_code") is not None:
        yield "exit code", str(record["exit_code"])
    if "changed" in record:
        yield "changed", f"{record['changed']:,} file{'s' * (record['changed'] != 1)}"
    if record.get("labels"):
        yield "labels", ", ".join(record["labels"])
    if record.get("masked"):
        yield "masked", "secrets were masked in what this record keeps"


def _payload_facts(entry: JsonObject) -> Iterable[tuple[str, str]]:
    if (payload := entry["payload"]) is None:
        yield from (("blocked", resource) for resource in entry["record"].get("blocked", ()))
        if "erased_by" in entry:
            yield "payload", f"erased by record {entry['erased_by']}"
        elif entry.get("missing"):
            yield "payload", "missing, and no record erased it; run `twogate audit verify`"
        else:
            yield "payload", "none was kept"
        return
    if "arguments" in payload:
        yield "arguments", readable_json(payload["arguments"])
    for name, words in payload.get("handlers", {}).items():
        yield from (("handler", f"{name} says: {line}") for line in words.splitlines())
    for ruling in (one for one in payload.get("rulings", ()) if "handler" not in one):
        yield "action", f"{ruling['decision']}: {readable_json(ruling['action'])}"
        yield from (("rule", f"{rule['id']}: {rule['reason']}") for rule in ruling["rules"])
    yield from ((key, payload[key]) for key in ("malformed", "reason") if payload.get(key))
    yield from (("file", f"{one['change']}: {one['path']}") for one in payload.get("changes", ()))
    if doubt := payload.get("changes_uncertain"):
        yield "files", f"uncertain: {doubt}"
    if result := payload.get("result"):
        for block in result["isolation"]["blocked"]:
            yield "blocked", f"{block['resource']} {block['target']} (by {block['by']})"
        yield "message", result["message"]
        for block in result["content"]:
            text = block.get("text")
            lines = text.splitlines() if isinstance(text, str) else [readable_json(block)]
            yield from (("output", line) for line in lines)
        if extras := result["upstream_extras"]:
            yield "server", readable_json(extras)
