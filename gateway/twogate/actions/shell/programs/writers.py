"""Programs that change files, and which files. For sed and awk, the script decides."""

import os
import re
from dataclasses import replace

from twogate.actions.searches.filters import ByName
from twogate.actions.searches.search import Search
from twogate.actions.shell.programs.invocation import HERE, Examiner, Invocation, texts
from twogate.actions.shell.programs.network import remote
from twogate.actions.shell.programs.options import Options, parse
from twogate.actions.shell.state import Arg

_PLAIN = {
    "mkdir": "-m= --mode=",
    "mkfifo": "-m= --mode=",
    "touch": "-dt= -r=r --date= --reference=r",
    "tee": "",
    "truncate": "-s= -r=r --size= --reference=r",
    "shred": "-ns= --iterations= --size=",
}
_TARGET = "-tS= --target-directory= --suffix= --no-target-directory --recursive --archive"
_COPIERS = {
    "cp": _TARGET,
    "mv": _TARGET,
    "ln": _TARGET,
    "install": f"{_TARGET} -mog= --mode= --owner= --group=",
    "scp": "-PoJlcS= -F=r -i=",
    "rsync": "-efBT= --rsh= --exclude= --include= --filter= --exclude-from=r --files-from=r "
    "--recursive --archive --port=",
}
_MOST_FOLDERS = 32
_TAR = (
    "-fCbHIKLNV= -TX=r --file= --directory= --files-from=r --exclude-from=r --exclude= --create "
    "--transform= --extract --get --list --append --update --strip-components= --to-stdout "
    "--remove-files --use-compress-program= --to-command= --checkpoint-action="
)
_SED = (
    "-nErsuz -el= -f=r -i=? --quiet --silent --regexp-extended --separate --unbuffered --posix "
    "--null-data --sandbox --expression= --file=r --in-place=? --line-length="
)


def _plain(call: Invocation) -> None:
    options = call.options(_PLAIN[call.name])
    appends = call.name == "tee" and options.has("-a --append")
    call.write(*options.operands, only_adds=appends or call.name in ("mkdir", "touch"))


def _remove(call: Invocation) -> None:
    options = call.options("--recursive")
    recursive = call.name == "rm" and options.has("-r -R --recursive")
    call.write(*options.operands, recursive=recursive, removes=True)
    # Removing everything in the home folder, or in one above it, counts as removing the folder.
    patterns = dict.fromkeys(arg.glob.rstrip("/") for arg in options.operands if arg.glob)
    for folder, name in map(os.path.split, patterns if recursive else ()):
        action = call.effects.resolve("write", Arg(folder or "."), call.cwd, True, True)
        if not name.strip("*") and action and action.facts["whole_home"]:
            call.effects.actions.append(action)


def _is_folder(call: Invocation, arg: Arg) -> bool:
    return arg.text.endswith("/") or call.is_folder(arg)


def _copy(call: Invocation) -> None:
    options = call.options(_COPIERS[call.name])
    sources, target = _sources_and_target(call, options)
    if target is None or (call.name == "install" and options.has("-d")):
        call.write(*options.operands)
        return
    into = options.has("-t --target-directory") or len(sources) > 1 or _is_folder(call, target)
    into &= not options.has("-T --no-target-directory") or call.name == "rsync"
    ports = texts(options.values("-P")) if call.name == "scp" else []
    sent = call.name in ("scp", "rsync") and remote(call, target, *ports[:1])
    for source in sources:
        fetched = call.name in ("scp", "rsync") and remote(call, source, *ports[:1])
        tree = options.has("-r -R -a --recursive --archive") or call.name == "mv"
        tree &= fetched or _is_folder(call, source)
        if not fetched:
            _note_source(call, options, source, tree)
        if not sent:
            name = os.path.basename(source.text.rstrip("/").rpartition(":")[2])
            merges = call.name == "rsync" and source.text.endswith("/")
            inside = Arg(os.path.join(target.text, name), target.known and source.known)
            new = inside if into and not merges else target
            spares = options.has("--ignore-existing" if call.name == "rsync" else "-n --no-clobber")
            call.write(new, recursive=tree, some=True, if_absent=spares)
            if call.name in ("mv", "ln") and call.cwd and new.known and source.known:
                path = os.path.join(call.cwd, new.text)
                is_relative = options.has("-s --symbolic") and not options.has("-r --relative")
                start = os.path.dirname(path) if is_relative else call.cwd
                call.effects.note_rename(os.path.join(start, source.text), path)


def _sources_and_target(call: Invocation, options: Options) -> tuple[list[Arg], Arg | None]:
    operands = options.operands
    if folders := options.values("-t --target-directory"):
        return operands, folders[-1]
    if len(operands) > 1:
        return operands[:-1], operands[-1]
    return operands, HERE if call.name == "ln" else None


