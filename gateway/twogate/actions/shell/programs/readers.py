"""Programs that only read or search, each with the options under which that is so."""

import os
import re

from twogate.actions.searches.filters import GIT, RIPGREP, ByName, Ripgrep
from twogate.actions.searches.search import Search
from twogate.actions.shell.programs.invocation import HERE, Examiner, Invocation, texts
from twogate.actions.shell.programs.options import Options, parse
from twogate.actions.shell.state import Arg

_SUMS = "-btz -a= --binary --text --tag --zero --algorithm="
_HEAD = "-# -qvz -nc= --lines= --bytes= --quiet --silent --verbose --zero-terminated"
_CONTENT = {
    "cat": "-AbeEnstTuv --number --number-nonblank --show-all --show-ends --show-tabs "
    "--squeeze-blank --show-nonprinting",
    "tac": "-br -s= --before --regex --separator=",
    "head": _HEAD,
    "tail": f"{_HEAD} -fFr -s= --follow=? --retry --pid= --sleep-interval=",
    "wc": "-clLmw --bytes --chars --lines --words --max-line-length --total=",
    "nl": "-p -bdfhilnsvw= --body-numbering= --number-format= --number-width= --number-separator= "
    "--starting-line-number= --line-increment=",
    "cut": "-nsz -bcdf= --bytes= --characters= --delimiter= --fields= --complement "
    "--only-delimited --output-delimiter= --zero-terminated",
    "sort": "-bdfgiMhnRrVcCmsuz -ktS= -o=w --output=w --key= --field-separator= --reverse --unique "
    "--numeric-sort --human-numeric-sort --general-numeric-sort --version-sort --ignore-case "
    "--stable --check=? --month-sort --random-sort --dictionary-order --ignore-leading-blanks "
    "--zero-terminated --merge --sort= --buffer-size= --parallel= --random-source=r",
    "comm": "-123z --check-order --nocheck-order --output-delimiter= --total",
    "cmp": "-bls -in= --silent --quiet --verbose --print-bytes --bytes= --ignore-initial=",
    "join": "-iz -aejotv12= --header --ignore-case --check-order --nocheck-order",
    "paste": "-sz -d= --serial --delimiters=",
    "column": "-tnxeJ -scoNR= --table --separator= --output-separator=",
    "fold": "-# -bs -w= --width= --spaces --bytes",
    "fmt": "-# -cstu -wpg= --width=",
    "expand": "-# -i -t= --tabs= --initial",
    "unexpand": "-a -t= --tabs= --all",
    "rev": "",
    "od": "-abcdfilosvx -AjNt= -wS=? --address-radix= --format= --read-bytes= --skip-bytes=",
    "hexdump": "-bcCdovx -nse= -f=r",
    "strings": "-# -af -nte= --all --bytes=",
    "base64": "-dDi -w= --decode --wrap= --ignore-garbage",
    "base32": "-di -w= --decode --wrap=",
    "file": "-bikLhN --brief --mime --mime-type --mime-encoding --dereference",
    "shuf": "-rz -n= -o=w --output=w --head-count= --repeat",
    "zcat": "-fq",
    **dict.fromkeys(("md5sum", "sha1sum", "sha224sum", "sha256sum", "sha384sum"), _SUMS),
    **dict.fromkeys(("sha512sum", "shasum", "b2sum", "cksum"), _SUMS),
}
_NAMES = {
    "ls": "-1aAbBcCdfFgGhHiklmnNopqQrRsStuUvxXZ -ITw= --all --almost-all --color=? --classify=? "
    "--directory --human-readable --inode --recursive --reverse --size --sort= --time= --si "
    "--time-style= --full-time --group-directories-first --ignore= --hide= --format= --width= "
    "--no-group --numeric-uid-gid --block-size= --indicator-style= --quoting-style= --file-type",
    "du": "-0abchHkmPsSx -dBt= --all --apparent-size --bytes --total --human-readable --si "
    "--summarize --max-depth= --exclude= --threshold= --block-size= --time=? --inodes "
    "--one-file-system --separate-dirs",
    "tree": "-adfFghipsuDCnrtvJQNx -LIP= -o=w --dirsfirst --noreport --prune --gitignore --du "
    "--charset= --filelimit= --sort= --matchdirs --ignore-case",
    "stat": "-Lt -c= --format= --printf= --terse --dereference",
    "readlink": "-efmnqsvz --canonicalize",
    "realpath": "-eLmPqsz --relative-to=r --relative-base=r",
}
_NO_FILES = {
    "pwd": "-LP",
    "whoami": "",
    "uname": "-amnoprsvi --all",
    "id": "-gGnru",
    "nproc": "--all",
    "which": "-a",
    "type": "-afptP",
    "tr": "-cCdst --delete --squeeze-repeats --complement",
    "seq": "-# -w -fs= --separator= --format= --equal-width",
    "sleep": "",
}
_UNIQ = (
    "-cdDiuz -fsw= --count --repeated --unique --ignore-case --skip-fields= --skip-chars= "
    "--check-chars= --all-repeated=? --group=?"
)
_XXD = "-abeEipu -cglos="
_DATE = "-uR -d= -I=? -r=r --utc --date= --iso-8601=? --rfc-3339= --rfc-email"
_JQ = (
    "-acCejMnrRsS --raw-output --compact-output --slurp --sort-keys --null-input --exit-status "
    "--raw-input --join-output --tab --indent= --monochrome-output --color-output"
)
READ_EACH_OPERAND = frozenset(
    ("cat", "head", "tail", "wc", "nl", "grep", "egrep", "fgrep", "rg", "ls", "stat", "du", "file")
) | {name for name, spec in _CONTENT.items() if spec == _SUMS}
"""The programs that no file name, at any place in their arguments, can make write or run."""
_FILE_TESTS = re.compile(r"-[abcdefghkprsuwxGLNOS]")
_BINARY_TESTS = ("=", "==", "!=", "<", ">", "-eq", "-ne", "-lt", "-le", "-gt", "-ge")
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


