"""All that Twogate knows of each toolchain, and where this user keeps its folders and files.

A path here may hold `~`, `$VARIABLE` and `{key}`, a key of the toolchain's own settings files. It
stands for every place that these give, the default too, so no toolchain's order of precedence is
repeated here. One that ends in `/*` stands for each file of that folder.
"""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec


@dataclass(frozen=True)
class Protocol:
    """How packages are downloaded. Each pattern is for a path, and a login goes with no other."""

    index: str
    """What lists or describes packages, from the registry's URL."""
    files: str
    """The ending of a package's file."""
    index_folder: str = ""
    """The end of a registry's URL, if the files lie beside that folder and not in it."""
    queries: str = ""
    """What a client posts though it only reads. These go without the login."""


class Registries(msgspec.Struct, frozen=True):
    """Where a package manager is told what to download from, and how to get there.

    Each pattern is for a dotted key of its settings or credentials, or for `$VARIABLE`, in any
    case. A group holds what ties a login to its registry: a name, or the start of a URL.
    """

    protocol: Protocol
    address: str
    user: str = ""
    password: str = ""
    token: str = ""
    token_scheme: str = "Bearer "
    user_and_password: str = ""
    encoded_password: str = ""
    """In base64."""
    header: str = ""
    header_value: str = ""
    proxy: str = ""
    """A URL. Java's tools give its parts instead, in the keys that `proxy_part` matches."""
    proxy_part: str = ""
    no_proxy: str = ""
    unverified: str = ""
    """Hosts whose certificates it does not check, or `false` for all."""
    default: str = ""
    """The registry that a login with no name is for, if no other is set."""
    reads_netrc: bool = True
    tokens_in_paths: bool = False
    """Whether whatever follows `/t/` in a URL is a token."""
    placeholders: Mapping[str, str] = msgspec.field(default_factory=dict)
    """Variables without which it does not try a registry with a login. `{name}` is in any case."""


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
    registries: Registries | None = None
    public_hosts: tuple[str, ...] = ()
    """Hosts that it downloads from by default, and that serve nothing else."""
    failed_download: str = ""
    """How it says that it could not download something."""
    proxy_variables: tuple[str, ...] = ()
    """What it reads in place of HTTPS_PROXY."""
    no_retries: Mapping[str, str] = field(default_factory=dict)
    """For a sandbox that would refuse each try, so that a block is not waited out."""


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

