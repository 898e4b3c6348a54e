"""Reads git's commands for the remotes that they use, and for those that they set up."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import takewhile

import msgspec

from twogate.actions.remotes.uses import Uses, is_unknown
from twogate.actions.shell.programs import git as examiner
from twogate.actions.shell.programs.invocation import texts
from twogate.actions.shell.programs.options import Options, parse
from twogate.actions.shell.state import Arg
from twogate.formats.git_url import Direction
from twogate.isolation import git, git_config
from twogate.isolation.git_repository import Repositories, Repository
from twogate.model import Action

_FETCH = (
    "-josX= --depth= --deepen= --jobs= --filter= --upload-pack= --shallow-since= --refmap= "
    "--shallow-exclude= --strategy= --strategy-option= --negotiation-tip= --server-option= "
    "--sort= --cleanup= --all --multiple --recurse-submodules=? --no-recurse-submodules --get-url"
)
_SUBMODULE = (
    "-bj= --branch= --jobs= --depth= --name= --reference= --filter= --ref-format= --init "
    "--recursive --no-fetch"
)
_LFS: dict[str, Direction] = {
    **dict.fromkeys(("pull", "fetch", "locks"), "fetch"),
    **dict.fromkeys(("push", "pre-push", "lock", "unlock"), "push"),
}


class _Command(msgspec.Struct):
    """One run of git. `repository` has its `-c` too, and `lasting` outlives it."""

    uses: Uses
    args: list[str]
    cwd: str
    repository: Repository
    lasting: Repository

    def options(self, spec: str) -> tuple[Options, list[str]]:
        found = parse([Arg(text) for text in self.args], spec)
        return found, texts(found.operands)

    def use(self, remotes: list[str], direction: Direction) -> None:
        """Add these remotes, or else the one that git takes by default."""
        for remote in remotes or [self.repository.default_remote(direction)]:
            self.uses.add(self.repository, remote, direction)

    def recursion(self, options: Options, subcommand: str) -> str:
        given = [each for each in options.given if each[0].endswith("recurse-submodules")]
        if not given:
            return self.repository.value(f"{subcommand}.recursesubmodules", "submodule.recurse")
        name, value = given[-1]
        return "no" if name.startswith("--no-") else value.text if value else "yes"


def _members(repository: Repository, names: list[str]) -> list[str]:
    """Return these remotes, with each group written out."""
    groups = (" ".join(repository.values(f"remotes.{name}")).split() or [name] for name in names)
    return [member for group in groups for member in group]


def _all_remotes(repository: Repository) -> list[str]:
    skips = ("skipfetchall", "skipdefaultupdate")
    return [
        name
        for name in repository.remotes
        if not repository.is_on(*(f"remote.{name}.{skip}" for skip in skips))
    ]


def _fetch(command: _Command) -> None:
    (options, operands), repository = command.options(_FETCH), command.repository
    if options.has("--all") or (not operands and repository.is_on("fetch.all")):
        command.use(_all_remotes(repository), "fetch")
    else:
        named = operands if options.has("--multiple") else operands[:1]
        command.use(_members(repository, named), "fetch")
    if git_config.is_true(recursion := command.recursion(options, "fetch") or "on-demand"):
        command.uses.add_populated(repository, "fetch", is_certain=recursion != "on-demand")


def _pull(command: _Command) -> None:
    _fetch(command)
    if git_config.is_true(command.recursion(command.options(_FETCH)[0], "pull")):
        command.uses.add_updated(command.repository, (), init=False, recursive=True)


def _ls_remote(command: _Command) -> None:
    options, operands = command.options(_FETCH)
    if options.has("--get-url"):
        command.uses.is_settled = True
    else:
        command.use(operands[:1], "fetch")


def _push(command: _Command) -> None:
    options, operands = command.options(examiner.PUSH)
    remotes = operands[:1] or texts(options.values("--repo"))[-1:]
    command.use(remotes, "push")
    if git_config.is_true(recursion := command.recursion(options, "push")) and recursion != "check":
        command.uses.add_populated(command.repository, "push", is_certain=False)
    if remotes and options.has("-u --set-upstream"):
        command.lasting.set(f"branch.{command.lasting.branch}.remote", *remotes)
    deletes = options.has("-d --delete")
    for refspec in operands[1:]:
        if (deletes or refspec.startswith(":")) and not is_unknown(refspec) and refspec != ":":
            command.uses.deleted_refs += _refs_named(command.repository, refspec.removeprefix(":"))


def _refs_named(repository: Repository, name: str) -> Iterator[str]:
    """Yield what a name may mean at the remote, going by the refs of this repository."""
    if name.startswith(("refs/", "heads/", "tags/")):
        yield "refs/" + name.removeprefix("refs/")
        return
    directory = git.common_directory(git.own_directory(repository.top) or repository.top)
    packed = os.fsdecode(git.start_of(f"{directory}/packed-refs", 8 << 20) or b"")

    def has(kind: str) -> bool:
        return (
            os.path.isfile(f"{directory}/refs/{kind}/{name}") or f" refs/{kind}/{name}\n" in packed
        )

    is_branch = any(map(has, ("heads", *(f"remotes/{each}" for each in repository.remotes))))
    if is_branch or not has("tags"):
        yield f"refs/heads/{name}"
    if has("tags") or not is_branch:
        yield f"refs/tags/{name}"


def _clone(command: _Command) -> None:
    options, operands = command.options(examiner.TRANSFER)
    if not operands:
        return
    source, settings = operands[0], texts(options.values("-c --config"))
    folder = os.path.join(command.cwd, *operands[1:2] or [examiner.clone_folder(source)])
    made = command.uses.repositories.plan(folder)
    made.entries = made.given(settings).entries
    # Of the repository that it starts in, only the values of `-c` count.
    own = command.repository.entries[len(command.lasting.entries) :]
    command.uses.add_clone(Repository(made.top, made.entries + own), source, command.cwd)
    is_path = ":" not in source.partition("/")[0]
    name = (texts(options.values("-o --origin")) or [made.value("clone.defaultremotename")])[-1]
    made.set(f"remote.{name or 'origin'}.url", os.path.join(command.cwd * is_path, source))


def _init(command: _Command) -> None:
    folder = os.path.join(command.cwd, *command.options(examiner.INIT)[1][:1])
    if not os.path.lexists(f"{folder}/.git"):
        command.uses.repositories.plan(folder)


def _remote(command: _Command) -> None:
    (options, operands), lasting = command.options("-tm= --fetch --auto"), command.lasting
    match operands:
        case ["add", name, url]:
            lasting.set(f"remote.{name}.url", url)
            if options.has("-f --fetch"):
                command.uses.add(lasting, name, "fetch")
        case ["set-url", name, url, *_] if not options.has("--delete"):
            key = f"remote.{name}.{'pushurl' if options.has('--push') else 'url'}"
            lasting.set(key, *lasting.values(key) * options.has("--add"), url)
        case ["rename", old, new]:
            for key in ("url", "pushurl"):
                lasting.set(f"remote.{new}.{key}", *lasting.values(f"remote.{old}.{key}"))
        case ["remove" | "rm", name]:
            lasting.set(f"remote.{name}.url")
            lasting.set(f"remote.{name}.pushurl")
        case ["update", *names]:
            named = names or ["default"] * bool(command.repository.values("remotes.default"))
            remotes = _members(command.repository, named) or _all_remotes(command.repository)
            command.use(remotes, "fetch")
        case ["show" | "prune" as verb, _, *_] if verb == "prune" or not options.has("-n"):
            command.use(operands[1:], "fetch")
        case ["set-head", name] if options.has("-a --auto"):
            command.use([name], "fetch")


def _config(command: _Command) -> None:
    options, operands = command.options("-f= --file= --type=")
    operands = operands[1:] if operands[:1] == ["set"] else operands
    if len(operands) == 2 and {name for name, _ in options.given} <= {"--local", "--add"}:
        earlier = command.lasting.values(operands[0]) * options.has("--add")
        command.lasting.set(operands[0], *earlier, operands[1])


def _switch(command: _Command) -> None:
    (options, operands), lasting = command.options("-bBcC= --create="), command.lasting
    new = texts(options.values("-b -B -c -C --create"))
    if options.before_dashes is not None or not (new or len(operands) == 1):
        return
    remote, slash, branch = "".join(operands[:1]).partition("/")
    is_tracked = bool(slash) and remote in lasting.remotes
    if new or not os.path.lexists(os.path.join(command.cwd, operands[0])):
        lasting.branch = new[-1] if new else branch if is_tracked else operands[0]
    if is_tracked:
        lasting.set(f"branch.{lasting.branch}.remote", remote)


def _submodule(command: _Command) -> None:
    (options, operands), repository = command.options(_SUBMODULE), command.repository
    match operands:
        case ["add", url, *_]:
            command.uses.add_clone(repository, repository.submodule_url(url), repository.top)
        case ["init", *_]:
            command.lasting.set("submodule.active", ".")
        case ["foreach", *_]:
            found = command.uses.populated(repository, recursive=options.has("--recursive"))
            command.uses.repositories.visited = [inner.top for inner in found]
        case ["update", *paths]:
            command.uses.add_updated(
                repository,
                [os.path.realpath(os.path.join(command.cwd, path)) for path in paths],
                init=options.has("--init"),
                recursive=options.has("--recursive"),
            )


def _lfs(command: _Command) -> None:
    options, (verb, *operands) = command.options("-IXrip= --include= --exclude= --remote= --id=")
    if verb == "clone":
        command.args = command.args[1:]
        _clone(command)
    elif verb in _LFS and not options.has("--local --cached"):
        named = texts(options.values("-r --remote")) if "lock" in verb else operands[:1]
        command.use(named, _LFS[verb])


def _subtree(command: _Command) -> None:
    match command.options("-Pmb= --prefix= --message= --branch= --annotate= --onto=")[1]:
        case ["add" | "pull" | "push" as verb, remote, _]:
            command.use([remote], "push" if verb == "push" else "fetch")


def _archive(command: _Command) -> None:
    if remotes := texts(command.options("--remote=")[0].values("--remote")):
        command.use(remotes[-1:], "fetch")


_READERS: dict[str, Callable[[_Command], None]] = {
    **dict.fromkeys(("checkout", "switch"), _switch),
    "archive": _archive,
    "clone": _clone,
    "config": _config,
    "fetch": _fetch,
    "init": _init,
    "lfs": _lfs,
    "ls-remote": _ls_remote,
    "pull": _pull,
    "push": _push,
    "remote": _remote,
    "submodule": _submodule,
    "subtree": _subtree,
}
_MAY_CONNECT = re.compile(
    r"(fetch|pull|push|clone|ls-remote|subtree)( .*)?|archive .*--remote.*"
    r"|remote .*(update|show|prune|set-head|-f|--fetch)\b.*|submodule .*(add|update)\b.*"
    rf"|lfs (clone|{'|'.join(_LFS)})( .*)?",
    re.S,
)


def _words(action: Action) -> list[str]:
    """Return the subcommand and its arguments, if the action runs git."""
    if action.kind != "exec":
        return []
    facts = action.facts
    match facts["program"].rpartition("/")[2]:
        case "git" if facts["subcommand"]:
            return [facts["subcommand"], *facts["args"]]
        case "git-lfs":
            return ["lfs", *facts["argv"][1:]]
    return []


def may_use_remote(action: Action) -> bool:
    """Whether it is worth asking git about. That costs a process."""
    words = " ".join(takewhile(lambda word: word != "--", _words(action)))
    return _MAY_CONNECT.fullmatch(words) is not None


def uses_of(action: Action, repositories: Repositories) -> Uses:
    """Return the remotes of a command. Those that come before it must have been read already."""
    uses, words = Uses(repositories), _words(action)
    if not words or words[0] not in _READERS or (words[0] == "lfs" and not may_use_remote(action)):
        return uses
    options = parse([Arg(text) for text in action.facts["argv"][1:]], examiner.GLOBAL, stop=True)
    folders, directories = texts(options.values("-C")), texts(options.values("--git-dir"))
    # What `git submodule foreach` runs has no one folder.
    starts = [action.facts["cwd"]] if action.facts["cwd"] else repositories.visited or [""]
    for cwd in dict.fromkeys(os.path.join(start, *folders) for start in starts):
        if not os.path.isabs(cwd) or any(map(is_unknown, (*folders, *directories))):
            uses.is_settled = may_use_remote(action)
            break
        directory = os.path.realpath(os.path.join(cwd, directories[-1])) if directories else None
        lasting = repositories.around(cwd, directory)
        given = lasting.given(texts(options.values("-c")))
        _READERS[words[0]](_Command(uses, words[1:], cwd, given, lasting))
    return uses
