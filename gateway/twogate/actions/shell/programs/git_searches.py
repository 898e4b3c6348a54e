"""The files of the working tree whose content a git command shows or copies."""

import os
from dataclasses import replace

from twogate.actions.searches.filters import GitSearch
from twogate.actions.searches.ignores import checkout_root
from twogate.actions.searches.search import Search
from twogate.actions.shell.programs.invocation import Invocation
from twogate.actions.shell.programs.options import Options
from twogate.actions.shell.state import Arg

_SUMMARIES = "--stat --numstat --shortstat --name-only --name-status --quiet --raw -s --no-patch"
_PATCHES = "-p -u -U --patch --unified --patch-with-stat --binary --check -S -G"


def note_search(call: Invocation, name: str, options: Options, operands: list[Arg]) -> None:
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
    after = len(options.operands) - (options.before_dashes or 0)
    pathspecs = [
        arg.text
        for at, arg in enumerate(operands)
        if name == "add"
        or (options.before_dashes is not None and at >= len(operands) - after)
        or (options.before_dashes is None and _is_no_revision(arg.text, here))
    ]
    # `--literal-pathspecs` and its like change what they mean.
    if any(arg.text.startswith("--") and "pathspec" in arg.text for arg in call.args):
        pathspecs = []
    if name in ("grep", "archive") and all(each.startswith(":") for each in pathspecs):
        pathspecs += ["."] * all(map(_excludes, pathspecs))
    search = GitSearch(root=top or here, cwd=here, pathspecs=tuple(pathspecs))
    if name in ("diff", "add"):
        search = replace(search, only_changed=True, only_secrets=True)
    if options.has("--no-index --no-exclude-standard --recurse-submodules") or (
        name == "add" and options.has("-f --force")
    ):
        search = replace(search, untracked="all")
    elif options.has("--untracked") or (name == "add" and not options.has("-u --update")):
        search = replace(search, untracked="unignored")
    if top or options.has("--no-index"):
        call.effects.search(here, search)


def _is_no_revision(word: str, cwd: str) -> bool:
    return word.startswith(("*", ":!", ":^", ":(")) or os.path.lexists(os.path.join(cwd, word))


def _excludes(pathspec: str) -> bool:
    return pathspec.startswith((":!", ":^")) or "exclude" in pathspec.partition(")")[0]
