"""Find the config, and turn it into settings."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from twogate.config.accepted import in_force
from twogate.config.empty_files import note_content, refuse_emptied, refuse_missing_values
from twogate.config.files import TREE, Files
from twogate.config.folders import holds_home, scratch_workspace, state_dir, user_config
from twogate.config.grants import GRANTS_NAME
from twogate.config.in_use import env_files_in_use, guarding, note_in_use
from twogate.config.projects import (
    configs_over,
    folders_over,
    in_worktree,
    outside_home,
    top_of,
    with_paths_in,
)
from twogate.config.sections.credentials import read_credentials
from twogate.config.sections.handlers import read_handlers, written_target
from twogate.config.sections.log import (
    files_with_password,
    read_audit,
    read_state,
    refuse_password_in_sandbox,
)
from twogate.config.sections.mask import read_mask
from twogate.config.sections.permission import read_approvals, read_policy
from twogate.config.sections.profiles import read_profiles
from twogate.config.sections.serve import read_serve
from twogate.config.sections.servers import URL_KEYS, read_servers, server_variables
from twogate.config.sections.session import read_completion, read_session
from twogate.config.settings import BUILTIN_TOOLS, Limits, PolicySettings, Server, Settings
from twogate.config.tracked_files import counterpart, is_tracked
from twogate.config.trust import is_trusted, is_vetted
from twogate.config.values import (
    Readers,
    Value,
    input_variable,
    merged,
    read_file,
    read_present,
    without_dots,
)
from twogate.errors import ConfigError, UsageError
from twogate.known_agents import holds_hooks, project_folders
from twogate_audit.log.place import Place

FILE_NAME = "twogate.yaml"
LOCAL_NAME = "twogate.local.yaml"

_KEYS = (
    *("version", "workspace", "mode", "policy", "secrets", "builtin_tools", "mcpServers"),
    *("profile", "profiles", "session", "handlers", "approvals", "serve", "limits"),
    *("completion", "audit", "state", "credentials", "mask"),
)
_SECTIONS: Readers = {
    "policy": read_policy,
    "secrets": Value.words,
    "builtin_tools": lambda value: tuple(dict.fromkeys(value.each(_builtin_tool))),
    "session": read_session,
    "completion": read_completion,
    "approvals": read_approvals,
    "serve": read_serve,
    "credentials": read_credentials,
    "audit": read_audit,
    "mask": read_mask,
    "state": read_state,
    "limits": lambda value: value.read_as(
        Limits, request=Value.size, output=Value.size, upstream_result=Value.size, layer=Value.size
    ),
}
_STATE_KEY = re.compile(r"""\bstate["']?\s*:""")


def load_settings(
    config: Path | None, *, starts_servers: bool = True, must_govern: bool = False
) -> Settings:
    """Load the config that `config_in_force` chooses, over the user's own.

    A caller that starts no server does not need the variables that only servers use.
    """
    file = config_in_force(config, must_govern=must_govern)
    if file := file or _own_config():
        settings = read_settings(file, starts_servers=starts_servers)
    else:
        settings = outside_home(Settings(workspace=current_folder(), state_dir=state_dir()))
    if starts_servers:
        note_in_use(settings)
    settings = guarding(settings, env_files_in_use())
    if named_config(config):
        return settings
    if other := passed_over(settings.file):
        notice = (
            f"{other} is not trusted at this path, so it has no force. {_governing(settings)}. "
            "For it to apply, the user must read it and run: "
            f"twogate trust {shlex.quote(str(other))}"
        )
        settings = replace(settings, notices=(notice, *settings.notices))
    return in_worktree(settings, current_folder())


def _governing(settings: Settings) -> str:
    file = settings.file or settings.user_file
    return f"{file} governs instead" if file else "The defaults govern, and ask before edits"


