"""What is said of a rule while part of the input is unknown holds for the engine's own answer.

For a longer run: `TWOGATE_REGO_SEEDS=0:20000 pytest -s tests/permission/test_partial_input.py`.
"""

import json
import os
import random
from collections import Counter
from pathlib import Path

import pytest

from support.rego_grammar import Generator
from twogate.errors import ConfigError, GatewayError
from twogate.permission.engines.regorus.engine import EmbeddedEngine
from twogate.permission.listing import values
from twogate.permission.listing.evaluation import Budget, Evaluation
from twogate.permission.listing.rules import Rules
from twogate.permission.rego.checks import check_for_any_engine
from twogate.permission.rego.syntax import Source

pytestmark = pytest.mark.anyio
SEEDS = range(*map(int, os.environ.get("TWOGATE_REGO_SEEDS", "0:400").split(":")))
CASES = Path(__file__).parent.parent / "cases/rego.jsonl"


@pytest.fixture
async def engine():
    engine = EmbeddedEngine(time_limit=60)
    yield engine
    await engine.aclose()


def partly(document, chance):
    """Forget some of a document's values, and of some fields even whether they are there."""
    if chance.random() < 0.15:
        return values.UNKNOWN
    if not isinstance(document, dict):
        return values.from_json(document)
    kept = {key: partly(item, chance) for key, item in document.items() if chance.random() < 0.7}
    return values.open_object(**kept)


def fits(said, real):
    """Whether a value in JSON, where a set is a list, is among those that `said` stands for."""
    kind = values.kind_of(said)
    if kind not in (tuple, frozenset, values.Object):
        is_positive = said is values.POSITIVE and real >= 1
        return said is values.UNKNOWN or is_positive or said == values.from_json(real)
    members = list(values.members_of(said))
    if not isinstance(real, dict if kind is values.Object else list):
        return False
    pairs = list(real.items() if isinstance(real, dict) else enumerate(real))

    def pairs_with(member, key, item):
        is_text = kind is values.Object and not isinstance(member.key, str)  # JSON respells it
        return (kind is frozenset or is_text or fits(member.key, key)) and fits(member.value, item)

    return all(any(pairs_with(member, *pair) for member in members) for pair in pairs) and all(
        any(pairs_with(member, *pair) for pair in pairs) for member in members if member.sure
    )


def verdict(modules, given, answers):
    said = Evaluation(Rules(modules, {}), given, Budget(10**6)).document(("data", "t", "r"))
    if said is None:
        return "wrong" if answers else "never"
    if not (fits(said[0], answers[0]) if answers else not said[1]):
        return "wrong"
    return "exact" if said[1] and values.is_known(said[0]) else "open"


async def test_the_recorded_answers_of_opa(engine):
    tally, wrong = Counter(), []
    for case in map(json.loads, CASES.read_bytes().splitlines()):
        try:
            modules = await engine.parse([Source("t", f"package t\n{case['source']}", "t.rego")])
            check_for_any_engine(modules)
        except ConfigError:
            continue
        if case["opa"] in ("value", "undefined"):
            answers = [case["value"]] if case["opa"] == "value" else []
            tally[found := verdict(modules, values.from_json(case["input"]), answers)] += 1
            wrong += [case] * (found == "wrong")
    assert wrong == []
    assert tally["exact"] > 50


@pytest.mark.slow
async def test_generated_policies(engine):
    tally, wrong = Counter(), []
    for seed in SEEDS:
        generator, chance = Generator(seed), random.Random(seed)
        policy = f"package t\n{generator.policy()}"
        try:
            modules = await engine.parse([Source("t", policy, "t.rego")])
            check_for_any_engine(modules)
            await engine.load(modules, {})
        except ConfigError:
            continue
        for document in (generator.input() for _ in range(3)):
            try:
                answers = await engine.evaluate("[x | x := data.t.r]", document)
            except GatewayError:  # no call gets through
                continue
            for given in (values.from_json(document), *(partly(document, chance) for _ in "123")):
                tally[found := verdict(modules, given, answers)] += 1
                wrong += [(seed, policy, document, answers)] * (found == "wrong")
    print(dict(tally))
    assert wrong == []
    # Saying nothing would never be wrong.
    assert tally["exact"] + tally["never"] > tally["open"] / 4