def _read_only_options(call: Invocation, spec: str) -> Options:
    """Parse the options. The run is read-only if all are known and none names an output."""
    options = call.options(f"{spec} --help --version")
    writes = any(f"{name}=w" in spec for name, _ in options.given)
    call.read_only = options.all_known and not writes
    return options


def _content(call: Invocation) -> None:
    call.read(*_read_only_options(call, _CONTENT[call.name]).operands)


def _names(call: Invocation) -> None:
    call.read_metadata(*_read_only_options(call, _NAMES[call.name]).operands or [HERE])


def _no_files(call: Invocation) -> None:
    operands = _read_only_options(call, _NO_FILES[call.name]).operands
    if call.name in ("which", "type"):
        call.read_metadata(*(arg for arg in operands if "/" in arg.text))


def _prints(call: Invocation) -> None:
    call.read_only = call.takes_anything = True


def _printf(call: Invocation) -> None:
    # `-v` and `%n` assign to a variable, whose name can hold a command.
    args = call.args[1:] if texts(call.args[:1]) == ["--"] else call.args
    assigns = re.compile(r"^-v|%[^%a-zA-Z]*[hjlLtz]*n").search
    if args and args[0].known and not assigns(args[0].text):
        _prints(call)
    else:
        call.opaque("printf may set a variable")


def _test(call: Invocation) -> None:
    args = call.args[:-1] if call.name == "[" else call.args
    args = args[1:] if texts(args[:1]) == ["!"] else args
    words = texts(args)
    call.read_only = "-v" not in words and "-R" not in words
    if not call.read_only:
        call.opaque("test -v can run a command in a variable's name")
    operator = args[-2] if len(args) in (2, 3) else None
    if all(arg.single for arg in args) and operator and operator.known:
        call.takes_anything = operator.text in (("-n", "-z") if len(args) == 2 else _BINARY_TESTS)
    for number, word in enumerate(words[:-1]):
        joins = word == "-a" and number > 0
        if _FILE_TESTS.fullmatch(word) and not joins:
            call.read_metadata(args[number + 1])
        elif word in ("-nt", "-ot", "-ef"):
            call.read_metadata(args[number - 1], args[number + 1])


