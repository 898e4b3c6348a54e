"""Package managers and similar tools: their subcommand, and the program that they may run."""

import functools
import re

from twogate.actions.shell.programs.invocation import Examiner, Invocation, Launch, texts
from twogate.actions.shell.programs.options import Options, parse, without_unknown_option
from twogate.actions.shell.state import Arg, joined

_NPM = (
    "-gsqdyf -wC= --global --silent --quiet --verbose --yes --force --json --dry-run --offline "
    "--if-present --ignore-scripts --workspaces --prefix= --workspace= --loglevel= --tag= "
    "--access= --otp="
)
_PNPM = "-rwsg -CF= --recursive --silent --parallel --dir= --filter="
# The options that may come before the subcommand.
_WITH_SUBCOMMANDS = {
    "npm": _NPM,
    "pnpm": _PNPM,
    "yarn": "-s --silent --cwd=",
    "pip": "-qv --quiet --verbose --no-cache-dir --isolated --disable-pip-version-check",
    "uv": "-qvn --quiet --verbose --no-cache --offline --directory= --project=",
    "poetry": "-qvn -CP= --directory= --project= --no-interaction",
    "docker": "-D -Hcl= --host= --context= --log-level= --config=",
    "podman": "-c= --connection= --log-level=",
    "docker-compose": "-fp= --file= --project-name= --profile= --env-file=",
    "kubectl": "-n= --namespace= --context= --kubeconfig=",
    "cargo": "-qv --quiet --verbose --locked --offline --frozen --color=",
    "go": "-C=",
    "gh": "-R= --repo=",
    **dict.fromkeys(("apt", "apt-get", "dnf", "yum", "apk"), "-yq --yes --quiet"),
    **dict.fromkeys(("bun", "deno", "pipx", "pipenv", "pdm", "conda", "mamba", "micromamba"), ""),
    **dict.fromkeys(("gem", "bundle", "composer", "dotnet", "brew", "rustup", "helm"), ""),
    **dict.fromkeys(("terraform", "systemctl", "hatch", "rye", "pixi", "direnv", "mise"), ""),
    **dict.fromkeys(("asdf", "pyenv", "rbenv"), ""),
}
_NPX = f"{_NPM} -pc= --no --package= --call="
_UV = (
    "-qvnmsU -pw= --quiet --verbose --frozen --locked --offline --isolated --active --exact --dev "
    "--all-extras --all-groups --all-packages --module --script --refresh --upgrade --python= "
    "--with= --with-editable= --with-requirements= --extra= --group= --only-group= --no-group= "
    "--no-extra= --package= --project= --directory= --env-file= --from= --index= --index-url="
)
_CONDA = "-v -np= --name= --prefix= --cwd= --live-stream"
# The words that lead to another program, and the options that may come before it.
_RUNNERS = {
    **dict.fromkeys(("npx", "npm exec"), _NPX),
    **dict.fromkeys(("pnpx", "pnpm exec", "pnpm dlx"), f"{_PNPM} -c --shell-mode --package="),
    **dict.fromkeys(("yarn dlx", "bunx", "bun x"), "-q -p= --quiet --bun --package="),
    **dict.fromkeys(("uvx", "uv run", "uv tool run"), _UV),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), _CONDA),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "hatch run", "rye run"), "-qv"),
    **dict.fromkeys(("bundle exec", "gem exec", "composer exec", "yarn exec", "bun exec"), ""),
    **dict.fromkeys(("asdf exec", "pyenv exec", "rbenv exec", "mise exec", "mise x"), ""),
    **dict.fromkeys(("corepack", "rustup run", "direnv exec"), ""),
    "pixi run": "-e= --environment= --frozen --locked",
    "pipx run": "-qv --spec= --python=",
}
PYTHON_RUNNERS = ("uv", "poetry", "pipenv", "pdm", "hatch", "pipx")
_NAMES_A_PLACE_FIRST = ("rustup run", "direnv exec")
_RUNS_SHELL_CODE = ("yarn exec", "bun exec")
_ELSEWHERE = "-C -F -r --dir --directory --cwd --filter --recursive --workspace --workspaces"
# pnpm runs a word that is neither a subcommand nor a script. No script is likely named so.
_NO_SCRIPT = ("git", "sudo", "su", "doas", "npm", "npx", "sh", "bash", "cat", "curl", "wget")
_PACKAGE = re.compile(r"(?:@[\w.-]+/)?(\w[\w.-]*)(?:(?:@|==).*)?")
# Each word is a subcommand, and after `=` its aliases.
_SUBCOMMANDS = {
    "npm": "access adduser=add-user audit bugs=issues cache completion config=c dedupe=ddp "
    "ci=clean-install,ic,install-clean,isntall-clean deprecate diff dist-tag=dist-tags docs=home "
    "doctor edit exec=x explain=why explore find-dupes fund get help=hlep help-search hook "
    "init=create,innit install=add,i,in,ins,inst,insta,instal,isnt,isnta,isntal,isntall "
    "install-ci-test=cit,clean-install-test,sit install-test=it link=ln ll=la login logout ls=list "
    "org=ogr outdated owner=author pack ping pkg prefix profile prune publish query rebuild=rb "
    "repo restart root run=run-script,rum,urn sbom search=find,s,se set shrinkwrap star stars "
    "start stop team test=t,tst token undeprecate uninstall=unlink,remove,rm,r,un unpublish unstar "
    "update=u,up,upgrade,udpate version=verison view=info,show,v whoami",
    "gem": "build cert check cleanup contents dependency environment exec fetch help info "
    "install=i list lock open outdated owner pristine push rdoc search signin=login signout=logout "
    "sources specification stale uninstall unpack update which yank",
    "bundle": "add binstubs cache=package,pack check clean config console doctor env exec=e,ex,exe "
    "gem help info init install=i list=ls lock open outdated platform plugin pristine remove show "
    "update version",
    "pnpm": "install=i update=up,upgrade remove=rm,uninstall,un test=t,tst run=run-script list=ls",
    "bun": "install=i add=a remove=rm",
    "cargo": "build=b check=c doc=d run=r test=t remove=rm",
}
_ABBREVIATING = ("npm", "gem", "bundle")


