"""Which folders a project's hooks reach, and the hooks in the home folder that cover the rest."""

import shlex
import sys
from pathlib import Path

from twogate.config.edit_plan import EditPlan
from twogate.config.load import FILE_NAME, current_folder, named_config
from twogate.config.tracked_files import checkout_of, main_checkout
from twogate.entrances.hooks.projects import folders_over, receipt_path
from twogate.entrances.hooks.wire import FROM_HOME
from twogate.setup.agents import AGENTS, CLAUDE, CODEX, CURSOR, Agent
from twogate.setup.layers import claude_top

# This runs in every project, so it uses only what is built into the shell until it has a match.
# $0 is the project's folder, $1 its repository's .git, and $2 its own file of hooks, if it has one.
# Gemini CLI fills in variables that the environment has, so these have unlikely names.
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


def guard(plan: EditPlan, agent: Agent, *, alone: bool) -> str:
    """The words before a hook in the home folder. `alone` says that the project has no hooks."""
    start = "${CLAUDE_PROJECT_DIR:-.}" if agent is CLAUDE else "."
    checkout = checkout_of(plan.root) or plan.root
    own = "" if alone else agent.hooks_file(plan.root)
    words = ("/bin/sh", "-c", f"_at={start}; {_GUARD}", plan.root, checkout / ".git", own)
    return shlex.join(map(str, words))


def is_guard(command: str) -> bool:
    return FROM_HOME in command


def leaves_to(file: Path, command: str) -> bool:
    """Whether this hook in the home folder counts on that file of the project's."""
    return is_guard(command) and shlex.split(command)[5:6] == [str(file)]


def reads_project_hooks(plan: EditPlan, agent: Agent, start: Path) -> bool:
    if agent is CODEX:
        if main_checkout(start):
            return False
        top = checkout_of(start) or start
        return start.is_relative_to(plan.root) and plan.root.is_relative_to(top)
    return start == plan.root or (agent is CLAUDE and claude_top(start) == plan.root)


def needs_home_hooks(plan: EditPlan, agent: Agent) -> bool:
    """Claude Code finds the hooks at the top of a repository by itself, but not from another."""
    if agent is CURSOR or sys.platform == "win32":
        return False
    if agent is not CLAUDE or not (plan.root / ".git").is_dir():
        return True
    starts = (start_of(plan), *plan.root.glob("*/.git"), *plan.root.glob("*/*/.git"))
    is_reached = all(reads_project_hooks(plan, agent, folder) for folder in starts)
    return not is_reached or (plan.root / ".gitmodules").exists()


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
        if config.exists() and any(receipt_path(config, name).exists() for name in AGENTS):
            return None if folder == here else config
        if folder == here and config.exists() and not main_checkout(here):
            return None
    return None
