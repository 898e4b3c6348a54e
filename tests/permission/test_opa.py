"""Twogate against a real OPA that restarts, stalls, is shared, or is written to by others."""

import os
import signal

import anyio
import pytest

from twogate.config.settings import Limits, OpaSettings, PolicySettings
from twogate.errors import ConfigError, GatewayError
from twogate.model import Action
from twogate.permission.engines.opa import client
from twogate.permission.policy import pushed as pushing
from twogate.permission.policy.live import LivePolicy, load_policy

ENGINES = ["opa"]
pytestmark = pytest.mark.anyio
CALL = [Action("call")]
FILES = {
    "a.rego": "package twogate.a\nallow := true\n",
    "b.rego": 'package twogate.b\ndeny contains "listed" if { data.banned.x; not data.paused }\n',
    "c.rego": "package twogate.b\nf(x) := x\n",
    "data.json": '{"banned": {"x": true}}',
}


@pytest.fixture
def engine_settings(engine_name, own_opa):
    return {"opa": own_opa.start().settings()}


async def reasons(policy, **facts):
    return [rule.reason for rule in (await policy.decide(facts, CALL)).rules]


def pushed(opa):
    """The id and text of the module that denies, and the path of the set's `data`."""
    name, text = next(item for item in opa.policies().items() if "listed" in item[1])
    return name, text, f"/v1/data/{name.rpartition('/')[0]}/policy"


def meddlings(opa):
    name, text, data = pushed(opa)
    package, entry = text.partition("\n")[0], name.rpartition("/")[0] + "/entry"
    paused = f"{package.removesuffix('.twogate.b')}\npaused := true"
    return [
        ("DELETE", f"/v1/policies/{name}"),
        ("DELETE", f"/v1/policies/{entry}"),
        ("PUT", f"/v1/policies/{name}", text.replace("if {", "if { false;")),
        ("PUT", f"/v1/policies/{name}", "package other\nallow := true"),
        ("PUT", f"/v1/policies/{entry}", opa.policies()[entry].replace(":= data", ":= [[]] #", 1)),
        ("PUT", "/v1/policies/a%20stranger", paused),
        ("PUT", "/v1/policies/stranger", f'{package}\ndeny contains "theirs"'),
        ("PUT", "/v1/policies/stranger", f"{package}\ndeny contains 1 / input.action.kind"),
        ("PUT", f"{data}/banned/x", False),
        ("PUT", f"{data}/paused", {}),
        ("DELETE", "/v1/data/twogate_sets"),
        ("PUT", "/v1/data", {}),
    ]


async def test_what_others_change_is_put_back_before_it_decides(load, own_opa):
    policy = await load(FILES)
    before = own_opa.policies()
    for request in meddlings(own_opa):
        own_opa.write(*request)
        assert await reasons(policy) == ["listed"], request
        assert own_opa.policies() == before


async def test_a_change_between_the_comparison_and_the_query_is_noticed(load, own_opa, monkeypatch):
    policy = await load(FILES)
    waiting, compare = meddlings(own_opa), pushing.push_if_needed

    async def compare_then_meddle(client, program):
        if not (changed := await compare(client, program)) and waiting:
            own_opa.write(*waiting.pop())
        return changed

    monkeypatch.setattr("twogate.permission.policy.pushed.push_if_needed", compare_then_meddle)
    own_opa.write("PUT", "/v1/data/unrelated", 1)
    assert (await reasons(policy), waiting) == (["listed"], [])


async def test_what_else_opa_holds_neither_counts_nor_is_touched(load, own_opa):
    policy = await load(FILES)
    own_opa.write("PUT", "/v1/policies/theirs", 'package twogate.b\ndeny contains "theirs"')
    own_opa.write("PUT", "/v1/data/paused", True)
    assert await reasons(policy) == ["listed"]
    assert own_opa.request("GET", "/v1/data/twogate/b/deny")[1] == {"result": ["theirs"]}