def _input_and_output(call: Invocation) -> None:
    operands = _read_only_options(call, _UNIQ if call.name == "uniq" else _XXD).operands
    call.read(*operands[:1])
    if outputs := [arg for arg in operands[1:] if arg.text != "-"]:
        call.read_only = False
        call.write(*outputs)


def _xxd(call: Invocation) -> None:
    # Its options are words, as in `-ps`, and never clusters.
    call.args = [arg.part("-p") if arg.text == "-ps" else arg for arg in call.args]
    _input_and_output(call)
    call.read_only &= not any(re.match(r"-[a-zA-Z]\D", arg.text) for arg in call.args)


def _jq(call: Invocation) -> None:
    args, rest = [], iter(call.args)
    for arg in rest:
        if arg.text in ("--arg", "--argjson", "--slurpfile", "--rawfile"):
            _, value = next(rest, None), next(rest, None)
            if value and arg.text.endswith("file"):
                call.read(value)
        else:
            args.append(arg)
    options = call.options(_JQ, args)
    program = "".join(texts(options.operands[:1]))
    reaches_out = re.search(r"(?<![.\w])(?:env|import|include|modulemeta)\b|\$\s*ENV", program)
    call.read_only = options.all_known and not reaches_out
    call.read(*options.operands[1:])


def _date(call: Invocation) -> None:
    options = _read_only_options(call, _DATE)
    call.read_only &= all(arg.text.startswith("+") for arg in options.operands)


def _viewer(call: Invocation) -> None:
    """Note the reads of a pager or an editor, which is not read-only since it can do more."""
    call.read(*(arg for arg in call.args if not arg.text.startswith(("-", "+"))))


def _searched(options: Options) -> list[Arg]:
    has_pattern = options.has("-e -f --regexp --file --files --type-list")
    return options.operands if has_pattern else options.operands[1:]


def _grep(call: Invocation) -> None:
    options = _read_only_options(call, _GREP)
    follow = options.has("-R --dereference-recursive")
    if call.name != "rgrep" and not follow and not options.has("-r --recursive -d --directories"):
        call.read(*_searched(options))
        return
    rules = [
        # What `--exclude-from` lists is not known, but it counts as an exclusion in the order.
        (value.text * (name != "--exclude-from"), name == "--include")
        for name, value in options.given
        if value and name in ("--include", "--exclude", "--exclude-from")
    ]
    for file in _searched(options) or [HERE]:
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
    options = _read_only_options(call, _RG)
    files = _searched(options)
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
    options = _read_only_options(call, _DIFF)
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
    **dict.fromkeys(_CONTENT, _content),
    **dict.fromkeys(_NAMES, _names),
    **dict.fromkeys(_NO_FILES, _no_files),
    **dict.fromkeys(("echo", "true", "false", ":", "basename", "dirname"), _prints),
    **dict.fromkeys(("less", "more", "bat", "view", "vi", "vim", "nvim", "nano"), _viewer),
    **dict.fromkeys(("emacs", "bzcat", "xzcat", "zless", "iconv", "sdiff", "diff3", "pr"), _viewer),
    **dict.fromkeys(("test", "["), _test),
    "uniq": _input_and_output,
    "xxd": _xxd,
    "printf": _printf,
    "jq": _jq,
    "date": _date,
    **dict.fromkeys(("grep", "egrep", "fgrep", "rgrep"), _grep),
    **dict.fromkeys(("ag", "ack", "ugrep", "ug", "ggrep"), _other_searcher),
    "rg": _ripgrep,
    "diff": _diff,
}
