import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from twogate.config.load import load_settings, with_single_server
from twogate.config.settings import BUILTIN_TOOLS, GIB, HostRule, ProcessLimits, Server
from twogate.errors import ConfigError

SERVER = "mcpServers:\n  s:\n    command: x\n"
PROFILE = "profiles:\n  p:\n"
BLOCK = {"s": {"type": "stdio", "command": "npx", "args": ["-y", "a/😀"], "env": {"A": "1"}}}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    "text", ["", "# nothing\n", "---\n", "{}", "policy:\nmcpServers:\nsession:\nprofiles: {}\n"]
)
def test_empty_is_defaults(load, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    defaults = load_settings(None)
    loaded = load(text)
    assert loaded.policy.grants == loaded.file.with_name("twogate.allow.yaml")
    assert replace(loaded, file=None, policy=replace(loaded.policy, grants=None)) == defaults
    assert defaults.workspace == tmp_path.resolve()


def test_the_documented_example_loads(load, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/configuration.md").read_text(encoding="utf-8")
    (tmp_path / "policies").mkdir()
    monkeypatch.setenv("ORDERS_TOKEN", "t")
    found = load(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    assert found.policy.paths == (tmp_path / "policies",)
    assert found.servers["orders"] == Server(
        "orders",
        "python",
        tmp_path,
        ("orders.py",),
        {"ORDERS_TOKEN": "t"},
        "workspace",
        ("lookup_order", "update_order"),
    )
    assert found.profiles["build"].limits == ProcessLimits(time=120, memory=2 * GIB)
    assert found.approvals.wait == 45


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("version: 1\npolcy: {}", 2, "unknown key 'polcy'; did you mean 'policy'"),
        ("mcp_servers: {}", 1, "did you mean 'mcpServers'"),
        (SERVER + "    arg: [a]", 4, "did you mean 'args'"),
        ("profile: none\n'profile': online", 2, "duplicate key 'profile', first on line 1"),
        ("version: 2\nnovel: 1", 1, "expected 1"),
        ("- a", 1, "expected keys and values"),
        ("profile: none\n---\nprofile: online", 2, "another document"),
        ("secrets:\n  - !.env.test", 2, "in quotes"),
        ("secrets: [a, *.pem]", 1, "in quotes"),
        ("secrets: [*_rsa]", 1, "in quotes"),
        (SERVER + "    env: {A: ${B}}", 4, "in quotes"),
        ("policy:\n\tdefault: deny", 2, "spaces, not tabs"),
        ("\nprofile: \x07", 2, "control character"),
        ("a: b".encode("utf-16-le").decode(), 1, "save as UTF-8"),
        ("version:\xa01\nprofile: none", 2, "line 1 has U+00A0"),
        ("```yaml\nversion: 1\n```", 1, "Markdown fence"),
        (SERVER + "    env: {A:b}", 4, "expected NAME: value"),
        ("secrets: &a [*a]", 1, "alias"),
        pytest.param(BOMB, 19, "too large", id="alias bomb"),
        pytest.param("a: " + "[" * 600, None, "too deeply", id="deep"),
        ("policy: {default: allow}", 1, "choose from ask, deny"),
        ("policy: {paths: [absent]}", 1, "does not exist"),
        ("workspace: absent", 1, "not a folder"),
        ("workspace: ${TWOGATE_UNSET:-}", 1, "not empty"),
        ("workspace: ${TWOGATE_UNSET}", 1, "TWOGATE_UNSET is not set"),
        ("workspace: ${A:-${B}}", 1, "expected ${NAME}"),
        ("builtin_tools: [readfile]", 1, "did you mean 'read_file'"),
        ("profile: readonly", 1, "did you mean 'read-only'"),
        ("approvals: {wait: -1s}", 1, "duration"),
        ("approvals: {expires: 0}", 1, "above 0"),
        ("limits: {request: 2 parsecs}", 1, "size"),
        ("limits: {depth: 1.5}", 1, "whole number"),
        ("mcpServers:\n  s: {args: []}", 2, "`command` is missing"),
        ("approvals:\n  webhook: {url: 'https://a.test', secret: whsec_}", 2, "nothing follows"),
        ("handlers:\n  a: {when: stop, url: 'https://a.test', secret: whsec_}", 2, "nothing fol"),
        (SERVER + '    args: ["\\0"]', 4, "NUL"),
        (SERVER + "    tools:", 4, "expected a list"),
        (SERVER + "    excludeTools: [delete_*]", 4, "wildcards"),
        ("profiles: {online: {}}", 1, "cannot be redefined"),
        (PROFILE + "    extends: none", 3, "cannot be extended"),
        (PROFILE + "    extends: instal", 3, "did you mean 'install'"),
        (PROFILE + "    extends: q\n  q: {extends: p}", 4, "p -> q -> p"),
        (PROFILE + "    write: [~]", 3, "in quotes"),
        (PROFILE + "    listen: [70000]", 3, "65535"),
        (PROFILE + "    network: [https://example.com]", 3, "URL"),
        (PROFILE + "    network: [host]", 3, "brackets"),
        ("mode: watch", 1, "choose from enforce, observe"),
        ("policy:\n  opa: {url: x}", 2, "expected an http or https URL"),
        ("policy:\n  opa: {url: 'http://127.0.0.1:1'}", 2, "insecure: true"),
        ("policy:\n  opa: {url: 'http://a:b@127.0.0.1', token: t}", 2, "no user"),
        ("policy:\n  disable: [read-secrets]", 2, "did you mean 'read-secret'"),
        ("policy:\n  disable: [self-protection]", 2, "always on"),
        ("mcpServers:\n  a: {command: a, arguments: {t: {p: raed}}}", 2, "did you mean 'read'"),
        ("session: {max_turns: few}", 1, "expected"),
        ("session: {max_call: 5}", 1, "did you mean 'max_calls'"),
        ("state: {database: x}", 1, "expected a URL such as postgresql://"),
        ("mcpServers: {s: {url: x}}", 1, "expected an http or https URL"),
        (SERVER + "    type: ws", 4, "not supported by this version"),
        (SERVER + "    envFile: .env", 4, "does not exist"),
    ],
)
def test_errors_have_file_line_and_cause(load, tmp_path, text, line, cause):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert cause in caught.value.cause
    assert (caught.value.file, caught.value.line) == (tmp_path / "twogate.yaml", line)


def test_text_stays_as_typed(load):
    words = ("no", "on", "0755", "1.10", "12:30", "2024-01-02", "null", "~", "1e3", "=")
    server = load(SERVER + f"    args: [{', '.join(words)}]\n    env: {{on: no, B: }}").servers["s"]
    assert (server.args, server.env) == (words, {"on": "no", "B": ""})


def test_variables_are_text_and_expand_once(load, monkeypatch):
    monkeypatch.setenv("A", '", ${B}]\nprofile: none')
    monkeypatch.setenv("B", "")
    found = load(SERVER + '    args: ["${A}", "${B:-d}", "<${env:B}>", "$${A}", $A]')
    assert found.servers["s"].args == ('", ${B}]\nprofile: none', "d", "<>", "${A}", "$A")


@pytest.mark.parametrize(
    "text",
    [
        "workspace: ${S}",
        "profile: ${S}",
        "limits:\n  depth: ${S}",
        "policy: {paths: ['${S}']}",
        SERVER + "    prefix: ${S}",
        PROFILE + "    network: ['${S}']",
    ],
)
def test_errors_never_show_a_variable(load, monkeypatch, text):
    monkeypatch.setenv("S", "hunter2 !")
    with pytest.raises(ConfigError, match=r"\$\{S\}") as caught:
        load(text)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("45", 45), ("0.5s", 0.5), ("500ms", 0.5), ("2 h", 7200), ("1h30m", 5400)],
)
def test_durations(load, text, seconds):
    assert load(f"approvals:\n  wait: {text}").approvals.wait == seconds


