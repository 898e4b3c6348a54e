"""Which tools a policy always denies. Each answer is held against the engine's own decisions."""

import itertools

import pytest

from twogate.actions.argument_roles import sure_actions
from twogate.model import Action, Decision, Principal, Tool
from twogate.permission.listing import denials
from twogate.permission.listing.denials import Denials
from twogate.permission.policy.query import principal_facts, tool_facts

pytestmark = pytest.mark.anyio
ANA = Principal("ana", ("support", "staff"))
SCHEMA = {"type": "object", "required": ["id"]}
READ_ONLY = {"annotations": {"readOnlyHint": True}}
TOOLS = [
    Tool("look", {"name": "look", "inputSchema": SCHEMA, **READ_ONLY}, "shop"),
    Tool("refund", {"name": "refund", "inputSchema": SCHEMA}, "shop"),
    Tool("hr_fire", {"name": "fire", "inputSchema": SCHEMA}, "hr"),
]
ALL, CHANGING = "look refund hr_fire", "refund hr_fire"
DATA = """
tools: {support: [look], finance: [look, refund]}
levels: {support: 1, finance: 2}
needs: {look: 1, refund: 2, hr_fire: 3}
patterns: ["hr_*"]
"""
REFUND = 'input.tool.name == "refund"'
FINANCE = '"finance" in input.principal.groups'
EACH = "some g in input.principal.groups"
LIB = """package lib
member(group) if group in input.principal.groups
barred contains "not for you" if { input.tool.server == "hr"; not member("hr") }
barred contains "too much" if input.args.amount > 5
"""
# The rules, and the tools that are left out under `default: ask`.
DENYING = {
    f'deny contains "no" if {{ {REFUND}; not {FINANCE} }}': "refund",
    f'deny contains "no" if {{ {REFUND}; {FINANCE} }}': "",
    'deny if { input.action.kind == "call"; input.tool.server = "hr" }': "hr_fire",
    'deny if { input.principal.groups[_] == "support"; input.tool.name != "look" }': CHANGING,
    'deny if input.principal.id in {"ana", "bo"}': ALL,
    "deny if not input.tool.annotations.readOnlyHint": CHANGING,
    'deny if object.get(input, ["tool", "annotations", "readOnlyHint"], false) == false': CHANGING,
    'deny if startswith(lower(input.tool.name), "hr_")': "hr_fire",
    'deny if startswith(input.tool.name, "hr_")': "hr_fire",
    "deny if regex.match(`^(hr_|ref)`, input.tool.name)": CHANGING,
    "deny if { some glob_ in data.patterns; glob.match(glob_, [], input.tool.name) }": "hr_fire",
    'deny if sprintf("%s/%s", [input.tool.server, input.tool.name]) == "shop/refund"': "refund",
    'deny if [input.tool.server, input.tool.name] in {["shop", "refund"]}': "refund",
    f'import input.tool\ndeny if {{ it := tool.name; it == "refund"; not {FINANCE} }}': "refund",
    f"default staff := false\nstaff if {FINANCE}\ndeny if {{ {REFUND}; staff == false }}": "refund",
    f'has(user, g) if g in user.groups\ndeny if {{ {REFUND}; not has(input.principal, "x") }}': (
        "refund"
    ),
    "deny contains why if some why in data.lib.barred": "hr_fire",
    "deny if count(data.lib.barred) > 0": "hr_fire",
    "deny if data.lib.barred != set()": "hr_fire",
    "mine contains tool if { some g in input.principal.groups; some tool in data.tools[g] }\n"
    "deny if not mine[input.tool.name]": CHANGING,
    f"deny if count([g | {EACH}; input.tool.name in data.tools[g]]) == 0": (CHANGING),
    f'deny if {{ {REFUND}; count({{g | some g in input.principal.groups}} & {{"a"}}) == 0 }}': (
        "refund"
    ),
    f'deny if {{ {REFUND}; every g in input.principal.groups {{ g != "finance" }} }}': "refund",
    f"deny if max([data.levels[g] | {EACH}]) < data.needs[input.tool.name]": (CHANGING),
    f'role := "admin" if {FINANCE} else := "guest"\ndeny if {{ {REFUND}; role == "guest" }}': (
        "refund"
    ),
    'only["hr"] := "hr"\nonly["x"] := 1\ndeny if not data.lib.member(only[input.tool.server])': (
        "hr_fire"
    ),
    f"bad if input.args.ok\nbad if {REFUND}\ndeny if bad": "refund",
    f'deny if {{ {REFUND}; some action in input.actions; action.kind == "call" }}': "refund",
    f'deny contains sprintf("%v of %v", [input.args.id, input.session.id]) if {REFUND}': "refund",
    f'deny contains $"{{input.args.amount}} is too much" if {REFUND}': "refund",
    # Something other than the tool and the principal could let each of these through.
    f'deny contains sprintf("%v", [input.args.amount]) if {REFUND}': "",
    "deny if not input.args.ok": "",
    "deny if input.args.id": "",
    'deny if object.get(input.args, "amount", 9) > 5': "",
    'deny if object.get(input, ["context", "ticket"], "") == ""': "",
    'deny if not "checked" in input.session.labels': "",
    "deny if count(input.session.history) == 0": "",
    'deny if input.agent != "claude"': "",
    'deny if not startswith(input.time, "2031")': "",
    "deny if count(input.actions) == 1": "",
    'deny if every action in input.actions { action.kind == "call" }': "",
    "default ok := false\nok if input.args.ok\ndeny if not ok": "",
    "default deny := true\ndeny := false if input.args.ok": "",
    "deny := false if input.args.ok else := true": "",
    "deny if count({k | input.args[k]; k != `id`}) == 0": "",
    'deny if { not data.needs[name]; name = object.get(input.args, "to", "") }': "",
    'deny if { [1 | data.needs[name]] != []; name = object.get(input.args, "to", "look") }': "",
    'deny if not startswith(input.tool.annotations.title, "x")': "",
    f'is_it if {REFUND}\ndeny if {{ is_it with input.tool.name as "look" }}': "",
    'deny if input.action.kind == "write"': "",
}
# The same under `default: deny`.
ALLOWING = {
    "": ALL,
    f"allow if {FINANCE}": ALL,
    'allow if startswith(input.tool.name, "look")': CHANGING,
    'allow if startswith(input.tool.name, "x", false)': "",
    f'allow if {{ {FINANCE}; input.args.ok }}\nallow if input.tool.name == "look"': CHANGING,
    f"allow if {{ input.args.ok; {EACH}; input.tool.name in data.tools[g] }}": (CHANGING),
    f'ask contains "sure?" if {{ {REFUND}; input.args.amount > 5 }}': "look hr_fire",
    f"amount := input.args.amount if {REFUND}\nallow if amount < 5": "look hr_fire",
    f"default allow := false\nallow if {{ {REFUND}; input.context.ticket }}": "look hr_fire",
    'allow if input.action.kind in {"read", "exec"}': ALL,
    "allow if count(data.lib.barred) == 0": "hr_fire",
    f"allow := true\ndeny if {REFUND}": "refund",
    'allow if "checked" in input.session.labels': "",
    "allow if not input.actions": "",
    'allow if crypto.sha256(input.principal.id) != ""': "",
}
USUAL = {
    "args": {"id": 1},
    "agent": "",
    "context": {},
    "session": {"id": "s", "calls": 0, "labels": [], "history": []},
    "isolation": {"profile": "none", "enforced": False, "offline": False},
    "time": "2030-01-01T00:00:00Z",
}
CIRCUMSTANCES = [
    (USUAL, []),
    (USUAL | {"args": {"id": False, "ok": True, "amount": 1, "to": "look"}, "agent": "claude"}, []),
    (USUAL | {"args": {"id": 1, "amount": 9, "to": "x"}, "context": {"ticket": "T-1"}}, []),
    (USUAL | {"session": {"id": "s", "calls": 1, "labels": ["checked"], "history": [{}]}}, []),
    (USUAL | {"time": "2031-01-01T00:00:00Z"}, [Action("opaque", {"why": "x"})]),
]


