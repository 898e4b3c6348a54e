"""Settings as the rest of Twogate sees them: checked, with defaults in and paths absolute."""

import fnmatch
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from twogate.model import EVERY_REGISTRY, NO_ACCESS, Access, Decision, Role
from twogate_audit.log.place import Place

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

BUILTIN_TOOLS = (
    "read_file",
    "write_file",
    "edit_file",
    "search_codebase",
    "run_shell_command",
    "fetch_url",
)
PERSONAL_DATA = ("card", "email", "phone", "iban", "us_ssn")


@dataclass(frozen=True)
class HostRule:
    """One entry of a profile's `network` list."""

    host: str
    """A lower-case ASCII name, `*.name`, an IP address without brackets, or `*`."""
    port: int | None = None
    """None stands for every port."""

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @classmethod
    def of(cls, text: str) -> "HostRule":
        """The rule that `str` gave this text for."""
        host, _, port = text.rpartition(":") if re.search(r":\d+$", text) else (text, "", "")
        return cls(host.strip("[]"), int(port) if port else None)


@dataclass(frozen=True)
class Credential:
    """A secret that programs can use towards `hosts`, and never see."""

    name: str
    hosts: tuple[HostRule, ...]
    env: str
    """Holds a placeholder inside. Outside it holds the value, unless `command` prints that."""
    command: tuple[str, ...] = field(default=(), repr=False)
    written: tuple[str, ...] = ()
    """The command with `${NAME}` left in, so that it shows no secret."""


@dataclass(frozen=True)
class ProcessLimits:
    """What a sandboxed command may use: seconds, bytes and processes."""

    time: float | None = None
    """None leaves a call its default, and a whole application no limit."""
    memory: int = 8 * GIB
    processes: int = 1024
    file_size: int = 8 * GIB

    @property
    def call_time(self) -> float:
        """The time limit for one call, in seconds."""
        return self.time or 600.0


@dataclass(frozen=True)
class Profile:
    """What a sandbox may reach, including all that the profile inherits."""

    name: str
    isolated: bool = True
    writes_workspace: bool = True
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    host_network: bool = False
    network: tuple[HostRule, ...] = ()
    listen: tuple[int, ...] = ()
    sockets: tuple[Path, ...] = ()
    env: tuple[str, ...] = ()
    limits: ProcessLimits = ProcessLimits()
    observe: bool = True
    credentials: tuple[Credential, ...] = field(default=(), repr=False)
    """All of the config's, whose variables it keeps out. `access` says which it may use."""
    reaches_registries: bool = field(default=False, repr=False)
    """Whether it downloads from all the registries that the user's package managers are set to."""
    access: Access = field(default=NO_ACCESS, repr=False)
    """What has been added to it. The fields above hold its paths, hosts and variables too."""
    sealed: bool = field(default=False, repr=False)
    """It is for one command, in whose place the agent must not put a program of its own."""

    def with_access(self, access: Access, *, sealed: bool = False) -> "Profile":
        """This profile with more access, under the same name."""
        if not (access and self.isolated):
            return self
        added: dict[str, Any] = {
            "read": map(Path, access.read),
            "write": map(Path, access.write),
            "sockets": map(Path, access.sockets),
            "network": () if self.host_network else map(HostRule.of, access.hosts),
            "env": access.env,
        }
        for key, more in added.items():
            added[key] = tuple(dict.fromkeys((*getattr(self, key), *more)))
        added["reaches_registries"] = self.reaches_registries or EVERY_REGISTRY in access.registries
        added["observe"] = self.observe and not access.unobserved
        return replace(self, access=self.access | access, sealed=self.sealed or sealed, **added)

    @cached_property
    def grants(self) -> str:
        """The text that stored approvals are bound to. Its last part was once a field."""
        text = f"{repr(self)[:-1]}, lasting_caches={HostRule('*') in self.network})"
        return f"{text} {self.access} {self.sealed}" if self.access else text

    @property
    def reaches_public_hosts(self) -> bool:
        return self.host_network or HostRule("*") in self.network

    @property
    def is_offline(self) -> bool:
        """Whether its sandbox can reach no network and no socket."""
        reach = self.host_network or self.network or self.listen or self.sockets
        return self.isolated and not (reach or self.access.is_brokered or self.access.unobserved)


