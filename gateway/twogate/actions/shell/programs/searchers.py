"""grep, ripgrep and diff: the files and folders that they are given, and which files they open."""

import os
import re

from twogate.actions.searches.filters import ByName, Ripgrep
from twogate.actions.searches.ignores import GIT, RIPGREP
from twogate.actions.searches.search import Search
from twogate.actions.shell.programs.invocation import HERE, Examiner, Invocation, texts
from twogate.actions.shell.programs.options import Options, parse
from twogate.actions.shell.programs.readers import read_only_options
from twogate.actions.shell.state import Arg

_GREP = (
    "-# -EFGPiyvwxclLoqsbHhnTZzaIrRU -emABCdD= -f=r --regexp= --file=r --extended-regexp "
    "--fixed-strings --basic-regexp --perl-regexp --ignore-case --no-ignore-case --invert-match "
    "--word-regexp --line-regexp --count --color=? --colour=? --files-with-matches --max-count= "
    "--files-without-match --only-matching --quiet --silent --no-messages --byte-offset --null "
    "--with-filename --no-filename --label= --line-number --initial-tab --after-context= --text "
    "--before-context= --context= --group-separator= --no-group-separator --binary-files= "
    "--directories= --devices= --exclude= --exclude-from=r --exclude-dir= --include=g --recursive "
    "--dereference-recursive --line-buffered --null-data"
)
_RG = (
    "-abcFhHiIlnNopPqsSuUvVwx0. -eABCdEjmMrtT= -f=r -g=g --regexp= --file=r --glob=g --iglob=g "
    "--type= --type-not= --type-list --files --files-with-matches --files-without-match --count "
    "--count-matches --fixed-strings --ignore-case --smart-case --case-sensitive --word-regexp "
    "--line-regexp --invert-match --line-number --no-line-number --with-filename --no-filename "
    "--heading --no-heading --hidden --no-hidden --no-ignore --no-ignore-vcs --no-ignore-parent "
    "--only-matching --after-context= --before-context= --context= --max-count= --max-depth= "
    "--max-columns= --max-columns-preview --max-filesize= --multiline --multiline-dotall --pcre2 "
    "--color= --colors= --column --json --vimgrep --sort= --sortr= --stats --replace= --text "
    "--trim --quiet --null --pretty --passthru --no-messages --no-config --unrestricted --crlf "
    "--threads= --encoding= --engine= --ignore-file=r --byte-offset --context-separator= --binary"
)
_DIFF = (
    "-# -abBcdeEinNpqrstTuwyZ -CUWIxFL= -X=r --brief --recursive --unified=? --context=? --text "
    "--side-by-side --width= --suppress-common-lines --ignore-case --ignore-all-space --new-file "
    "--ignore-space-change --ignore-blank-lines --ignore-trailing-space --strip-trailing-cr "
    "--color=? --exclude= --exclude-from=r --label= --report-identical-files --minimal --normal "
    "--from-file=r --to-file=r --ignore-matching-lines= --show-c-function --no-dereference"
)


def _files(options: Options) -> list[Arg]:
    has_pattern = options.has("-e -f --regexp --file --files --type-list")
    return options.operands if has_pattern else options.operands[1:]


def _grep(call: Invocation) -> None:
    options = read_only_options(call, _GREP)
    follow = options.has("-R --dereference-recursive")
    if call.name != "rgrep" and not follow and not options.has("-r --recursive -d --directories"):
        call.read(*_files(options))
        return
    rules = [
        # What `--exclude-from` lists is not known, but it counts as an exclusion in the order.
        (value.text * (name != "--exclude-from"), name == "--include")
        for name, value in options.given
        if value and name in ("--include", "--exclude", "--exclude-from")
    ]
    for file in _files(options) or [HERE]:
        search = ByName(
            rules=tuple(rules),
            skipped_folders=tuple(v.text.rstrip("/") for v in options.values("--exclude-dir")),
            spelling=file.text,
            follows_links=follow or options.has("-S"),
            remedy="add {} after its other options",
            skip_file=("--exclude={}",),
            skip_folder=("--exclude-dir={}",),
        )
        call.read(file, follow=follow, search=search)