def _note_source(call: Invocation, options: Options, source: Arg, tree: bool) -> None:
    # A move or a link shows and copies nothing.
    copies = options.has("-r -R -a --recursive --archive") and call.name not in ("mv", "ln")
    call.read(source, search=_copied(call, options) if copies else None)
    is_hard_link = call.name == "ln" and not options.has("-s --symbolic")
    is_hard_link |= call.name == "cp" and options.has("-l --link")
    if call.name == "mv" or options.has("--remove-source-files"):
        call.write(source, recursive=tree, removes=True)
    elif is_hard_link:
        # A hard link is another way to change the same file.
        call.write(source, recursive=tree)


def _copied(call: Invocation, options: Options) -> Search:
    follows = call.name == "scp" or options.has("-L -k --dereference --copy-links")
    if call.name != "rsync":
        remedy = "copy it with: tar -c {} -C FROM . | tar -x -C TO"
        return _excluding([], remedy, follows_links=follows)
    is_plain = not options.has("-f -F --include --include-from --filter")
    skipped = texts(options.values("--exclude")) if is_plain else []
    return _excluding(skipped, "add {}, with no --include or --filter", follows_links=follows)


def _excluding(patterns: list[str], remedy: str, *, follows_links: bool) -> ByName:
    """Return the search of a program whose `--exclude` takes the name of a file or a folder."""
    return ByName(
        rules=tuple((pattern, False) for pattern in patterns),
        skipped_folders=tuple(pattern.removesuffix("/") for pattern in patterns),
        follows_links=follows_links,
        remedy=remedy,
        skip_file=("--exclude={}",),
        skip_folder=("--exclude={}",),
    )


def _attributes(call: Invocation) -> None:
    # A mode such as `-x` looks like an option.
    args = [Arg("mode") if re.fullmatch(r"-[rwxXst]+", a.text) else a for a in call.args]
    options = call.options("--recursive --reference=r --from=", args)
    files = options.operands if options.has("--reference") else options.operands[1:]
    call.write(*files, recursive=options.has("-R --recursive"), only_adds=True)


def _dd(call: Invocation) -> None:
    for arg in call.args:
        key, _, value = arg.text.partition("=")
        if key in ("if", "of"):
            (call.read if key == "if" else call.write)(arg.part(value))


def _tar(call: Invocation) -> None:
    args = call.args
    if args and not args[0].text.startswith("-"):
        # In the old style, the values follow in the order of their letters.
        rest, spread = args[1:], []
        if len(args[0].text) > 256:
            call.effects.unfollowed("tar has more than 256 options in one word")
        for letter in args[0].text[:256]:
            spread += [Arg(f"-{letter}"), *([rest.pop(0)] if letter in "fCTXbI" and rest else [])]
        args = spread + rest
    options = call.options(_TAR, args)
    archives = [arg for arg in options.values("-f --file") if arg.text != "-"]
    folder = (options.values("-C --directory") or [HERE])[-1]
    if options.has("-I --use-compress-program --to-command --checkpoint-action"):
        call.opaque("an option makes tar run another program")
    if options.has("-c -r -u --create --append --update"):
        call.write(*archives)
        _pack(call, options, parse(args, _TAR, stop=True))
        return
    call.read(*archives)
    if options.has("-x --extract --get") and not options.has("-O --to-stdout"):
        call.write(folder, recursive=True, some=True)


def _pack(call: Invocation, options: Options, leading: Options) -> None:
    """Note what tar packs. An option applies to later members, so only `leading` apply to all."""
    folders = [HERE]
    for step in options.values("-C --directory"):
        path = os.path.join(folders[-1].text, step.text)
        folders.append(Arg(path, folders[-1].known and step.known))
    is_plain = not options.has("--anchored --no-wildcards --no-wildcards-match-slash")
    patterns = texts(leading.values("--exclude")) if is_plain else []
    skipped = [each for each in patterns if not each.endswith("/")]
    remedy = "put {} before the names of what it packs"
    search = _excluding(skipped, remedy, follows_links=options.has("-h -L --dereference"))
    paths = tuple(start + each for each in skipped if "/" in each for start in ("", "*/"))
    for folder in folders[len(leading.values("-C --directory")) :][-_MOST_FOLDERS:]:
        for member in options.operands:
            text = os.path.join(folder.text, member.text)
            file = Arg(text, folder.known and member.known, output=member.output)
            call.read(file, search=replace(search, skipped_paths=paths, spelling=member.text))
            if options.has("--remove-files"):
                call.write(file, recursive=True, removes=True)
    if len(folders) > _MOST_FOLDERS:
        call.effects.unfollowed(f"tar changes its folder {_MOST_FOLDERS} times or more")