SHIPPED_PROFILES = {
    profile.name: profile
    for profile in (
        Profile("read-only", writes_workspace=False),
        Profile("workspace"),
        Profile("install", network=(HostRule("*"),), reaches_registries=True),
        Profile("online", host_network=True),
        Profile("none", isolated=False, host_network=True, observe=False),
    )
}


@dataclass(frozen=True)
class OAuth:
    """How Twogate gets tokens for a remote server. What is empty is discovered or registered."""

    client_id: str = ""
    client_secret: str = field(default="", repr=False)
    scopes: tuple[str, ...] | None = None
    """None asks for those that the server suggests."""
    is_service: bool = False
    """It uses the client credentials grant, so nobody signs in, and all callers share a token."""
    issuer: str = ""
    resource: str = ""
    audience: str = ""
    redirect_uri: str = ""
    """Where `twogate login` listens."""
    authorization_url: str = ""
    token_url: str = ""

    @property
    def names_endpoints(self) -> bool:
        """Whether it says all that discovery would."""
        has_urls = self.token_url and (self.authorization_url or self.is_service)
        return bool(self.client_id and has_urls)


@dataclass(frozen=True)
class Server:
    """An MCP server that Twogate starts and speaks to over stdio, or one at a `url`."""

    name: str
    command: str
    cwd: Path
    """Where it starts, and so where relative paths in its command line start."""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    profile: str = "online"
    tools: tuple[str, ...] | None = None
    """The tools to offer, by the server's own names. None offers all."""
    prefix: str = ""
    strict_arguments: bool = True
    excluded_tools: tuple[str, ...] = ()
    pinned_as: str = ""
    """What its pins are stored under, if its name does not tell it from other servers."""
    arguments: Mapping[str, Mapping[str, tuple[str, ...]]] = field(default_factory=dict)
    """For a tool, by its own name: the roles of those arguments that are more than data."""
    url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    oauth: OAuth | None = None
    may_sign_in: bool = False
    """A person's login is sent to it if it has `oauth`, or turns out to want one."""
    sse: bool = False
    """It is known to speak the older HTTP+SSE transport, and not Streamable HTTP."""
    is_local: bool = True
    """It runs on this machine, so the files that it names are this machine's."""
    era: str = "auto"
    shared: bool = False
    """All clients may use one session, though it is of the handshake era."""
    idempotent: tuple[str, ...] = ()
    """The tools that may be sent again if the server dies, by its own names."""
    env_file: Path | None = None
    """The file that some of `env` came from."""

    def offers(self, tool: str) -> bool:
        """Whether the config lets this tool through, by the server's own name for it."""
        return tool not in self.excluded_tools and (self.tools is None or tool in self.tools)


@dataclass(frozen=True)
class OpaSettings:
    """The OPA server that decides in place of the embedded engine."""

    url: str
    token: str = field(default="", repr=False)
    push: bool = True


@dataclass(frozen=True)
class PolicySettings:
    """The `policy` section."""

    packs: tuple[str, ...] = ("coding",)
    paths: tuple[Path, ...] = ()
    default: Decision = Decision.ASK
    disable: tuple[str, ...] = ()
    """Ids of the packs' rules that are switched off."""
    opa: OpaSettings | None = None
    grants: Path | None = None
    """The file that `twogate allow` writes. It need not exist."""
    config: Path | None = field(default=None, compare=False)
    """The config whose accepted copy holds these files. With none, they are read as they stand."""
    user_grants: Path | None = None
    """The grants beside the user's own config."""

    @property
    def grant_files(self) -> tuple[Path, ...]:
        return tuple(path for path in (self.user_grants, self.grants) if path)

    @property
    def is_central(self) -> bool:
        """Whether an OPA decides by a bundle of its own, and not by the files named here."""
        return self.opa is not None and not self.opa.push


