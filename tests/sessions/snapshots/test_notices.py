"""After a command, the kernel's notices stand in for a check of every file, where they can."""

import os
import select
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support.harness import eventually, needs
from twogate.isolation.inside import inotify
from twogate.sessions.snapshots import file_marks, notices
from twogate.sessions.snapshots.folders import open_folder
from twogate.sessions.snapshots.tracker import Tracker

pytestmark = needs("bwrap")

MAP = (
    f"{sys.executable} -c \"import mmap, os, sys, time; file = open('src/a', 'r+b'); "
    "open('src/a').close(); memory = mmap.mmap(file.fileno(), 0); memory[:3] = b'new'; "
)


@pytest.fixture
def full_checks(project, monkeypatch):
    """Lists the checks of every file, after the first snapshot."""
    project.site.write(".gitignore", "ignored/\n")
    for name in ("src/a", "src/b", "ignored/x"):
        project.site.write(name, "old")
    project.sh("touch ignored/x")
    checks, scan = [], Tracker._scan_all
    monkeypatch.setattr(Tracker, "_scan_all", lambda self: (checks.append(self), scan(self)))
    return checks


@pytest.fixture(params=["fanotify", "refused"])
def has_marks(request, monkeypatch, tmp_path):
    """Whether files can be marked, which an old kernel or a container may refuse too."""
    if request.param == "refused":
        monkeypatch.setattr(file_marks, "_REPORT_HANDLES", 1 << 30)
    (tmp_path / "probe").touch()
    with closing(file_marks.FileMarks()) as marks, open_folder(str(tmp_path), "") as place:
        marks.add(("", "probe"), place)
        return not marks.unmarked


@pytest.mark.parametrize(
    "command",
    [
        "sh -c 'printf new > src/a'",
        "ln src/a ignored/a; printf new > ignored/a; rm ignored/a",
        "mkdir ignored/d; ln src/a ignored/d/a; touch -r src/a ignored/x; printf new > ignored/d/a;"
        " touch -r ignored/x ignored/d/a; rm -r ignored/d",
        MAP + '"',
    ],
    ids=["plain", "link", "link-and-time", "mmap"],
)
def test_a_write_is_found_and_undone(has_marks, project, full_checks, command):
    project.sh(command)
    assert (project.ws / "src/a").read_text() == "new"
    assert bool(full_checks) is not has_marks
    project.undo()
    assert (project.ws / "src/a").read_text() == "old"


def test_a_file_is_heard_of_again_after_it_was_changed_moved_or_replaced(project, full_checks):
    through_link = "ln {0} ignored/l; printf {1} > ignored/l; rm ignored/l".format
    steps = [
        (through_link("src/a", "one"), "+one"),
        (through_link("src/a", "two"), "+two"),
        ("mv src moved", "moved/a"),
        (through_link("moved/a", "three"), "+three"),
        ("sed -i s/three/four/ moved/a", "+four"),
        (through_link("moved/a", "five"), "+five"),
    ]
    for command, _ in steps:
        project.sh(command)
    diff = project.cli("session", "diff", "s").output
    assert [shown for _, shown in steps if shown not in diff] == []


def test_every_file_is_checked_while_a_process_lasts(project, full_checks):
    ready = project.site.out / "ready"
    project.sh(
        f"{MAP} open('{ready}', 'w'); time.sleep(60)\" & until [ -e {ready} ]; do sleep 0.02; done"
    )
    assert full_checks
    assert "+new" in project.cli("session", "diff", "s").output


@pytest.mark.parametrize("length", [1, 15, 16, 255])
def test_reads_come_to_nothing_and_hide_no_other_event(tmp_path, length):
    read, held, changed = (tmp_path / (letter * length) for letter in " \x10c")
    for file in (read, held, changed):
        file.touch()
    with closing(notices.NoticeReader(descriptor := inotify.create())) as reader:
        watch = inotify.watch(descriptor, str(tmp_path), 0xFFE)
        with read.open() as first, held.open("r+"):
            first.close()
            os.listdir(tmp_path)
            held.read_text()
            changed.chmod(0o600)
            read.read_text()
            found = reader.take()
        assert dict(found.changed) == {(watch, changed.name): 0}
        assert {key: count for key, (count, _) in found.opens.items()} == {(watch, held.name): 1}


def test_the_queue_is_emptied_as_it_fills_and_an_overflow_is_told(tmp_path):
    (file := tmp_path / "a").touch()
    with open("/proc/sys/fs/inotify/max_queued_events") as setting:
        room = int(setting.read())

    def read(times):
        for _ in range(times):
            os.close(os.open(file, os.O_RDONLY))

    with closing(notices.NoticeReader(descriptor := inotify.create())) as reader:
        watch = inotify.watch(descriptor, str(tmp_path), 0xFFE)
        for _ in range(3):
            read(room // 4)
            eventually(lambda: not select.select([descriptor], [], [], 0)[0])
        file.write_text("new")
        assert reader.take() == notices.Notices({(watch, "a"): 1})
        with reader._lock:
            read(room)
        assert reader.take().are_incomplete


@pytest.mark.slow
def test_changes_to_more_files_than_a_queue_holds_are_not_lost(tmp_path):
    room = Path("/proc/sys/fs/fanotify/max_queued_events")
    names = [str(number) for number in range(int(room.read_text()) + 1 if room.exists() else 1)]
    with closing(file_marks.FileMarks()) as marks, open_folder(str(tmp_path), "") as place:
        for name in names:
            os.close(place.open(name, os.O_CREAT))
            marks.add(("", name), place)
        for name in names:
            os.chmod(name, 0o400, dir_fd=place.fd)
        assert (None in marks.changed()) is not bool(marks.unmarked)
