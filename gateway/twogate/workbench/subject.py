"""Which files `policy test` and `policy lint` are about, and the settings around them."""

import os
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import Path

from twogate.actions.argument_roles import MappingTypo
from twogate.config.files import TREE
from twogate.config.packs import SHARED, shipped_packs
from twogate.config.settings import Settings
from twogate.errors import ConfigError
from twogate.model import Tool
from twogate.permission.policy.sources import is_users
from twogate.permission.rego.syntax import Module
from twogate.pipeline.gateway import Gateway
from twogate.tools.toolboxes import Toolboxes


@dataclass(frozen=True)
class Subject:
    """The folders to test or lint, and the settings to load them with."""

    settings: Settings
    roots: tuple[Path, ...]

    def owns(self, module: Module) -> bool:
        """Whether the module is under test. A pack is not, even if it is installed below a root."""
        is_theirs = is_users(module.source) or not self.settings.policy.paths
        return is_theirs and self.holds(module.source.origin)

    def holds(self, file: Path | str) -> bool:
        return isinstance(file, Path) and any(_is_within(file, root) for root in self.roots)


def subject_of(settings: Settings, folder: Path | None) -> Subject:
    """Return the subject for a folder, or for the configured policy if there is none.

    A folder with rules of its own takes the place of `policy.paths`. The rest of the config stays,
    so that a verdict is the one that the gateway would give.
    """
    # A change is tested as it stands, so that a person can know of it before accepting it.
    policy = replace(settings.policy, config=None)
    if folder is None:
        return Subject(replace(settings, policy=policy), policy.paths)
    if not os.path.exists(folder):
        raise ConfigError("there is no such folder", folder)
    rego = [path for path, _, _ in TREE.policy_files(folder) if path.suffix.lower() == ".rego"]
    if rego and all(_is_within(path, SHARED.parent) for path in rego):
        policy = replace(policy, packs=tuple(shipped_packs()), paths=())
    elif not any(_is_within(folder, path) for path in policy.paths):
        has_rules = any(not path.stem.lower().endswith("_test") for path in rego)
        policy = replace(policy, paths=(*(() if has_rules else policy.paths), folder))
    return Subject(replace(settings, policy=policy), (folder,))


async def listed_tools(settings: Settings) -> tuple[list[Tool], list[MappingTypo]]:
    """Start the servers and list their tools. One that fails is logged, and has no tools here."""
    async with (
        Gateway.open(settings, start_servers=False) as gateway,
        aclosing(Toolboxes(gateway.settings, gateway.isolator, None, gateway.logins)) as toolbox,
    ):
        await toolbox.start()
        return toolbox.known(), toolbox.typos


def _is_within(path: Path, folder: Path) -> bool:
    spellings = ((path.absolute(), folder.absolute()), (path.resolve(), folder.resolve()))
    return any(inner.is_relative_to(outer) for inner, outer in spellings)
