"""A loaded policy: the files in force, and their verdict on a call."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Self

from twogate.config.settings import Limits, PolicySettings
from twogate.errors import ConfigError, GatewayError
from twogate.model import Action, Decision, JsonObject, Verdict
from twogate.permission.data import merge_data
from twogate.permission.engine import Engine
from twogate.permission.packages import deciding_rules, without_tests
from twogate.permission.query import ENTRY, Query, query_input
from twogate.permission.rego.checks import check
from twogate.permission.rego.embedded import EmbeddedEngine
from twogate.permission.rego.syntax import Source
from twogate.permission.sources import read_sources


class Policy:
    def __init__(
        self, engine: Engine, query: Query, sources: Sequence[Source], default: Decision
    ) -> None:
        self._engine, self._query = engine, query
        self.files: Mapping[str, str] = MappingProxyType({one.name: one.text for one in sources})
        """The text of every Rego and data file in force, by a name that no machine changes."""
        content = json.dumps({"default": default, "files": dict(self.files)}, sort_keys=True)
        self.digest = f"sha256:{hashlib.sha256(content.encode()).hexdigest()}"
        """Covers all that decides: the files and `policy.default`."""

    @classmethod
    async def load(cls, settings: PolicySettings, limits: Limits) -> Self:
        """Raises ConfigError for a fault in the files, GatewayError if the engine cannot run."""
        engine = EmbeddedEngine(limits.policy_time)
        try:
            return await cls._load_into(engine, settings)
        except BaseException as error:
            await engine.aclose()
            if isinstance(error, RecursionError):
                raise ConfigError("a policy file is nested too deeply") from None
            raise

    @classmethod
    async def _load_into(cls, engine: EmbeddedEngine, settings: PolicySettings) -> Self:
        sources, data_files = read_sources(settings)
        modules = without_tests(await engine.parse(sources))
        check(modules)
        query = Query(deciding_rules(modules), settings.default)
        data = merge_data(data_files, modules)
        await engine.load([*modules, *await engine.parse([query.source])], data)
        in_force = [module.source for module in modules] + [file.source for file in data_files]
        return cls(engine, query, in_force, settings.default)

    async def decide(
        self, facts: JsonObject, actions: Sequence[Action], command_args: Collection[str] = ()
    ) -> Verdict:
        """Rule on each action. Raises GatewayError if the policy cannot answer.

        `facts` is the policy's input less `action` and `actions`. `command_args` names the
        arguments that were parsed as commands, which `allow` must not see.
        """
        if not actions:
            raise GatewayError("the call has no action to decide on")
        answers = await self._engine.evaluate(ENTRY, query_input(facts, actions, command_args))
        return Verdict(self._query.read(actions, answers), self.digest)

    async def aclose(self) -> None:
        await self._engine.aclose()
