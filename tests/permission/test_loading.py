import json
import re
from contextlib import aclosing

import pytest

from twogate.config.settings import Limits, PolicySettings
from twogate.errors import ConfigError
from twogate.model import Action
from twogate.permission.policy.live import embedded_policy, load_policy
from twogate.permission.policy.policy_set import PolicySet

pytestmark = pytest.mark.anyio
CALL = [Action("call")]
DENY = 'package twogate.orders\n\ndeny contains "né" if not is_null(input.action)\n'


async def reasons(policy):
    return [rule.reason for rule in (await policy.decide({}, CALL)).rules]


@pytest.mark.parametrize(
    ("rules", "line", "cause"),
    [
        ('deny[x] if x := "no"', 2, "makes an object in Rego v1"),
        ("allow { true }", 2, "opa fmt --write --v0-v1"),
        ('deny[m] { m := "x" }', 2, "opa fmt --write --v0-v1"),
        ("allow if {\n1 +* 2 }", 3, "expect"),
        ('allow if { false; http.send({"url": "x"}) }', 2, "uses the network"),
        ('allow if crypto.x509.parse_and_verify_certificates("")', 2, "reads the clock"),
        ("allow if time.now_ns() > 1", 2, "input.time"),
        ('allow if [x | x := rand.intn("a", 2)]', 2, "is random"),
        ("f(_) := 1\nallow if f(1) with f as uuid.rfc4122", 3, "is random"),
        ('unused if startwith("a", "b")', 2, "did you mean `startswith`"),
        ("f(x) := x\nunused if f(1, 2, 3)", 3, "takes 1 arguments, not 3"),
        ("f(x) := f(x)", 2, "recursive"),
        ("allow if data.twogate[_].allow", 2, "recursive"),
        ("default allow := false\ndefault allow := true", 3, "already has a default"),
        ('deny := false\ndeny contains "x"', 3, "a set here, but a single value"),
        ("a := {}\na.b := 1", 3, "lies inside"),
        ("deny(x) := true", 2, "not a function"),
        ('refunds.deny contains "x"', 2, "would be ignored"),
        ("unused if y > 1", 2, "unsafe"),
        ("allow if not is_string(input.a[_])", 2, "unsafe"),
        ("allow if not is_string(input.a[i])", 2, "unsafe"),
    ],
)
async def test_a_faulty_policy_is_refused_with_file_line_and_cause(load, rules, line, cause):
    with pytest.raises(ConfigError, match=re.escape(cause)) as caught:
        await load(rules)
    assert (caught.value.file.name, caught.value.line) == ("orders.rego", line)


async def test_a_variable_named_like_a_rule_is_no_recursion(load):
    policy = await load("""
names := [x | some names in ["a"]; x := names]
same(same) := same
deny contains deny if { deny := same(names[0]) }""")
    assert await reasons(policy) == ["a"]


LIBRARY = 'package lib.checks\ndeny contains "from lib"\nf(x) := x'


@pytest.mark.parametrize(
    "others",
    [
        {},
        {"a.rego": "package twogate.a\nimport data.lib\nallow if lib.other"},
        {"a.rego": "package unused\nimport data.lib.checks"},
        {"a_test.rego": "package twogate.a\nimport data.lib.checks"},
    ],
)
async def test_a_library_whose_deny_nothing_uses_is_refused(load, others):
    with pytest.raises(ConfigError, match=r"lib\.rego:2: `deny` in package lib.checks would be"):
        await load({"lib.rego": LIBRARY, **others})


@pytest.mark.parametrize(
    "rules",
    [
        "import data.lib.checks\ndeny := checks.deny",
        "import data.lib.checks as c\ndeny := c.f(c.deny)",
        "import data.lib\ndeny := lib.checks.f(lib.checks.deny)",
        "import data.lib.checks.f\ndeny := f(data.lib.checks.deny)",
        "deny contains r if some r in data.lib[_].deny",
    ],
)
async def test_a_library_in_use_loads(load, rules):
    policy = await load({"lib.rego": LIBRARY, "a.rego": f"package twogate.a\n{rules}"})
    assert await reasons(policy) == ["from lib"]


