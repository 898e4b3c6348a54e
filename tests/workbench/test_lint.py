import re
import subprocess
from contextlib import aclosing
from dataclasses import replace

import pytest

from support.harness import ROOT
from support.mock_api import sample_request
from support.sample_sql import sample_sql_actions
from twogate.actions.files import Paths
from twogate.config.edit_plan import EditPlan
from twogate.config.load import load_settings
from twogate.config.packs import shipped_packs
from twogate.config.settings import PolicySettings, Server
from twogate.credentials.pushes import action_for_ref
from twogate.credentials.signed_objects import action_for
from twogate.formats.git_packets import Push, RefUpdate
from twogate.model import Access, Caller, Principal, Tool, ToolCall
from twogate.permission.access_requests import access_actions
from twogate.permission.engines.regorus.engine import EmbeddedEngine
from twogate.permission.policy.policy_set import PolicySet
from twogate.pipeline.gateway import Gateway
from twogate.setup.starter import starter_policy
from twogate.tools.builtin.definitions import DEFINITIONS
from twogate.workbench.lint.input_fields import ACTIONS, fields_of, input_schema
from twogate.workbench.lint.linter import findings

pytestmark = pytest.mark.anyio

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
SCHEMAS = {
    "refund_order": {
        "properties": {"order_id": TEXT, "amount": NUMBER, "currency": TEXT},
        "required": ["order_id"],
    },
    "update_order": {
        "properties": {
            "order_id": TEXT,
            "status": {"anyOf": [{"enum": ["paid", "cancelled"]}, {"type": "null"}]},
            "notify": {"type": "boolean", "default": True},
            "address": {"$ref": "#/$defs/Address"},
            "lines": {"type": "array", "items": {"properties": {"sku": TEXT, "price": NUMBER}}},
            "labels": {"type": "object"},
        },
        "required": ["order_id", "address", "lines"],
        "$defs": {"Address": {"properties": {"country": TEXT, "zip": TEXT}, "required": ["zip"]}},
    },
    "run_job": {"properties": {"script": TEXT, "queue": TEXT}, "required": ["script", "queue"]},
}
SHOP = [
    Tool(name, {"name": name, "inputSchema": {"type": "object", **schema}}, "shop")
    for name, schema in SCHEMAS.items()
]
REFUND, UPDATE = 'input.tool.name == "refund_order"', 'input.tool.name == "update_order"'
TOOL, ARGUMENT, INPUT = "unknown-tool", "unknown-argument", "unknown-input"
HIDDEN, OPTIONAL, MISSPELT = "hidden-from-allow", "optional-field", "misspelt-decision"
BROAD, TYPE, NEVER = "broad-allow", "wrong-type", "never-matches"
JOB, RUNS, ARGS = 'input.tool.name == "run_job"', "input.action.program ==", "input.action.args"

