"""Puts stored policies in force again.

They always run in the embedded engine, after the checks that every policy meets. Those refuse each
builtin that reaches the network, the files, the clock or the environment.
"""

import json
from collections import Counter

from twogate.config.settings import Limits
from twogate.errors import ConfigError
from twogate.masking import MASK
from twogate.permission.engines.regorus.rewrite import check_for_embedded
from twogate.permission.policy.active import Policy
from twogate.permission.policy.load import embedded_policy
from twogate.permission.policy.policy_set import PolicySet, digest_of
from twogate.workbench.replay.cost_check import refuse_if_costly
from twogate.workbench.replay.stored import MALFORMED, Unchecked
from twogate.workbench.replay.trails import Trail

_MOST_OPEN = 4
"""Each open policy has a process of its own."""
_MOST_FAILURES = 3
"""A policy is given up after this many failures, since each may use up the time limit."""
_ROOTS = ("packs/", "paths/", "grants/")


class StoredPolicies:
    def __init__(self, trail: Trail) -> None:
        self._trail = trail
        self._open: dict[str, Policy] = {}
        self._unusable: dict[str, Unchecked | ConfigError] = {}
        self._failures = Counter[str]()

    async def get(self, digest: str) -> Policy | Unchecked | ConfigError:
        """Return the policy, or why it cannot be used. An error means that the record is wrong."""
        if digest in self._unusable:
            return self._unusable[digest]
        found: Policy | Unchecked | ConfigError
        try:
            found = self._open.pop(digest, None) or await self._load(digest)
        except ConfigError as error:
            found = error
        if not isinstance(found, Policy):
            self._unusable[digest] = found
            return found
        self._open[digest] = found
        if len(self._open) > _MOST_OPEN:
            await self._open.pop(next(iter(self._open))).aclose()
        return found

    def note_failure(self, digest: str) -> None:
        self._failures[digest] += 1
        if self._failures[digest] >= _MOST_FAILURES:
            self._unusable[digest] = Unchecked.FAILING_POLICY

    async def aclose(self) -> None:
        while self._open:
            await self._open.popitem()[1].aclose()

    async def _load(self, digest: str) -> Policy | Unchecked:
        source = self._trail.policy(digest)
        if isinstance(source, Unchecked):
            return source
        try:
            files, options = source["files"], source["options"]
            if digest_of(files, options) != digest:
                if MASK.search(json.dumps(source)):
                    return Unchecked.MASKED_POLICY
                raise ConfigError("its source does not match its digest")
            # Other names are the engine's own.
            if not all(name.startswith(_ROOTS) and isinstance(files[name], str) for name in files):
                raise ConfigError("it holds a file that no policy has")
            if self._trail.is_foreign:
                await refuse_if_costly(digest, source)
            chosen = await PolicySet.from_files(files, options, for_opa=True)
        except MALFORMED:
            raise ConfigError("its source is malformed") from None
        try:
            check_for_embedded(chosen.modules)
        except ConfigError:
            return Unchecked.NEEDS_OPA
        return await embedded_policy(chosen, Limits())
