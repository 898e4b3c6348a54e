import asyncio

from twogate.config.packs import rule_ids, shipped_packs
from twogate.config.settings import PolicySettings
from twogate.permission.policy.policy_set import PolicySet
from twogate.workbench.inventory import listed_rules


def test_every_id_of_the_packs_is_read_from_their_source():
    policy = asyncio.run(PolicySet.read(PolicySettings(packs=tuple(shipped_packs()))))
    rules = listed_rules(policy)
    assert {rule.id for rule in rules} == set(rule_ids())
    for rule in rules:
        assert f'"{rule.id}"' in "".join(policy.files[rule.file].splitlines()[rule.line - 1 :][:2])
    reasons = {rule.id: rule.reason for rule in rules}
    assert reasons["read-secret"] == "… may hold secrets, so it may not be read."