_PYPI = Protocol(
    r"([\w.-]+/?(index\.html|json)?)?",
    r"\.(whl|tar\.(gz|bz2|xz|zst)|tgz|zip|egg)(\.metadata)?",
    r"\+?simple/",
)
_NPM = Protocol(
    r"(@[\w.-]+/)?\w[\w.-]*(/(\d[\w.+-]*|latest))?|[\w./-]+/@[\w.-]+/[\w.-]+"
    r"|download/@[\w.-]+/[\w.-]+/\d[\w.+-]*/\w+",
    r"\.tgz",
    queries=r"-/npm/v1/security/.+",
)
_CRATES = Protocol(
    r"config\.json|[12]/[\w-]{1,2}|3/\w/[\w-]{3}|([\w-]{2})/([\w-]{2})/\1\2[\w-]*",
    r"/\d[\w.+-]*/download|\.crate",
    r"index/",
    queries="git-upload-pack",
)
_CHANNEL = Protocol(r".*\b(repodata\w*|channeldata|notices)\.[\w.]+", r"\.(conda|tar\.bz2|zst)")
_GO_PROXY = Protocol(r".+/@(v/[^/]+|latest)|sumdb/.+", r"/@v/[^/]+\.zip")
_MAVEN = Protocol(
    r"(.*/)?(maven-metadata|archetype-catalog|ivy[^/]*)\.xml(\.\w+)?|\.meta/prefixes\.txt",
    r"/[^/]*\d[^/]*/[^/]+-[^/]+\.\w+",
)
_NPM_KEY = r"(?:\$p?npm_config_)?"
_NPM_LOGIN = rf"{_NPM_KEY}(?:(//.+):)?"
_NPMRC = Registries(
    _NPM,
    rf"{_NPM_KEY}(?:(@.+):)?registry|registries\.(.+)|\$(COREPACK)_NPM_REGISTRY",
    user=rf"{_NPM_LOGIN}username|\$(COREPACK)_NPM_USERNAME",
    password=r"\$(COREPACK)_NPM_PASSWORD",
    encoded_password=f"{_NPM_LOGIN}_password",
    token=rf"{_NPM_LOGIN}_authToken|\$(COREPACK)_NPM_TOKEN",
    user_and_password=f"{_NPM_LOGIN}_auth",
    proxy=f"{_NPM_KEY}(?:https[-_]?)?proxy",
    no_proxy=f"{_NPM_KEY}no[-_]?proxy",
    unverified=f"{_NPM_KEY}strict[-_]ssl",
    default="https://registry.npmjs.org/",
    reads_netrc=False,
)
_YARN_KEY = r"(?:npm(?:Scopes|Registries)\.(.+)\.)?"
_BUN_KEY = r"install\.(?:registry|scopes\.([^.]+))"
_MAVEN_HEADER = r"servers\.(.+)\.configuration\.httpHeaders\..+\."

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
        settings=(
            *("$PIP_CONFIG_FILE", f"{_CONFIG}/pip/pip.conf", "~/.pip/pip.conf"),
            *("/etc/pip.conf", "/etc/xdg/pip/pip.conf"),
        ),
        credentials=("~/.pypirc",),
        no_update_checks={"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PDM_CHECK_UPDATE": "false"},
        registries=Registries(
            _PYPI,
            r"(?:\$PIP_)?(?:(?:extra[-_])?index[-_]url|find[-_]links)",
            proxy=r"(?:\$PIP_)?proxy",
            unverified=r"(?:\$PIP_)?trusted[-_]host",
        ),
        public_hosts=("pypi.org", "files.pythonhosted.org"),
        failed_download="Could not find a version that satisfies",
        no_retries={"PIP_RETRIES": "0"},
    ),
    "uv": Toolchain(
        caches=(f"{_CACHE}/uv", "$UV_CACHE_DIR", "{cache-dir}"),
        environments=(
            *(f"{_DATA}/uv/python", "$UV_PYTHON_INSTALL_DIR", f"{_DATA}/uv/tools", "$UV_TOOL_DIR"),
        ),
        programs=("$UV_TOOL_BIN_DIR", "$XDG_BIN_HOME"),
        read=(f"{_DATA}/uv/python", "$UV_PYTHON_INSTALL_DIR"),
        settings=("$UV_CONFIG_FILE", f"{_CONFIG}/uv/uv.toml", "/etc/uv/uv.toml"),
        credentials=(f"{_DATA}/uv/credentials", f"{_DATA}/uv/credentials/credentials.toml"),
        # No link leads from one mount to another, and uv would warn of that at each install.
        variables={"UV_LINK_MODE": "copy"},
        registries=Registries(
            _PYPI,
            r"(?:\$UV_|pip\.)?(?:(?:extra[-_])?index[-_]url|find[-_]links|index\.(.+)\.url"
            r"|python[-_]install[-_]mirror)|\$UV_(?:DEFAULT_)?INDEX",
            user=r"\$UV_INDEX_(.+)_USERNAME|credential\.(.+)\.username",
            password=r"\$UV_INDEX_(.+)_PASSWORD|credential\.(.+)\.password",
            token=r"credential\.(.+)\.token",
            proxy=r"https?-proxy",
            no_proxy="no-proxy",
            unverified=r"allow-insecure-host|\$UV_INSECURE_HOST",
        ),
        public_hosts=("releases.astral.sh",),
        failed_download="Failed to (fetch|download):? `?(http|git)",
        no_retries={"UV_HTTP_RETRIES": "0"},
    ),
    "poetry": Toolchain(
        caches=(f"{_CACHE}/pypoetry", "$POETRY_CACHE_DIR", "{cache-dir}", f"{_CACHE}/virtualenv"),
        environments=("$POETRY_VIRTUALENVS_PATH", "{virtualenvs.path}", f"{_DATA}/virtualenv"),
        installations=(f"{_DATA}/pypoetry", "$POETRY_DATA_DIR", "$POETRY_HOME"),
        indexes=("virtualenvs/envs.toml",),
        settings=("$POETRY_CONFIG_DIR/config.toml",),
        credentials=("$POETRY_CONFIG_DIR/auth.toml",),
        registries=Registries(
            _PYPI,
            r"(?:\$POETRY_)?repositories[._](.+)[._]url",
            user=r"(?:\$POETRY_)?http[-_]basic[._](.+)[._]username",
            password=r"(?:\$POETRY_)?http[-_]basic[._](.+)[._]password",
            unverified=r"certificates\.(.+)\.cert",
        ),
        failed_download="All attempts to connect to",
    ),
    "conda": Toolchain(
        caches=("~/.conda/pkgs", "$CONDA_PKGS_DIRS", "{pkgs_dirs}"),
        environments=("~/.conda/envs", "$CONDA_ENVS_PATH", "$CONDA_ENVS_DIRS", "{envs_dirs}"),
        installations=("$CONDA_ROOT", "$CONDA_ROOT/envs", "$CONDA_ROOT/pkgs", "$CONDA_PREFIX"),
        homes=("~/.conda",),
        settings=(
            *("$CONDARC", "~/.condarc", "~/.conda/.condarc", f"{_CONFIG}/conda/.condarc"),
            *("~/.mambarc", "$CONDA_ROOT/.condarc", "/etc/conda/.condarc"),
        ),
        credentials=("~/.mamba/auth", f"{_CONFIG}/binstar"),
        no_update_checks={"CONDA_NOTIFY_OUTDATED_CONDA": "false"},
        registries=Registries(
            _CHANNEL,
            r"(?:\$CONDA_)?(?:(?:default_)?channels|channel_alias)"
            r"|(?:custom_|custom_multi|mirrored_)channels\..+",
            proxy=r"proxy_servers\.https?",
            unverified=r"(?:\$CONDA_)?ssl_verify",
            tokens_in_paths=True,
        ),
        public_hosts=("conda.anaconda.org", "repo.anaconda.com"),
        failed_download="CondaHTTPError",
        no_retries={"CONDA_REMOTE_MAX_RETRIES": "0"},
    ),
    "pre-commit": Toolchain(
        caches=(f"{_CACHE}/pre-commit", "$PRE_COMMIT_HOME"),
        indexes=("db.db",),
        failed_download=r"Check the log at .*pre-commit\.log",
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
        settings=(
            *("~/.npmrc", "$npm_config_userconfig", "$npm_config_globalconfig"),
            *("/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"),
        ),
        credentials=("~/.npmrc", "$npm_config_userconfig"),
        no_update_checks={"npm_config_update_notifier": "false", "NO_UPDATE_NOTIFIER": "1"},
        registries=_NPMRC,
        public_hosts=("registry.npmjs.org",),
        failed_download=r"npm (error|ERR!) (network|.*request to http|403)",
        no_retries={"npm_config_fetch_retries": "0"},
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
        registries=_NPMRC,
        failed_download="ERR_PNPM_(META_)?FETCH",
        no_retries={"pnpm_config_fetch_retries": "0"},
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
        registries=Registries(
            _NPM,
            rf"(?:(@.+):)?registry|{_YARN_KEY}npmRegistryServer"
            r"|\$YARN_(?:NPM_REGISTRY_SERVER|REGISTRY)",
            token=rf"{_YARN_KEY}npmAuthToken|\$YARN_NPM_AUTH_TOKEN",
            user_and_password=rf"{_YARN_KEY}npmAuthIdent|\$YARN_NPM_AUTH_IDENT",
            proxy=r"(?:\$YARN_)?(?:https?[-_]?)?proxy",
            unverified=r"strict-ssl|enableStrictSsl",
            default="https://registry.yarnpkg.com/",
            reads_netrc=False,
        ),
        public_hosts=("registry.yarnpkg.com", "repo.yarnpkg.com"),
        proxy_variables=("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"),
        no_retries={"YARN_HTTP_RETRY": "0"},
    ),
    "bun": Toolchain(
        caches=("$BUN_INSTALL/install/cache", "$BUN_INSTALL_CACHE_DIR", "{install.cache.dir}"),
        environments=("$BUN_INSTALL",),
        read=("$BUN_INSTALL",),
        settings=("~/.bunfig.toml", f"{_CONFIG}/.bunfig.toml"),
        credentials=("~/.bunfig.toml",),
        registries=Registries(
            _NPM,
            rf"{_BUN_KEY}(?:\.url)?|\$BUN_CONFIG_REGISTRY",
            user=rf"{_BUN_KEY}\.username",
            password=rf"{_BUN_KEY}\.password",
            token=rf"{_BUN_KEY}\.token|\$BUN_CONFIG_TOKEN",
            default="https://registry.npmjs.org/",
            reads_netrc=False,
        ),
        failed_download="downloading (package manifest|tarball)",
    ),
    "cargo": Toolchain(
        caches=("$CARGO_HOME/registry", "$CARGO_HOME/git"),
        installations=("$CARGO_HOME/bin", "$RUSTUP_HOME"),
        homes=("$CARGO_HOME",),
        read=("$CARGO_HOME/bin", "$CARGO_HOME/registry", "$CARGO_HOME/git", "$RUSTUP_HOME"),
        settings=("$CARGO_HOME/config.toml", "$CARGO_HOME/config"),
        credentials=("$CARGO_HOME/credentials", "$CARGO_HOME/credentials.toml"),
        registries=Registries(
            _CRATES,
            r"(?:\$CARGO_)?registries[._](.+)[._]index|source\.(.+)\.registry",
            token=r"(?:\$CARGO_)?registries[._](.+)[._]token",
            token_scheme="",
            proxy=r"(?:\$CARGO_)?http[._]proxy",
            reads_netrc=False,
            placeholders={
                "CARGO_REGISTRIES_{NAME}_TOKEN": "{placeholder}",
                "CARGO_REGISTRIES_{NAME}_CREDENTIAL_PROVIDER": "cargo:token",
            },
        ),
        public_hosts=("index.crates.io", "static.crates.io", "static.rust-lang.org"),
        failed_download="failed to (get `.*` as a dependency|download|update registry)",
        no_retries={"CARGO_NET_RETRY": "0"},
    ),
    "go": Toolchain(
        caches=(
            *("$GOPATH/pkg", "$GOMODCACHE", "{GOMODCACHE}"),
            *(f"{_CACHE}/go-build", "$GOCACHE", "{GOCACHE}"),
        ),
        programs=("$GOPATH/bin", "$GOBIN", "{GOBIN}"),
        read=("$GOROOT", "$GOPATH/pkg"),
        settings=("$GOENV", f"{_CONFIG}/go/env"),
        registries=Registries(_GO_PROXY, r"\$?(?:GOPROXY|GOSUMDB)"),
        public_hosts=("proxy.golang.org", "sum.golang.org"),
        failed_download=r"go: downloading |/@v/|\?go-get=1",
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
        registries=Registries(
            _MAVEN,
            r"(?:mirrors|profiles\..+\.(?:plugin)?repositories)\.(.+)\.url|\$(MVNW)_REPOURL",
            user=r"servers\.(.+)\.username|\$(MVNW)_USERNAME",
            password=r"servers\.(.+)\.password|\$(MVNW)_PASSWORD",
            header=f"{_MAVEN_HEADER}name",
            header_value=f"{_MAVEN_HEADER}value",
            proxy_part=r"proxies\.(.+)\.(host|port|username|password|nonProxyHosts|active)",
            reads_netrc=False,
        ),
        public_hosts=("repo.maven.apache.org", "repo1.maven.org"),
        failed_download="Could not transfer (artifact|metadata)",
    ),
    "gradle": Toolchain(
        caches=("$GRADLE_USER_HOME/caches", "$GRADLE_USER_HOME/wrapper"),
        installations=("$GRADLE_USER_HOME/jdks",),
        homes=("$GRADLE_USER_HOME",),
        indexes=("modules-2/*.lock", "modules-2/metadata-*/*.bin"),
        settings=(
            *("$GRADLE_USER_HOME/gradle.properties", "$GRADLE_USER_HOME/init.gradle"),
            *("$GRADLE_USER_HOME/init.gradle.kts", "$GRADLE_USER_HOME/init.d/*"),
        ),
        # An idle daemon keeps its locks until it is asked for them, which no other sandbox can do.
        # Gradle waits 60 seconds for a lock.
        first_settings={"gradle.properties": "org.gradle.daemon.idletimeout=30000"},
        credentials=("$GRADLE_USER_HOME/gradle.properties",),
        registries=Registries(
            _MAVEN,
            r"repositories\.(.+)\.url|(?:\$ORG_GRADLE_PROJECT_)?"
            r"(?=.*(?:repo|maven|nexus|artifactory|mirror))(\w+?)[._]?(?:repo|context)?url",
            user=r"repositories\.(.+)\.username"
            r"|(?:\$ORG_GRADLE_PROJECT_)?(\w+?)[._]?user(?:name)?",
            password=r"repositories\.(.+)\.password"
            r"|(?:\$ORG_GRADLE_PROJECT_)?(\w+?)[._]?password",
            proxy_part=r"systemProp\.(https?)\.(?:proxy)?(host|port|user|password|nonProxyHosts)",
            reads_netrc=False,
            placeholders={
                "ORG_GRADLE_PROJECT_{name}Username": "{placeholder}",
                "ORG_GRADLE_PROJECT_{name}Password": "{placeholder}",
            },
        ),
        public_hosts=("services.gradle.org", "plugins.gradle.org", "plugins-artifacts.gradle.org"),
        failed_download="Could not (GET|HEAD) '|could not resolve plugin artifact",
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
NO_RETRIES = {name: value for one in TOOLCHAINS.values() for name, value in one.no_retries.items()}
PROXY_VARIABLES = tuple(name for one in TOOLCHAINS.values() for name in one.proxy_variables)
PUBLIC_REGISTRIES = tuple(host for one in TOOLCHAINS.values() for host in one.public_hosts)
NETRC = ("$NETRC", "~/.netrc")
JAVA_OPTIONS = ("MAVEN_OPTS", "MAVEN_ARGS", "JAVA_TOOL_OPTIONS")
"""Variables in which `-Dkey=value` sets a key too."""

_MOST_VALUES = 8
_START = re.compile(r"\$(\w+)|\{([\w.-]+)\}")
_HOME = re.compile(r"\A\$(HOME\b|\{(env\.)?HOME\}|\{user\.home\})")


def _variables_named() -> set[str]:
    fields = (value for each in TOOLCHAINS.values() for value in vars(each).values())
    others = (*_DEFAULTS.values(), NETRC)
    paths = (path for one in (*fields, *others) if type(one) is tuple for path in one)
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


@functools.lru_cache(maxsize=1024)
def names_a_registry(variable: str) -> bool:
    patterns = (each.registries.address for each in TOOLCHAINS.values() if each.registries)
    return any(re.fullmatch(pattern, f"${variable}", re.I) for pattern in patterns)


def credential_files() -> list[str]:
    return Locator().expand(path for each in TOOLCHAINS.values() for path in each.credentials)
