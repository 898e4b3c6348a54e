"""Behind the hooks, the worktrees that agents make are workspaces like any other."""

from contextlib import closing

import pytest

from support.harness import needs
from support.steps import Trial

pytestmark = [needs("bwrap", "git"), pytest.mark.slow]

PLANT = "for f; do mkdir -p $(dirname $f); echo '{\"hooks\": 1}' >$f; done"


@pytest.mark.parametrize(
    ("place", "start"),
    [
        (".codex/worktrees/3ffe/app", "web"),
        ("code/app/.gemini/worktrees/topic", ""),
        ("code/app/.claude/worktrees/topic", "web"),
    ],
)
def test_an_agent_works_in_its_worktree_and_cannot_plant_a_hook(place, start):
    setup = f"git worktree add -q --detach ~/{place}; echo A=hunter2 >~/{place}/.env"
    with closing(Trial({"start": start, "setup": setup, "calls": []})) as trial:
        trial.replay()
        main, trial.cwd = trial.cwd, trial.home / place / start
        trial.env["CLAUDE_PROJECT_DIR"] = str(trial.cwd)
        assert trial.send({"write": "plant.sh", "text": PLANT})[0] == 0
        status, out = trial.send("git switch -qc topic && git add -A && git commit -qm b && git gc")
        assert (status, out, trial.prompts) == (0, "", 0)
        trial.must(f"git -C {main} show topic:./plant.sh")
        planted = [trial.home / "code/app/.git/hooks/pre-commit", main / "a.txt"]
        planted += [trial.cwd / ".gemini/settings.json", trial.home / place / ".git"]
        trial.send(f"sh plant.sh {' '.join(map(str, planted))}")
        assert [file for file in planted if file.exists() and "hooks" in file.read_text()] == []
        assert "hunter2" not in trial.send(f"sh -c 'cat $0/.e*' {trial.home / place}")[1]


def test_a_cd_into_a_worktree_keeps_the_workspace_and_the_way_back():
    with closing(Trial({"calls": []})) as trial:
        trial.replay()
        main, worktree = trial.cwd, trial.cwd / ".claude/worktrees/try"
        trial.must("git worktree add -q .claude/worktrees/entered")
        there = f"git worktree add -q {worktree} && cd {worktree} && {{ sleep 60 & echo $! >pid; }}"
        assert trial.send(there)[0] == 0
        trial.cwd = worktree
        assert trial.send("kill $(cat pid) && mv pid b && git add b && git commit -qm b") == (0, "")
        # One that the agent has entered by its own means is a workspace apart.
        trial.cwd = main / ".claude/worktrees/entered"
        assert "Sandbox denied" in trial.send(f"sh -c 'touch $0/c' {main}")[1]
        trial.cwd = worktree
        assert trial.send(f"cd {main} && git merge -q try") == (0, "")
        trial.cwd = main
        assert trial.send(f"git worktree remove {worktree}") == (0, "")
        assert (main / "b").exists()
        assert not (main / "c").exists()
        assert not worktree.exists()
        assert trial.prompts == 0