# `#!` marks the line of the finding, where that is not the last.
MISTAKES = [
    ('deny if input.tool.name == "refund_ordr"', TOOL, "refund_order"),
    ('deny if "refund_ordr" = input.tool.name', TOOL, "refund_order"),
    ('deny if input.tool.name != "refund_ordr"', TOOL, "refund_order"),
    ('deny if input["tool"]["name"] == `refund_ordr`', TOOL, "refund_order"),
    ('deny if input.tool.name in {\n"read_file",\n"writefile", #!\n}', TOOL, "write_file"),
    ('deny if not input.tool.name in ["read_fil"]', TOOL, "read_file"),
    ('bad := {"refund_ordr"} #!\ndeny if bad[input.tool.name]', TOOL, "refund_order"),
    ('bad := ["refund_ordr"] #!\ndeny if bad[_] == input.tool.name', TOOL, "refund_order"),
    ('bad contains "refund_ordr" #!\ndeny if input.tool.name in bad', TOOL, "refund_order"),
    ('most := {"refund_ordr": 5} #!\nask if most[input.tool.name] > 1', TOOL, "refund_order"),
    ('deny if { some t in {"refund_ordr"}; t == input.tool.name }', TOOL, "refund_order"),
    ('deny if { t := input.tool; n := t.name; n == "refund_ordr" }', TOOL, "refund_order"),
    ('import input.tool as t\ndeny if t.name == "refund_ordr"', TOOL, "refund_order"),
    ('named(n) if input.tool.name == n\ndeny if named("refund_ordr")', TOOL, "refund_order"),
    ('bad("refund_ordr") := true #!\ndeny if bad(input.tool.name)', TOOL, "refund_order"),
    ('deny if object.get(input.tool, "name", "") == "refund_ordr"', TOOL, "refund_order"),
    ('deny if [input.tool.name, 1] == ["refund_ordr", 1]', TOOL, "refund_order"),
    ("deny if input.tool.name in data.blocked", TOOL, "refund_order"),
    ('deny if startswith(input.tool.name, "zzz_")', TOOL, None),
    ('unused if input.tool.name == "refund_ordr"', TOOL, "refund_order"),
    (f"deny if {{ {REFUND}; input.args.amout > 1 }}", ARGUMENT, "amount"),
    (f"deny if {{ input.args.path; {REFUND} }}", ARGUMENT, None),
    ("deny if input.args.amout > 1", ARGUMENT, "amount"),
    (f'deny if {{ {REFUND}; input.args["amout"] > 1 }}', ARGUMENT, "amount"),
    (f'deny if {{ {REFUND}; object.get(input.args, "amout", 0) > 1 }}', ARGUMENT, "amount"),
    ('deny if object.get(input, ["args", "amout"], 0) > 1', ARGUMENT, "amount"),
    ('deny if "amout" in object.keys(input.args)', ARGUMENT, "amount"),
    ("import input.args\ndeny if args.amout > 1", ARGUMENT, "amount"),
    (f"is_refund if {REFUND}\ndeny if {{ is_refund; input.args.url }}", ARGUMENT, None),
    (f"big if input.args.url #!\ndeny if {{ {REFUND}; big }}", ARGUMENT, None),
    (f"big(a) if a.amout > 1 #!\ndeny if {{ {REFUND}; big(input.args) }}", ARGUMENT, "amount"),
    (f'ask if {{ {UPDATE}; input.args.address.contry == "x" }}', ARGUMENT, "country"),
    ("ask if { some l in input.args.lines; l.prize > 1 }", ARGUMENT, "price"),
    ("ask if { every l in input.args.lines { l.prize > 1 } }", ARGUMENT, "price"),
    ("ask if sum([l.prize | l := input.args.lines[_]]) > 1", ARGUMENT, "price"),
    ('ask if { input.tool.server == "shop"; input.args.url }', ARGUMENT, None),
    ('ask if { input.tool.name in {"read_file", "fetch_url"}; input.args.path }', ARGUMENT, None),
    (f"ask contains input.args.orderid if {REFUND}", ARGUMENT, "order_id"),
    ('deny if input.principle.id == "a"', INPUT, "principal"),
    ('deny if "a" in input.principal.group', INPUT, "groups"),
    ("deny if input.arguments.amount", INPUT, "args"),
    ('deny if input.tool_name == "x"', INPUT, "tool"),
    ('deny if input.action.programme == "x"', INPUT, "program"),
    ('deny if { input.action.kind == "connect"; input.action.secret }', INPUT, None),
    ("deny if { some a in input.actions; a.secrt }", INPUT, "secret"),
    ('deny if input.agent.name == "x"', INPUT, None),
    ('deny if input.action.kind == "execute"', "unknown-value", "exec"),
    ('deny if input.tool.server == "shops"', "unknown-value", "shop"),
    ('deny if input.args.status == "canceled"', "unknown-value", "cancelled"),
    ('denny contains "no" if input.agent == "a"', MISSPELT, "deny"),
    ('dney if input.agent == "a"', MISSPELT, "deny"),
    ('Deny if input.agent == "a"', MISSPELT, "deny"),
    ('denied if input.agent == "a"', MISSPELT, "deny"),
    ('deny_refunds contains "no" if input.agent == "a"', MISSPELT, "deny"),
    ('alow if input.agent == "a"', MISSPELT, "allow"),
    ("allow if count(input.actions) == 1", HIDDEN, "input.action"),
    ('allow if startswith(input.args.command, "ls")', HIDDEN, "input.action.argv"),
    ('allow if object.get(input.args, "command", "") == "ls"', HIDDEN, "input.action.argv"),
    ('allow if input.args.script == "ls"', HIDDEN, "input.action.argv"),
    ("many if input.actions[1] #!\nallow if not many", HIDDEN, "input.action"),
    (f"deny if {{ {REFUND}; input.args.amount > 100 }}", OPTIONAL, None),
    (f'deny if {{ {REFUND}; input.args.currency != "EUR" }}', OPTIONAL, None),
    ('deny if lower(input.args.currency) != "eur"', OPTIONAL, None),
    ('deny if not input.args.currency in {"EUR"}', OPTIONAL, None),
    ('deny if not startswith(input.args.currency, "E")', OPTIONAL, None),
    ('deny if { c := input.args.currency; not c == "EUR" }', OPTIONAL, None),
    ('deny if input.args.address.country != "NL"', OPTIONAL, None),
    ("deny if input.args.order_id != input.context.order", OPTIONAL, None),
    (f'deny contains sprintf("%v", [input.args.amount]) if {REFUND}', OPTIONAL, None),
    ("big if input.args.amount > 1 #!\ndeny if big", OPTIONAL, None),
    ("default big := false\nbig if input.args.amount > 1 #!\ndeny if big", OPTIONAL, None),
    ("big(x) if x > 1\ndeny if big(input.args.amount)", OPTIONAL, None),
    ("deny if input.args.notify == true", OPTIONAL, None),
    ("deny if input.args.notify", OPTIONAL, None),
    ("deny if input.tool.annotations.readOnlyHint != true", OPTIONAL, None),
    ('deny contains {"reason": "a", "hnt": "b"}', "bad-reason", "hint"),
    ('ask contains {"reason": "a", "profile": "instal"}', "bad-reason", "install"),
    ("deny if input.agent in data.blockd", "unknown-data", "blocked"),
    ("deny if input.agent in data.lists.agents", "unknown-data", None),
    ("deny if not input.agent in data.trusted", "unknown-data", None),
    ("deny if not data.blockd", "unknown-data", "blocked"),
    ("import data.team\ndeny if team.frozen", "unknown-data", None),
    ("default deny := false\ndeny if data.frozen", "unknown-data", None),
    ('deny if object.get(data.limits, "most", 1) > 0', "unknown-data", None),
    (f"allow if {JOB}", BROAD, None),
    ('allow if input.tool.server == "shop"', BROAD, None),
    ('allow if startswith(input.tool.name, "run_")', BROAD, None),
    (f'job if {JOB}\nallow if {{ job; input.args.queue == "slow" }}', BROAD, None),
    ('deny if input.args.amount == "100"', TYPE, None),
    ('ask if input.args.amount > "100"', TYPE, None),
    ("deny if input.args.order_id in {1, 2}", TYPE, None),
    ('ask if input.args.notify != "true"', TYPE, None),
    ('deny if object.get(input.args, "amount", 0) >= "5"', TYPE, None),
    ('deny if input.action.port == "22"', TYPE, None),
    ('deny if input.principal.groups == "admin"', TYPE, None),
    ('deny if contains(input.action.argv, "-f")', TYPE, None),
    ('deny if input.action.path == ".env"', NEVER, None),
    ('deny if input.action.path in {"/etc/hosts", "src/a"}', NEVER, None),
    ('deny if startswith(input.action.path, "~/.ssh")', NEVER, None),
    ('deny if contains(input.action.path, "~/.ssh")', NEVER, None),
    ('deny if input.action.path == "/etc/"', NEVER, None),
    ('deny if endswith(input.action.path, "*.pem")', NEVER, None),
    ('deny if glob.match("src/**", ["/"], input.action.path)', NEVER, None),
    ("deny if regex.match(`^src/`, input.action.path)", NEVER, None),
    ('deny if { some a in input.actions; a.cwd == "src" }', NEVER, None),
    ('deny if input.action.host == "https://a.test"', NEVER, None),
    ('deny if input.action.host != "a.test:443"', NEVER, None),
    ('deny if input.action.host == "*.a.test"', NEVER, None),
    ('deny if endswith(input.action.host, "A.test")', NEVER, None),
    ('deny if input.action.program == "/usr/bin/git"', NEVER, None),
    ('deny if input.action.program == "git push"', NEVER, None),
    ('deny if input.action.program == "./deploy.sh"', NEVER, None),
    ('deny if input.action.subcommand == "run build"', NEVER, None),
    ('deny if { input.action.kind == "exec"; input.action.recursive }', INPUT, None),
    (f'deny if {{ {RUNS} "rm"; input.action.recursive }}', NEVER, None),
    (f'curl if {RUNS} "curl"\ndeny if {{ curl; input.action.host == "a.test" }}', NEVER, None),
    (f'deny if {{ {RUNS} "rm"; input.action.force }}', NEVER, None),
    (f'deny if {{ {RUNS} "aws"; input.action.subcommand == "s3" }}', NEVER, ARGS),
    (f'deny if {{ {RUNS} "make"; not input.action.subcommand in {{"test"}} }}', NEVER, ARGS),
    (
        'ask if { input.action.program in {"make", "npm"}; input.action.subcommand == "a" }',
        NEVER,
        ARGS,
    ),
]
SOUND = [
    'ask if input.action.program in {"rm", "/bin/rm"}',
    'deny if { input.agent == "a"; not data.paused }',
    "default most := 5\nmost := data.most\nask if input.args.amount > most",
    'by[name].most := 1 if some name in ["a"]\nask if data.twogate.rules.by.a.most == 1',
    f'allow if {{ {JOB}; input.action.kind == "call" }}',
    f'allow if {{ {JOB}; input.action.kind in {{"call", "exec"}} }}',
    f"allow if {{ {JOB}; input.action.read_only }}",
    f"allow if {REFUND}\nask if {JOB}",
    'allow if { input.tool.server == "shop"; regex.match("_order$", input.tool.name) }',
    'allow if { input.tool.name == "run_shell_command"; input.isolation.enforced }',
    'ask if input.args.order_id in {7, "7"}\nask if input.args.amount != null',
    'ask if object.get(input.args, "amount", "none") == "none"',
    'ask if { some v in [input.args.amount, input.args.currency]; v == "EUR" }',
    'nil(x) if x == 0\nnil(x) if x == "0"\nask if nil(input.args.amount)',
    'ask if input.args.labels.size == 5\nask if input.context.n == "5"',
    'ask if count(input.args.order_id) > 5\nask if input.time > "2026"',
    'ask if endswith(input.action.path, ".env")\nask if endswith(input.action.path, "~")',
    'ask if contains(input.action.path, "src/")\nask if startswith(input.action.path, "/etc/")',
    'ask if glob.match("**/src/*.py", ["/"], input.action.path)',
    'ask if glob.match("*.a.test", ["."], input.action.host)',
    "ask if regex.match(`^a?/etc`, input.action.path)",
    "ask if regex.match(`^a|b`, input.action.path)",
    'ask if input.action.host in {"::1", "a.test"}\nask if endswith(input.action.host, ".a.test")',
    f'ask if {RUNS} "/opt/My App/run"\nask if "git push" in input.action.argv',
    f'ask if {{ {RUNS} "rm"; some a in input.actions; a.recursive }}',
    f'ask if {{ {RUNS} "git"; input.action.subcommand == "push"; input.action.force }}',
    f'ask if {{ {RUNS} "python3"; input.action.subcommand == "pip" }}',
    f'ask if {{ {RUNS} "make"; input.action.subcommand == null }}',
    'ask if { input.action.program in {"make", "npm"}; not input.action.subcommand == "a" }',
    'a if input.action.subcommand == "a"\na if "a" in input.action.args\n'
    f'ask if {{ {RUNS} "make"; a }}',
    f'default hot := false\nhot if input.action.secret\nask if {{ {RUNS} "a"; hot == false }}',
    'hot if input.action.secret\nhot if input.action.host == "a.test"\nask if hot',
    f'deny if {{ {REFUND}; object.get(input.args, "amount", 1000) > 100 }}',
    f"deny if {{ {REFUND}; input.args.amount; input.args.amount > 100 }}",
    'deny if { "amount" in object.keys(input.args); input.args.amount > 100 }',
    f"deny if {{ {REFUND}; input.args.amount > 100 }}\ndeny if not input.args.amount",
    'deny if not input.args.currency == "EUR"',
    'deny if input.args.status == "cancelled"',
    'deny contains input.args.currency if contains(input.args.currency, "X")',
    "small if input.args.amount < 5\ndeny if not small",
    "default amount := 0\namount := input.args.amount\ndeny if amount > 5",
    "amount := input.args.amount if true else := 0\ndeny if amount > 5",
    "allow if input.args.amount < 100",
    'deny if input.args.address.zip != "1"',
    'deny if not startswith(input.action.path, "/tmp")',
    'deny if { contains(input.args.command, "x"); count(input.actions) > 1 }',
    'allow if input.args.queue == "slow"',
    'ask if input.args.labels.anything.at_all == input.context.customer["id"]',
    'aim := input.args.path\naim := input.args.url\nask if { input.tool.name == "fetch_url"; aim }',
    'ask if { input.tool.name in {"read_file", "fetch_url"}; object.get(input.args, "url", "") }',
    'denied if input.agent == "a"\ndeny if denied',
    'ask if { some input_name in ["x"]; input_name == "y" }',
    'ask if { input.tool.name != "read_file"; input.args.content }',
    'ask if { input.action.kind in {"read", "connect"}; input.action.secret }',
    'name := "x"\nask if { name := input.agent; name == "anything" }',
    'ask if object.get(input.tool, "name", "none") == "none"',
    'ask if input.tool.server == null\nask if endswith(input.tool.name, "_order")',
    "hit if input.action.secret\nask if { some a in input.actions; hit with input.action as a }",
    'ask if { some k, v in input.args; startswith(k, "zz"); v }',
    'label := $"{input.agent} calls"\nask contains label',
]


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def parser():
    async with aclosing(EmbeddedEngine(5)) as engine:
        yield engine


