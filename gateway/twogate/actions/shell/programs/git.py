"""git: finds its subcommand, tells whether it only reads, and works out what a push does."""

import glob
import os
import re
import shlex
from dataclasses import replace

from twogate.actions.repository import checkout_root
from twogate.actions.searches.filters import GitSearch
from twogate.actions.searches.search import Search
from twogate.actions.shell.programs import git_aliases
from twogate.actions.shell.programs.invocation import HERE, Invocation, Launch, texts
from twogate.actions.shell.programs.network import remote
from twogate.actions.shell.programs.options import Options, parse, without_unknown_option
from twogate.actions.shell.state import Arg, joined

GLOBAL = (
    "-Pv -Cc= --no-pager --no-optional-locks --literal-pathspecs --no-replace-objects --version "
    "--git-dir= --work-tree= --namespace= --config-env= --attr-source= --super-prefix= "
    "--shallow-file= --bare --paginate -p"
)
_UNUSUAL = (
    "--git-dir --work-tree --config-env --attr-source --super-prefix --shallow-file --bare "
    "--paginate -p"
)
_HARMLESS_SETTING = re.compile(
    r"(?:color\.[\w.]+|advice\.\w+|user\.(?:name|email)|core\.(?:quotepath|abbrev|autocrlf)"
    r"|init\.defaultbranch|diff\.(?:renames|noprefix|algorithm))(?:=.*)?|core\.pager=(?:cat)?"
    r"|commit\.gpgsign=false",
    re.I,
)
_DIFF = (
    "-# -pusbwzRaW -UMCB=? -SGl= -O=r --patch --no-patch --stat=? --numstat --shortstat --summary "
    "--dirstat=? --name-only --name-status --cached --staged --color=? --no-color --word-diff=? "
    "--color-words=? --color-moved=? --unified=? --diff-filter= --ignore-all-space --raw --check "
    "--ignore-space-change --ignore-blank-lines --ignore-space-at-eol --ignore-cr-at-eol --quiet "
    "--exit-code --no-ext-diff --no-textconv --find-renames=? --find-copies=? --no-renames --text "
    "--minimal --patience --histogram --diff-algorithm= --relative=? --no-prefix --full-index "
    "--binary --abbrev=? --function-context --merge-base --no-index --compact-summary --output=w "
    "--patch-with-stat --submodule=? --ignore-submodules=? --pickaxe-regex --pickaxe-all"
)
_LOG = (
    f"{_DIFF} -iEFPgmcrt -nL= --oneline --graph --all --decorate=? --no-decorate --pretty=? "
    "--format=? --max-count= --skip= --since= --until= --after= --before= --author= --committer= "
    "--grep= --all-match --invert-grep --regexp-ignore-case --date= --reverse --follow --merges "
    "--no-merges --first-parent --abbrev-commit --no-abbrev-commit --branches=? --tags=? --count "
    "--remotes=? --left-right --cherry-pick --cherry --topo-order --date-order --parents --not "
    "--ancestry-path --full-history --simplify-by-decoration --relative-date --source --no-walk=? "
    "--walk-reflogs --no-notes --no-commit-id --boundary --root --max-parents=? --min-parents=?"
)
_LISTING = (
    "-li --list --contains= --no-contains= --merged= --no-merged= --points-at= --sort= --format= "
    "--color=? --no-color --column=? --no-column --ignore-case"
)
_SHOWS_CONTENT = {
    "diff": _DIFF,
    **dict.fromkeys(("log", "show", "whatchanged", "diff-tree", "rev-list"), _LOG),
    "blame": "-bceflnpstw -MC=? -L= --porcelain --line-porcelain --date= --show-email --since= "
    "--contents=r",
    "cat-file": "-ptse",
    "grep": "-# -aEFGhHiIlLnoPqrvwWzcp -eABCm= -f=r --cached --line-number --ignore-case --count "
    "--word-regexp --fixed-strings --extended-regexp --perl-regexp --files-with-matches --heading "
    "--name-only --invert-match --break --color=? --no-color --untracked --and --or --not "
    "--context= --max-depth= --full-name --only-matching --show-function",
}
_SHOWS_NAMES = {
    "status": "-sbvz -u=? --short --branch --long --porcelain=? --untracked-files=? --ignored=? "
    "--verbose --show-stash --ahead-behind --no-ahead-behind --no-renames --ignore-submodules=?",
    "ls-files": "-cdmoiskutvz -x= --cached --deleted --modified --others --ignored --stage --eol "
    "--unmerged --exclude-standard --exclude= --directory --full-name --error-unmatch",
    "ls-tree": "-drtlz --name-only --name-status --long --full-tree --full-name --abbrev=?",
    "rev-parse": "-q --abbrev-ref=? --short=? --show-toplevel --show-prefix --show-cdup --git-dir "
    "--verify --quiet --is-inside-work-tree --symbolic-full-name --git-common-dir",
    "describe": "--tags --always --long --all --abbrev=? --dirty=? --exact-match --match= "
    "--contains",
    "shortlog": f"{_LOG} -en --numbered --email",
    "merge-base": "-a --all --is-ancestor --fork-point",
    "show-ref": "-dqs --heads --tags --head --verify --quiet --hash=?",
    "for-each-ref": f"{_LISTING} --count=",
    "check-ignore": "-vqn --verbose --quiet --no-index",
    "count-objects": "-vH",
    "name-rev": "--name-only --tags",
    "version": "",
}
_LISTS = {
    "branch": f"{_LISTING} -arv --all --remotes --verbose --show-current --abbrev=? --no-abbrev",
    "tag": f"{_LISTING} -n=?",
}
_LISTS_BY_VERB = {
    "stash": ("list", "show"),
    "reflog": ("", "show"),
    "worktree": ("list",),
    "remote": ("", "get-url"),
}
PUSH = (
    "-o= --push-option= --repo= --receive-pack= --exec= --force --force-with-lease=? --mirror "
    "--force-if-includes --no-force --no-force-with-lease --all --branches --tags --delete "
    "--follow-tags --recurse-submodules="
)
TRANSFER = (
    "-bojuc= --branch= --origin= --depth= --jobs= --filter= --reference= --config= --template= "
    "--upload-pack= --separate-git-dir=w --shallow-since= --strategy= --shallow-exclude= "
    "--reference-if-able= --bundle-uri= --server-option= --ref-format= --revision="
)
INIT = "-b= --initial-branch= --template= --separate-git-dir=w --object-format= --ref-format="
_CONFIG = "--get --get-all --global --local --system --bool --int --show-origin --show-scope"
# Others may hold a token, as http.extraHeader does.
_PUBLIC_SETTING = re.compile(
    r"user\.(?:name|email)|init\.defaultbranch|pull\.(?:rebase|ff)|push\.default|commit\.gpgsign"
    r"|core\.(?:autocrlf|eol|filemode|ignorecase|bare|hookspath|editor|excludesfile|quotepath)"
    r"|branch\.[\w./-]+\.(?:remote|merge)|remote\.[\w.-]+\.(?:url|fetch)",
    re.I,
)
_CODE_OPTIONS = {
    "rebase": "-x= --exec=",
    "difftool": "-x= --extcmd=",
    "filter-branch": "--setup= --env-filter= --tree-filter= --index-filter= --parent-filter= "
    "--msg-filter= --commit-filter= --tag-name-filter=",
}
_EXCLUDES = re.compile(r":[!^]|:\((?:top,)?exclude")
_MOST_ALIASES = 50
_ANY_BRANCH = "*"
_MAY_RUN_ANYTHING = "an option of git could change what it runs"
_SUMMARIES = "--stat --numstat --shortstat --name-only --name-status --quiet --raw -s --no-patch"
_PATCHES = "-p -u -U --patch --unified --patch-with-stat --binary --check -S -G"


