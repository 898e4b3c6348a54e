"""A policy that has been read and checked, but is not in force."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Self

from twogate.config.settings import Limits, PolicySettings
from twogate.errors import ConfigError
from twogate.model import JsonObject
from twogate.permission.engines.regorus.engine import EmbeddedEngine
from twogate.permission.engines.regorus.rewrite import check_for_embedded
from twogate.permission.policy.data import merge_data
from twogate.permission.policy.packages import deciding_rules, refuse_pack_names, without_tests
from twogate.permission.policy.query import QueriedRule, Query, options_of
from twogate.permission.policy.sources import is_rego, is_users, read_sources
from twogate.permission.rego.checks import check_for_any_engine
from twogate.permission.rego.syntax import Module, Source


@dataclass(frozen=True, eq=False)
class PolicySet:
    """The parsed modules, data and options of a policy."""

    modules: Sequence[Module]
    """The modules that decide, and their libraries."""
    tests: Sequence[Module]
    data: JsonObject
    query: Query
    query_module: Module
    files: Mapping[str, str]
    """The text of every Rego and data file that decides, by a name that is the same everywhere."""
    options: JsonObject
    """`default` and `disable`."""
    tables: Sequence[Path] = ()
    """The `*_test.yaml`, `*_test.yml` and `*_test.json` files."""

    @cached_property
    def digest(self) -> str:
        return digest_of(self.files, self.options)

    @property
    def program(self) -> list[Module]:
        """The modules that an engine loads."""
        return [*self.modules, self.query_module]

    @classmethod
    async def read(
        cls, settings: PolicySettings, parser: EmbeddedEngine | None = None, for_opa: bool = False
    ) -> Self:
        """Read and check the files that the settings name. `for_opa` admits what only OPA can run.

        Raises ConfigError for a fault in the files, and GatewayError if the parser cannot run.
        """
        sources, tables = read_sources(settings)
        options = options_of(settings.default, settings.disable)
        chosen = await cls._parse(sources, options, for_opa or settings.opa is not None, parser)
        return replace(chosen, tables=tables)

    @classmethod
    async def from_files(
        cls, files: Mapping[str, str], options: JsonObject, *, for_opa: bool = False
    ) -> Self:
        """Rebuild a set from its `files` and `options`. It has the same digest."""
        sources = [Source(name, text, name) for name, text in files.items()]
        options = options_of(options["default"], options.get("disable", ()))
        return await cls._parse(sources, options, for_opa, None)

    @classmethod
    async def _parse(
        cls, files: list[Source], options: JsonObject, for_opa: bool, parser: EmbeddedEngine | None
    ) -> Self:
        if parser is None:
            async with aclosing(EmbeddedEngine(Limits().policy_time)) as parser:
                return await cls._parse(files, options, for_opa, parser)
        data_files = [file for file in files if not is_rego(file.name)]
        try:
            parsed = await parser.parse([file for file in files if is_rego(file.name)])
            modules = without_tests(parsed)
            refuse_pack_names([module for module in modules if is_users(module.source)])
            check_for_any_engine(modules)
            if not for_opa:
                check_for_embedded(modules)
            query = Query([QueriedRule.of(rule) for rule in deciding_rules(modules)], options)
            data = merge_data(data_files, modules)
        except RecursionError:
            raise ConfigError("a policy file is nested too deeply") from None
        in_force = [module.source for module in modules] + data_files
        return cls(
            modules=modules,
            tests=[module for module in parsed if module not in modules],
            data=data,
            query=query,
            query_module=(await parser.parse([query.source]))[0],
            files=MappingProxyType({source.name: source.text for source in in_force}),
            options=options,
        )


def digest_of(files: Mapping[str, str], options: JsonObject) -> str:
    """Return the digest that identifies a policy in the log. It covers all that decides."""
    content = json.dumps({"files": dict(files), "options": options}, sort_keys=True)
    return f"sha256:{hashlib.sha256(content.encode()).hexdigest()}"