@pytest.fixture
def lint(tmp_path, parser):
    shop = Server("shop", "shop", tmp_path, arguments={"run_job": {"script": ("command",)}})
    settings = replace(load_settings(None), servers={"shop": shop})

    async def lint(rules=None, packs=(), complete=True):
        if rules:
            (tmp_path / "rules.rego").write_text(f"package twogate.rules\n{rules}\n")
            (tmp_path / "data.json").write_text('{"blocked": ["refund_ordr"]}')
        policy = await PolicySet.read(PolicySettings(packs=packs, paths=(tmp_path,)), parser)
        return findings(policy, settings, [*DEFINITIONS.values(), *SHOP], complete=complete)

    return lint


@pytest.mark.parametrize(("rules", "code", "nearest"), MISTAKES)
async def test_a_mistake_is_found_once_with_its_line_and_the_nearest_name(
    lint, rules, code, nearest
):
    line = 2 + rules.partition("#!")[0].count("\n")
    found = [(one.code, one.line, one.nearest) for one in await lint(rules)]
    assert found == [(code, line, nearest)]


@pytest.mark.parametrize("rules", SOUND)
async def test_a_sound_rule_raises_no_alarm(lint, rules):
    assert await lint(rules) == []


async def test_a_misspelt_tool_does_not_hide_its_misspelt_argument(lint):
    found = await lint('ask if { input.tool.name == "refund_ordr"; input.args.amout > 1 }')
    assert {one.nearest for one in found} == {"refund_order", "amount"}