def git(call: Invocation) -> None:
    forms = _without_aliases(call)
    if not forms:
        _examine(call, call.args, is_shell_alias=True)
        return
    call.starts += (Launch([Arg("git"), *args], call.cwd) for args in forms[1:])
    _examine(call, forms[0], is_shell_alias=False)


def _folder(call: Invocation, options: Options) -> str | None:
    """Return the folder that git works in."""
    cwd = call.cwd
    for folder in options.values("-C"):
        known = folder.known and (cwd is not None or os.path.isabs(folder.text))
        cwd = os.path.join(cwd or "", folder.text) if known else None
    return cwd


def _examine(call: Invocation, args: list[Arg], *, is_shell_alias: bool) -> None:
    options = parse(args, GLOBAL, stop=True)
    if not options.all_known and (other := without_unknown_option(args, GLOBAL)):
        call.starts.append(Launch([Arg("git"), *other], call.cwd))
    call.cwd = _folder(call, options)
    settings = options.values("-c")
    usual = options.all_known and not options.has(_UNUSUAL)
    usual &= all(_HARMLESS_SETTING.fullmatch(setting.text) for setting in settings)
    if not usual:
        call.opaque(_MAY_RUN_ANYTHING)
    words = options.operands
    call.set_subcommand(words)
    call.read(HERE)
    if not words:
        call.read_only = usual and options.has("-v --version")
        return
    name, args = words[0].text, words[1:]
    if is_shell_alias:
        call.read_only = usual  # what it starts has actions of its own
    elif name == "push":
        _push(call, parse(args, PUSH), texts(settings))
    elif name in ("clone", "fetch", "pull", "ls-remote"):
        _transfer(call, name, call.options(TRANSFER, args))
    else:
        # Wherever it stands, in case git does not take it for another option's value.
        writes = any(arg.text.startswith("--output") for arg in args)
        call.read_only = _local(call, name, args) and usual and not writes