def config_in_force(config: Path | None, *, must_govern: bool = False) -> Path | None:
    """`config`, else TWOGATE_CONFIG, else the nearest trusted twogate.yaml, if there is one.

    One here that is not trusted raises ConfigError, unless the folder is governed without it:
    by another config, by hooks, or because the caller says `must_govern`.
    """
    if file := named_config(config) or nearest_trusted():
        if not _is_own(file):
            _refuse_foreign_overrides(file)
        return file
    here = current_folder()
    if must_govern or _is_governed(here):
        return None
    if in_force(found := here / FILE_NAME).exists(found):
        raise ConfigError(
            "this config is not trusted yet, and a config can start programs. "
            f"Read it, then run: twogate trust {shlex.quote(str(found))}",
            found,
        )
    if local := local_file(found):
        raise ConfigError(f"this counts only beside a {FILE_NAME}; run: twogate init", local)
    return None


def nearest_trusted() -> Path | None:
    """The config of the project that the current folder is, or is a subfolder or worktree of."""
    found = (file for file in configs_over(current_folder()) if is_trusted(file))
    # git may have removed the file, whose accepted copy then still governs.
    return next((file for file in found if in_force(file).exists(file)), None)


def passed_over(governing: Path | None) -> Path | None:
    """The nearest config that would govern the current folder, if the user trusted it."""
    here = current_folder()
    for file in configs_over(here):
        # A worktree's copy of the main checkout's config is meant to have no force.
        if governing and file in (governing, counterpart(governing, here)):
            break
        if os.path.lexists(file):
            return file
    return None


def config_meant(named: Path | None) -> Path:
    """The project's config that a person means here, trusted or not. It need not exist."""
    if named_config(named):
        return config_path(named)
    here, trusted = current_folder(), nearest_trusted()
    if (other := passed_over(trusted)) and (other.parent == here or not trusted):
        return other
    return trusted or (top_of(here) if _own_config() else here) / FILE_NAME


def is_users_word(config: Path) -> bool:
    """Whether a hook's `--config` may be obeyed. A hook, or its config, may come with the tree."""
    if is_trusted(config) or _is_own(config):
        return True
    here = current_folder()
    if any(map(holds_hooks, project_folders(str(here)))):
        return False
    is_in_tree = config.parent.resolve() in folders_over(here) or config.is_relative_to(here)
    return not (is_in_tree and (_own_config() or is_tracked(config)))


def _own_config() -> Path | None:
    return file if os.path.lexists(file := user_config()) else None


def _is_own(file: Path) -> bool:
    own = user_config()
    return file.name == own.name and os.path.realpath(file.parent) == os.path.realpath(own.parent)


def _layered(file: Path, files: Files) -> list[Path]:
    """The files that make up this config. A later one is laid over an earlier."""
    if _is_own(file):
        return _with_local(user_config(), TREE)
    own = _own_config() if file.name == FILE_NAME else None
    return [*(_with_local(own, TREE) if own else ()), *_with_local(file, files)]


def local_file(config: Path, files: Files | None = None) -> Path | None:
    """The twogate.local.yaml beside this config, if there is one."""
    local = config.parent / LOCAL_NAME
    return local if config.name == FILE_NAME and (files or in_force(config)).exists(local) else None


def foreign_overrides(config: Path) -> Path | None:
    """The local file, if git tracks it and the user has not trusted its present content."""
    if (local := local_file(config)) is None or is_vetted(local):
        return None
    return local if is_tracked(local) else None


def _refuse_foreign_overrides(config: Path) -> None:
    if local := foreign_overrides(config):
        raise ConfigError(
            "git tracks this file, or could not be asked, so it may have come with a clone or a "
            f"pull. Read it, then run: twogate trust {shlex.quote(str(config))}",
            local,
        )


def named_config(config: Path | None) -> Path | None:
    """The absolute path that `--config` or TWOGATE_CONFIG names, if either does."""
    named = config or os.environ.get("TWOGATE_CONFIG")
    if not named:
        return None
    path = Path(os.path.expanduser(named))
    return without_dots(path if path.is_absolute() else current_folder() / path)