@pytest.mark.parametrize(
    ("text", "size"), [("2GiB", 2 * GIB), ("256 MB", 256e6), ("1.5k", 1536), ("0100", 100)]
)
def test_sizes(load, text, size):
    assert load(f"limits:\n  output: {text}").limits.output == size


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"mcpServers": BLOCK}),
        json.dumps({"mcpServers": BLOCK}, separators=(",", ":")).replace("/", "\\/"),
        json.dumps({"mcpServers": BLOCK}, indent="\t").replace("\n", "\r\n"),
        'version: 1\n"mcpServers": ' + json.dumps(BLOCK, indent="\t") + "\nmode: enforce\t# c",
        'version: 1\n  "mcpServers": ' + json.dumps(BLOCK, indent=2) + ",\nmode: enforce",
        '{\n// mine\n"mcpServers": ' + json.dumps(BLOCK) + ",\n}",
    ],
)
def test_pasted_json_reads_like_clean_yaml(load, tmp_path, text, encoding):
    clean = Server("s", "npx", tmp_path, ("-y", "a/😀"), {"A": "1"})
    mark = "\ufeff" if encoding == "utf-16-be" else ""  # the other codecs write their own
    assert load(mark + text, encoding).servers == {"s": clean}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_an_encoding_is_never_guessed(load, encoding):
    with pytest.raises(ConfigError):
        load("mode: enforce", encoding)