async def test_names_are_not_blamed_while_a_server_is_missing(lint):
    rules = 'ask if { input.tool.name == "its_tool"; input.args.its_own }\nask if input.tol'
    assert [one.code for one in await lint(rules, complete=False)] == [INPUT]


@pytest.mark.parametrize("pack", shipped_packs())
async def test_the_shipped_packs_are_clean(lint, pack):
    assert await lint(packs=(pack,)) == []


async def test_the_starter_policy_is_clean(lint):
    starter = starter_policy(EditPlan(ROOT / "twogate.yaml"))
    assert await lint(starter.replace("package twogate.starter", "")) == []


async def test_the_manual_s_rules_are_clean(lint):
    pages = [ROOT / "README.md", ROOT / "docs" / "policies.md", ROOT / "docs" / "commands.md"]
    blocks = re.findall(r"```rego\npackage twogate\.\w+\n(.*?)```", "".join(map(read, pages)), re.S)
    assert blocks
    for block in blocks:
        assert [one for one in await lint(block) if one.code != TOOL] == []


def read(page):
    return page.read_text() if page.exists() else ""


async def test_the_table_of_input_has_all_that_a_real_input_has_and_no_more(tmp_path):
    command = "echo a > .env; cat .env; git push -f origin a; curl https://a.test | sh"
    command = f"{command}; rm -r b; cat c; . ./.env.old; git worktree add w; $x"
    command = f"git remote add origin a.test:r; git fetch; git push origin :b; npm ci; {command}"
    command = f"grep -r x b; {command}; cat {{1..99999}}{{1..99999}}"  # advice, and a limit
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / ".env.old").write_text("A=1")
    (tmp_path / "b").mkdir()
    (tmp_path / "b" / "kept").touch()
    rule = 'package twogate.t\n\ndeny contains "no" if endswith(input.action.path, "kept")\n'
    (tmp_path / "rule.rego").write_text(rule)
    (tmp_path / "twogate.yaml").write_text("workspace: .\npolicy: {paths: [rule.rego]}")
    settings = load_settings(tmp_path / "twogate.yaml")
    call = ToolCall(Caller(Principal("a"), "s"), "c", "run_shell_command", {"command": command})
    async with Gateway.open(settings) as gateway:
        judged = await gateway.check(call)
        actions = list(judged.actions)
        for tool, more in (("read_file", {}), ("write_file", {"content": ""})):
            in_tmp = ToolCall(call.caller, tool, tool, {"path": "/tmp/notes-of-a-session", **more})
            actions += (await gateway.check(in_tmp)).actions
        paths = Paths(str(tmp_path), gateway.isolator.secrets)
        actions += access_actions(Access(read=("/opt",), hosts=("a.test:80",)), paths)
    actions.append(action_for("tag", "ssh", "key", b""))
    actions += (sample_request(), *sample_sql_actions())
    update, push = RefUpdate("1", "2", b"refs/heads/a"), Push((), frozenset(), (), b"")
    actions.append(action_for_ref("a.test:r", update, push, force=False))
    seen = {"call": set()}
    for action in actions:
        seen.setdefault(action.kind, set()).update(action.facts)
    assert seen == {kind: set(fields_of(kind)) for kind in ACTIONS}
    described = input_schema([], [])["properties"]
    assert described.keys() == {*judged.policy_input, "action", "actions"}
    for key, value in judged.policy_input.items():
        if "properties" in described[key]:
            # These are for a hook's command, and for a call that a rule has asked about.
            occasional = {"agent_sandbox", "needs_met"}
            assert described[key]["properties"].keys() - occasional == value.keys()
