"""sed and awk, whose scripts can write files and run commands."""

import re

from twogate.actions.shell.programs.invocation import Examiner, Invocation, texts
from twogate.actions.shell.state import Arg

_SED = (
    "-nErsuz -el= -f=r -i=? --quiet --silent --regexp-extended --separate --unbuffered --posix "
    "--null-data --sandbox --expression= --file=r --in-place=? --line-length="
)


def _pattern(end: str) -> str:
    """Return a regex for sed's pattern up to `end`. Seds differ on an `end` in brackets."""
    other = rf"(?!{end})"
    bracket = rf"\[\^?\]?+(?>(?:\[:\w+:\]|\\[tnrsw.]|{other}[^]\[\\\n])*)\]"
    return rf"(?>(?:{other}[^\\\[\n]|\\.|{bracket})*){end}"


_ADDRESS = rf"(?:\d+(?:~\d+)?|\$|[+~]\d+|/{_pattern('/')}I?)"
_SED_COMMAND = re.compile(
    rf"""[\s;]*+(?:{_ADDRESS}(?:[ ]*,[ ]*{_ADDRESS})?)?[ ]*!?[ ]*(?:
        [{{}}]
      | (?:[pPdDnNgGhHxz=]|[qQl][ ]*\d*
          | s(?P<end>[/|\#,;:@!%_~]){_pattern("(?P=end)")}
            (?>(?:(?!(?P=end))[^\\\n]|\\.)*)(?P=end)[gpiImM\d]*+
        )[ ]*(?:(?P<flag>w)[ ]*(?P<output>[^\n]+)|(?=[;}}\n]|\Z))
      | (?P<use>[rRwW])[ ]*(?P<file>[^\n]+)
    )""",
    re.X,
)
_AWK_STRING = re.compile(r'"(?>(?:[^"\\\n]|\\.)*)"')
_AWK_REACHES_OUT = re.compile(
    r"system|getline|ENVIRON|ARGV|ARGC|SYMTAB|PROCINFO|extension|@|\\\n|(?<!\|)\|(?!\|)"
)


def _sed_only_prints(call: Invocation, script: str) -> bool:
    """Note the files that the script uses, and return whether it does nothing but print."""
    position, script, only_prints = 0, script.rstrip("; \t\n"), True
    while position < len(script):
        if not (found := _SED_COMMAND.match(script, position)):
            call.opaque("this sed script may run commands or use other files")
            return False
        position = found.end()
        if use := found["use"] or found["flag"]:
            (call.read if use in "rR" else call.write)(Arg(found["file"] or found["output"]))
            only_prints = False
    return only_prints


def _sed(call: Invocation) -> None:
    options = call.options(_SED)
    scripts, files = options.values("-e --expression"), options.operands
    from_file, in_place = options.has("-f --file"), options.has("-i --in-place")
    if in_place and texts(files[:1]) == [""]:  # BSD's `-i ''`
        files = files[1:]
    if not scripts and not from_file:
        scripts, files = files[:1], files[1:]
    only_prints = _sed_only_prints(call, "\n".join(texts(scripts)))
    call.read_only = options.all_known and only_prints and not from_file and not in_place
    call.read(*files)
    if in_place:
        call.write(*files)
        for suffix in options.values("-i --in-place"):
            call.write(*(file.part(file.text + suffix.text) for file in files))


def _awk(call: Invocation) -> None:
    options = call.options("-Fvi= -f=r --field-separator= --assign= --file=r", stop=True)
    from_file = options.has("-f --file")
    program = "" if from_file else "".join(texts(options.operands[:1]))
    operands = options.operands if from_file else options.operands[1:]
    files = [arg for arg in operands if not re.match(r"[A-Za-z_]\w*=", arg.text)]
    # A quote in a regular expression would hide code from this, so then strings count as code.
    code = program if "/" in program or "#" in program else _AWK_STRING.sub('""', program)
    redirects = ">" in code.partition("print")[2]
    harmless = not (redirects or _AWK_REACHES_OUT.search(code) or options.has("-i") or from_file)
    options_follow = any(arg.text.startswith(("-", "/inet")) and arg.text != "-" for arg in files)
    call.read_only = options.all_known and harmless and not options_follow
    call.read(*files)
    if "inplace" in texts(options.values("-i")):
        call.write(*files)


EXAMINERS: dict[str, Examiner] = {"sed": _sed, **dict.fromkeys(("awk", "gawk", "mawk"), _awk)}
