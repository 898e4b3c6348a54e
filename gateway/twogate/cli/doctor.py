"""`twogate doctor`: whether Twogate works here, and if not, what to do."""

import asyncio
import contextlib
import shlex
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Literal

import typer
from rich.filesize import decimal

from twogate.cli.log_access import place_of, reading_log
from twogate.cli.options import ConfigOption, JsonOption
from twogate.cli.output import print_json, say
from twogate.cli.trust import held_changes
from twogate.config import accepted
from twogate.config.edit_plan import EditPlan
from twogate.config.folders import holds_home, launcher_path, state_dir, user_config
from twogate.config.load import (
    config_meant,
    current_folder,
    load_settings,
)
from twogate.config.openings import access_of, openings_of
from twogate.config.projects import outside_home
from twogate.config.settings import Credential, Profile, Server, Settings
from twogate.errors import TwogateError
from twogate.formats.text import visible
from twogate.isolation.diagnosis import causes
from twogate.isolation.diagnosis.causes import Cause
from twogate.isolation.diagnosis.facts import gather
from twogate.isolation.diagnosis.trial import trial
from twogate.isolation.offers import Offers
from twogate.isolation.paths import WritableFolders
from twogate.isolation.plan.named_paths import NamedPaths
from twogate.isolation.protected import Protected
from twogate.isolation.secrets import Secrets
from twogate.permission.policy.live import load_policy
from twogate.setup import health, hooks, launcher
from twogate.setup.agents import all_agents
from twogate.setup.listed_tools import listings
from twogate.state import State
from twogate.views.opening import open_line, opening_phrase
from twogate_audit.errors import AuditError
from twogate_audit.log.place import Place


@dataclass(frozen=True)
class Check:
    """One line of the report. `--json` prints these fields."""

    check: str
    status: Literal["ok", "warn", "fail", "skipped"]
    detail: str
    cause: str | None = None
    remedy: str | None = None


