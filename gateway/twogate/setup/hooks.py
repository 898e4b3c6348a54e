"""Putting Twogate's hooks in an agent's settings, finding them there, and taking them out.

Those in the home folder cover the subfolders and worktrees that the project's own hooks miss.
"""

import os
import shlex
import sys
from pathlib import Path

from twogate.agents.setup import AgentSetup, Hook, hooks_in
from twogate.config.edit_plan import EditPlan
from twogate.config.load import current_folder
from twogate.config.projects import folders_over
from twogate.config.tracked_files import checkout_of, main_checkout, shared_repository
from twogate.entrances.hooks.wire import FROM_HOME
from twogate.errors import UsageError
from twogate.model import JsonObject

# This runs in every project, so it uses only what is built into the shell until it has a match.
# $0 is the project's folder, $1 its repository's .git, and $2 its own file of hooks, if it has one.
# Some agents fill in variables that the environment has, so these have unlikely names.
_GUARD = (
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


def hook_files(agent: AgentSetup) -> list[Path]:
    """The files in which `init` may put this agent's hooks, the project's first."""
    has_more = agent.home_hooks != "never" and not agent.plan.for_user
    return [agent.hooks_file, *([agent.home_hooks_file] if has_more else [])]


def for_user(agent: AgentSetup) -> list[Hook]:
    """The hooks that govern all of the user's projects."""
    home = agent.home_hooks_file
    if os.path.exists(home) and not os.access(home, os.R_OK):
        return []
    return [hook for hook in hooks_in(agent.plan.settings(home)) if hook.is_for_user]


def installed(agent: AgentSetup, path: Path) -> list[Hook]:
    """The hooks in that file that belong to this project."""
    if agent.plan.for_user:
        return for_user(agent)
    config = str(agent.plan.config.resolve())
    # In the project's own file all count, since those of a moved project name its old config.
    return [
        hook
        for hook in hooks_in(agent.plan.settings(path))
        if path == agent.hooks_file or (hook.config and os.path.realpath(hook.config) == config)
    ]


def former_configs(agent: AgentSetup) -> set[str]:
    """Where the config was before the project was moved, as its hooks still say."""
    if agent.plan.is_shared(agent.hooks_file):
        return set()
    named = (hook.config for hook in installed(agent, agent.hooks_file))
    return {config for config in named if config and not os.path.lexists(config)}


def install(agent: AgentSetup) -> None:
    """Plan the hooks, in the project and, where that does not reach, in the home folder."""
    plan, project = agent.plan, agent.hooks_file
    if plan.for_user:
        _write_own(agent, set())
        return
    former = former_configs(agent)  # under which it has hooks in the home folder too
    tracked = f"git tracks {plan.shown(project)}, and hooks name paths on this machine"
    if why := tracked if plan.is_shared(project) else agent.why_no_project_hooks():
        if agent.home_hooks != "even_alone":
            untrack = shlex.join(["git", "rm", "--cached", plan.shown(project)])
            raise UsageError(f"{why}. Nothing was changed. To stop tracking it: {untrack}")
        home = agent.home_hooks_file
        plan.note(f"The hooks go in {home} alone, since {why}. They act only in this project.")
        if not plan.is_shared(project):
            remove(agent, project)
    else:
        plan.keep_out_of_git(project)
        _write_own(agent, former)
    if why or are_needed_at_home(agent):
        install_at_home(agent, former, alone=bool(why))
    if main := main_checkout(plan.root):
        plan.note(f"This sets up one worktree. Run it in {main} to govern them all.")


def _write_own(agent: AgentSetup, former: set[str]) -> None:
    file = agent.plan.settings(agent.hooks_file)
    for key, value in agent.hooks_file_defaults.items():
        if file.get(key) is None:
            file.put([key], value)
    _write(agent, agent.hooks_file, agent.hook_settings(), former)


def install_at_home(agent: AgentSetup, former: set[str], *, alone: bool) -> None:
    """Plan the project's hooks in the home folder. `alone` says that it has no others."""
    home = agent.home_hooks_file
    folder = Path(os.path.realpath(home)).parent
    if not alone and folder.exists() and not os.access(folder, os.W_OK):
        return  # the check that follows says where that leaves the agent ungoverned
    wanted, guard = agent.hook_settings(), _guard(agent, alone=alone)
    for (group,) in wanted.values():
        for handler in group.get("hooks", [group]):
            handler["command"] = f"{guard} {handler['command']}"
    _write(agent, home, wanted, former)
    if not alone and agent.plan.settings(home).changed:
        agent.plan.note(
            f"The hooks in {home} govern {agent.title} when it starts in a subfolder or a "
            "worktree of this project. They do nothing in other projects."
        )


def _write(agent: AgentSetup, path: Path, wanted: JsonObject, former: set[str]) -> None:
    file = agent.plan.settings(path)
    # An agent may know a hook by its position, so an outdated one is replaced where it stands.
    for hook in [*installed(agent, path), *(h for h in hooks_in(file) if h.config in former)]:
        groups = file.items("hooks", hook.event)
        for group in wanted.get(hook.event, ()):
            if group not in groups and len(hook.group.get("hooks", ())) <= 1:
                file.swap(hook.keys[:2], hook.group, group)
    remove(agent, path, keep=wanted)
    for event, groups in wanted.items():
        for group in groups:
            file.add(["hooks", event], group)
    agent.after_writing_hooks(path, installed(agent, path))


def remove(agent: AgentSetup, path: Path, keep: JsonObject | None = None) -> None:
    """Plan to take this project's hooks out of that file, except those in `keep`."""
    file = agent.plan.settings(path)
    for hook in reversed(installed(agent, path)):
        if hook.group in (keep or {}).get(hook.event, ()):
            continue
        if len(hook.group.get("hooks", ())) > 1:
            file.discard(hook.keys[:-1], hook.handler)
        else:
            file.discard(hook.keys[:2], hook.group)


def _guard(agent: AgentSetup, *, alone: bool) -> str:
    """The words before a hook in the home folder. `alone` says that the project has no hooks."""
    root = agent.plan.root
    script = f"_at={agent.start_folder}; {_GUARD}"
    top, own = checkout_of(root) or root, "" if alone else agent.hooks_file
    # A bare repository has no main checkout, so the worktree that is set up governs the others.
    repository = (None if main_checkout(top) else shared_repository(top)) or top / ".git"
    return shlex.join(map(str, ("/bin/sh", "-c", script, root, repository, own)))


def is_guard(command: str) -> bool:
    """Whether this hook's command starts with `_guard`."""
    return FROM_HOME in command


def leaves_to(file: Path, command: str) -> bool:
    """Whether this hook in the home folder leaves calls to the hooks in that project file."""
    return is_guard(command) and shlex.split(command)[5:6] == [str(file)]


def is_beside_project(command: str) -> bool:
    """Whether this is a hook in the home folder for a project that has its own too."""
    return is_guard(command) and shlex.split(command)[5:6] != [""]


def are_needed_at_home(agent: AgentSetup) -> bool:
    """Whether it takes hooks in the home folder to govern the agent all over the project."""
    if agent.home_hooks == "never" or sys.platform == "win32" or for_user(agent):
        return False
    return agent.needs_home_hooks(start_of(agent.plan))


def start_of(plan: EditPlan) -> Path:
    """The current folder if it belongs to this project, and else the project's own."""
    here = current_folder()
    return here if plan.for_user or plan.root in folders_over(here) else plan.root