def config_path(named: Path | None) -> Path:
    """The config that was named, or that of the named or current folder. It need not exist."""
    path = named_config(named) or current_folder()
    return path / FILE_NAME if path.is_dir() and not in_force(path).data(path) else path


def current_folder() -> Path:
    """The current folder, with its links resolved."""
    try:
        return Path.cwd().resolve()
    except OSError as error:
        raise UsageError(f"the current folder cannot be used: {error.strerror}") from error


def with_single_server(settings: Settings, argv: Sequence[str]) -> Settings:
    """Settings for `twogate mcp -- SERVER COMMAND`. The server is named after its program."""
    if not argv or not argv[0]:
        raise UsageError("name the server's command after --")
    server = Server(Path(argv[0]).name or argv[0], argv[0], current_folder(), tuple(argv[1:]))
    server = replace(server, pinned_as=shlex.join(argv))
    builtin_tools = settings.builtin_tools if settings.builtin_tools_listed else ()
    return replace(settings, servers={server.name: server}, builtin_tools=builtin_tools)


def written_command(file: Path, server: str, files: Files | None = None) -> list[str]:
    """A server's command line or URL with `${NAME}` left in, so that it shows no secret."""
    keys = (
        _top_level(_layers(file, files or in_force(file)))["mcpServers"].entries()[server].entries()
    )
    if urls := [keys[key].written() for key in URL_KEYS if key in keys and not keys[key].is_null]:
        return urls
    args = keys["args"].items() if "args" in keys and not keys["args"].is_null else []
    return [word.written() for word in (keys["command"], *args)]


def written_handler(file: Path, name: str, files: Files | None = None) -> str:
    """A handler's command line or URL with `${NAME}` left in, so that it shows no secret."""
    keys = _top_level(_layers(file, files or in_force(file)))
    return written_target(keys["handlers"].entries()[name])


def _with_local(file: Path, files: Files) -> list[Path]:
    return [file, local] if (local := local_file(file, files)) else [file]


def _layers(file: Path, files: Files) -> list[Value]:
    return [top for each in _layered(file, files) if (top := _root(each, files))]


def _top_level(layers: list[Value]) -> dict[str, Value]:
    return merged(layers).section(_KEYS, also=("$schema",)) if layers else {}


def _root(file: Path, files: Files) -> Value | None:
    if (top := read_file(file, files)) is None or top.is_null:
        refuse_emptied(file, files, is_local=file.name == LOCAL_NAME)
        return None
    if file.suffix not in (".yaml", ".yml"):
        from twogate.config.agent_files import as_config

        top = as_config(top, _KEYS, _default_workspace)
    top.check_version()
    return top


def _default_workspace() -> Path:
    return scratch_workspace() if holds_home(here := current_folder()) else here