def _without_aliases(call: Invocation) -> list[list[Arg]]:
    """Return each list of arguments that git may end up with, and start its shell aliases."""
    forms: list[list[Arg]] = []
    waiting, left = [(call.args, frozenset[str]())], _MOST_ALIASES
    while waiting:
        args, seen = waiting.pop(0)
        options = parse(args, GLOBAL, stop=True)
        words, cwd = options.operands, _folder(call, options)
        name = words[0].text if words else ""
        values = []
        if name and name not in seen:
            given = texts(options.values("-c"))
            values = git_aliases.meanings(name, cwd or call.effects.paths.workspace, given)
        if (left := left - len(values)) < 0:
            call.effects.unfollowed(f"git's aliases expand more than {_MOST_ALIASES} times")
            return [call.args]
        if not values:
            forms.append(args)
        elif git_aliases.is_program(name):
            call.opaque(f"git-{name} may run in place of the alias")
        for value in values:
            if value.startswith("!"):
                code = Arg(value[1:] + ' "$@"' * (len(words) > 1))
                top = cwd and (checkout_root(os.path.realpath(cwd)) or cwd)
                call.starts.append(Launch([Arg("sh"), Arg("-c"), code, Arg(name), *words[1:]], top))
            else:
                before, meant = args[: len(args) - len(words)], git_aliases.words_of(value)
                waiting.append(([*before, *map(Arg, meant), *words[1:]], seen | {name}))
    return forms


def _local(call: Invocation, name: str, args: list[Arg]) -> bool:
    """Note the files of a subcommand that uses no remote, and return whether it only reads."""
    if name in _SHOWS_CONTENT:
        options = call.options(_SHOWS_CONTENT[name], args)
        _contents(call, name, options)
        return options.all_known
    if name in _SHOWS_NAMES:
        options = call.options(_SHOWS_NAMES[name], args)
        call.read_metadata(*(arg for arg in options.operands if arg.text.startswith(("/", "../"))))
        if name == "status" and sum(each in ("-v", "--verbose") for each, _ in options.given) > 1:
            _note_search(call, "diff", Options(), [])
        return options.all_known
    if name in _LISTS:
        options = parse(args, _LISTS[name])
        return options.all_known and (not options.operands or options.has("-l --list"))
    if name == "worktree" and (verb := "".join(texts(args[:1]))) in ("add", "move"):
        operands = parse(args[1:], "-bB= --reason=").operands
        call.write(*operands[:1] if verb == "add" else operands[1:2], checkout=True)
        return False
    if name in _LISTS_BY_VERB:
        spec = "-v --verbose --porcelain" if name in ("remote", "worktree") else _LOG
        options = call.options(spec, args)
        verb = "".join(texts(options.operands[:1]))
        # `git stash -p list` stashes.
        in_order = name == "remote" or not verb or args[0].text == verb
        if name != "remote":  # which only notes down a folder that it is given
            _contents(call, name, options)
        return verb in _LISTS_BY_VERB[name] and in_order and options.all_known
    if name == "config":
        return _gets_public_setting(args)
    _changes(call, name, args)
    _runs(call, name, args)
    return False


def _gets_public_setting(args: list[Arg]) -> bool:
    # After the key, even a word like an option is a value to set.
    options = parse(args[1:] if texts(args[:1]) == ["get"] else args, _CONFIG, stop=True)
    keys = texts(options.operands)
    return options.all_known and len(keys) == 1 and _PUBLIC_SETTING.fullmatch(keys[0]) is not None