@pytest.mark.parametrize(("name", "package"), [("a_test", "twogate.a"), ("a", "twogate.a_test")])
async def test_tests_never_decide_and_cannot_hide_a_deny(load, name, package):
    policy = await load({f"{name}.rego": f"package {package}\nallow := true"})
    assert ((await policy.decide({}, CALL)).by, policy.files) == ("default", {})
    with pytest.raises(ConfigError, match="tests never decide"):
        await load({f"{name}.rego": f"package {package}\ndeny := true"})


async def test_a_rule_cannot_depend_on_a_test(load):
    files = {
        "a_test.rego": "package twogate.a\nbad := 1",
        "a.rego": "package twogate.a\ndeny if bad",
    }
    with pytest.raises(ConfigError, match="only in a test"):
        await load(files)


async def test_data_files_go_where_their_folder_says(load):
    policy = await load(
        {
            "data.json": '{"a": {"top": 1}}',
            "a/other.yml": "day: 2024-01-02\nat: 12:30\nn: 1e3\n7: yes",
            "a/list/data.yaml": "- x".encode("utf-16"),
            "a/empty.yaml": "# nothing yet",
            "twogate/orders/data.json": '{"limit": 5}',
            "orders.rego": "package twogate.orders\n"
            "deny contains json.marshal([data.a, data.twogate.orders.limit])",
        }
    )
    assert await reasons(policy) == [
        '[{"7":true,"at":"12:30","day":"2024-01-02","list":["x"],"n":1000,"top":1},5]'
    ]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"data.json": '{"twogate": {"x": {"allow": true}}}'}, "only rules decide"),
        ({"twogate/orders/deny/data.json": "[]"}, "would hide the rule"),
        ({"data.yaml": "twogate: 1"}, "would hide the rule"),
        ({"twogate_gateway/data.json": '{"answers": []}'}, "reserved"),
        (
            {"x.rego": "package twogate_gateway"},
            "x.rego:1: the package twogate_gateway is reserved",
        ),
        ({"x.rego": "package twogate.packs.coding"}, "x.rego:1: twogate.packs is reserved"),
        ({"x.rego": "package twogate\npacks.coding.x := 1"}, "twogate.packs is reserved"),
        ({"twogate/packs/data.json": '{"x": 1}'}, "twogate.packs is reserved"),
        ({"a\nb/data.json": "{}"}, "control character"),
        ({"a.json": '{"x": 1}', "b.yaml": "x: 2"}, "b.yaml: another data file sets data.x"),
        ({"data.json": '{\n"x": }'}, "data.json:2: not valid JSON"),
        ({"data.json": '{"x": 1, "x": 2}'}, "appears twice"),
        ({"data.yaml": "x: 1\nx: 2"}, "data.yaml:2: the key 'x' appears twice"),
        ({"data.yaml": "x: 1\n y: ["}, "data.yaml:2: not valid YAML"),
        ({"data.yaml": "x: .nan"}, "not valid data"),
        ({"data.json": "[1]"}, "must hold an object"),
        ({"data.json": '{"x": 18446744073709551617}'}, "would be rounded"),
        ({"empty.rego": ""}, "empty.rego:1"),
    ],
)
async def test_bad_data_is_refused(load, files, cause):
    with pytest.raises(ConfigError, match=re.escape(cause)):
        await load({"orders.rego": DENY, **files})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
async def test_files_as_windows_saves_them_read_like_clean_ones(load, encoding):
    mark = "\ufeff" if encoding == "utf-16-be" else ""  # the other codecs write their own
    saved = await load({"orders.rego": (mark + DENY).replace("\n", "\r\n").encode(encoding)})
    assert await reasons(saved) == ["né"]
    assert saved.digest == (await load({"orders.rego": DENY})).digest


async def test_long_lines_load(load):
    assert await reasons(await load(f'deny contains "{"x" * 2_000_000}"')) == ["x" * 2_000_000]