def test_other_agents_keys_narrow_but_never_widen(load, capsys):
    plain = load(SERVER)
    assert load(SERVER + "    trust: true\n    autoApprove: [a]\n    timeout: 60") == plain
    printed = capsys.readouterr()
    assert "timeout" in printed.err
    assert not printed.out
    lists = "    tools: [a, b, c]\n    includeTools: [b, c, d]\n    disabledTools: [c]"
    assert list(filter(load(SERVER + lists).servers["s"].offers, "abcde")) == ["b"]
    assert not load(SERVER + "    tools: []").servers["s"].offers("a")
    off = load("mcpServers: {s: {url: '${TWOGATE_UNSET}', disabled: true}}")
    assert (off.servers, off.builtin_tools) == ({}, ())


def test_merge_keys(load):
    servers = load("mcpServers:\n  a: &a {command: x, prefix: a}\n  b: {<<: *a, prefix: b}").servers
    assert servers["b"] == replace(servers["a"], name="b", prefix="b")


def test_builtin_tools_and_single_server(load):
    assert load("").builtin_tools == BUILTIN_TOOLS
    assert load(SERVER).builtin_tools == ()
    alone = with_single_server(load(""), ["/bin/srv", "${A}"])
    expected = Server("srv", "/bin/srv", Path.cwd(), ("${A}",), pinned_as="/bin/srv '${A}'")
    assert alone.servers == {"srv": expected}
    assert alone.builtin_tools == ()
    listed = with_single_server(load(SERVER + f"builtin_tools: {list(BUILTIN_TOOLS)}"), ["y"])
    assert (list(listed.servers), listed.builtin_tools) == (["y"], BUILTIN_TOOLS)


def test_profiles_inherit(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/u")
    (tmp_path / "link").symlink_to("/usr")
    profiles = load(
        "profiles:\n"
        "  child: {extends: base, read: [~/b, ../c], network: [b.test], limits: {memory: 1GiB}}\n"
        "  base: {extends: online, read: [link], network: [a.test], limits: {time: 5s}}\n"
        "  offline: {extends: install, network: [], observe: false}\n"
        "  open: {extends: read-only, network: host}\n"
    ).profiles
    child = profiles["child"]
    assert child.read == (tmp_path / "link", Path("/home/u/b"), tmp_path.parent / "c")
    assert (child.host_network, child.network) == (False, (HostRule("a.test"), HostRule("b.test")))
    assert child.limits == ProcessLimits(time=5, memory=GIB)
    assert (profiles["offline"].network, profiles["offline"].observe) == ((), False)
    assert (profiles["open"].host_network, profiles["open"].writes_workspace) == (True, False)


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("Example.COM.", HostRule("example.com")),
        ("*.faß.de:443", HostRule("*.xn--fa-hia.de", 443)),
        ("*:443", HostRule("*", 443)),
        ("127.0.0.1:5432", HostRule("127.0.0.1", 5432)),
        ("[0:0::1]:80", HostRule("::1", 80)),
        ("2001:DB8::1", HostRule("2001:db8::1")),
    ],
)
def test_hosts(load, text, rule):
    assert load(PROFILE + f"    network: ['{text}']").profiles["p"].network == (rule,)


