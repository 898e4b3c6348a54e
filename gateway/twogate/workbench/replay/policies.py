"""Puts stored policies in force again.

They always run in the embedded engine, after the checks that every policy meets. Those refuse each
builtin that reaches the network, the files, the clock or the environment.
"""

import json
import sys
from collections import Counter
from contextlib import suppress

import anyio

from twogate.config.settings import Limits
from twogate.errors import ConfigError, GatewayError
from twogate.launch import worker_argv
from twogate.masking import MASK
from twogate.model import JsonObject
from twogate.permission.engines.regorus.rewrite import check_for_embedded
from twogate.permission.policy.active import Policy
from twogate.permission.policy.live import embedded_policy
from twogate.permission.policy.policy_set import PolicySet, digest_of
from twogate.workbench.replay.trails import MALFORMED, BundleTrail, Trail, Unchecked

_MOST_OPEN = 4
"""Each open policy has a process of its own."""
_MOST_FAILURES = 3
"""A policy is given up after this many failures, since each may use up the time limit."""
_ROOTS = ("packs/", "paths/", "grants/")
_TRIAL_TIME = 10.0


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
            if isinstance(self._trail, BundleTrail):
                await refuse_if_costly(digest, source)
            chosen = await PolicySet.from_files(files, options, for_opa=True)
        except MALFORMED:
            raise ConfigError("its source is malformed") from None
        try:
            check_for_embedded(chosen.modules)
        except ConfigError:
            return Unchecked.NEEDS_OPA
        return await embedded_policy(chosen, Limits())


async def refuse_if_costly(digest: str, source: JsonObject) -> None:
    """Read a stranger's policy in a process that can be killed, and refuse it if that is slow.

    The engine has a time limit, but the checks before it run in Python, and a few lines of Rego can
    keep them busy for hours. Other faults are left for the real reading.
    """
    command = worker_argv(__name__, "read_on_trial")
    refusal = f"the bundle is refused: its policy {digest}"
    try:
        with anyio.fail_after(_TRIAL_TIME):
            done = await anyio.run_process(command, input=json.dumps(source).encode(), check=False)
    except TimeoutError:
        raise GatewayError(f"{refusal} takes longer than {_TRIAL_TIME:g} s to read") from None
    except (OSError, anyio.BrokenResourceError, ExceptionGroup) as error:
        raise GatewayError(f"{refusal} could not be read: {error}") from error
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise GatewayError(f"{refusal} could not be read: {cause or done.returncode}")


def read_on_trial() -> None:
    async def read(source: JsonObject) -> None:
        with suppress(ConfigError, *MALFORMED):
            chosen = await PolicySet.from_files(source["files"], source["options"], for_opa=True)
            check_for_embedded(chosen.modules)

    try:
        anyio.run(read, json.load(sys.stdin))
    except GatewayError as error:
        sys.exit(str(error))