def _runs(call: Invocation, name: str, args: list[Arg]) -> None:
    """Note the commands that git is told to run. They start in folders that are not known."""
    if name in _CODE_OPTIONS:
        spec = _CODE_OPTIONS[name]
        for code in parse(args, spec).values(spec.replace("=", "")):
            call.start_shell(code, None)
    elif name == "for-each-repo":
        words = parse(args, "--config=", stop=True).operands
        call.starts.append(Launch([Arg("git"), *words], None))
    elif name in ("submodule", "bisect"):
        verb = parse(args, "", stop=True).operands
        words = parse(verb[1:], "", stop=True).operands
        if words and verb[0].text == "foreach":
            # Only the first word is shell code.
            quoted = (word.part(shlex.quote(word.text)) for word in words[1:])
            call.start_shell(joined([words[0], *quoted]), None)
        elif words and verb[0].text == "run":
            call.starts.append(Launch(words, None))


def _contents(call: Invocation, name: str, options: Options) -> None:
    """Note the files whose content the subcommand shows."""
    operands = options.operands
    if name == "grep" and not options.has("-e -f") and options.before_dashes != 0:
        operands = operands[1:]
    if name in ("grep", "diff"):
        _note_search(call, name, options, operands)
    ranges = [] if name == "blame" else options.values("-L")
    for arg in (*operands, *(each.part(each.text.rpartition(":")[2]) for each in ranges)):
        if _EXCLUDES.match(arg.text):
            continue
        # A revision and a path, or a path with git's own marks.
        inner = re.sub(r"^:\([^)]*\)|^:/|^:\d:|^(?>(?:[^:{]|\{[^}]*+\})*):", "", arg.text)
        if glob.has_magic(inner) or arg.text.startswith(":("):
            call.check_pattern(arg.part(inner))
        for text in dict.fromkeys((arg.text, inner)):
            if action := call.effects.resolve("read", arg.part(text), call.cwd):
                facts = action.facts
                # Any other word is a revision.
                if facts["secret"] or not facts["in_workspace"] or os.path.lexists(facts["path"]):
                    call.effects.actions.append(action)
        if inner != arg.text and not inner.startswith("."):
            action = call.effects.resolve("read", arg.part(inner), call.effects.paths.workspace)
            if action and action.facts["secret"]:
                call.effects.actions.append(action)


def _changes(call: Invocation, name: str, args: list[Arg]) -> None:
    """Note the files that the subcommand stages, packs or changes."""
    if name == "add":
        options = parse(args, "--force --update --dry-run")
        call.read(*(arg for arg in options.operands if not _EXCLUDES.match(arg.text)))
        if not options.has("-n --dry-run"):
            _note_search(call, name, options, options.operands)
    elif name in ("diff-files", "diff-index"):
        if (options := parse(args, _DIFF)).has("-p -u -U --patch --unified"):
            _note_search(call, "diff", options, options.operands)
    elif name == "archive":
        options = parse(args, "-o= --output= --format= --prefix= --remote=")
        _note_search(call, name, options, options.operands[1:])
    elif name in ("rm", "mv") and not (options := parse(args, "")).has("--cached -n"):
        gone = options.operands if name == "rm" else options.operands[:-1]
        tree = options.has("-r") or name == "mv"
        for each in gone:
            recursive = tree and (name == "rm" or call.is_folder(each))
            call.write(each, recursive=recursive, removes=True, some=True, search=Search())
        call.write(*options.operands[len(gone) :])
    elif name == "restore" and not (options := parse(args, "-s= --source=")).has("-S --staged"):
        call.write(*options.operands)
    elif name == "checkout" and (options := parse(args, "-bB=")).before_dashes is not None:
        call.write(*options.operands[options.before_dashes :])
    elif name == "init":
        call.write(*call.options(INIT, args).operands[:1], checkout=True)
    elif name == "commit":
        call.options("-mcC= -F=r --message= --file=r", args)


def _transfer(call: Invocation, name: str, options: Options) -> None:
    runs = "--upload-pack --exec" + (" -u -c --config --template" if name == "clone" else "")
    if options.has(runs) or any("::" in arg.text for arg in options.operands[:1]):
        call.opaque(_MAY_RUN_ANYTHING)
    for source in options.operands[:1]:
        if not remote(call, source) and (name == "clone" or "/" in source.text):
            call.read(source)
        if name == "clone":
            place = options.operands[1:2] or [source.part(clone_folder(source.text))]
            call.write(*place, recursive=True, some=True, checkout=True)


