"""Undo destroys nothing that the agent did not make, and keeps the files in step with git."""

import pytest

from support.harness import needs

SURVEY = "the only copy\n"
PYTHON = 'python -S -c "import os, shutil; {}"'.format
MOVES = {
    "and-an-edit": ("mv data/{0} .", "echo edit > {0}"),
    "and-a-second-move": ("mv data/{0} .", "mv {0} {0}.2"),
    "and-a-removal": ("mv data/{0} .", "rm {0}"),
    "and-an-append-at-once": ("mv data/{0} . && echo edit >> {0}",),
    "and-sed-at-once": ("mv data/{0} . && sed -i '$a edit' {0}",),
    "by-a-script": (PYTHON("os.rename('data/{0}', '{0}.2')"),),
    "by-a-script-that-edits": (
        PYTHON("os.rename('data/{0}', '{0}'); open('{0}', 'a').write('1')"),
    ),
    "from-outside": (PYTHON("shutil.move(os.environ['OUT'] + '/{0}', '{0}.2')"),),
    "by-a-link": ("ln data/{0} {0}.2", "rm data/{0}"),
    "rewritten-where-it-lay": ("sed -i '$a edit' data/{0}", "mv data/{0} {0}.2"),
    "by-way-of-a-draft": ("cp data/{0} data/{0}.2", "rm data/{0}", "mv data/{0}.2 ."),
    "by-a-copy-of-its-name": ("cp data/{0} .", "rm data/{0}"),
}
SEEN_MOVES = {
    "by-a-copy": ("cp data/{0} {0}.2", "rm data/{0}"),
    "by-way-of-tmp": ("mv data/{0} /tmp/x", "mv /tmp/x {0}.2"),
    "converted": ("(cat data/{0}; echo more) > {0}-new && rm data/{0}",),
    "replaced-and-moved": ("mv data/{0} t && sed -i '$a edit' t && mv t {0}.2",),
}


@needs("bwrap")
@pytest.mark.parametrize("observed", [True, False])
@pytest.mark.slow
def test_what_was_moved_in_stays(project, site, observed):
    if not observed:
        site.configure({"write": [site.out], "observe": False})
    moves = MOVES | SEEN_MOVES if observed else MOVES
    site.write(".gitignore", "data/\n")
    for name in moves:
        (site.out / name if "outside" in name else site.write(f"data/{name}", "")).write_text(
            name + SURVEY
        )
    site.outside("sleep 0.05")
    for name, commands in moves.items():
        project.sh(*(command.format(name) for command in commands))
    project.sh("echo made > fresh")
    project.undo()
    files = project.files()
    lost = [name for name in moves if not any(t.startswith(name + SURVEY) for t in files.values())]
    assert (lost, "fresh" in files, len(files)) == ([], False, len(moves))
    assert files["and-an-edit"] == "and-an-edit" + SURVEY


@needs("bwrap")
def test_ordinary_work_with_ignored_folders_is_undone_whole(project, site):
    site.write(".gitignore", "build/\n")
    site.outside("mkdir build; seq 20 | xargs -I@ sh -c 'echo old > build/@'; echo 1 > a")
    project.sh("rm -r build; echo new > 7; echo 2 > a", "mkdir build; cp 7 a build", "rm -r build")
    project.undo()
    assert project.files() == {"a": "1\n"}


@needs("bwrap")
@pytest.mark.parametrize("observed", [True, False])
def test_a_draft_that_a_later_call_moves_in_is_the_agents(project, site, observed):
    site.configure({"write": [site.out], "observe": observed})
    site.outside("echo '*.tmp' > .gitignore; for n in a b c; do echo old $n > $n; done")
    start = project.files()
    project.sh("sed s/old/new/ a > a.tmp", "mv a.tmp a", "echo made > d.tmp", "mv d.tmp d")
    project.sh(f"sed s/old/new/ b > {site.out}/b", f"cp {site.out}/b b", f"rm {site.out}/b")
    project.call("write_file", path="c.tmp", content="written")
    project.sh("sleep 0.05", "mv c.tmp c")
    assert "  cannot restore" not in project.undo()
    assert project.files() == start


@needs("bwrap")
def test_an_ignored_file_that_a_file_tool_replaced_is_no_draft(project, site):
    site.outside("echo data > .gitignore; mkdir data; echo mine old > data/x")
    project.call("edit_file", path="data/x", old_text="old", new_text="new")
    project.sh("mv data/x y")
    project.undo()
    assert project.files() == {"y": "mine new\n"}


@needs("bwrap")
def test_undo_names_an_ignored_file_that_a_program_overwrote(project, site):
    site.outside("echo data > .gitignore; mkdir data; echo mine > data/x")
    project.sh(PYTHON("open('data/x', 'w')"))
    assert "cannot restore data/x: it is ignored" in project.undo()


@needs("bwrap", "git")
def test_a_file_that_git_tracks_is_undone_though_a_pattern_matches_it(project, site):
    site.outside(r"""
        git init -q; printf 'dist\n*.ini\n' > .gitignore; mkdir -p dist/js
        echo old | tee a.ini b.ini dist/js/kept dist/js/built; git add -f a.ini dist/js/kept
    """)
    project.sh("git add -f b.ini; git rm -q --cached a.ini")
    project.sh("touch .gitignore", session_id="t")
    project.sh("echo new | tee a.ini b.ini dist/js/*")
    project.undo()
    assert [name for name, text in sorted(project.files().items()) if text == "old\n"] == [
        "a.ini",
        "dist/js/kept",
    ]


@pytest.fixture
def repository(project, site):
    site.outside("""
        git init -qb main; mkdir d; echo main | tee a same d/only-main; git add .; git commit -qm 1
        git checkout -qb other; echo other | tee a only-other; git rm -qr d; git add .
        git commit -qm 2; git checkout -q main; git gc -q
    """)
    return project


@needs("bwrap", "git")
@pytest.mark.parametrize(
    "commands",
    [
        ("git checkout other", "echo agent | tee a same new"),
        ("echo agent > same", "git switch other && echo agent > new"),
        ("git pull . other", "rm a", "git reset --hard HEAD~"),
        ("echo agent > a", "git stash", "git switch other", "git switch main", "git stash pop"),
    ],
)
def test_the_files_go_on_matching_head(repository, site, commands):
    repository.sh(*commands)
    repository.undo()
    assert site.outside("git status --porcelain") == ""


@needs("bwrap", "git")
@pytest.mark.parametrize(
    ("earlier", "commands"),
    [
        ("git stash -u", ("git stash pop", "echo agent | tee a draft")),
        ("git stash -u", ("git stash apply", "git stash drop")),
        ("true", ("git stash -u", "echo agent > same", "git stash pop")),
        ("true", ("git add . && git commit -m 3", "git reset --hard HEAD~")),
        ("true", ("git reset --hard other", "git clean -fd")),
        ("git add .", ("git reset --hard other",)),
        ("true", ("git add . && git checkout -f other",)),
        ("true", ("echo agent > a && git add . && git commit -m 3",)),
    ],
)
def test_uncommitted_work_outlives_git(repository, site, earlier, commands):
    site.outside(f"echo user >> a; echo user > draft; {earlier}")
    repository.sh(*commands)
    repository.undo()
    files = repository.files()
    assert (files["a"], files["draft"], files["same"]) == ("main\nuser\n", "user\n", "main\n")
