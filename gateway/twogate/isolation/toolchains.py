"""All that Twogate knows of each toolchain, and where this user keeps its folders and files.

A path here may hold `~`, `$VARIABLE` and `{key}`, a key of the toolchain's own settings files. It
stands for every place that these give, the default too, so no toolchain's order of precedence is
repeated here.
"""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Toolchain:
    """Only the folders named here are shown. Their neighbours may hold credentials."""

    caches: tuple[str, ...] = ()
    """Layered over the user's. With no overlay they are private, and start empty."""
    environments: tuple[str, ...] = ()
    """The same, but with no overlay the user's own are left as they are."""
    programs: tuple[str, ...] = ()
    """Like `environments` if they are on PATH. Otherwise private."""
    installations: tuple[str, ...] = ()
    """Like `environments`, but only if the user has them."""
    homes: tuple[str, ...] = ()
    """Private and lasting: the toolchain writes here, beside the user's logs and credentials."""
    read: tuple[str, ...] = ()
    """Shown read-only where there is no layer, since shims and links lead there from PATH."""
    indexes: tuple[str, ...] = ()
    """Files that list what is in a cache, as globs from its top. Opening one copies it up."""
    settings: tuple[str, ...] = ()
    """Shown less their credentials."""
    first_settings: Mapping[str, str] = field(default_factory=dict)
    """A line for a settings file, unless the user sets that key. `{}` is the first of `caches`."""
    credentials: tuple[str, ...] = ()
    no_update_checks: Mapping[str, str] = field(default_factory=dict)
    """A refused update check would be listed as a block, and blamed for the next failure."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Defaults for a sandbox."""
    home_from_passwd: bool = False
    """Whether it ignores HOME, and asks the password file."""


_CACHE, _DATA, _CONFIG = "$XDG_CACHE_HOME", "$XDG_DATA_HOME", "$XDG_CONFIG_HOME"
_DEFAULTS = {
    "XDG_CACHE_HOME": ("~/.cache",),
    "XDG_DATA_HOME": ("~/.local/share",),
    "XDG_CONFIG_HOME": ("~/.config",),
    "PYTHONUSERBASE": ("~/.local",),
    "PYENV_ROOT": ("~/.pyenv",),
    "POETRY_CONFIG_DIR": (f"{_CONFIG}/pypoetry",),
    "CONDA_ROOT": (
        *("$MAMBA_ROOT_PREFIX", "$CONDA_EXE/../..", "~/miniconda3", "~/anaconda3"),
        *("~/miniforge3", "~/mambaforge", "~/micromamba", f"{_DATA}/mamba", "/opt/conda"),
    ),
    "NVM_DIR": ("~/.nvm",),
    "PNPM_HOME": (f"{_DATA}/pnpm",),
    "BUN_INSTALL": ("~/.bun",),
    "CARGO_HOME": ("~/.cargo",),
    "RUSTUP_HOME": ("~/.rustup",),
    "GOPATH": ("~/go", "{GOPATH}"),
    "MAVEN_USER_HOME": ("~/.m2",),
    "GRADLE_USER_HOME": ("~/.gradle",),
}
_MANAGERS = (
    *("~/.rbenv", "$RBENV_ROOT", "~/.volta", "$VOLTA_HOME", "~/.asdf", "$ASDF_DATA_DIR"),
    *("~/.sdkman", "$SDKMAN_DIR", f"{_DATA}/mise", "$MISE_DATA_DIR", f"{_DATA}/fnm", "$FNM_DIR"),
)