async def left_out(policy, tools=TOOLS, roles=None):
    described = [(tool, sure_actions(tool, roles or {}), None) for tool in tools]
    return Denials(await policy.policy_set()).of(ANA, described)


async def never_through(policy):
    denied = {tool.name for tool in TOOLS}
    for tool, (facts, more) in itertools.product(TOOLS, CIRCUMSTANCES):
        facts = facts | {"tool": tool_facts(tool), "principal": principal_facts(ANA)}
        if (await policy.decide(facts, [Action("call"), *more])).decision is not Decision.DENY:
            denied.discard(tool.name)
    return denied


@pytest.mark.slow
@pytest.mark.parametrize(("default", "cases"), [("ask", DENYING), ("deny", ALLOWING)], ids="ad")
async def test_the_ways_to_write_it(load, engine_name, default, cases):
    # The rules are read alike on both engines, and each push to OPA is slow.
    for rules, expected in list(cases.items())[:: 8 if engine_name == "opa" else 1]:
        used = f"import data.lib\n{rules}".replace("import data.lib\nimport", "import")
        files = {"a.rego": f"package twogate.a\n{used}", "lib.rego": LIB, "data.yaml": DATA}
        policy = await load(files, default=default)
        assert (await left_out(policy)).keys() == set(expected.split()), rules
        assert await never_through(policy) == set(expected.split()), rules
        await policy.aclose()


async def test_the_rule_is_named_unless_it_is_disabled(load):
    schema = {"properties": {"path": {"type": "string"}, "paths": {"type": "array"}}}
    tools = [
        Tool(name, {"name": name, "inputSchema": schema | {"required": required}}, "files")
        for name, required in {"save": ["path"], "tidy": [], "many": ["paths"], "no": []}.items()
    ]
    roles, rules = {"path": ["write"], "paths": ["write"]}, 'deny if input.tool.name == "no"'
    policy = await load(rules, packs=["read-only"])
    assert await left_out(policy, tools, roles) == {"save": "no-writes", "no": "orders"}
    policy = await load(rules, packs=["read-only"], disable=["no-writes", "orders"])
    assert await left_out(policy, tools, roles) == {"no": "orders"}


async def test_the_work_grows_with_tools_plus_rules_and_has_a_limit(load, monkeypatch):
    tools = [Tool(f"t{n}", {"name": f"t{n}"}, "shop") for n in range(100)]
    rules = [
        f'allow if {{ "staff" in input.principal.groups; input.tool.name == "t{n}" }}'
        for n in range(50)
    ]
    rules += [
        f'allow if {{ startswith(input.tool.name, "t"); input.principal.id == "{n}" }}'
        for n in range(50)
    ]
    rules += [f'allow if startswith(input.tool.name, "u{n}")' for n in range(50)]
    policy = await load("\n".join(rules), default="deny")
    monkeypatch.setattr(denials, "MOST_TERMS", 5000)
    assert (await left_out(policy, tools)).keys() == {f"t{n}" for n in range(50, 100)}
    monkeypatch.setattr(denials, "MOST_TERMS", 100)
    assert await left_out(policy, tools) == {}
