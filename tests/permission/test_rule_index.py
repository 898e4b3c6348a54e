"""A rule with many definitions is indexed, and gives what it gave without the index."""

import random
from contextlib import aclosing

import pytest

from twogate.errors import GatewayError
from twogate.permission.engines.regorus import rule_index
from twogate.permission.engines.regorus.engine import EmbeddedEngine
from twogate.permission.rego.syntax import Names, Source

pytestmark = pytest.mark.anyio

WORDS = ["a", "b", "c", "é", 'q\\"', "", "in"]
FIRST = [
    'input.tool == "{}"',
    '"{}" == input.tool',
    'input.tool in {{"{}", "z"}}',
    'input.action["in"] in ["{}"]',
    'act.kind == "{}"',
    'input.tool != "{}"',
    'not input.tool == "{}"',
    'input.tool == "a" with input.tool as "{}"',
    'input.tool in {{"{}", 1}}',
    'input.list[_] == "{}"',
    'chosen == "{}"',
    'input.tool in {{"k": "{}"}}',
]
REST = ["true", "input.n > 1", "some x in input.list; x > 1", "input.list[i] == 2; i > 0", "chosen"]
KEYS = ["{}", '{{"id": {}, "n": input.n}}', "[{}, input.missing]", "[{}, input.list[_]]"]


def policy(seed):
    chance, lines = random.Random(seed), ["package t", "import input.action as act"]

    def body():
        first = (chance.choice(FIRST).format(chance.choice(WORDS)) for _ in range(2))
        return f"{{ {'; '.join(first)}; {chance.choice(REST)} }}"

    for number in range(120):
        lines.append(f"deny contains {chance.choice(KEYS).format(number)} if {body()}")
    lines += [f'allow if {{ input.tool == "{n}"; input.n > 1 }}' for n in [*range(40), "a"]]
    return "\n".join([*lines, "default allow := false", "chosen := input.tool"])


async def loaded(text):
    engine = EmbeddedEngine(10)
    modules = await engine.parse([Source("t.rego", text, "t.rego")])
    await engine.load(modules, {})
    return engine, rule_index.indexed(modules[0], Names(modules))[0]


@pytest.mark.parametrize("seed", range(2))
async def test_the_index_changes_no_answer(seed, monkeypatch):
    with_index, groups = await loaded(policy(seed))
    monkeypatch.setattr(rule_index, "GROUP", 10**6)
    without, none = await loaded(policy(seed))
    assert ({group.definitions[0].head for group in groups}, none) == ({("deny",), ("allow",)}, [])
    values, answers = ["a", "b", "é", 'q"', "", "in", "z", 1, None, ["a"]], []
    documents = [{}] + [
        {"tool": tool, "action": {"kind": kind, "in": kind}, "n": n, "list": [1, 2, "a"]}
        for tool in values
        for kind, n in (("a", 2), ("c", 1), (tool, 3))
    ]
    async with aclosing(with_index), aclosing(without):
        for document in documents:
            answers.append(await with_index.evaluate("data.t", document))
            assert answers[-1] == await without.evaluate("data.t", document), document
    assert {answer["allow"] for answer in answers} == {True, False}
    assert max(len(answer["deny"]) for answer in answers) > 5


async def test_a_fault_in_an_indexed_rule_has_its_line():
    rules = (f'deny contains {n} if {{\ninput.tool == "t{n}"\n1 / input.n\n}}' for n in range(40))
    engine, groups = await loaded("\n".join(["package t", *rules]))
    async with aclosing(engine):
        assert groups
        assert await engine.evaluate("data.t.deny", {"tool": "other", "n": 0}) == []
        with pytest.raises(GatewayError, match=r"t\.rego:32: .*zero"):
            await engine.evaluate("data.t.deny", {"tool": "t7", "n": 0})