TOOLCHAINS = {
    "pip": Toolchain(
        caches=(f"{_CACHE}/pip", "$PIP_CACHE_DIR", "{cache-dir}"),
        environments=("$PYTHONUSERBASE/lib",),
        programs=("$PYTHONUSERBASE/bin",),
        installations=(
            *("$PYENV_ROOT/versions", "$PYENV_ROOT/shims", f"{_DATA}/pipx", "$PIPX_HOME"),
            "$VIRTUAL_ENV",
        ),
        read=("$PYENV_ROOT",),
        settings=("$PIP_CONFIG_FILE", f"{_CONFIG}/pip/pip.conf", "~/.pip/pip.conf"),
        credentials=("~/.pypirc",),
        no_update_checks={"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PDM_CHECK_UPDATE": "false"},
    ),
    "uv": Toolchain(
        caches=(f"{_CACHE}/uv", "$UV_CACHE_DIR", "{cache-dir}"),
        environments=(
            *(f"{_DATA}/uv/python", "$UV_PYTHON_INSTALL_DIR", f"{_DATA}/uv/tools", "$UV_TOOL_DIR"),
        ),
        programs=("$UV_TOOL_BIN_DIR", "$XDG_BIN_HOME"),
        read=(f"{_DATA}/uv/python", "$UV_PYTHON_INSTALL_DIR"),
        settings=("$UV_CONFIG_FILE", f"{_CONFIG}/uv/uv.toml"),
        credentials=(f"{_DATA}/uv/credentials",),
        # No link leads from one mount to another, and uv would warn of that at each install.
        variables={"UV_LINK_MODE": "copy"},
    ),
    "poetry": Toolchain(
        caches=(f"{_CACHE}/pypoetry", "$POETRY_CACHE_DIR", "{cache-dir}", f"{_CACHE}/virtualenv"),
        environments=("$POETRY_VIRTUALENVS_PATH", "{virtualenvs.path}", f"{_DATA}/virtualenv"),
        installations=(f"{_DATA}/pypoetry", "$POETRY_DATA_DIR", "$POETRY_HOME"),
        indexes=("virtualenvs/envs.toml",),
        settings=("$POETRY_CONFIG_DIR/config.toml",),
        credentials=("$POETRY_CONFIG_DIR/auth.toml",),
    ),
    "conda": Toolchain(
        caches=("~/.conda/pkgs", "$CONDA_PKGS_DIRS", "{pkgs_dirs}"),
        environments=("~/.conda/envs", "$CONDA_ENVS_PATH", "$CONDA_ENVS_DIRS", "{envs_dirs}"),
        installations=("$CONDA_ROOT", "$CONDA_ROOT/envs", "$CONDA_ROOT/pkgs", "$CONDA_PREFIX"),
        homes=("~/.conda",),
        settings=(
            *("$CONDARC", "~/.condarc", "~/.conda/.condarc", f"{_CONFIG}/conda/.condarc"),
            *("~/.mambarc", "$CONDA_ROOT/.condarc"),
        ),
        credentials=("~/.mamba/auth", f"{_CONFIG}/binstar"),
        no_update_checks={"CONDA_NOTIFY_OUTDATED_CONDA": "false"},
    ),
    "pre-commit": Toolchain(
        caches=(f"{_CACHE}/pre-commit", "$PRE_COMMIT_HOME"), indexes=("db.db",)
    ),
    "npm": Toolchain(
        caches=(
            *("~/.npm/_cacache", "~/.npm/_npx", "$npm_config_cache", "{cache}"),
            *(f"{_CACHE}/node/corepack", "$COREPACK_HOME", f"{_CACHE}/node-gyp"),
        ),
        environments=("$npm_config_prefix/lib/node_modules", "{prefix}/lib/node_modules"),
        programs=("$npm_config_prefix/bin", "{prefix}/bin"),
        installations=("$NVM_DIR/versions",),
        read=("$NVM_DIR",),
        settings=("~/.npmrc", "$npm_config_userconfig"),
        credentials=("~/.npmrc", "$npm_config_userconfig"),
        no_update_checks={"npm_config_update_notifier": "false", "NO_UPDATE_NOTIFIER": "1"},
    ),
    "pnpm": Toolchain(
        caches=(
            *("$PNPM_HOME/store", "$npm_config_store_dir", "$pnpm_config_store_dir"),
            *("{store-dir}", "{storeDir}", f"{_CACHE}/pnpm"),
        ),
        environments=("$PNPM_HOME",),
        indexes=("store/v*/index.db*", "v*/index.db*"),
        settings=("~/.npmrc", f"{_CONFIG}/pnpm/rc", f"{_CONFIG}/pnpm/config.yaml"),
        # It cannot link from the layer to the workspace, and would start a new store in there.
        first_settings={"pnpm/rc": "store-dir={}", "pnpm/config.yaml": "storeDir: {}"},
        credentials=(f"{_CONFIG}/pnpm/auth.ini",),
        no_update_checks={"pnpm_config_update_notifier": "false"},
    ),
    "yarn": Toolchain(
        caches=(
            *(f"{_CACHE}/yarn", "$YARN_CACHE_FOLDER", "{cache-folder}", "{cacheFolder}"),
            *("~/.yarn/berry", "$YARN_GLOBAL_FOLDER", "{globalFolder}"),
        ),
        installations=(f"{_DATA}/yarn/berry", f"{_CONFIG}/yarn/global"),
        homes=("~/.yarn",),
        settings=("~/.yarnrc", "~/.yarnrc.yml"),
        credentials=("~/.yarnrc.yml",),
        no_update_checks={"YARN_ENABLE_TELEMETRY": "0"},
    ),
    "bun": Toolchain(
        caches=("$BUN_INSTALL/install/cache", "$BUN_INSTALL_CACHE_DIR", "{install.cache.dir}"),
        environments=("$BUN_INSTALL",),
        read=("$BUN_INSTALL",),
        settings=("~/.bunfig.toml", f"{_CONFIG}/.bunfig.toml"),
        credentials=("~/.bunfig.toml",),
    ),
    "cargo": Toolchain(
        caches=("$CARGO_HOME/registry", "$CARGO_HOME/git"),
        installations=("$CARGO_HOME/bin", "$RUSTUP_HOME"),
        homes=("$CARGO_HOME",),
        read=("$CARGO_HOME/bin", "$CARGO_HOME/registry", "$CARGO_HOME/git", "$RUSTUP_HOME"),
        settings=("$CARGO_HOME/config.toml", "$CARGO_HOME/config"),
        credentials=("$CARGO_HOME/credentials", "$CARGO_HOME/credentials.toml"),
    ),
    "go": Toolchain(
        caches=(
            *("$GOPATH/pkg", "$GOMODCACHE", "{GOMODCACHE}"),
            *(f"{_CACHE}/go-build", "$GOCACHE", "{GOCACHE}"),
        ),
        programs=("$GOPATH/bin", "$GOBIN", "{GOBIN}"),
        read=("$GOROOT", "$GOPATH/pkg"),
        settings=("$GOENV", f"{_CONFIG}/go/env"),
    ),
    "java": Toolchain(read=("$JAVA_HOME",), home_from_passwd=True),
    "maven": Toolchain(
        caches=(
            *("~/.m2/repository", "{localRepository}", "{maven.repo.local}"),
            "$MAVEN_USER_HOME/wrapper",
        ),
        homes=("~/.m2",),
        settings=("~/.m2/settings.xml", "~/.m2/toolchains.xml"),
        credentials=("~/.m2/settings.xml", "~/.m2/settings-security.xml"),
    ),
    "gradle": Toolchain(
        caches=("$GRADLE_USER_HOME/caches", "$GRADLE_USER_HOME/wrapper"),
        installations=("$GRADLE_USER_HOME/jdks",),
        homes=("$GRADLE_USER_HOME",),
        indexes=("modules-2/*.lock", "modules-2/metadata-*/*.bin"),
        settings=("$GRADLE_USER_HOME/gradle.properties",),
        # An idle daemon keeps its locks until it is asked for them, which no other sandbox can do.
        # Gradle waits 60 seconds for a lock.
        first_settings={"gradle.properties": "org.gradle.daemon.idletimeout=30000"},
        credentials=("$GRADLE_USER_HOME/gradle.properties",),
    ),
    "playwright": Toolchain(caches=(f"{_CACHE}/ms-playwright", "$PLAYWRIGHT_BROWSERS_PATH")),
    "others": Toolchain(
        installations=_MANAGERS,
        read=_MANAGERS,
        no_update_checks=dict.fromkeys(
            (
                *("DENO_NO_UPDATE_CHECK", "GH_NO_UPDATE_NOTIFIER", "CHECKPOINT_DISABLE"),
                *("NEXT_TELEMETRY_DISABLED", "DOTNET_CLI_TELEMETRY_OPTOUT", "DO_NOT_TRACK"),
            ),
            "1",
        ),
    ),
}
NO_UPDATE_CHECKS = {
    name: value for each in TOOLCHAINS.values() for name, value in each.no_update_checks.items()
}
VARIABLES = {name: value for one in TOOLCHAINS.values() for name, value in one.variables.items()}
JAVA_OPTIONS = ("MAVEN_OPTS", "MAVEN_ARGS", "JAVA_TOOL_OPTIONS")
"""Variables in which `-Dkey=value` sets a key too."""

