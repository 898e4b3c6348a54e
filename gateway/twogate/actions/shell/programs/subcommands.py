"""The full name of a subcommand, for programs that take aliases or abbreviations."""

import functools
import re

# Each word is a subcommand, and after `=` its aliases.
_NAMES = {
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
    entries = (re.split("[=,]", word) for word in _NAMES.get(program, "").split())
    return {spelling: names[0] for names in entries for spelling in names}


def full_name(program: str, word: str) -> str:
    spellings = _spellings(program)
    name = re.sub("[A-Z]", lambda found: f"-{found[0].lower()}", word) if program == "npm" else word
    if name in spellings or program not in _ABBREVIATING:
        return spellings.get(name, word)
    meant = {full for spelling, full in spellings.items() if spelling.startswith(name)}
    return meant.pop() if len(meant) == 1 else word
