"""Programs that use the network, and which hosts they name."""

import os
import re
from urllib.parse import unquote

from twogate.actions.hosts import host_action
from twogate.actions.shell.effects import Effects
from twogate.actions.shell.programs.invocation import HERE, Examiner, Invocation, texts
from twogate.actions.shell.programs.options import Options
from twogate.actions.shell.state import Arg
from twogate.errors import InputError

_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21, "ssh": 22, "sftp": 22}
_PORTS |= {"git": 9418, "rsync": 873}
# Narrow on purpose: programs disagree about the host of any stranger URL.
_HOST = r"(?:[\w.~%:+=-]*@)?(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])"
_URL = re.compile(rf"(?:(?P<scheme>[A-Za-z]+)://)?{_HOST}(?::(?P<port>\d{{1,5}}))?(?:[/?#]|\Z)")
_SSH_PLACE = re.compile(rf"{_HOST}:(?!//)")
_CURL = (
    "-sSfLkiIvgGNqO46#0lnJ -XHAuedFmwrCbxK= -T=r -oDc=w --silent --show-error --fail --location "
    "--fail-with-body --insecure --include --head --verbose --compressed --get --no-buffer "
    "--globoff --remote-name --create-dirs --progress-bar --no-progress-meter --http1.1 --http2 "
    "--tlsv1.2 --request= --header= --user-agent= --user= --referer= --data= --data-raw= --json= "
    "--data-binary= --data-urlencode= --form= --max-time= --connect-timeout= --retry= --url= "
    "--retry-delay= --max-redirs= --write-out= --range= --continue-at= --cookie= --proto= --proxy= "
    "--config= --upload-file=r --output=w --dump-header=w --cookie-jar=w --cacert= --cert= --key="
)
_CURL_SENDS = "-d -F -H -w --data --data-binary --data-urlencode --json --form --header --write-out"
_WGET = (
    "-qvcSN46 -PtTUn= -Ooa=w -i=r --quiet --verbose --no-verbose --continue --spider --tries= "
    "--timeout= --user-agent= --header= --no-check-certificate --post-data= --method= "
    "--show-progress --directory-prefix= --output-document=w --output-file=w --input-file=r "
    "--post-file=r --body-file=r --server-response"
)


def connect(effects: Effects, host: str, port: str | int) -> None:
    try:
        if not 0 < int(port) < 65536:
            raise ValueError(port)
        effects.actions.append(host_action(host.strip("[]"), int(port)))
    except (InputError, ValueError):
        effects.opaque(f"the host {host}:{port} cannot be made out")


def connect_url(call: Invocation, url: Arg, scheme: str = "http") -> None:
    if url.text.lower().startswith("file:"):
        call.read(url.part(unquote(re.sub(r"(?i)^file:(//(localhost)?)?", "", url.text))))
    elif url.known and (found := _URL.match(url.text)):
        port = found["port"] or _PORTS.get((found["scheme"] or scheme).lower(), 0)
        connect(call.effects, found["host"], port)
    else:
        call.opaque(f"the host of {url.text} is not known")


def remote(call: Invocation, place: Arg, port: str = "22") -> bool:
    """If this is a URL or `host:path`, note the connection and return True."""
    if "://" in place.text:
        connect_url(call, place)
    elif found := _SSH_PLACE.match(place.text):
        connect(call.effects, found["host"], port)
    else:
        return False
    return True


def _save(call: Invocation, urls: list[Arg], folder: Arg) -> None:
    for url in urls:
        name = re.split(r"[?#]", url.text.split("://")[-1])[0].partition("/")[2].split("/")[-1]
        call.write(Arg(os.path.join(folder.text, name or "index.html"), url.known and folder.known))


def _other_hosts(call: Invocation, options: Options, redirecting: str) -> None:
    if not options.all_known or options.has(redirecting):
        call.opaque(f"an option may send {call.name} to other hosts or files")


def _curl(call: Invocation) -> None:
    options = call.options(f"{_CURL} --version --help")
    urls = options.operands + options.values("--url")
    for url in urls:
        connect_url(call, url)
    _other_hosts(call, options, "-x --proxy -K --config -n -J")
    call.read(*options.values("-K --config"))
    call.read(*(jar for jar in options.values("-b --cookie") if "=" not in jar.text))
    for value in options.values(_CURL_SENDS):
        if found := re.match(r'(?:[\w.\[\]-]*=?@|[\w.-]+=<)"?([^;"]+)', value.text):
            call.read(value.part(found[1]))
    if options.has("-O --remote-name"):
        _save(call, urls, HERE)


def _wget(call: Invocation) -> None:
    options = call.options(f"{_WGET} --version --help")
    for url in options.operands:
        connect_url(call, url)
    _other_hosts(call, options, "-i --input-file")
    if not options.has("-O --output-document --spider"):
        _save(call, options.operands, (options.values("-P --directory-prefix") or [HERE])[-1])


def _ssh(call: Invocation) -> None:
    spec = "-46AaCfGgKkMNnqsTtVvXxYy -BbcDeIiJLlmOoPpQRSWw= -F=r -E=w"
    options = call.options(spec, stop=True)
    # More options may follow the host.
    later = call.options(spec, options.operands[1:], stop=True)
    options.given += later.given
    _other_hosts(call, options, "-o -F -J -L -R -D -W")
    ports = texts(options.values("-P" if call.name == "sftp" else "-p"))
    for place in options.operands[:1]:
        if not remote(call, place, *ports[:1]):
            connect(call.effects, place.text.rpartition("@")[2], ports[0] if ports else 22)


def _socket(call: Invocation) -> None:
    options = call.options("-46nuvzN -wq=")
    if options.all_known and len(options.operands) == 2:
        connect(call.effects, options.operands[0].text, options.operands[1].text)
    else:
        call.opaque(f"what {call.name} connects to is not known")


EXAMINERS: dict[str, Examiner] = {
    "curl": _curl,
    "wget": _wget,
    **dict.fromkeys(("ssh", "sftp"), _ssh),
    **dict.fromkeys(("nc", "ncat", "netcat", "telnet"), _socket),
}
