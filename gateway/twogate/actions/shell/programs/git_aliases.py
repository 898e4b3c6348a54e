"""Works out what git runs for a name that is not one of its own commands."""

import difflib
import os
import shlex
import shutil
from collections.abc import Iterable, Sequence

from twogate.isolation import git, git_config
from twogate.isolation.git_config import Setting

# No alias can take the place of these.
_COMMANDS = frozenset(
    """add am annotate apply archive bisect blame branch bugreport bundle cat-file check-attr
    check-ignore check-mailmap check-ref-format checkout checkout-index cherry cherry-pick clean
    clone column commit commit-graph commit-tree config count-objects credential credential-cache
    credential-store daemon describe diff diff-files diff-index diff-tree difftool fast-export
    fast-import fetch fetch-pack filter-branch fmt-merge-msg for-each-ref for-each-repo
    format-patch fsck gc get-tar-commit-id grep hash-object help http-push index-pack init init-db
    interpret-trailers log ls-files ls-remote ls-tree mailinfo mailsplit maintenance merge
    merge-base merge-file merge-index merge-tree mergetool mktag mktree multi-pack-index mv name-rev
    notes pack-objects pack-refs patch-id prune prune-packed pull push range-diff read-tree rebase
    receive-pack reflog remote repack replace request-pull rerere reset restore rev-list rev-parse
    revert rm send-pack shortlog show show-branch show-index show-ref sparse-checkout stage stash
    status stripspace submodule switch symbolic-ref tag unpack-file unpack-objects update-index
    update-ref update-server-info upload-archive upload-pack var verify-commit verify-pack
    verify-tag version whatchanged worktree write-tree""".split()  # noqa: SIM905
)
_DOES_NOT_CORRECT = ("never", "show", "prompt")


def meanings(name: str, cwd: str, given: Iterable[str]) -> list[str]:
    """Return each text that git may put in place of this name. `given` are the values of `-c`.

    There are several if it depends on an `includeIf`, whose condition the command could change.
    """
    if name in _COMMANDS:
        return []
    checkout = git.checkout_around(os.path.realpath(cwd))
    pairs = (each.partition("=") for each in given)
    settings = [
        *git_config.of_user(),
        *(git_config.of_checkout(checkout[0]) if checkout else ()),
        *git_config.of_environment(),
        *(Setting(git_config.entry_of(key, value), "", False) for key, _, value in pairs),
    ]
    aliases = [each for each in settings if each.entry.section == "alias"]
    if found := _possible([each for each in aliases if _name_of(each) == name.lower()]):
        return found
    corrects = _possible([each for each in settings if each.entry.key == "help.autocorrect"])
    is_corrected = any(git_config.is_true(v) and v not in _DOES_NOT_CORRECT for v in corrects)
    if not is_corrected or is_program(name):
        return []
    return difflib.get_close_matches(name[:100], {*_COMMANDS, *map(_name_of, aliases)}, 1)


def is_program(name: str) -> bool:
    """Whether there is a `git-NAME` on PATH, which git prefers to an alias."""
    return "/" not in name and shutil.which(f"git-{name}") is not None


def words_of(alias: str) -> list[str]:
    try:
        return shlex.split(alias)
    except ValueError:  # git refuses it too
        return alias.split()


def _name_of(setting: Setting) -> str:
    _, subsection, name, _ = setting.entry
    if subsection is None:
        return name
    return (subsection if name == "command" else f"{subsection}.{name}").lower()


def _possible(settings: Sequence[Setting]) -> list[str]:
    """Return the values that one key may end up with, the last first."""
    values = []
    for setting in reversed(settings):
        values.append("true" if setting.entry.value is None else setting.entry.value)
        if not setting.is_conditional:
            break
    return list(dict.fromkeys(values))
