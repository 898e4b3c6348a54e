"""Step 6 of a call's path, for a coding agent's own tools. It asks the agent's adapter.

An agent cannot apply its own deny and ask rules to a command that was rewritten, so they are
applied here. Where a rule's reading is in doubt, the stricter one is taken, and an agent's allow
rules never allow. An agent also reads files outside any sandbox, so this keeps secrets from it.
"""

import os
from collections.abc import Iterable, Iterator

from msgspec import structs

from twogate.actions.files import Paths
from twogate.actions.searches.search import FolderRead
from twogate.agents.adapter import adapter_of
from twogate.agents.commands import Command, OwnVerdict
from twogate.agents.events import Event
from twogate.agents.intents import command_of
from twogate.agents.secret_files import globs_for, imported_secret, secret_endings
from twogate.config.settings import Settings
from twogate.errors import ConfigError
from twogate.model import Action, Decision, JsonObject, Rule, Ruling, Tool, Verdict
from twogate.pipeline.own_tool import OwnTool
from twogate.stages import Judged

OWN_RULE = "agent-settings"
"""The rule id under which an agent's own rules object."""


def apply(judged: Judged, own: OwnTool, settings: Settings, paths: Paths) -> Judged:
    """Add the strictest objection to the verdict, and make a search leave out what it must."""
    if own.objection:
        return judged.with_ruling(own.objection)
    if (event := own.event) is None or settings.observing:
        return judged
    may_be_wrapped = own.wrappable and (
        judged.enforced or settings.profiles[settings.profile].isolated
    )
    objections, secrets = list(_objections_to_command(event, own.tool, paths, may_be_wrapped)), []
    if guards_secrets(settings):
        objections += _objections_to_reads(event, settings, paths)
        try:
            if (folder := adapter_of(event.agent).filterable_folder(event)) is not None:
                secrets = secret_endings(folder, paths.secrets)
        except TimeoutError:
            reason = "The folder is too large to check for secret files. Search a smaller one."
            objections.append(objection("unchecked-search", reason))
    if objections:
        judged = judged.with_ruling(max(objections, key=_denies))
    return structs.replace(judged, rewritten=_narrowed_search(event, secrets, judged.verdict))


def own_verdict(event: Event, command: str, paths: Paths) -> OwnVerdict | None:
    """Return the strictest of the agent's own rules on a command."""
    parsed = Command(command, event.shell_folder, paths)
    try:
        found = list(adapter_of(event.agent).rule_verdicts(parsed, event))
    except ConfigError as error:
        reason = f"The agent's own rules cannot be applied until this is mended: {error}"
        return OwnVerdict(Decision.DENY, reason)
    return max(found, key=_denies, default=None)


def guards_secrets(settings: Settings) -> bool:
    """Whether secret files are kept from the tools that an agent runs itself."""
    return not settings.observing and "read-secret" not in settings.policy.disable


def names_a_secret(verdict: Verdict) -> bool:
    """Whether the policy has seen that the call reads secrets. Its decision then stands."""
    return any(ruling.action.facts.get("secret") for ruling in verdict.rulings)


def _objections_to_command(
    event: Event, tool: Tool, paths: Paths, may_be_wrapped: bool
) -> Iterator[Ruling]:
    adapter, command = adapter_of(event.agent), command_of(event, tool)
    if not command or "\0" in command:
        return
    if shell := adapter.unknown_shell(event):
        reason = f"The shell {shell} would run unchecked. Leave out `shell`."
        yield objection("unknown-shell", reason)
    elif may_be_wrapped or adapter.allow_skips_rules:
        found = own_verdict(event, command, paths)
        if found:
            yield objection(OWN_RULE, found.reason, found.decision)


def _objections_to_reads(event: Event, settings: Settings, paths: Paths) -> Iterator[Ruling]:
    if reason := adapter_of(event.agent).unmaskable_read(event, settings):
        yield objection("unmaskable-read", reason)
    elif reason := imported_secret(event, paths):
        yield objection("imported-secret", reason)


def objection(rule: str, reason: str, decision: Decision = Decision.DENY) -> Ruling:
    return Ruling(Action("call"), decision, (Rule(rule, reason),))


def _denies(found: Ruling | OwnVerdict) -> bool:
    return found.decision is Decision.DENY


def _narrowed_search(event: Event, secrets: Iterable[str], verdict: Verdict) -> JsonObject | None:
    """Return a search's arguments, if they must leave out secrets or files that a rule names."""
    ruled_out = [
        os.path.relpath(file, ruling.action.facts["path"])
        for ruling in verdict.rulings
        if isinstance(ruling.action, FolderRead)
        for file in ruling.action.left_out
    ]
    arguments = None
    for endings in (() if names_a_secret(verdict) else secrets, ruled_out):
        if globs := globs_for(endings):
            arguments = adapter_of(event.agent).leaving_out(arguments or event.arguments, globs)
    return arguments
