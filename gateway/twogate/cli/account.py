"""A session's account in a terminal, and its calls as the model saw them."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from twogate.cli import output
from twogate.entrances import model_apis
from twogate.entrances.mcp import render
from twogate.formats.text import shorten, visible
from twogate.model import JsonObject, text_block
from twogate.sessions.history import History
from twogate.state import entries


def pairs(past: History) -> Iterator[JsonObject]:
    """Blocks of Anthropic's Messages API. Every use has a result, or that API would refuse them."""
    for call in past.calls:
        call_id, tool = call.names["call_id"], call.names["tool"]
        arguments = call.request.get("arguments", {})
        yield {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}
        if stored := call.ending.get("result"):
            rendered = render.tool_result(entries.restored(stored))
            block = model_apis.reply("anthropic", rendered, tool)["content"][0]
            yield {**block, "tool_use_id": call_id}
            continue
        ended = call.outcome or "status" in call.decision
        what = "its result has been erased" if ended else "no result is on record"
        yield {
            "type": "tool_result",
            "tool_use_id": call_id,
            "content": [text_block(f"[Twogate: {call.status}; {what}]")],
            "is_error": call.status != "ok",
        }


def print_account(state: JsonObject) -> None:
    account = state["account"]
    agent = f", through {state['agent']}" if state["agent"] else ""
    print(visible(f"Session {state['session_id']} of {state['principal']}{agent}"))
    print(visible(f"In {state['workspace']}"))
    print(f"From {output.moment(state['began'])} to {output.moment(state['last_active'])} UTC")
    counts = ("calls", "turns", "tokens", "compactions")
    print(", ".join(f"{key}: {state[key]:,}" for key in counts if state[key] or key == "calls"))
    if state["labels"]:
        print(visible(f"labels: {', '.join(state['labels'])}"))
    for turn in account["turns"]:
        print("\nCalls" if turn["turn"] is None else f"\nTurn {turn['turn']}")
        headers = ("Time", "Took", "Call", "Tool", "Status", "What")
        output.print_table(headers, map(_row, turn["calls"]))
    for gate, denials in account["denials"].items():
        _section(f"Denied by the {gate} gate", [_denial(each) for each in denials])
    _section("Files changed", [_file(each) for each in account["files"]], empty="none on record")
    _section("Undos", [_undo(each) for each in account["undos"]])
    _section("Waiting for approval", state["pending_approvals"])
    _section("Unresolved", [_call(each) for each in account["unresolved"]], empty="nothing")
    _section("Completion checks", [_check(each) for each in account["checks"]])


def _section(title: str, lines: Sequence[str], empty: str = "") -> None:
    if lines:
        print(f"\n{title}", *(f"  {visible(line)}" for line in lines), sep="\n")
    elif empty:
        print(f"\n{title}: {empty}")


def _row(call: JsonObject) -> list[str | Text]:
    status = call["status"] + (f" ({call['exit_code']})" if call["exit_code"] else "")
    return [
        call["time"][11:19],
        "-" if call["seconds"] is None else f"{call['seconds']:.2f}s",
        *(shorten(call[key], 64) for key in ("call_id", "tool")),
        Text(visible(status), output.STATUS_STYLES.get(call["status"], "")),
        _subject(call),
    ]


def _subject(call: JsonObject) -> str:
    return "(erased)" if call["subject"] is None else shorten(call["subject"], 100)


def _call(call: JsonObject) -> str:
    return f"{shorten(call['call_id'], 64)}  {shorten(call['tool'], 64)}  {_subject(call)}"


def _denial(denial: JsonObject) -> str:
    cause = denial["message"] or ", ".join(denial["rules"]) or "(erased)"
    return f"{_call(denial)}: {shorten(cause, 300)}"


def _file(file: JsonObject) -> str:
    changes = (f"{each['change']} by {shorten(each['call_id'], 64)}" for each in file["changes"])
    return f"{file['path']}  {', '.join(changes)}"


def _undo(undo: JsonObject) -> str:
    paths = ", ".join(each["path"] for each in undo["changes"])
    return f"{output.moment(undo['time'])}  {shorten(paths, 300)}"


def _check(check: JsonObject) -> str:
    about = ", ".join(f"{each['kind']} {each['name']}" for each in check["objections"])
    verdict = "all held" if check["holds"] else f"objected ({about or 'erased'})"
    told = "; the agent was told" if check["tells"] else ""
    return f"{output.moment(check['time'])}  {verdict}{told}"