@pytest.mark.parametrize(
    "text", ["a.*.b", "*a.b", "127.1", "a:0", "a:", "u@a", "10.0.0.0/8", "a b"]
)
def test_bad_hosts(load, text):
    with pytest.raises(ConfigError, match="expected"):
        load(PROFILE + f"    network: ['{text}']")


PIECES = [
    SERVER,
    PROFILE,
    "    network: ",
    "    args: ",
    "workspace: ",
    "<<: ",
    "&a ",
    "*a ",
    "// ",
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.lists(st.sampled_from([*PIECES, *"[]{},:?-|\"'\\\t\n ~$x"])))
def test_any_text_loads_or_is_a_config_error(load, tmp_path, pieces):
    try:
        file = load("".join(pieces)).file
    except ConfigError as error:
        file = error.file
    assert file == tmp_path / "twogate.yaml"


def test_dots_in_the_configs_own_path_lead_where_they_say(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "twogate.yaml").write_text("mcpServers: {a: {command: a}}")
    assert load_settings(tmp_path / "other/../twogate.yaml").servers["a"].cwd == tmp_path.resolve()


@pytest.mark.parametrize("nothing", ["", "~", "null", "  # ask"])
@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("policy:\n  default: {}\n  packs: []", "policy.default"),
        ("policy:\n  paths: {}", "policy.paths"),
        ("policy:\n  opa: {}\nversion: 1", "policy.opa"),
        ("version: 1\npolicy: {}\n", "policy"),
        ("secrets: {}\nversion: 1", "secrets"),
        ("builtin_tools: {}", "builtin_tools"),
        ("profile: {}", "profile"),
        ("session:\n  max_calls: {}", "session.max_calls"),
        ("state:\n  database: {}", "state.database"),
        (PROFILE + "    extends: online\n    network: {}", "profiles.p.network"),
        (SERVER + "    excludeTools: {}", "mcpServers.s.excludeTools"),
        (SERVER + "    profile: {}", "mcpServers.s.profile"),
        (SERVER + "    arguments:\n      convert: {}", "mcpServers.s.arguments.convert"),
    ],
)
def test_a_key_without_a_value_is_not_its_default(load, tmp_path, text, key, nothing):
    cause = re.escape(f"{key}: this key has no value")
    with pytest.raises(ConfigError, match=rf"twogate.yaml:\d+: {cause}"):
        load(text.format(nothing))
    (tmp_path / "twogate.local.yaml").write_text(text.format(nothing))
    with pytest.raises(ConfigError, match=rf"twogate.local.yaml:\d+: {cause}"):
        load("policy: {default: deny}")


def test_keys_that_would_only_add_access_may_be_empty(load):
    found = load(f"{SERVER}    args:\n    env: null\n{PROFILE}    read:\npolicy:\n  disable:\n")
    assert (found.servers["s"].args, found.profiles["p"].read, found.policy.disable) == ((), (), ())


@pytest.mark.parametrize("text", ["", " \r\n", "\ufeff", "---\n", "null"])
@pytest.mark.parametrize("name", ["twogate.yaml", "twogate.local.yaml"])
def test_a_config_that_was_emptied_is_refused(load, tmp_path, private_state, name, text):
    private_state.mkdir(exist_ok=True)
    (tmp_path / "twogate.local.yaml").write_text("secrets: [mine]")
    config = load("policy: {default: deny}").file
    (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=f"{name}: this file is empty, and it held settings"):
        load_settings(config)
    (tmp_path / "twogate.local.yaml").write_text("# secrets: [mine]")
    assert load("version: 1").policy.default == "ask"


def test_an_empty_config_beside_rules_is_refused(load, tmp_path):
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/project.rego").write_text("package twogate.project")
    with pytest.raises(ConfigError, match=r"project\.rego would be ignored"):
        load("")
