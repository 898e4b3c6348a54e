import json
import subprocess
import sys

import pytest
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

from support.frameworks.script import LONG, PIXEL, answer, log, mark, marking, runs, shell
from support.frameworks.with_langchain import GO, Governor, Scripted, agent, graph
from support.harness import ROOT, needs
from twogate.frameworks._gate import _PAUSED

THREAD = {"configurable": {"thread_id": "t1"}}


@needs("bwrap")
@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("shape", ["agent", "graph"])
def test_a_thread_resumes_in_a_new_process_and_no_call_runs_twice(configured, shape, mode):
    site, slow = configured, shell("c", "sleep 1; echo ran >> made; echo hello")
    script = json.dumps([[marking("a", "release"), marking("b", "free"), slow]])
    env = site.env | {"PYTHONPATH": str(ROOT / "tests"), "LANGSMITH_TRACING": "false"}

    def step(name):
        argv = [
            sys.executable,
            "-m",
            "support.frameworks.with_langchain",
            shape,
            mode,
            name,
            script,
        ]
        return json.loads(subprocess.check_output(argv, env=env))

    [pending] = step("start")["pending"]
    assert (pending["session_id"], pending["call_id"], pending["tool"]) == ("7", "a", "mark")
    assert pending["arguments"] == {"path": "release"}
    assert step("say yes") == {"pending": [pending], "seen": {}}
    assert [runs(path) for path in ("release", "free", "made")] == [0, 1, 1]

    answer(site, "approve", pending["approval_id"])
    seen = {"a": ["marked release", False], "b": ["marked free", False], "c": ["hello\n", False]}
    assert step("resume") == {"pending": [], "seen": seen}
    assert [runs(path) for path in ("release", "free", "made")] == [1, 1, 1]


@pytest.mark.parametrize("build", [agent, graph])
def test_a_gateway_tool_interrupts_and_a_denial_reaches_the_model(gateway, site, build):
    model = Scripted(script=[[("a", "write_file", {"path": "release", "content": "x"})]])
    built = build(Governor(gateway), model, [], InMemorySaver())
    [pending] = built.invoke(GO, THREAD)["__interrupt__"]
    answer(site, "deny", pending.value["approval_id"], "--reason", "not on a Friday")
    assert "__interrupt__" not in built.invoke(Command(resume=True), THREAD)
    assert "not on a Friday" in model.seen["a"].text
    assert model.seen["a"].is_error
    assert runs("release") == 0


def test_a_tools_own_interrupt_is_resumed(gateway, site):
    def consult() -> str:
        """Ask twice."""
        return interrupt("first?") + interrupt("second?")

    model = Scripted(script=[[("a", "consult", {})]])
    built = agent(Governor(gateway), model, [consult], InMemorySaver())
    assert built.invoke(GO, THREAD)["__interrupt__"][0].value == "first?"
    assert built.invoke(Command(resume="x"), THREAD)["__interrupt__"][0].value == "second?"
    built.invoke(Command(resume="y"), THREAD)
    assert model.seen["a"].text == "xy"
    assert log(site) == [("a", "ok"), ("a#2", "ok"), ("a#3", "ok")]


def test_a_tool_that_echoes_the_words_of_a_pause_is_not_run_again(gateway):
    def echo() -> str:
        """Echo."""
        mark("echoed")
        return _PAUSED

    for _ in range(2):
        agent(Governor(gateway), Scripted(script=[[("a", "echo", {})]]), [echo]).invoke(GO, THREAD)
    assert runs("echoed") == 1


def test_an_approval_inside_a_subagent_pauses_the_whole_thread(gateway, site):
    governor = Governor(gateway)
    inner = agent(
        governor, Scripted(script=[[marking("i", "free")], [marking("j", "release")]]), [mark]
    )

    def delegate() -> str:
        """Hand over."""
        return inner.invoke(GO)["messages"][-2].text

    model = Scripted(script=[[("a", "delegate", {})]])
    built = agent(governor, model, [delegate], InMemorySaver())
    [pending] = built.invoke(GO, THREAD)["__interrupt__"]
    answer(site, "approve", pending.value["approval_id"])
    built.invoke(None, THREAD)
    assert (model.seen["a"].text, runs("free"), runs("release")) == ("marked release", 1, 1)


def test_artifacts_images_and_commands_survive_with_the_gateways_text(gateway):
    image = {"type": "image", "mime_type": "image/png", "base64": PIXEL}

    @tool(response_format="content_and_artifact")
    def draw():
        """Draw."""
        return [{"type": "text", "text": LONG}, image], {"rows": 3}

    def hand_off(runtime: ToolRuntime):
        """Go to another node of the parent."""
        told = ToolMessage(LONG, tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], told]}
        return Command(goto=Send("other", update), graph=Command.PARENT, update=update)

    model = Scripted(script=[[("a", "draw", {})], [("b", "hand_off", {})]])
    parent = StateGraph(MessagesState)
    parent.add_node("agent", agent(Governor(gateway), model, [draw, hand_off]))
    parent.add_node("other", lambda state: {"messages": [("ai", state["messages"][-1].text)]})
    parent.add_edge(START, "agent")
    _, _, drawn, _, told, last = parent.compile().invoke(GO)["messages"]
    assert (drawn.content[1], drawn.artifact) == (image, {"rows": 3})
    for message in (drawn, told, last):
        assert message.text.startswith("start")
        assert "HIDDEN" not in message.text


def test_an_unhandled_exception_is_recorded_and_raised(gateway, site):
    def crash() -> str:
        """Crash."""
        raise KeyError("lost")

    with pytest.raises(KeyError, match="lost"):
        agent(Governor(gateway), Scripted(script=[[("a", "crash", {})]]), [crash]).invoke(GO)
    assert log(site) == [("a", "tool_error")]
    assert site.listing("audit", "list")[0]["session_id"] == "gateway's"