def clone_folder(source: str) -> str:
    """Return the name of the folder that `git clone` makes if it is given none."""
    return re.split(r"[/:]", source.rstrip("/").removesuffix("/.git"))[-1].removesuffix(".git")


def _push(call: Invocation, options: Options, settings: list[str]) -> None:
    if options.has("--receive-pack --exec") or any("::" in a.text for a in options.operands[:1]):
        call.opaque(_MAY_RUN_ANYTHING)
    for place in options.operands[:1] or options.values("--repo"):
        remote(call, place)
    refspecs = options.operands[1:]
    force = lease = False
    for name, _ in options.given:
        force = (force or name in ("-f", "--force", "--forc")) and name != "--no-force"
        lease = (lease or name == "--force-with-lease") and name != "--no-force-with-lease"
    force |= lease or options.has("--mirror") or any(a.text.startswith("+") for a in refspecs)
    force |= any(re.match(r"(?i)remote\..*\.(push=\+|mirror(=true)?$)", s) for s in settings)
    branches = [branch for refspec in refspecs if (branch := _destination(refspec))]
    if options.has("--all --branches --mirror") or not (refspecs or options.has("--tags")):
        branches.append(_ANY_BRANCH)
    call.facts |= {"force": force, "branches": list(dict.fromkeys(branches))}


def _destination(refspec: Arg) -> str | None:
    """Return the branch that a refspec pushes to, or None for a tag."""
    name = refspec.text.removeprefix("+").rpartition(":")[2]
    if not refspec.known or name in ("", "HEAD", "@") or "*" in name:
        return _ANY_BRANCH
    return None if name.startswith("refs/tags/") else re.sub(r"^(refs/)?heads/", "", name)


def _note_search(call: Invocation, name: str, options: Options, operands: list[Arg]) -> None:
    """Note the search that the subcommand makes. `operands` are its revisions and pathspecs."""
    is_summary = options.has(_SUMMARIES) and not options.has(_PATCHES)
    if call.cwd is None or (name == "diff" and (is_summary or options.has("--cached --staged"))):
        return
    here = os.path.realpath(call.cwd)
    top = checkout_root(here)
    folders = [arg for arg in operands if os.path.isdir(os.path.join(here, arg.text))]
    real = (os.path.realpath(os.path.join(here, arg.text)) for arg in folders)
    # For a folder outside the checkout, `git diff` compares as `diff -r` does.
    leaves = not top or any(not f"{path}/".startswith(f"{top}/") for path in real)
    if name == "diff" and (leaves or options.has("--no-index")):
        call.read(*folders, search=Search(remedy="use diff -r with -x"))
        return
    pathspecs = texts(operands)
    if name != "add" and options.before_dashes is None:
        pathspecs = [word for word in pathspecs if _is_no_revision(word, here)]
    elif name != "add":
        after_dashes = len(options.operands[options.before_dashes :])
        pathspecs = pathspecs[max(len(pathspecs) - after_dashes, 0) :]
    # `--literal-pathspecs` and its like change what they mean.
    if any(arg.text.startswith("--") and "pathspec" in arg.text for arg in call.args):
        pathspecs = []
    if name in ("grep", "archive") and all(each.startswith(":") for each in pathspecs):
        pathspecs += ["."] * all(map(_excludes, pathspecs))
    search = GitSearch(root=top or here, cwd=here, pathspecs=tuple(pathspecs))
    if name in ("diff", "add"):
        search = replace(search, only_changed=True, only_secrets=True)
    is_forced = name == "add" and options.has("-f --force")
    if is_forced or options.has("--no-index --no-exclude-standard --recurse-submodules"):
        search = replace(search, untracked="all")
    elif options.has("--untracked") or (name == "add" and not options.has("-u --update")):
        search = replace(search, untracked="unignored")
    if top or options.has("--no-index"):
        call.effects.search(here, search)


def _is_no_revision(word: str, cwd: str) -> bool:
    return word.startswith(("*", ":!", ":^", ":(")) or os.path.lexists(os.path.join(cwd, word))


def _excludes(pathspec: str) -> bool:
    return pathspec.startswith((":!", ":^")) or "exclude" in pathspec.partition(")")[0]