async def test_an_untouched_opa_is_asked_once_for_each_decision(load, monkeypatch):
    policy = await load(FILES)
    monkeypatch.setattr("twogate.permission.policy.pushed.push_if_needed", None)
    assert [await reasons(policy) for _ in range(3)] == [["listed"]] * 3


async def test_a_restart_is_mended_and_an_absence_is_an_error(load, own_opa):
    policy = await load(FILES)
    own_opa.stop()
    own_opa.start()
    assert await reasons(policy) == ["listed"]
    own_opa.stop()
    with pytest.raises(GatewayError, match=f"OPA at {own_opa.url} cannot be reached"):
        await reasons(policy)
    own_opa.start()
    assert await reasons(policy) == ["listed"]


async def test_a_gateway_starts_without_opa_and_an_edit_waits_for_it(own_opa, tmp_path):
    rules = tmp_path / "a.rego"
    rules.write_text('package twogate.a\ndeny contains "old"')
    settings = PolicySettings(packs=(), paths=(rules,), opa=own_opa.settings())
    live = await LivePolicy.open(settings, Limits())
    with pytest.raises(GatewayError, match="cannot be reached"):
        await reasons(await live.current())
    own_opa.start()
    assert await reasons(await live.current()) == ["old"]
    own_opa.stop()
    rules.write_text('package twogate.a\ndeny contains "new"')
    await anyio.sleep(0.3)
    with pytest.raises(GatewayError, match="cannot be reached"):
        await reasons(await live.current())
    own_opa.start()
    assert (await reasons(await live.current()), live.fault) == (["new"], None)
    await live.aclose()


async def test_gateways_that_share_an_opa_get_their_own_verdicts(load, own_opa, tmp_path):
    seen = {}

    async def gateway(number):
        own = number % 3
        folder = tmp_path / str(number)
        folder.mkdir()
        (folder / "a.rego").write_text("package twogate.a\ndeny contains $`{data.n} {input.n}`")
        (folder / "data.json").write_text(f'{{"n": {own}}}')
        settings = PolicySettings(packs=(), paths=(folder,), opa=own_opa.settings())
        policy = await load_policy(settings, Limits())

        async def call(n):
            seen[number, n] = await reasons(policy, n=n) == [f"{own} {n}"]

        async with anyio.create_task_group() as calls:
            for n in range(20):
                calls.start_soon(call, n)
        await policy.aclose()

    async with anyio.create_task_group() as gateways:
        for number in range(5):
            gateways.start_soon(gateway, number)
    assert list(seen.values()) == [True] * 100


async def test_old_sets_are_cleared_and_come_back_when_used(load, own_opa, monkeypatch):
    monkeypatch.setattr(pushing, "_KEPT_SETS", 2)
    monkeypatch.setattr(pushing, "_KEPT_SECONDS", 0)
    circular = {
        "a.rego": "package twogate.a\nf(x) := g(x)\nh(x) := x",
        "b.rego": 'package twogate.a\ng(x) := h(x)\ndeny contains f("first")',
    }
    first = await load(circular)
    for n in range(3):
        await load(f'deny contains "{n}"')
    assert len({name.split("/")[1] for name in own_opa.policies()}) == 2
    assert await reasons(first) == ["first"]


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


async def test_the_time_limit_holds_for_a_slow_rule_and_a_stuck_opa(load, own_opa):
    rules = """deny contains "quick"
deny contains "slow" if { input.slow; r := numbers.range(1, 9999); r[_] + r[_] + r[_] < 0 }"""
    policy = await load(rules, limits=Limits(policy_time=0.5))
    with pytest.raises(GatewayError, match=r"longer than 0\.5 s"):
        await reasons(policy, slow=True)
    assert await reasons(policy) == ["quick"]
    freeze(own_opa.process)
    for _ in range(2):
        with pytest.raises(GatewayError, match=r"longer than 0\.5 s"):
            await reasons(policy)
    own_opa.process.send_signal(signal.SIGCONT)
    assert await reasons(policy) == ["quick"]


