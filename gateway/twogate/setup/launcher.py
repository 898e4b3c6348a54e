"""The script through which hooks start Twogate.

An upgrade may move the interpreter, and some agents trust a hook by the hash of its command. So
every hook names this one script, which lies in the state folder, where no agent can write.
"""

import contextlib
import os
import shlex
import shutil
import sys

import twogate
from twogate.agents.setup import Fault
from twogate.config.edit_plan import content
from twogate.config.folders import config_dir, launcher_path, state_dir, written_folders_list
from twogate.errors import UsageError
from twogate.launch import HOOK_SCRIPT, hook_argv, twogate_argv
from twogate_audit.atomic import atomic_write

_SCRIPT = """\
#!/bin/sh
# Starts Twogate for an agent. `twogate init` writes this. Version 1.

# A project can set variables for its agent, and must not choose its own config or trust by them.
export TWOGATE_STATE_DIR={state} TWOGATE_CONFIG_DIR={config}
unset TWOGATE_CONFIG
[ "$1" = hook ] && [ -x {python} ] && [ -f {hook_script} ] && exec {start_hook} "$@"
[ -x {python} ] && [ -d {package} ] && exec {start} "$@"

# That installation has moved. Take another, but none that an agent could have written.
unset PYTHONPATH PYTHONHOME PYTHONUSERBASE PYTHONPYCACHEPREFIX PYTHONPLATLIBDIR
folders={usual}:$PATH IFS=:
set -f
for folder in $folders; do
    case $folder in /*) ;; *) continue ;; esac
    [ -x "$folder/twogate" ] && [ ! "$folder/twogate" -ef "$0" ] && [ -r {written} ] || continue
    real=$(cd -P "$folder" && pwd)
    while IFS= read -r written; do
        case $real/ in "$written"/*) continue 2 ;; esac
        case $folder/ in "$written"/*) continue 2 ;; esac
    done <{written}
    # The old installation may have left a script behind, whose interpreter is gone.
    read -r first <"$folder/twogate"
    case $first in '#!'/*) first=${{first#??}}; [ -x "${{first%% *}}" ] || continue ;; esac
    exec "$folder/twogate" "$@"
done
[ -x {python} ] && exec {start} "$@"
echo "Twogate is no longer where it was installed, nor on PATH. Run: twogate init AGENT" >&2
exit 127
"""


def _script() -> bytes:
    # A package manager keeps this link in place across upgrades, and an agent's PATH may lack it.
    usual = os.path.dirname(shutil.which("twogate") or "")
    places = {
        "state": state_dir(),
        "config": config_dir(),
        "python": sys.executable,
        "package": os.path.dirname(twogate.__file__),
        "hook_script": HOOK_SCRIPT,
        "usual": usual,
        "written": written_folders_list(),
    }
    quoted = {name: shlex.quote(str(place)) for name, place in places.items()}
    starts = {"start": shlex.join(twogate_argv()), "start_hook": shlex.join(hook_argv())}
    return os.fsencode(_SCRIPT.format(**starts, **quoted))


def _fixed_part(script: bytes | None) -> list[bytes]:
    return [line for line in (script or b"").split(b"\n") if not line.startswith(b"folders=")]


def is_current() -> bool:
    """Whether the hooks start this installation."""
    path = launcher_path()
    is_same = _fixed_part(content(path)) == _fixed_part(_script())
    return sys.platform == "win32" or (is_same and os.access(path, os.X_OK))


def write() -> None:
    """Make the hooks of every project start this installation."""
    if sys.platform == "win32":
        return
    path = launcher_path()
    try:
        for folder in (state_dir(), path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        written_folders_list().touch(mode=0o600)
        with atomic_write(path, mode=0o700) as draft:
            draft.write(_script())
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from error
    if not os.access(path, os.X_OK):
        with contextlib.suppress(OSError):
            path.unlink()
        raise UsageError(f"no program can run from {path.parent}; set TWOGATE_STATE_DIR")


def fault(advice: str) -> Fault | None:
    """What is wrong with the script, for hooks that name it."""
    if not os.access(path := launcher_path(), os.X_OK):
        return Fault("hooks_outdated", f"a hook runs {path}, which is not there", advice)
    if not is_current():
        detail = (
            f"{path} was written for another installation or release of Twogate, or other folders"
        )
        return Fault("hooks_outdated", detail, advice, certain=False)
    return None