def _zip(call: Invocation) -> None:
    args, skipped, is_pattern = [], [], False
    for arg in call.args:
        # The patterns run from `-x` to the next option, or to a lone `@`.
        if arg.text.startswith("-") or (is_pattern and arg.text == "@"):
            is_pattern = arg.text in ("-x", "--exclude")
            args += [] if arg.text == "@" else [arg]
        elif is_pattern:
            skipped.append(arg.text.removeprefix("./"))
        else:
            args.append(arg)
    options = call.options("-Pbnt= --recurse-paths --recurse-patterns", args)
    call.write(*options.operands[:1])
    skipped = [] if options.has("-w --no-wild --wild-stop-dirs") else skipped
    by_pattern = options.has("-R --recurse-patterns")
    for file in [HERE] if by_pattern else options.operands[1:]:
        spelling = os.path.normpath(file.text)
        search = ByName(
            skipped_paths=tuple(f"./{each}" if spelling == "." else each for each in skipped),
            spelling=spelling,
            follows_links=not options.has("-y --symlinks"),
            remedy="add -x {} at its end",
            skip_file=("*{}",),
            skip_folder=("*{}/*",),
        )
        call.read(file, search=search if by_pattern or options.has("-r --recurse-paths") else None)


def _seven_zip(call: Invocation) -> None:
    operands = parse(call.args, "").operands
    if texts(operands[:1]) in (["a"], ["u"]):
        call.write(*operands[1:2])
        call.read(*operands[2:] or [HERE], search=Search(remedy="use tar with --exclude"))


def _unzip(call: Invocation) -> None:
    options = call.options("-dP=")
    call.read(*options.operands[:1])
    if not options.has("-l -p -t -v -Z -c"):
        call.write(*options.values("-d") or [HERE], recursive=True, some=True)


def _compress(call: Invocation) -> None:
    options = call.options("-ST= --stdout --keep --list --test")
    call.read(*options.operands, search=Search() if options.has("-r --recursive") else None)
    if not options.has("-c -l -t --stdout --list --test"):
        removes = not options.has("-k --keep")
        call.write(*options.operands, recursive=options.has("-r"), removes=removes, some=True)


def _split(call: Invocation) -> None:
    operands = call.options("-abClnt= --bytes= --lines= --number=").operands
    call.read(*operands[:1])
    call.write(*operands[1:2] or [Arg("x")])


def _openssl(call: Invocation) -> None:
    call.set_subcommand(call.args)
    for option, value in zip(call.args, call.args[1:], strict=False):
        if option.text in ("-in", "-key", "-inkey"):
            call.read(value)
        elif option.text in ("-out", "-keyout"):
            call.write(value)


def _sed_pattern(end: str) -> str:
    """Return a regex for sed's pattern up to `end`. Seds differ on an `end` in brackets."""
    other = rf"(?!{end})"
    bracket = rf"\[\^?\]?+(?>(?:\[:\w+:\]|\\[tnrsw.]|{other}[^]\[\\\n])*)\]"
    return rf"(?>(?:{other}[^\\\[\n]|\\.|{bracket})*){end}"


_ADDRESS = rf"(?:\d+(?:~\d+)?|\$|[+~]\d+|/{_sed_pattern('/')}I?)"
_SED_COMMAND = re.compile(
    rf"""[\s;]*+(?:{_ADDRESS}(?:[ ]*,[ ]*{_ADDRESS})?)?[ ]*!?[ ]*(?:
        [{{}}]
      | (?:[pPdDnNgGhHxz=]|[qQl][ ]*\d*
          | s(?P<end>[/|\#,;:@!%_~]){_sed_pattern("(?P=end)")}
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


EXAMINERS: dict[str, Examiner] = {
    **dict.fromkeys(_PLAIN, _plain),
    **dict.fromkeys(_COPIERS, _copy),
    **dict.fromkeys(("rm", "rmdir", "unlink"), _remove),
    **dict.fromkeys(("chmod", "chown", "chgrp"), _attributes),
    **dict.fromkeys(("gzip", "gunzip", "bzip2", "bunzip2", "xz", "unxz"), _compress),
    "dd": _dd,
    "tar": _tar,
    "zip": _zip,
    **dict.fromkeys(("7z", "7za", "7zz"), _seven_zip),
    "unzip": _unzip,
    "split": _split,
    "openssl": _openssl,
    "sed": _sed,
    **dict.fromkeys(("awk", "gawk", "mawk"), _awk),
}
