"""Programs that only read, each with the options under which that is so."""

import re

from twogate.actions.shell.programs.invocation import HERE, Examiner, Invocation, texts
from twogate.actions.shell.programs.options import Options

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


def read_only_options(call: Invocation, spec: str) -> Options:
    """Parse the options. The run is read-only if all are known and none names an output."""
    options = call.options(f"{spec} --help --version")
    writes = any(f"{name}=w" in spec for name, _ in options.given)
    call.read_only = options.all_known and not writes
    return options


def _content(call: Invocation) -> None:
    call.read(*read_only_options(call, _CONTENT[call.name]).operands)


def _names(call: Invocation) -> None:
    call.read_metadata(*read_only_options(call, _NAMES[call.name]).operands or [HERE])


def _no_files(call: Invocation) -> None:
    operands = read_only_options(call, _NO_FILES[call.name]).operands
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
    operands = read_only_options(call, _UNIQ if call.name == "uniq" else _XXD).operands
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
    options = read_only_options(call, _DATE)
    call.read_only &= all(arg.text.startswith("+") for arg in options.operands)


def _viewer(call: Invocation) -> None:
    """Note the reads of a pager or an editor, which is not read-only since it can do more."""
    call.read(*(arg for arg in call.args if not arg.text.startswith(("-", "+"))))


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
}