@dataclass(frozen=True)
class Webhook:
    """Where signed requests for approval are sent."""

    url: str = field(repr=False)
    secret: bytes = field(repr=False)


class ApprovalSettings(msgspec.Struct, frozen=True):
    """The `approvals` section."""

    wait: float | None = None
    """Seconds to hold a call for an answer. None leaves it to the entrance."""
    expires: float = 3600.0
    webhook: Webhook | None = None
    elicit: bool = False
    """Whether whoever sits at an MCP client may answer there."""


@dataclass(frozen=True)
class Receiver:
    """An HTTP endpoint to which checkpoints are published."""

    url: str = field(repr=False)
    token: str = field(default="", repr=False)

    def __str__(self) -> str:
        """Its host alone, since the rest of the URL may be a secret."""
        scheme, _, rest = self.url.partition("://")
        return f"{scheme}://{re.split('[/?#]', rest)[0].rpartition('@')[2]}"


Destination: TypeAlias = Path | Receiver


class MaskSettings(msgspec.Struct, frozen=True):
    """The `mask` section: the kinds of personal data that are masked in each place."""

    results: frozenset[str] = frozenset()
    log: frozenset[str] = frozenset({"card"})


class AuditSettings(msgspec.Struct, frozen=True):
    """The `audit` section."""

    publish: tuple[Destination, ...] = ()
    every: float = 30.0
    """The least number of seconds between two checkpoints that a process sends to one place."""


@dataclass(frozen=True)
class StateSettings:
    """The `state` section. With no database, the state is in SQLite."""

    database: str | None = field(default=None, repr=False)
    keys: Path | None = None


class OidcSettings(msgspec.Struct, frozen=True):
    """The identity provider whose tokens `twogate serve` accepts."""

    issuer: str
    audience: str
    roles: Mapping[Role, tuple[str, ...]]
    """The groups that hold each role."""
    name_claim: str = "sub"
    groups_claim: str = "groups"
    scopes: tuple[str, ...] | None = None
    """What clients are told to ask for. None leaves it to `entrances/http/metadata.py`."""
    client_id: str = ""
    """Twogate's own client there, through which the pages under `/login` learn who is visiting."""
    client_secret: str = ""


class ServeSettings(msgspec.Struct, frozen=True):
    """The `serve` section."""

    url: str = ""
    """The origin by which clients know the service."""
    oidc: OidcSettings | None = None
    sign_in_link: bool = True
    metrics_port: int | None = None
    max_in_flight: int = 256
    rate_limit: tuple[int, int] | None = None
    """The most requests that one principal may make, and in how many seconds."""
    drain: float = 30.0


class LabelSources(msgspec.Struct, frozen=True):
    """The sources whose output gives a session one label."""

    tools: tuple[str, ...] = ()
    servers: tuple[str, ...] = ()
    hosts: tuple[HostRule, ...] = ()
    paths: tuple[str, ...] = ()


class SessionSettings(msgspec.Struct, frozen=True):
    """The `session` section. A budget of None has no limit."""

    max_calls: int | None = None
    max_turns: int | None = None
    max_tokens: int | None = None
    max_time: float | None = None
    max_repeats: int | None = 5
    remember: tuple[str, ...] = ()
    """The tools whose calls make up the policy's `input.session.history`."""
    snapshots: bool = True
    labels: Mapping[str, LabelSources] = msgspec.field(default_factory=dict)


