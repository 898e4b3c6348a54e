"""Puts the workbench's results into lines of text. The caller makes them safe for a terminal."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from twogate.model import JsonObject
from twogate.permission.policy.query import ASK_KEYS
from twogate.views.access import access_phrases
from twogate.views.action import action_facts, action_heading

_BY = {"default": "policy.default", "self-protection": "self-protection"}


def place(file: str, line: int | None = None) -> str:
    """Return `file:line`, relative to the current folder if the file lies within it."""
    inside = os.path.join(os.getcwd(), "")
    return file.removeprefix(inside) + (f":{line}" if line else "")


def result_lines(results: Sequence[JsonObject], skipped: Sequence[str]) -> Iterator[str]:
    for test in results:
        yield f"{test['result'].upper():5} {test['name']}"
        if test["result"] != "pass" or test["message"]:
            yield f"      {place(test['file'], test['line'])}"
            said = f"{test['message'] or ''}\n{test.get('printed', '')}"
            yield from (f"      {line}" for line in said.splitlines() if line)
    yield from (f"SKIP  {name}" for name in skipped)
    counts = Counter(test["result"] for test in results)
    yield f"{counts['pass']} passed, {counts['fail']} failed, {counts['error']} in error"


def coverage_lines(coverage: JsonObject) -> Iterator[str]:
    yield f"Rego tests cover {coverage['percent']:g}% of the rules' lines"
    for file in coverage["files"]:
        if file["not_covered"]:
            yield f"  {place(file['file'])}: not covered: {_ranges(file['not_covered'])}"
    if coverage["message"]:
        yield f"FAIL  {coverage['message']}"


def _ranges(lines: Sequence[int]) -> str:
    runs = (
        [line for _, line in run]
        for _, run in groupby(enumerate(lines), key=lambda pair: pair[1] - pair[0])
    )
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def decider(explanation: JsonObject) -> str:
    """Name what decided a call: the rules' ids, the default or self-protection."""
    deciding = (rule for one in explanation["actions"] if one["decides"] for rule in one["rules"])
    ids = dict.fromkeys(rule["id"] for rule in deciding if rule["effect"] == "decided")
    return _BY.get(explanation["by"]) or ", ".join(ids)


def explanation_lines(explanation: JsonObject) -> Iterator[str]:
    """Yield the report of `policy explain`."""
    actions = explanation["actions"]
    yield f"{explanation['decision']}, by {decider(explanation)}"
    if explanation["decision"] != "deny":
        isolation = "" if explanation["enforced"] else ", with no isolation"
        yield f"It would run under the profile {explanation['profile']}{isolation}."
        yield from (f"A yes adds: {one}" for one in access_phrases(explanation.get("access", {})))
    yield from explanation["notes"]
    for number, one in enumerate(actions, 1):
        yield ""
        yield f"{number}. {action_heading(one['action'])}"
        if facts := action_facts(one["action"]):
            yield f"   {facts}"
        decides = ", which decides the call" if one["decides"] and actions[1:] else ""
        why = ": no rule matched, so policy.default applies" if one["by"] == "default" else ""
        yield f"   => {one['decision']}{decides}{why}"
        for rule in one["rules"]:
            effect = "" if rule["effect"] == "decided" else f" ({rule['effect']})"
            where = f"  {place(rule['file'], rule['line'])}" if rule["file"] else ""
            yield f"   {rule['decision']} {rule['id']}{effect}{where}"
            yield f"       {rule['reason']}"
            yield from (f"       {key}: {rule[key]}" for key in ASK_KEYS[2:] if key in rule)