async def test_a_kubernetes_volume_with_editors_droppings_loads_once(load, tmp_path):
    folder = tmp_path / "policies0"
    folder.mkdir()
    links = {"..data": "..2024", "orders.rego": "..data/orders.rego", ".#a.rego": "gone", "up": "."}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    junk = dict.fromkeys(["._a.rego", "a.rego~", "#a.rego#", ".a.rego.swp", "README.md"], b"\xff")
    policy = await load({"..2024/orders.rego": DENY, **junk})
    assert policy.files == {"paths/0/orders.rego": DENY}


async def test_the_digest_follows_data_and_default(load):
    policies = [
        await load({"data.json": '{"a": 1}'}),
        await load({"data.json": '{"a": 2}'}),
        await load({"data.json": '{"a": 2}'}, default="deny"),
        await load({"data.json": '{"a": 2}'}, disable=("x",)),
    ]
    assert len({policy.digest for policy in policies}) == 4


async def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(ConfigError, match="absent: policies cannot be read"):
        await load_policy(PolicySettings(paths=(tmp_path / "absent",)), Limits())


async def test_builtins_that_only_opa_has_need_opa(load, engine_name):
    rules = 'deny contains one if some one in net.cidr_merge(["10.0.0.0/9", "10.128.0.0/9"])'
    if engine_name == "opa":
        assert await reasons(await load(rules)) == ["10.0.0.0/8"]
    else:
        with pytest.raises(ConfigError, match=r"orders.rego:2: .* not in the embedded engine"):
            await load(rules)


async def test_a_set_is_rebuilt_from_its_files_and_options_alone(tmp_path):
    files = {
        "p/a.rego": "package twogate.a\ndeny contains data.teams.a.lead",
        "p/a_test.rego": "package twogate.a_test\ntest_a if true",
        "p/teams/a/data.yaml": "lead: Ada",
        "p/cases_test.yaml": "- not data",
        "p/teams/more_TEST.json": "[",
        "twogate.allow.yaml": "commands: [npm test]",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    grants = tmp_path / "twogate.allow.yaml"
    read = await PolicySet.read(PolicySettings(paths=(tmp_path / "p",), grants=grants))
    assert [path.name for path in read.tables] == ["cases_test.yaml", "more_TEST.json"]
    assert "paths/0/a_test.rego" in [module.source.name for module in read.tests]
    assert not [name for name in read.files if "_test" in name.lower()]
    assert "npm" in json.dumps(read.data)

    stored = json.loads(json.dumps([dict(read.files), read.options], sort_keys=True))
    rebuilt = await PolicySet.from_files(*stored)
    assert (rebuilt.digest, rebuilt.data) == (read.digest, read.data)
    async with aclosing(await embedded_policy(rebuilt, Limits())) as policy:
        assert await reasons(policy) == ["Ada"]


BLOCKING = "package twogate.orders\ndeny contains name if some name in data.lists.blocked"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("data.json", "", "data.json: this file is empty"),
        ("data.json", "\ufeff \r\n", "data.json: this file is empty"),
        ("data.json", "null", "data.json: this file is empty or null"),
        ("data.json", "\0" * 64, "data.json:1: this line holds a NUL character"),
        ("data.yaml", "# Tools\n---\n", "data.yaml: this file is empty or null"),
        ("data.yaml", "# Tools\n", "orders.rego:2 reads data.lists.blocked, which no file sets"),
        ("data.yaml", "a: 1\nblocked:\n", "data.yaml:2: the key 'blocked' has no value"),
        ("data.yaml", "blocked:\n  - a\n  -", "data.yaml:3: this item has no value"),
    ],
)
async def test_data_that_holds_nothing_switches_no_rule_off(load, name, text, cause):
    with pytest.raises(ConfigError, match=re.escape(cause)):
        await load({"orders.rego": BLOCKING, f"lists/{name}": text})


async def test_data_that_says_it_is_empty_loads(load):
    files = {"orders.rego": BLOCKING, "lists/data.yaml": "blocked: {a, b}\nx: null\ny: []\nz: ''"}
    assert (await load(files)).files["paths/0/lists/data.yaml"] == files["lists/data.yaml"]


async def test_empty_data_in_the_log_still_loads():
    files = {"paths/0/a.json": "", "paths/0/b.yaml": "blocked:"}
    chosen = await PolicySet.from_files(files, {"default": "ask", "disable": []})
    assert chosen.data == {"blocked": None}
