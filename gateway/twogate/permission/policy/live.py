"""Puts a policy in force, and keeps it current: edited files take force without a restart."""

import asyncio
import os
import time
from collections.abc import Sequence
from typing import Self

import anyio
import msgspec

from twogate.config import accepted
from twogate.config.files import TREE
from twogate.config.settings import Limits, PolicySettings
from twogate.diagnostics import log
from twogate.errors import ConfigError, GatewayError
from twogate.model import Action, JsonObject, Verdict
from twogate.permission.engines import ENTRY
from twogate.permission.engines.regorus.engine import EmbeddedEngine
from twogate.permission.policy.active import Policy
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.policy.query import options_of
from twogate.permission.policy.sources import version_of

_CHECK_EVERY = 0.25
_QUIET = 0.3
"""Seconds that files must stay unchanged, since a save may first empty or move a file."""
_MOST_WAITS = 4
_GRACE = 5.0
"""Seconds that a replaced policy stays open, for a caller that holds it but has not yet asked."""


class _FileVersions(msgspec.Struct, frozen=True):
    """Identifies the state of the policy's files. It differs if any of them has changed."""

    files: object
    grants: object


_UNSEEN = _FileVersions("", None)


class LivePolicy:
    """Holds the policy in force, and replaces it when its files change."""

    def __init__(
        self, settings: PolicySettings, limits: Limits, policy: Policy, seen: _FileVersions
    ) -> None:
        self._settings, self._limits, self._policy, self._seen = settings, limits, policy, seen
        self._due = time.monotonic() + _CHECK_EVERY
        self._sign: object = None
        self._lock = asyncio.Lock()
        self._replaced: dict[Policy, float] = {}
        self._watching = settings.opa is None or settings.opa.push
        self.fault: str | None = None
        """Why the files as they stand are not in force. The last good set is."""

    @classmethod
    async def open(cls, settings: PolicySettings, limits: Limits) -> Self:
        """Load the policy. If OPA is unreachable this succeeds, and decisions fail meanwhile."""
        seen = _file_versions(settings)
        return cls(settings, limits, await load_policy(settings, limits, patient=True), seen)

    async def current(self) -> Policy:
        """Return the policy for the next decision. If files were edited, wait for the reload."""
        if self._watching and self._may_be_stale():
            async with self._lock:
                if self._watching and self._may_be_stale():
                    await self._refresh()
        return self._policy

    async def aclose(self) -> None:
        self._watching = False
        with anyio.CancelScope(shield=True):
            async with self._lock:
                for policy in (self._policy, *self._replaced):
                    await policy.aclose()
                self._replaced.clear()

    def _may_be_stale(self) -> bool:
        return time.monotonic() >= self._due or _quick_sign(self._settings) != self._sign

    async def _refresh(self) -> None:
        for policy, since in list(self._replaced.items()):
            if not policy.deciding and time.monotonic() > since + _GRACE:
                await policy.aclose()
                del self._replaced[policy]
        self._sign = _quick_sign(self._settings)
        versions, steady = _file_versions(self._settings), self._seen
        for _ in range(_MOST_WAITS):
            if versions == self._seen:
                break
            if versions.files != steady.files:
                await _wait()
            steady, versions = versions, _file_versions(self._settings)
            try:
                if versions == steady and await self._reload(versions):
                    self._seen = versions
            except GatewayError as error:
                self._report(str(error))
                self._seen, self._due = _UNSEEN, 0  # the next call tries again
                return
        if versions != self._seen:
            self._report("the policy files keep changing")
            self._seen = _FileVersions("", versions.grants)
        self._due = time.monotonic() + _CHECK_EVERY

    async def _reload(self, versions: _FileVersions) -> bool:
        """Load the files and put them in force. Return False if they changed meanwhile."""
        try:
            policy = await load_policy(self._settings, self._limits)
        except ConfigError as error:
            if unchanged := _file_versions(self._settings) == versions:
                self._report(str(error))
            return unchanged
        unchanged = _file_versions(self._settings) == versions
        if unchanged:
            self.fault = None
        if unchanged and policy.digest != self._policy.digest:
            self._replaced[self._policy], self._policy = time.monotonic(), policy
            log.info("the edited policy is in force", digest=policy.digest)
        else:
            await policy.aclose()
        return unchanged

    def _report(self, fault: str) -> None:
        if fault != self.fault:
            log.error(f"the edited policy is NOT in force; the last good one still is: {fault}")
        self.fault = fault


async def _wait() -> None:
    await anyio.sleep(_QUIET)


def _file_versions(settings: PolicySettings) -> _FileVersions:
    try:
        files = accepted.in_force(settings.config)
    except ConfigError as error:
        return _FileVersions(str(error), None)
    grants = tuple(map(files.entry, settings.grant_files))
    return _FileVersions(version_of(settings, files), grants)


def _quick_sign(settings: PolicySettings) -> object:
    """Return what `twogate allow` and `twogate trust` change, which must count at once."""
    if not (paths := settings.grant_files):
        return None
    return accepted.generation(), [os.access(path, os.F_OK) and TREE.entry(path) for path in paths]


class _EmbeddedPolicy(Policy):
    def __init__(self, chosen: PolicySet, engine: EmbeddedEngine) -> None:
        self.engine, self._engine, self._query = "embedded", engine, chosen.query
        self.digest, self.files, self.options = chosen.digest, chosen.files, chosen.options
        self._chosen = chosen

    async def policy_set(self) -> PolicySet:
        return self._chosen

    async def _decide(self, actions: Sequence[Action], document: JsonObject) -> Verdict:
        answers = await self._engine.evaluate(ENTRY, document)
        return Verdict(self._query.read(actions, answers), self.digest)

    async def probe(self) -> None:
        """Do nothing, since the next query replaces a worker that has died."""

    async def aclose(self) -> None:
        await self._engine.aclose()


async def load_policy(settings: PolicySettings, limits: Limits, *, patient: bool = False) -> Policy:
    """Raise ConfigError for a fault in the files, and GatewayError if the engine cannot run.

    A `patient` load succeeds while OPA is unreachable. Decisions then fail until it is back.
    """
    if settings.opa is None:
        return await embedded_policy(settings, limits)
    # OPA's client is slow to import.
    from twogate.permission.policy.central import CentralPolicy
    from twogate.permission.policy.pushed import PushedPolicy

    policy: Policy
    if settings.opa.push:
        policy = PushedPolicy(await PolicySet.read(settings), settings.opa, limits.policy_time)
    else:
        local = options_of(settings.default, settings.disable)
        policy = CentralPolicy(settings.opa, limits.policy_time, local)
    try:
        await policy.probe()
    except BaseException as error:
        if not (patient and isinstance(error, GatewayError)):
            await policy.aclose()
            raise
        log.error(f"every call fails until this is mended: {error}")
    return policy


async def embedded_policy(given: PolicySet | PolicySettings, limits: Limits) -> Policy:
    """Put a set, or the files that some settings name, in force in the embedded engine."""
    engine = EmbeddedEngine(limits.policy_time)
    try:
        chosen = given if isinstance(given, PolicySet) else await PolicySet.read(given, engine)
        await engine.load(chosen.program, chosen.data)
    except BaseException as error:
        await engine.aclose()
        if isinstance(error, RecursionError):
            raise ConfigError("a policy file is nested too deeply") from None
        raise
    return _EmbeddedPolicy(chosen, engine)