def _ripgrep(call: Invocation) -> None:
    options = read_only_options(call, _RG)
    files = _files(options)
    if options.has("--files"):
        call.read_metadata(*files or [HERE])
    elif options.has("--type-list --help -h --version -V") or (
        not files and call.stdin.is_pipe and not options.has("-f --file")
    ):
        call.read(*files or [HERE])
    else:
        for file in files or [HERE]:
            call.read(file, search=_ripgrep_search(call, options, file))


def _ripgrep_search(call: Invocation, options: Options, file: Arg) -> Ripgrep:
    names = [name for name, _ in options.given]
    unrestricted = names.count("-u") + names.count("--unrestricted")
    # These can undo any default.
    is_configured = "RIPGREP_CONFIG_PATH" in os.environ and not options.has("--no-config")
    is_unusual = is_configured or not options.all_known or options.has("--ignore-file")
    ignore_files: tuple[str, ...] = RIPGREP
    if is_unusual or unrestricted or options.has("--no-ignore --no-ignore-parent"):
        ignore_files = ()
    elif options.has("--no-ignore-vcs"):
        ignore_files = tuple(name for name in RIPGREP if name != GIT)
    # ripgrep applies `--iglob` after every `--glob`.
    globs = texts(options.values("-g --glob"))
    any_case = texts(options.values("--iglob"))
    if options.has("--glob-case-insensitive"):
        globs, any_case = [], globs + any_case
    globs += (re.sub("[A-Za-z]", _either_case, each) for each in any_case)
    depth = "".join(texts(options.values("-d --max-depth")[-1:]))
    named = call.path_of(file)
    is_direct = ".." not in file.text and os.path.realpath(named) == os.path.normpath(named)
    return Ripgrep(
        globs=tuple(globs),
        base=call.cwd if is_direct else None,
        types=("all",) if options.has("--type-add") else tuple(texts(options.values("-t --type"))),
        hidden=is_unusual or unrestricted > 1 or options.has("-. --hidden --no-ignore-parent"),
        ignore_files=ignore_files,
        follows_links=is_configured or options.has("-L --follow"),
        depth=int(depth) if re.fullmatch("[0-9]{1,4}", depth) else None,
        remedy="add {} after its other options",
        skip_file=("--iglob" if any_case else "-g", "!{}"),
        skip_folder=("--iglob" if any_case else "-g", "!{}/"),
    )


def _either_case(letter: re.Match[str]) -> str:
    return f"[{letter[0].lower()}{letter[0].upper()}]"


def _other_searcher(call: Invocation) -> None:
    """Note the search of a program whose options are not known, so any word may be the folder."""
    words = parse(call.args, "").operands
    folders = [arg for arg in words if call.is_folder(arg)]
    if len(words) > 1 or not call.stdin.sources:
        search = Search(remedy="use rg, or grep with --exclude")
        call.read(*[arg for arg in folders if arg is not words[0]] or [HERE], search=search)


def _diff(call: Invocation) -> None:
    options = read_only_options(call, _DIFF)
    follow, skipped = not options.has("--no-dereference"), texts(options.values("-x --exclude"))
    search = ByName(
        rules=tuple((pattern, False) for pattern in skipped),
        skipped_folders=tuple(skipped),
        follows_links=follow,
        depth=None if options.has("-r --recursive") else 1,
        remedy="add {}",
        skip_file=("-x", "{}"),
        skip_folder=("-x", "{}"),
    )
    files = [*options.operands, *options.values("--from-file --to-file")]
    # Beside a file, a folder stands for the file of the same name in it.
    is_plain = [os.path.isfile(call.path_of(file)) for file in files]
    is_brief = options.has("-q --brief") and not options.has("-I --ignore-matching-lines")
    compares_folders = not is_brief and is_plain.count(False) >= 2
    call.read(*files, follow=follow, search=search if compares_folders else None)
    if sorted(is_plain) == [False, True]:
        file, folder = files if is_plain[0] else files[::-1]
        if call.is_folder(folder):
            call.read(folder.part(os.path.join(folder.text, os.path.basename(file.text))))


EXAMINERS: dict[str, Examiner] = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "rgrep"), _grep),
    **dict.fromkeys(("ag", "ack", "ugrep", "ug", "ggrep"), _other_searcher),
    "rg": _ripgrep,
    "diff": _diff,
}