def doctor(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    raise typer.Exit(int(asyncio.run(_report(config, as_json))))


async def _report(config: Path | None, as_json: bool) -> bool:
    failed = False
    async for check in _checks(config):
        failed |= check.status == "fail"
        if as_json:
            print_json(asdict(check))
            continue
        say(f"{check.status:<8}{check.check:<12}{check.detail}")
        for line in (check.remedy or "").splitlines():
            say(f"{'':8}{line}".rstrip())
    return failed


async def _checks(config: Path | None) -> AsyncIterator[Check]:
    try:
        settings = load_settings(config)
        openings_of(settings)
    except TwogateError as error:
        settings = outside_home(Settings(workspace=current_folder(), state_dir=state_dir()))
        yield Check("config", "fail", str(error))
        yield Check("policies", "skipped", "the config does not load")
    else:
        files = " over ".join(str(file) for file in (settings.file, settings.user_file) if file)
        yield Check("config", "ok", files or "no twogate.yaml, so the defaults apply")
        for notice in settings.notices:
            yield Check("project", "warn", notice)
        if settings.observing:
            detail = "`mode: observe` is on, so calls run even if a rule asks or denies"
            yield Check("mode", "warn", detail, "observe", "Remove it to enforce the policy.")
        yield await _policies(settings)
        for check in chain(_listed_tools(settings), _paths(settings), _opened(settings)):
            yield check
        for credential in settings.credentials.values():
            yield await _credential(credential, settings)
    for check in chain(_waiting(config), _hooks(config), _state(config)):
        yield check
    for check in filter(None, [await _login(each, settings) for each in settings.servers.values()]):
        yield check
    names = {"built-in tools and `twogate run`": settings.profile}
    names |= {f"server '{name}'": server.profile for name, server in settings.servers.items()}
    profiles = {user: settings.profiles[name] for user, name in names.items()}
    isolated = [profile for profile in profiles.values() if profile.isolated]
    async for check in _isolation(settings, observe=any(each.observe for each in isolated)):
        if check.status == "fail" and not isolated:
            yield replace(check, status="warn", detail=f"not needed under `none`: {check.detail}")
        else:
            yield check
    if unconfined := [user for user, profile in profiles.items() if not profile.isolated]:
        yield Check("profiles", "warn", f"with no isolation: {', '.join(unconfined)}")


async def _policies(settings: Settings) -> Check:
    try:
        policy = await load_policy(settings.policy, settings.limits)
    except TwogateError as error:
        return Check("policies", "fail", str(error))
    await policy.aclose()
    return Check("policies", "ok", f"files in force: {len(policy.files)}")


async def _credential(credential: Credential, settings: Settings) -> Check:
    if not settings.profiles[settings.profile].isolated:
        detail = f"with no sandbox, commands see {credential.env} itself, and no rule sees its use"
        return Check("credential", "warn", detail)
    from twogate.credentials.values import try_out  # which only Linux can import

    try:
        await try_out(credential, settings)
    except TwogateError as error:
        if credential.command:
            return Check(
                "credential", "fail", str(error), "no_value", "Run its command to see why."
            )
        remedy = "Set it where the agent starts, or give the credential a `command`."
        return Check("credential", "warn", str(error), "no_value", remedy)
    hosts = ", ".join(map(str, credential.hosts))
    return Check("credential", "ok", f"'{credential.name}' has a value, for {hosts}")


async def _login(server: Server, settings: Settings) -> Check | None:
    if not (server.oauth or server.may_sign_in):
        return None
    from twogate.credentials.oauth.status import login_status  # which few configs need

    try:
        found = await login_status(server, settings)
    except TwogateError as error:
        return Check("login", "fail", str(error), "no_token")
    if found and found.remedy:
        return Check("login", "warn", found.detail, "not_signed_in", found.remedy)
    return Check("login", "ok", found.detail) if found else None


def _waiting(config: Path | None) -> Iterator[Check]:
    file = config_meant(config)
    paths: list[str] = []
    with contextlib.suppress(TwogateError):  # the check of the config says why
        paths += map(str, accepted.waiting(file))
    paths += (change.path for change in held_changes(file))
    if paths:
        listed = ", ".join(map(visible, paths[:10])) + ", …" * (len(paths) > 10)
        detail = f"a change that an agent may have made waits, and has no force: {listed}"
        command = shlex.join(["twogate", "trust", *([str(file)] if config else [])])
        remedy = f"To see and accept it: {command}\nTo drop it: {command} --discard"
        yield Check("changes", "warn", detail, "changes_waiting", remedy)


def _listed_tools(settings: Settings) -> Iterator[Check]:
    if settings.file is None:
        return
    with contextlib.suppress(TwogateError):  # the check of the policies names such a file
        for each in listings(EditPlan(settings.file), settings.policy.paths):
            if each.is_unreviewed:
                detail = (
                    f"{each.document.path} lets tools run unasked that the agent may have asked "
                    f"about: {', '.join(each.allowed)}"
                )
                remedy = "To keep only those that it allowed, run: twogate init AGENT"
                yield Check("tools", "warn", detail, "tools_unreviewed", remedy)


def _hooks(config: Path | None) -> Iterator[Check]:
    file = config_meant(config)
    yield from _hooks_of(EditPlan(user_config()))
    if not holds_home(folder := file.parent.resolve()) and folder != user_config().parent:
        yield from _hooks_of(EditPlan(folder / file.name))


def _hooks_of(plan: EditPlan) -> Iterator[Check]:
    start = hooks.start_of(plan)
    for agent in all_agents(plan):
        try:
            if not health.may_be_set_up(agent):
                continue
            faults = list(health.faults(agent, start))
            path = health.governing_file(agent, start)
            used = (hook.words[0] for hook in (hooks.installed(agent, path) if path else ()))
            if str(launcher_path()) in used:
                faults += filter(None, [launcher.fault(agent.init_advice(start))])
            if path and not any(fault.certain for fault in faults):
                faults += agent.unhooked_commands(start)
        except TwogateError as error:
            yield Check(agent.name, "fail", str(error), "hooks_unreadable", "Mend that file.")
            continue
        for fault in faults:
            check = Check(agent.name, "fail", fault.detail, fault.cause, fault.remedy)
            yield check if fault.certain else replace(check, status="warn")
        if path and not faults:
            yield Check(agent.name, "ok", f"the hooks in {path} are in force")


def _opened(settings: Settings) -> Iterator[Check]:
    openings, offers = openings_of(settings).current, Offers(Secrets(settings), Protected(settings))
    for each in openings:
        if why := offers.objection(*each.real):
            line = open_line(access_of([each]), shlex.join(each.command))
            detail = f"{opening_phrase(each)}, although it {why}"
            yield Check("opened", "warn", detail, "risky_opening", f"To close it: {line} --remove")
        else:
            yield Check("opened", "ok", opening_phrase(each))


def _paths(settings: Settings) -> Iterator[Check]:
    named = NamedPaths(
        str(settings.workspace), WritableFolders(settings), Secrets(settings), Protected(settings)
    )
    opened = Profile("opened").with_access(access_of(openings_of(settings).current))
    profiles = (*settings.profiles.values(), opened)
    lacks = dict.fromkeys(lack for profile in profiles for lack in named.unavailable(profile))
    if useless := [str(lack) for lack in lacks if lack.state != "to_make"]:
        remedy = "These grant nothing here. Correct them, unless they are for another machine."
        yield Check("paths", "warn", "; ".join(useless), remedy=remedy)
    elif lacks:
        yield Check("paths", "ok", "; ".join(map(str, lacks)))


def _state(config: Path | None) -> Iterator[Check]:
    try:
        place = place_of(config)
    except TwogateError:
        yield Check("state", "skipped", "the config does not say where it is")
        return
    yield (folder := _folder(place))
    if place.database and folder.status == "ok":
        yield from _database(place)


def _folder(place: Place) -> Check:
    remedy = "Mend the folder, or name another in TWOGATE_STATE_DIR."
    try:
        # Either makes the folder private, or refuses one that cannot be.
        if place.database:
            place.files.make_private()
        else:
            State.open(place).close()
        with tempfile.TemporaryFile(dir=place.folder, buffering=0) as file:
            file.write(b"!")
    except (TwogateError, AuditError) as error:
        return Check("state", "fail", str(error), remedy=remedy)
    except OSError as error:
        detail = f"{place.folder} cannot be written: {error.strerror}"
        return Check("state", "fail", detail, remedy=remedy)
    return Check("state", "ok", f"{place.folder} is private and writable")


def _database(place: Place) -> Iterator[Check]:
    """Check PostgreSQL without making a table, since the role in use would own it."""
    remedy = "As the database's owner, run: twogate state init --grant ROLE"
    try:
        with reading_log(place) as store:
            if store is None:
                yield Check("database", "fail", f"{place} has no log's tables", remedy=remedy)
                return
            # Only now, since it needs psycopg, whose absence `reading_log` explains.
            from twogate_audit.stores.postgres.connection import asks_for_password
            from twogate_audit.stores.postgres.schema import differences

            is_guarded = asks_for_password(str(place.database))
            with store.reading() as transaction:
                store.refuse_altered(transaction)
                lacking, extra = differences(transaction)
    except (TwogateError, AuditError) as error:
        yield Check("database", "fail", str(error))
        return
    if is_guarded:
        yield Check("database", "ok", f"{place} answers, and has the log's tables")
    else:
        detail = f"{place} asks for no password, so a sandbox that reaches it may approve its calls"
        advice = "In pg_hba.conf, use scram-sha-256, or a certificate whose key no sandbox reads."
        yield Check("database", "warn", detail, remedy=advice)
    if lacking:
        yield Check("role", "fail", f"it lacks {', '.join(lacking)}", remedy=remedy)
        return
    if extra:
        yield Check("role", "warn", f"it has more than it needs: {', '.join(extra)}", remedy=remedy)
    else:
        yield Check("role", "ok", "it can append to the log, and cannot change it")
    try:
        State.open(place).close()
    except TwogateError as error:
        yield Check("keys", "fail", str(error))
    else:
        yield Check("keys", "ok", f"those in {place.files.keys} sign this log")


async def _isolation(settings: Settings, *, observe: bool) -> AsyncIterator[Check]:
    facts = gather(WritableFolders(settings))
    if cause := causes.why_no_bwrap(facts):
        yield _failed("bubblewrap", cause)
        return
    yield Check("bubblewrap", "ok", str(facts.bwrap))
    if fault := await trial(settings, observe=False):
        cause = causes.why_no_sandbox(facts)
        yield _failed("sandbox", cause) if cause else Check("sandbox", "fail", fault)
        return
    yield Check("sandbox", "ok", "it ran a command and stopped a write")
    if await trial(settings, observe=True):
        check = _failed("observer", causes.why_no_observer(facts))
        yield check if observe else replace(check, status="warn", remedy=None)
    else:
        from twogate.isolation.sandbox.fuse_root import why_no_fuse  # only Linux gets this far

        way = "it uses FUSE, so that most look-ups run untraced"
        if why := why_no_fuse():
            way = f"it traces every look-up, which slows builds and searches, since {why}"
        yield Check("observer", "ok", f"it saw the write that was stopped; {way}")
    from twogate.isolation.inside.kernel import landlock_abi  # only Linux gets this far

    yield landlock(landlock_abi())
    if layer := _layer(str(facts.bwrap), settings):
        yield layer


def _layer(bwrap: str, settings: Settings) -> Check | None:
    from twogate.isolation.diagnosis.layers import why_no_overlays
    from twogate.isolation.layers.store import layers_of, size_of

    sizes = [size_of(each.root) for each in layers_of(settings.state_dir, str(settings.workspace))]
    whose = f" for each of {len(sizes)} principals" if len(sizes) > 1 else ""
    size = (
        f"what commands installed takes {decimal(sum(sizes))}, of at most "
        f"{decimal(settings.limits.layer)}{whose}; `twogate layer clear` removes it"
    )
    try:
        why = why_no_overlays(bwrap, settings)
    except OSError as error:
        return Check("layer", "skipped", f"the state folder cannot be used: {error.strerror}")
    if why is None:
        detail = f"commands see your toolchains' caches; {size}"
        return Check("layer", "ok", detail) if sizes else None
    detail = f"{why}, so commands get a private cache that lasts and starts empty; {size}"
    remedy = "Overlays need Linux 5.11, and a state folder on ext4, XFS, Btrfs or their like."
    return Check("layer", "warn", detail, "no_overlays", remedy)


def landlock(abi: int) -> Check:
    """Say which of the host's Unix sockets this version of Landlock fences off."""
    found = f"Landlock ABI {abi}" if abi else "no Landlock"
    if abi >= 9:
        return Check("kernel", "ok", f"{found} fences the host's Unix sockets, abstract or by path")
    by_path = "one in a folder that a profile shows is only hidden once found (ABI 9 fences it)"
    if abi >= 6:
        return Check("kernel", "warn", f"{found} fences abstract Unix sockets; {by_path}")
    abstract = "abstract Unix sockets are open with the host's network (ABI 6 fences them)"
    return Check("kernel", "warn", f"{found}: {abstract}; {by_path}")


def _failed(name: str, cause: Cause) -> Check:
    return Check(name, "fail", cause.explanation, cause.name, cause.remedy)
