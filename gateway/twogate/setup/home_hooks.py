"""The hooks in the home folder, which cover subfolders and worktrees that the project's miss."""

import shlex
import sys
from pathlib import Path

from twogate import known_agents
from twogate.agents.setup import AgentSetup
from twogate.config.edit_plan import EditPlan
from twogate.config.load import FILE_NAME, current_folder, named_config
from twogate.config.tracked_files import checkout_of, main_checkout
from twogate.entrances.hooks.projects import folders_over, receipt_path
from twogate.entrances.hooks.wire import FROM_HOME

# This runs in every project, so it uses only what is built into the shell until it has a match.
# $0 is the project's folder, $1 its repository's .git, and $2 its own file of hooks, if it has one.
# Some agents fill in variables that the environment has, so these have unlikely names.
_GUARD = (
    # With neither its config nor its hooks, the project is gone and another may have its path.
    f'[ -z "$2" ] || [ -e "$0/{FILE_NAME}" ] || grep -qs twogate.hook "$2" || _at=/; '
    # In the project's own folder, its own hooks take the call.
    '[ "$_at" -ef "$0" ] && grep -qs twogate.hook "$2" && _at=/; '
    # Walk up from where the agent started, to the project or to a worktree of its repository.
    'while [ -d "$_at" ] && ! [ "$_at" -ef / ]; do '
    '_git=; [ -f "$_at/.git" ] && read -r _git _git <"$_at/.git"; '
    "case $_git in /*) ;; *) _git=$_at/$_git;; esac; "
    'if [ "$_at" -ef "$0" ] || [ "$_git/../.." -ef "$1" ]; '
    f'then shift 2; export {FROM_HOME}=1; exec "$@"; fi; '
    "_at=$_at/..; done; cat >/dev/null"
)


def guard(agent: AgentSetup, *, alone: bool) -> str:
    """The words before a hook in the home folder. `alone` says that the project has no hooks."""
    root = agent.plan.root
    script = f"_at={agent.start_folder}; {_GUARD}"
    repository, own = (checkout_of(root) or root) / ".git", "" if alone else agent.hooks_file
    return shlex.join(map(str, ("/bin/sh", "-c", script, root, repository, own)))


def is_guard(command: str) -> bool:
    """Whether this hook's command starts with `guard`."""
    return FROM_HOME in command


def leaves_to(file: Path, command: str) -> bool:
    """Whether this hook in the home folder leaves calls to the hooks in that project file."""
    return is_guard(command) and shlex.split(command)[5:6] == [str(file)]


def are_needed(agent: AgentSetup) -> bool:
    """Whether it takes hooks in the home folder to govern the agent all over the project."""
    if agent.home_hooks == "never" or sys.platform == "win32":
        return False
    return agent.needs_home_hooks(start_of(agent.plan))


def start_of(plan: EditPlan) -> Path:
    """The current folder if it belongs to this project, and else the project's own."""
    here = current_folder()
    return here if plan.root in folders_over(here) else plan.root


def config_above() -> Path | None:
    """The config of the set-up project that the current folder is a subfolder or worktree of."""
    if named_config(None):
        return None
    here = current_folder()
    for folder in folders_over(here):
        config = folder / FILE_NAME
        receipts = (receipt_path(config, name) for name in known_agents.names())
        if config.exists() and any(receipt.exists() for receipt in receipts):
            return None if folder == here else config
        if folder == here and config.exists() and not main_checkout(here):
            return None
    return None