@dataclass(frozen=True)
class Handler:
    """A command or URL of the user's, which is called before or after a tool, or at a stop."""

    name: str
    when: str
    tools: tuple[str, ...] = ("*",)
    files: tuple[str, ...] = ("*",)
    argv: tuple[str, ...] = field(default=(), repr=False)
    code: tuple[Path, ...] = ()
    """The files and folders that make up the command, which the agent may not change."""
    profile: str = "read-only"
    url: str = field(default="", repr=False)
    secret: bytes = field(default=b"", repr=False)
    timeout: float = 30.0
    replaces: bool = False
    """No output may reach the model or the log unless this handler has answered."""

    def covers(self, tool: str) -> bool:
        return any(fnmatch.fnmatchcase(tool, pattern) for pattern in self.tools)


class Requirement(msgspec.Struct, frozen=True):
    """A check for completion: a command or tool that must have succeeded since the last edit."""

    name: str
    commands: tuple[tuple[str, ...], ...] = ()
    """The leading words of each."""
    tools: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    """Patterns for the files whose change is no edit."""


class Limits(msgspec.Struct, frozen=True):
    """The `limits` section. Sizes are in bytes, and times in seconds."""

    request: int = 16 * MIB
    depth: int = 64
    actions: int = 1000
    history: int = 1000
    policy_time: float = 2.0
    output: int = 64 * KIB
    upstream_result: int = 32 * MIB
    upstream_start: float = 60.0
    upstream_sessions: int = 16
    upstream_idle: float = 1800.0
    layer: int = 10240 * MIB
    session_idle: float = 7200.0


@dataclass(frozen=True)
class Settings:
    """A whole config, with the user's local overrides applied."""

    workspace: Path
    """With its links resolved."""
    state_dir: Path
    file: Path | None = None
    """The config as it was named: absolute, but with its links kept."""
    user_file: Path | None = None
    """The user's own config, if it lies under `file` or governs in its place."""
    notices: tuple[str, ...] = ()
    """What the user must be told of the choice of config and workspace."""
    observing: bool = False
    """`mode: observe`: decide and record, but stop nothing except self-governance."""
    policy: PolicySettings = PolicySettings()
    secrets: tuple[str, ...] = ()
    """The user's changes to the default patterns, as written."""
    builtin_tools: tuple[str, ...] = BUILTIN_TOOLS
    servers: Mapping[str, Server] = field(default_factory=dict)
    profile: str = "workspace"
    profiles: Mapping[str, Profile] = field(default_factory=SHIPPED_PROFILES.copy)
    credentials: Mapping[str, Credential] = field(default_factory=dict)
    approvals: ApprovalSettings = field(default_factory=ApprovalSettings)
    session: SessionSettings = field(default_factory=SessionSettings)
    handlers: tuple[Handler, ...] = ()
    completion: tuple[Requirement, ...] = ()
    serve: ServeSettings = field(default_factory=ServeSettings)
    audit: AuditSettings = field(default_factory=AuditSettings)
    mask: MaskSettings = field(default_factory=MaskSettings)
    limits: Limits = field(default_factory=Limits)
    server_variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """What `${NAME}` brought into the servers' settings."""
    env_files: tuple[Path, ...] = ()
    """Those of the config's servers. No agent may write them, whichever servers it is given."""
    builtin_tools_listed: bool = False
    """Whether the config chose `builtin_tools`, or left them to the default."""
    state: StateSettings = StateSettings()
    written_in: tuple[Path, ...] = field(default=(), compare=False)
    """Those of the config and its local overrides that are not empty."""

    def replacing_handler(self, tool: str) -> Handler | None:
        """The first handler that must see this tool's output before anyone else does."""
        return next((each for each in self.handlers if each.replaces and each.covers(tool)), None)

    @property
    def private_folders(self) -> tuple[Path, ...]:
        """The folders that no agent may see: the state folder, and that of its keys."""
        return (self.state_dir, self.state.keys) if self.state.keys else (self.state_dir,)

    @property
    def place(self) -> Place:
        """Where the log and its keys are."""
        return Place(self.state_dir, self.state.database, self.state.keys)
