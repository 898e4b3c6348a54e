"""Which variables can be set without changing what runs, and which hold no secret."""

import os
import re

from twogate.actions.shell.effects import Effects
from twogate.actions.shell.state import Arg, ShellState

_HARMLESS = re.compile(
    r"CI|DEBUG|VERBOSE|LANG|LANGUAGE|LC_[A-Z]+|TZ|TERM|COLUMNS|LINES|PORT|LOG_LEVEL|NO_COLOR"
    r"|FORCE_COLOR|CLICOLOR(?:_FORCE)?|NODE_ENV|RAILS_ENV|APP_ENV|RUST_BACKTRACE|RUST_LOG"
    r"|PYTHON(?:UNBUFFERED|DONTWRITEBYTECODE|HASHSEED|UTF8)|CGO_ENABLED|GOOS|GOARCH"
    r"|CARGO_TERM_COLOR|DEBIAN_FRONTEND|GIT_TERMINAL_PROMPT|GIT_OPTIONAL_LOCKS"
    r"|GIT_(?:AUTHOR|COMMITTER)_(?:NAME|EMAIL|DATE)"
)
_PAGERS = ("PAGER", "GIT_PAGER")
# The shell itself acts on these, or they are likely to be exported already.
_LIVE = re.compile(
    r"\w*PATH|path|IFS|HOME|ENV|PWD|OLDPWD|SHELL\w*|BASH\w*|\w*IGNORE|GLOBSORT|PS\d|PROMPT\w*"
    r"|POSIXLY_CORRECT|S?RANDOM|SECONDS|EPOCH\w+|LINENO|OPT(?:IND|ARG)|HIST\w+|REPLY|E?UID|PPID"
    r"|GROUPS|FUNC\w+|DIRSTACK|PIPESTATUS|TMPDIR|TEXTDOMAIN\w*|(?:LD|DYLD|GIT|NODE|XDG)_\w+"
    r"|PYTHON\w+|(?i:\w+_proxy|npm_config_\w+)"
)
_PUBLIC = re.compile(
    r"\d+|[-?#$!@*_]|HOME|PWD|OLDPWD|USER|LOGNAME|HOSTNAME|SHELL|SHLVL|TMPDIR|EDITOR|VISUAL|PAGER"
    r"|E?UID|PPID|OSTYPE|HOSTTYPE|MACHTYPE|S?RANDOM|SECONDS|EPOCH(?:SECONDS|REALTIME)|LINENO|IFS"
    r"|PIPESTATUS|FUNCNAME|BASHPID|BASH_(?:VERSION|VERSINFO|SOURCE|REMATCH)|DISPLAY|COLORTERM"
    r"|(?:MAN|PYTHON|GO|NODE_|CLASS|LD_LIBRARY_|PKG_CONFIG_)?PATH|GOROOT|VIRTUAL_ENV|NVM_DIR"
    r"|CONDA_(?:PREFIX|DEFAULT_ENV)|(?:JAVA|CARGO|RUSTUP|XDG_(?:CONFIG|CACHE|DATA|STATE))_HOME"
    r"|LC_(?:ALL|COLLATE|CTYPE|MESSAGES|NUMERIC|TIME)|CC|CXX"
)
_MOST = 1000


def is_public(name: str) -> bool:
    """Whether what the environment holds under this name is known to be no secret."""
    # SSH passes on any LC_ variable, so people put other things in them.
    return bool(_PUBLIC.fullmatch(name) or (_HARMLESS.fullmatch(name) and name[:3] != "LC_"))


def assign(
    effects: Effects, state: ShellState, name: str, value: Arg, *, exported: bool = False
) -> ShellState:
    """Return the state with the variable set. One that can change what runs adds an `opaque`."""
    no_pager = name in _PAGERS and value.known and value.text in ("", "cat")
    inherited = name in os.environ and name != "_"
    matters = exported or inherited or name in _PAGERS or _LIVE.fullmatch(name)
    is_name = re.fullmatch(r"[A-Za-z_]\w*", name)
    if not is_name or (matters and not no_pager and not _HARMLESS.fullmatch(name)):
        effects.opaque(f"setting {name} could change what runs")
    if len(state.variables) >= _MOST and name not in (*state.variables, "PATH", "HOME"):
        effects.limit_met = f"the command sets more than {_MOST:,} variables"
        return state
    return state.set(name, value)
