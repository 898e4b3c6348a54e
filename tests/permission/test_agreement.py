"""The embedded engine gives OPA's answer, or refuses aloud."""

import json
import random
import re
import subprocess
from pathlib import Path

import pytest

from twogate.errors import ConfigError, GatewayError
from twogate.permission.engines.regorus.engine import EmbeddedEngine
from twogate.permission.engines.regorus.rewrite import check_for_embedded
from twogate.permission.rego.checks import check_for_any_engine
from twogate.permission.rego.functions import ARITY
from twogate.permission.rego.syntax import Source

pytestmark = pytest.mark.anyio
CASES = Path(__file__).parent.parent / "cases/rego.jsonl"

# These are described in docs/rego.md.
REFUSED = {
    'r := glob.match("?at",[],"éat")',
    'r := strings.render_template("{{.a}}",{"a":1})',
    "r := v if {v := time.now_ns() with time.now_ns as 5}",
    "# METADATA\n# title: T\nr := t if t := rego.metadata.rule().title",
}


@pytest.fixture
async def evaluate():
    engine = EmbeddedEngine(time_limit=60)

    async def evaluate(rules, document, query="[x | x := data.t.r]"):
        modules = await engine.parse([Source("t", f"package t\n{rules}", "t.rego")])
        check_for_any_engine(modules)
        check_for_embedded(modules)
        await engine.load(modules, {})
        return await engine.evaluate(query, document)

    yield evaluate
    await engine.aclose()