def read_settings(
    file: Path, *, starts_servers: bool = True, files: Files | None = None
) -> Settings:
    """Read a config whether or not it is trusted, as is needed to show it before it is.

    `files` is a version to read in place of the one in force.
    """
    files = files or in_force(file)
    layers = _layers(file, files)
    keys = _top_level(layers)
    profiles = read_profiles(keys.get("profiles"))
    chosen = read_present(keys, _SECTIONS)
    if credentials := tuple(chosen.get("credentials", {}).values()):
        profiles = {name: replace(it, credentials=credentials) for name, it in profiles.items()}
    if "profile" in keys:
        chosen["profile"] = keys["profile"].choice(profiles, "profile")
    if "handlers" in keys:
        chosen["handlers"] = read_handlers(keys["handlers"], profiles)
    project = None if _is_own(file) else file
    own = user_config() if user_config() in _layered(file, files) else None
    workspace = _workspace(keys.get("workspace"), under_own=bool(own))
    if "mcpServers" in keys and keys["mcpServers"].entries():
        folder = workspace if "workspace" in keys else _project_folder(layers[-1], workspace)
        servers = replace(keys["mcpServers"], lenient=not starts_servers, project=folder)
        chosen["servers"] = read_servers(servers, profiles)
        chosen["server_variables"] = server_variables(servers) | _passwords(layers[-1])
        # Disabled servers count, so that switching one off never switches a shell on.
        chosen.setdefault("builtin_tools", ())
    if "state" in keys:
        refuse_password_in_sandbox(keys["state"], profiles)
        chosen["secrets"] = (*chosen.get("secrets", ()), *files_with_password(keys["state"]))
    for layer in layers:
        refuse_missing_values(layer)
    written = tuple(layer.file for layer in layers)
    note_content(written)
    policy = chosen.pop("policy", PolicySettings())
    grants, user_grants = (each and each.with_name(GRANTS_NAME) for each in (project, own))
    settings = Settings(
        observing="mode" in keys and keys["mode"].choice(("enforce", "observe")) == "observe",
        policy=replace(policy, grants=grants, user_grants=user_grants, config=project),
        workspace=workspace,
        state_dir=state_dir(),
        file=project,
        user_file=own,
        written_in=written,
        builtin_tools_listed="builtin_tools" in keys,
        **chosen,
    )
    env_files = (server.env_file for server in settings.servers.values() if server.env_file)
    settings = outside_home(guarding(settings, env_files))
    if own:
        profiles = {name: with_paths_in(settings.workspace, it) for name, it in profiles.items()}
    return replace(settings, profiles=profiles)


def _project_folder(top: Value, workspace: Path) -> Path:
    """What `${workspaceFolder}` means in a config that names no workspace."""
    if top.file.name in (FILE_NAME, LOCAL_NAME) and top.file.parent != user_config().parent:
        return top.file.parent  # the same from each subfolder
    return top.project or (scratch_workspace() if holds_home(workspace) else workspace)


def _passwords(top: Value) -> dict[str, str]:
    """The inputs that an editor would hide, under names that say so."""
    names = getattr(top, "passwords", ())  # only an AgentFile has them
    return {f"{name}-password": os.environ.get(input_variable(name), "") for name in names}


def _workspace(named: Value | None, *, under_own: bool) -> Path:
    if named is None:
        return top_of(current_folder()) if under_own else current_folder()
    if named.file.parent == user_config().parent:
        named.fail("your own config is for every project, so it cannot name a workspace")
    return named.folder().resolve()


def _builtin_tool(value: Value) -> str:
    return value.choice(BUILTIN_TOOLS, "built-in tool")


def load_place(config: Path | None) -> Place:
    """Where the log and its keys are, from the `state` section alone.

    The log stays readable when a config is broken elsewhere, or is not trusted. The exception is a
    config that may have a `state` section: ignoring that one would read or write the wrong log.
    """
    file = named_config(config) or _config_here() or _own_config()
    files = in_force(file)
    named = _layered(file, files) if file else []
    layers = [top for each in named if (top := _with_state(each, files))]
    if not layers:
        return Place(state_dir())
    config_in_force(config)  # which refuses a file that is not trusted
    for layer in layers:
        refuse_missing_values(layer.entries()["state"], ("state",))
    state = read_state(merged(layers).entries()["state"])
    return Place(state_dir(), state.database, state.keys)


def _config_here() -> Path | None:
    try:
        here = current_folder()
        if (file := nearest_trusted()) or _is_governed(here):
            return file
    except UsageError:
        return None
    return file if os.path.isfile(file := here / FILE_NAME) else None


def _is_governed(folder: Path) -> bool:
    """Whether the user's own config, or the defaults, stand in for a config that is not trusted."""
    return bool(_own_config()) or any(map(holds_hooks, project_folders(str(folder))))


def _with_state(file: Path, files: Files) -> Value | None:
    """The file's top level, if it has a `state` section."""
    try:
        top = read_file(file, files)
        section = top.entries().get("state") if top else None
    except UsageError:
        if _STATE_KEY.search(files.read_text(file)):
            raise
        return None
    return top if section and not section.is_null else None