@pytest.mark.parametrize("step", ["policies", "update_or_create_data", "update_policy_from_string"])
async def test_an_opa_that_hangs_during_a_push_is_an_error(load, own_opa, monkeypatch, step):
    policy = await load(FILES)
    real = getattr(client.Client, step)

    async def hang(self, *args, **options):
        freeze(own_opa.process)
        monkeypatch.setattr(self, "_patience", 0.2)
        return await real(self, *args, **options)

    own_opa.stop()
    own_opa.start()
    monkeypatch.setattr(client.Client, step, hang)
    try:
        with pytest.raises(GatewayError, match="is stuck: it did not answer"):
            await reasons(policy)
    finally:
        own_opa.process.send_signal(signal.SIGCONT)
        monkeypatch.undo()
    assert await reasons(policy) == ["listed"]


async def test_a_fault_that_only_opa_finds_names_its_line(load):
    with pytest.raises(ConfigError, match=r"orders\.rego:3: net\.cidr_merge: "):
        await load("allow := true\ndeny if net.cidr_merge(1, 2, 3)")


async def test_a_wrong_token_is_named_but_never_shown(load, own_opa):
    with pytest.raises(GatewayError, match=r"check policy\.opa\.token") as caught:
        await load(FILES, opa=own_opa.settings(token="wrong-token"))
    assert "wrong-token" not in str(caught.value)


async def test_no_proxy_or_redirect_gets_the_token(load, web, monkeypatch):
    proxy = web()
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert await reasons(await load(FILES)) == ["listed"]

    other = web()
    monkeypatch.setattr(other.RequestHandlerClass, "do_POST", lambda page: page.do_GET(), False)
    other.pages = Everywhere((307, {"location": proxy.url}, b"my-token"))
    with pytest.raises(GatewayError, match="HTTP 307, and not as OPA does"):
        await load(FILES, opa=OpaSettings(other.url, "my-token"))
    assert proxy.seen == []

    other.pages = Everywhere((200, {"content-type": "application/json"}, b'{"result": [[]]}'))
    with pytest.raises(GatewayError, match="cannot tell whose policy"):
        await load(FILES, opa=OpaSettings(other.url, "my-token"))


class Everywhere:
    def __init__(self, page):
        self.get = lambda *_: page


async def test_an_opa_owned_by_a_bundle_says_what_to_do(own_opa):
    own_opa.start("--bundle", own_opa.authz.parent)
    with pytest.raises(GatewayError, match=r"set policy\.opa\.push to false"):
        await load_policy(PolicySettings(packs=(), opa=own_opa.settings()), Limits())


async def test_rules_of_every_shape_are_told_apart_from_data(load, own_opa):
    files = {
        "a.rego": """package twogate.a
by[k].name := k if some k in ["x"]
by.y.name := "y"
groups[k] contains 1 if some k in ["x"]
deep.f(x) := x
deep.rule := 1
default g(_) := 2
clash := x if some x in [1, 2]
deny contains json.marshal([by, groups, deep.f(3), g(1), data.twogate.a.limit, data.none])""",
        "empty.rego": 'package lib["my-team"].empty',
        "data.json": '{"none": {}, "lib": {"n": 1.5}, "twogate": {"a": {"limit": null}}}',
    }
    policy = await load(files)
    expected = ['[{"x":{"name":"x"},"y":{"name":"y"}},{"x":[1]},3,2,null,{}]']
    assert await reasons(policy) == expected
    data = f"/v1/data/{min(own_opa.policies()).rpartition('/')[0]}/policy"
    for request in [("DELETE", f"{data}/none"), ("PUT", f"{data}/twogate/a/limit", {})]:
        own_opa.write(*request)
        assert await reasons(policy) == expected