@pytest.fixture
def compare(opa, evaluate, tmp_path):
    async def compare(bodies, document, helpers=""):
        rules = helpers + "".join(f"\nr{number} {body}" for number, body in enumerate(bodies))
        (tmp_path / "t.rego").write_text(f"package t\n{rules}")
        command = [opa, "eval", "-I", "-f", "raw", "--strict-builtin-errors", "-d", tmp_path]
        done = subprocess.run(
            [*command, "data.t"], input=json.dumps(document), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        theirs, ours = json.loads(done.stdout), await evaluate(rules, document, "data.t")
        answers = [(body, theirs.get(f"r{n}"), ours.get(f"r{n}")) for n, body in enumerate(bodies)]
        assert [row for row in answers if row[1] != row[2]] == []

    return compare


async def test_recorded_answers_of_opa(evaluate):
    refused, different = set(), set()
    for case in map(json.loads, CASES.read_text(encoding="utf-8").rstrip("\n").split("\n")):
        try:
            answer = await evaluate(case["source"], case["input"])
        except (ConfigError, GatewayError):
            if case["opa"] != "error":
                refused.add(case["source"])
        else:
            if answer != {"value": [case.get("value")], "undefined": []}.get(case["opa"]):
                different.add(case["source"])
    assert (refused, different) == (REFUSED, set())


async def test_every_builtin_on_offer_exists(evaluate):
    for name, arity in ARITY.items():
        try:
            await evaluate(f"r := {name}({', '.join(['input.x'] * arity)})", {"x": None})
        except GatewayError as error:
            if "could not find" in str(error):
                pytest.fail(str(error))


HELPERS = """
import input.nested as inner
same(x) := x
one(x) if x in {1}
absent := input.absent
"""
OPERANDS = [
    *("input.absent", "input.one", "input.no", "absent", "inner.absent", 'inner["k"]'),
    *("same(input.absent)", "same(input.no)", "input.list[input.absent]", "input.list[input.one]"),
    *("same(inner).absent", "same(input.absent).k", "same([input.absent])", "same(count(inner))"),
    "same([x | some x in input.list\n not one(input.list[x]) # }\n])",
]
NEGATIONS = [
    *("not @", "not one(@)", "not (one(@))", "not @ == 1", "not 1 = @", 'not @ == "é😀"'),
    *("not @ != 1", "not @ > 1", "not @ in [1]", 'not "a" in [@]', "not 1, @ in input.list"),
    *("not [@] == [1]", 'not one({"k": @})', "not one(@ == 1)", "not @ == input.absent"),
    *('not one(@) with input.absent as "a"', "not one(@) with input.other as input.absent"),
    "not input.no with input.other as @",
]
PLACES = [
    *("if @", "if { @ }", "if {\n true\n @ # }\n}", ":= 1 if @ else := 2"),
    *(":= 1 if false else := 2 if @", ":= [1 | @]", "if every _ in [1] { @ }"),
]


async def test_negation_of_undefined_operands(compare):
    statements = [form.replace("@", operand) for form in NEGATIONS for operand in OPERANDS]
    chance = random.Random(1)
    bodies = [place.replace("@", one) for one in statements for place in chance.sample(PLACES, 2)]
    bodies += ["if { not one(input.list[i]); i = 0 }", "if { some x in input.list; not one(x) }"]
    await compare(bodies, {"one": 1, "no": False, "list": [5, 1], "nested": {"k": 1}}, HELPERS)


def calls(names, *choices):
    chance = random.Random(1)
    rows = [[chance.choice(values) for values in choices] for _ in range(400)]
    return [
        f":= {name}({json.dumps(row, ensure_ascii=False)[1:-1]})" for row in rows for name in names
    ]


@pytest.mark.slow
async def test_globs(compare):
    globs = [
        *("*", "**", "*.pem", "**.pem", "**/.env", "/ws/*", "/ws/**", "/ws/**/x", "/ws/**/*.py"),
        *("/ws/*/x", "*.a.com", "**.a.com", "{*.pem,**/x}", "/ws/{a,b}/**", "[a-c].pem", "[!b]*"),
        *("a?pem", "\\*", "**/a/**", "", "a,b}"),
    ]
    texts = [
        *("", "a.pem", "/ws/a/b.pem", "/ws/x", "/ws/a/x", "/ws/a/b/x", "/ws/a/b.py", "/ws/b.py"),
        *(".env", "/a\n/.env", "b.a.com", "c.b.a.com", "a.com", "*", "/ws/", "a,b}"),
    ]
    rows = [[g, d, t] for g in globs for d in (["/"], [], None, ["/", "."]) for t in texts]
    await compare([f":= glob.match({json.dumps(row)[1:-1]})" for row in rows], {})


@pytest.mark.slow
async def test_regular_expressions(compare):
    patterns = ["", "a*", r"\b", r"\w+", r"(a)|(?P<n>é)", "^.", "$", r"\s*", "(?i)É", r"\d", "a??"]
    texts = ["", "a", "baac", "é a😀", "aé\n", "\u0661 1", " a "]
    finders = ["regex.find_n", "regex.find_all_string_submatch_n"]
    await compare(
        calls(["regex.match", "regex.split"], patterns, texts)
        + calls(finders, patterns, texts, [-1, 0, 2])
        + calls(["regex.replace"], texts, patterns, ["", "<$0>", "$1x", "${1}x$n", "$$ $ $9"]),
        {},
    )


async def test_text_beyond_ascii(compare):
    texts = ["", "straße", "ΟΔΟΣ", "İi", "ǆᾳ", "😀a😀b", "é"]
    await compare(
        calls(["upper", "lower", "count", "crypto.sha256", "strings.reverse"], texts)[:150]
        + calls(["indexof", "indexof_n", "strings.count"], texts, ["a", "b", "😀"])[:150]
        + calls(["substring"], texts, [0, 1, 3], [-1, 1, 2])[:100],
        {},
    )


async def test_variables_named_like_rules_and_imports(compare):
    forms = [
        "contains @ if { some @; input.list[@] }",
        "contains @.k if some @ in [{`k`: 2}]",
        ":= [@ | some @ in input.list; not one(@)]",
        ":= @ if { @ := 3 }",
        "if every @ in [1] { one(@) }",
        ":= [@, [@ | some @ in [7]], twice(4)]",
    ]
    helpers = f"{HELPERS}taken := 9\ntwice(taken) := taken * 2"
    bodies = [form.replace("@", name) for form in forms for name in ("taken", "inner")]
    await compare(bodies, {"list": [5, 1], "nested": 3}, helpers)


async def test_the_newer_not_is_left_alone_or_refused(compare, evaluate):
    newer = "import future.keywords.not\n"
    await compare(["if not is_string(input.absent)"], {}, newer)
    with pytest.raises(ConfigError, match="negate a rule"):
        await evaluate(f"{newer}r if not {{ input.a == 1 }}", {})


async def test_networks_and_urls(compare):
    networks = ["10.0.0.0/8", "10.1.0.0/16", "::/0", "::ffff:10.0.0.0/120", "fd00::/8"]
    addresses = ["10.0.0.1", "::ffff:10.0.0.1", "192.0.2.1", "fd00::1", *networks]
    await compare(
        calls(["net.cidr_contains"], networks, addresses)[:150]
        + calls(["net.cidr_intersects"], networks, networks)[:80]
        + calls(["urlquery.decode"], ["a+b=c&d", "%C3%A9%2B", ""])[:10],
        {},
    )


@pytest.mark.slow
async def test_amounts(compare):
    amounts = ["0.1", "0.2", "0.3", "1.1", "3", "3.3", "19.99", "59.97", "100", "0.07", "-2.5"]
    chance, bodies = random.Random(1), [":= 0.1 + 0.2 > 0.3", ":= sum([0.1, 0.2]) <= 0.3"]
    for _ in range(300):
        one, two, three = (chance.choice(amounts) for _ in range(3))
        term = f"({one} {chance.choice('+-*/')} {two}) {chance.choice('+-*')} {three}"
        limit = f'to_number(sprintf("%.4f", [{term} + 0.00001]))'
        bodies += [f":= [{term} > {limit}, {term} == {limit}, json.marshal({term} + 10000)]"]
    await compare(bodies, {})


async def test_what_regorus_alone_gets_wrong(compare):
    helpers = """
first(x) := input.absent if x else := "next"
only({"a": x}) := x
listed(1)
listed("a")
"""
    bodies = [
        *('if { {"a": x} = input.o; x }', 'if { {"a": x} := input.o; x }', ":= only(input.o)"),
        *(':= [x | some {"a": x} in [input.o, {"a": 7}]]', ":= first(true)"),
        *(":= input.absent in [1]", ":= input.o < {1}", ':= glob.match("?", [], "")'),
        *(':= json.remove({"a": 1}, ["a/0"])', ":= [listed(1), [1 | listed(2)]]"),
        *('if "k", input.absent in input.o', ":= object.subset([], set())"),
        *(":= time.format(1500000000)", ":= time.add_date(1706736600000000000, 0, 1, 0)"),
        ':= [units.parse_bytes(s) | some s in ["-1.50", "1.1KB", "0.7mi", "2GiB", "1e3k", "9"]]',
        ':= strings.replace_n({"a": "b", "b": "a"}, "ab")',
        'if { x := input.o.a; x == 2; upper(input.o.a) == "" }',
        'if { some x in [1]; some k; input.o[k]; k == "b"; x }',
        'if { some {"a": x, "b": _} in [input.o]; not x == input.o[lower("B")] }',
        *(r':= $"{input.o} \{{input.absent}} {$"{1 + 1}"}\n"', ":= $`a\n{[1][0]}\\d`"),
        *(':= sprintf("%v %v %5.1f|%[1]s", [set(), {}, 1234567.25])', ':= sprintf("%v", [1, 2.5])'),
    ]
    await compare(bodies, {"o": {"a": 1, "b": 2}}, helpers)


CONVERT = "opa fmt --write --v0-v1"


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("r { true }", CONVERT),
        ("r[m] { m := 1 }", CONVERT),
        ("r[m] = 1 { m := 1 }", CONVERT),
        ('r["x"]', CONVERT),
        ("r contains m { m := 1 }", CONVERT),
        ("f(x) = y { y := x }", CONVERT),
        ("r = 1 if { false } else = 2 { true }", CONVERT),
        ('r if re_match("a", "a")', "use `regex.match`"),
        ("r if any([true])", "removed in Rego v1"),
        ("r := y", "`y` is unsafe"),
        ("r contains m if input.a", "`m` is unsafe"),
        ("r if { some x; input.a }", "never used"),
        ("r if { x := 1; x := 2 }", "already declared"),
        ("r if { input := 1 }", "cannot be shadowed"),
        ("r if input.a with nothing as 1", "none of them"),
        ("r if upper(1)", "needs a string, not a number"),
        ('limit := "5"\nr if input.n > limit + 1', "needs a number, not a string"),
        ('r if count(input.a) == "1"', "never equals"),
        ('r := concat(",", [1])', "needs a string"),
        ('limits := {"refund": 1}\nr if limits.refnud > 1', "has no `refnud`"),
        ("f(x) := x\nr := f", "must be called"),
    ],
)
async def test_what_opa_does_not_compile_is_refused(opa, evaluate, tmp_path, rules, cause):
    (tmp_path / "t.rego").write_text(f"package t\n{rules}")
    assert subprocess.run([opa, "check", tmp_path], capture_output=True).returncode
    with pytest.raises(ConfigError, match=re.escape(cause)) as caught:
        await evaluate(rules, {})
    assert caught.value.line == 2 + rules.count("\n")


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("r := [1, 2][1.0]", "policy.opa"),
        ('r := uri.parse("a")', "policy.opa"),
        ('r := sprintf("%#v", [1])', "policy.opa"),
        ('r := to_number(" 1")', "not a number"),
        ("r := input.s - 1", "needs two numbers"),
        ("r := time.parse_rfc3339_ns(input.s)", "parse"),
    ],
)
async def test_a_refusal_names_its_line(evaluate, rule, cause):
    with pytest.raises((ConfigError, GatewayError), match=rf"t\.rego:3: .*{cause}"):
        await evaluate(f"\n{rule}", {"s": "x"})