_MOST_VALUES = 8
_START = re.compile(r"\$(\w+)|\{([\w.-]+)\}")
_HOME = re.compile(r"\A\$(HOME\b|\{(env\.)?HOME\}|\{user\.home\})")


def _variables_named() -> set[str]:
    fields = (value for each in TOOLCHAINS.values() for value in vars(each).values())
    paths = (path for one in (*fields, *_DEFAULTS.values()) if type(one) is tuple for path in one)
    names = {start[1] for path in paths if (start := _START.match(path)) and start[1]}
    return {*names, *map(str.upper, names), *JAVA_OPTIONS}


class Locator:
    """Finds what the table's paths stand for, by the variables of a gateway and of its sessions."""

    def __init__(self) -> None:
        self._names = _variables_named()
        self.values: dict[str, tuple[str, ...]] = {}
        """Replaced, and never changed, when a new value is learnt."""
        self.learn(os.environ)

    def learn(self, env: Mapping[str, str]) -> None:
        for name in self._names & env.keys():
            if env[name] not in (known := self.values.get(name, ())):
                self.values = self.values | {name: (*known, env[name])[-_MOST_VALUES:]}

    def expand(
        self, paths: Iterable[str], values_of: Callable[[str], Iterable[str]] = lambda key: ()
    ) -> list[str]:
        """Return absolute paths, those that were set before the default."""
        found = (os.path.normpath(one) for path in paths for one in self._expand(path, values_of))
        return list(dict.fromkeys(filter(os.path.isabs, found)))

    def _expand(self, path: str, values_of: Callable[[str], Iterable[str]]) -> Iterator[str]:
        if not (start := _START.match(path)):
            yield os.path.expanduser(path)
            return
        if name := start[1]:
            # npm takes its variables in either case.
            given = (*self.values.get(name, ()), *self.values.get(name.upper(), ()))
            found = os.pathsep.join(given).split(os.pathsep)
            found += (one for at in _DEFAULTS.get(name, ()) for one in self._expand(at, values_of))
        else:
            found = list(values_of(start[2]))
        for value in filter(None, found):
            yield os.path.expanduser(_HOME.sub("~", value)) + path[start.end() :]


@functools.cache
def shared_locator() -> Locator:
    """Return the process's own, which keeps what it has learnt when the config changes."""
    return Locator()


def read_everywhere() -> list[str]:
    """Return the folders that a sandbox with no layer is shown."""
    return Locator().expand(path for each in TOOLCHAINS.values() for path in each.read)


def credential_files() -> list[str]:
    return Locator().expand(path for each in TOOLCHAINS.values() for path in each.credentials)
