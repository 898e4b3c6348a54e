"""A policy that has been read and checked, but is not in force."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from twogate.config.settings import Limits, PolicySettings
from twogate.errors import ConfigError
from twogate.model import JsonObject
from twogate.permission.engines.regorus.engine import EmbeddedEngine
from twogate.permission.engines.regorus.rewrite import check_for_embedded
from twogate.permission.policy.data import merge_data
from twogate.permission.policy.packages import deciding_rules, refuse_pack_names, without_tests
from twogate.permission.policy.query import Options, QueriedRule, Query
from twogate.permission.policy.sources import Sources, is_users, read_sources, stored_sources
from twogate.permission.rego.checks import check_for_any_engine
from twogate.permission.rego.syntax import Module


@dataclass(frozen=True, eq=False)
class PolicySet:
    """The parsed modules, data and options of a policy."""

    modules: Sequence[Module]
    """The modules that decide, and their libraries."""
    tests: Sequence[Module]
    tables: Sequence[Path]
    """The `*_test.yaml`, `*_test.yml` and `*_test.json` files."""
    data: JsonObject
    query: Query
    query_module: Module
    files: Mapping[str, str]
    """The text of every Rego and data file that decides, by a name that is the same everywhere."""
    options: JsonObject
    """`default` and `disable`."""

    @cached_property
    def digest(self) -> str:
        return digest_of(self.files, self.options)

    @property
    def program(self) -> list[Module]:
        """The modules that an engine loads."""
        return [*self.modules, self.query_module]

    @classmethod
    async def read(cls, settings: PolicySettings, parser: EmbeddedEngine | None = None) -> Self:
        """Read and check the files that the settings name.

        Raises ConfigError for a fault in the files, and GatewayError if the parser cannot run.
        """
        options, for_opa = Options.of(settings).to_json(), settings.opa is not None
        return await cls.parse(read_sources(settings), options, for_opa, parser)

    @classmethod
    async def from_files(
        cls, files: Mapping[str, str], options: Mapping[str, Any], *, for_opa: bool = False
    ) -> Self:
        """Rebuild a set from its `files` and `options`. It has the same digest."""
        return await cls.parse(stored_sources(files), options, for_opa)

    @classmethod
    async def parse(
        cls,
        sources: Sources,
        options: Mapping[str, Any],
        for_opa: bool = False,
        parser: EmbeddedEngine | None = None,
    ) -> Self:
        """Check sources. `for_opa` admits what only OPA can run. A `parser` saves starting one."""
        if parser is None:
            async with aclosing(EmbeddedEngine(Limits().policy_time)) as parser:
                return await cls.parse(sources, options, for_opa, parser)
        try:
            parsed = await parser.parse(sources.rego)
            modules = without_tests(parsed)
            refuse_pack_names([module for module in modules if is_users(module.source)])
            check_for_any_engine(modules)
            if not for_opa:
                check_for_embedded(modules)
            chosen = Options.from_json(options)
            query = Query([QueriedRule.of(rule) for rule in deciding_rules(modules)], chosen)
            data = merge_data(sources.data, modules)
        except RecursionError:
            raise ConfigError("a policy file is nested too deeply") from None
        in_force = [module.source for module in modules] + [file.source for file in sources.data]
        return cls(
            modules=modules,
            tests=[module for module in parsed if module not in modules],
            tables=sources.tables,
            data=data,
            query=query,
            query_module=(await parser.parse([query.source]))[0],
            files=MappingProxyType({source.name: source.text for source in in_force}),
            options=chosen.to_json(),
        )


def digest_of(files: Mapping[str, str], options: JsonObject) -> str:
    """Return the digest that identifies a policy in the log. It covers all that decides."""
    content = json.dumps({"files": dict(files), "options": options}, sort_keys=True)
    return f"sha256:{hashlib.sha256(content.encode()).hexdigest()}"
