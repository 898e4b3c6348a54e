"""`admit` and `finish` apart, as hooks and in-process functions use them."""

import pytest

from twogate.config.load import load_settings
from twogate.isolation.sandbox.capture import capture
from twogate.model import Caller, Isolation, Outcome, Principal, Status, Tool, ToolCall, text_block
from twogate.pipeline.gateway import Gateway
from twogate.pipeline.own_tool import OwnTool

pytestmark = pytest.mark.anyio
CALLER = Caller(Principal("ann"), "s1")
ASK = 'package twogate.test\n\nask contains "why not" if true\n'
TOOL = Tool("mine", {"inputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}}})


def call(call_id="c1", n=1):
    return ToolCall(CALLER, call_id, "mine", {"n": n})


def said(text):
    return Outcome(Status.OK, Isolation("none"), (text_block(text),))


def statuses(site):
    return [line["status"] for line in site.listing("audit", "list")]


async def test_an_outcome_can_come_after_a_restart_and_comes_once(site):
    async with Gateway.open(load_settings(site.config)) as gateway:
        assert (await gateway.admit(call("bad", "x"), OwnTool(TOOL))).status == "invalid_input"
        await gateway.admit(call(), OwnTool(TOOL))
        assert statuses(site) == ["invalid_input", "running"]
    assert statuses(site)[1] == "unresolved"
    async with Gateway.open(load_settings(site.config)) as gateway:
        assert gateway.state.handed(Caller(Principal("bob"), "s1"), "c1") is None
        admitted = gateway.state.handed(CALLER, "c1")
        first = await gateway.finish(admitted, said("first"))
        assert await gateway.finish(admitted, said("second")) == first
        assert await gateway.admit(call(), OwnTool(TOOL)) == first
    assert statuses(site)[1] == "ok"


async def test_a_wrapped_call_runs_once_and_its_yes_is_inferred(site):
    site.policy(ASK)
    site.configure(workspace=".")
    own = OwnTool(TOOL, wrappable=True, prompts=True)

    def run(executor):
        argv = ["sh", "-c", "echo x >> count"]
        return capture(executor, argv, cwd=str(site.ws), stdin=b"", request="", most=100)

    async with Gateway.open(load_settings(site.config)) as gateway:
        yes, no, _ = [await gateway.admit(call(name), own) for name in ("yes", "no", "left")]
        assert (await gateway.handovers.run(yes, run)).isolation.enforced
        assert (await gateway.handovers.decline(no)).permission.by == "agent"
        assert [(await gateway.handovers.run(one, run)).ran for one in (yes, no)] == [False, False]
    assert (site.ws / "count").read_text() == "x\n"
    assert statuses(site) == ["ok", "permission_denied", "not_started"]
    (story,) = site.listing("audit", "show", "yes")
    approval = story["records"][1]["record"]
    assert (approval["channel"], approval["inferred"]) == ("agent", True)
    assert "inferred" in site.twogate("audit", "show", "yes").stdout