@functools.cache
def _spellings(program: str) -> dict[str, str]:
    entries = (re.split("[=,]", word) for word in _SUBCOMMANDS.get(program, "").split())
    return {spelling: names[0] for names in entries for spelling in names}


def _full_name(program: str, word: str) -> str:
    """Return the full name of a subcommand, for programs that take aliases or abbreviations."""
    spellings = _spellings(program)
    name = re.sub("[A-Z]", lambda found: f"-{found[0].lower()}", word) if program == "npm" else word
    if name in spellings or program not in _ABBREVIATING:
        return spellings.get(name, word)
    meant = {full for spelling, full in spellings.items() if spelling.startswith(name)}
    return meant.pop() if len(meant) == 1 else word


def _with_subcommand(call: Invocation) -> None:
    args, spec = call.args, _WITH_SUBCOMMANDS[call.name]
    if call.name == "cargo" and args and args[0].text.startswith("+"):
        args = args[1:]
    options = parse(args, spec, stop=True)
    # Any flag of npm's may be given a value.
    for _ in range(16 if call.name in ("npm", "pnpm") else 0):
        if texts(options.operands[:1]) not in (["true"], ["false"]):
            break
        args = options.operands[1:]
        later = parse(args, spec, stop=True)
        later.all_known &= options.all_known
        options = later
    if not (words := options.operands):
        return
    if not options.all_known:
        call.opaque(f"an option before {call.name}'s subcommand is not known, and may hide it")
        if other := without_unknown_option(args, spec):
            call.starts.append(Launch([Arg(call.name), *other], call.cwd))
    words = [words[0].part(_full_name(call.name, words[0].text)), *words[1:]]
    call.set_subcommand(words)
    _follow(call, words, options)


def _follow(call: Invocation, words: list[Arg], before: Options) -> None:
    """Note the program that the subcommand runs, if it runs one."""
    cwd = None if before.has(_ELSEWHERE) else call.cwd
    if call.name == "yarn" and words[0].text == "workspace":
        call.starts.append(Launch([Arg("yarn"), *words[2:]], None))
    elif call.name == "pnpm" and words[0].text in _NO_SCRIPT:
        call.starts.append(Launch(words, cwd))
    for count in (1, 2):
        if (runner := " ".join([call.name, *texts(words[:count])])) in _RUNNERS:
            # Such as `pnpm -c exec`.
            shell = [Arg("-c")] if call.name == "pnpm" and before.has("-c --shell-mode") else []
            _run(call, runner, [*shell, *words[count:]], cwd)
            return


def _run(call: Invocation, runner: str, args: list[Arg], cwd: str | None) -> None:
    spec = _RUNNERS[runner]
    if call.name == "mise" and "--" in texts(args):
        args = args[texts(args).index("--") :]
    if other := without_unknown_option(args, spec):
        _run(call, runner, other, cwd)
    options = parse(args, spec, stop=True)
    words = options.operands[runner in _NAMES_A_PLACE_FIRST :]
    cwd = None if options.has(_ELSEWHERE) else cwd
    if runner == "npm exec" and options.before_dashes is None and "--" in texts(words):
        del words[texts(words).index("--")]
    for code in options.values("-c --call"):
        call.start_shell(code, cwd)
    if not words:
        return
    is_shell_mode = call.name.startswith("pnp") and options.has("-c --shell-mode")
    if is_shell_mode or runner in _RUNS_SHELL_CODE:
        call.start_shell(joined(words), cwd)
    elif runner == "uv run" and options.has("-m --module"):
        call.starts.append(Launch([Arg("python"), Arg("-m"), *words], cwd))
    elif runner == "uv run" and (words[0].text.endswith(".py") or words[0].text == "-"):
        call.starts.append(Launch([Arg("python"), *words], cwd))
    else:
        if package := _PACKAGE.fullmatch(words[0].text):
            words[0] = words[0].part(package[1])
        call.starts.append(Launch(words, cwd))


def _runner(call: Invocation) -> None:
    _run(call, call.name, call.args, call.cwd)


EXAMINERS: dict[str, Examiner] = {
    **dict.fromkeys(_WITH_SUBCOMMANDS, _with_subcommand),
    **{name: _runner for name in _RUNNERS if " " not in name},
}
