import random
import time

import pytest

from support.harness import eventually
from support.postgres import only_postgres
from support.state import children, listed
from twogate_audit.verify import verify

FILES = {
    "checkpoint",
    "fingerprint.key",
    "signing.key",
    "verifier.key",
}


@pytest.mark.slow
def test_processes_share_a_new_log_that_verifies_all_along(place):
    with children(*(["make_calls", name, "60"] for name in "abcd")) as writers:
        while any(writer.poll() is None for writer in writers):
            verify(place)
        assert [writer.returncode for writer in writers] == [0] * 4
    assert listed() == ["ok"] * 240
    verified = verify(place)
    assert (verified.size, verified.signed) == (480, 480)
    own = {"postgresql", "configs"} if place.database else {"log.sqlite", "running.lock"}
    assert {file.name for file in place.folder.iterdir()} == FILES | own


@pytest.mark.slow
def test_every_answered_call_survives_a_kill(tmp_path, monkeypatch):
    moments, total = random.Random(2), 0
    for folder in range(4):
        monkeypatch.setenv("TWOGATE_STATE_DIR", str(path := tmp_path / str(folder)))
        answered = set()
        # The first kill lands while the log is being made, and the others among calls.
        for run in range(4):
            with children(["make_calls", str(run), "endless"]) as (writer,):
                if run:
                    answered.add(writer.stdout.readline().strip())
                time.sleep(moments.uniform(0, 0.03))
                writer.kill()
                writer.wait()
                answered.update(writer.stdout.read().split("\n")[:-1])
            assert verify(path).size >= 2 * len(answered)
        statuses = dict(zip(listed("call_id"), listed(), strict=True))
        assert {statuses[call_id] for call_id in answered} == {"ok"}
        assert set(statuses.values()) <= {"ok", "unresolved"}
        total += len(answered)
    assert total >= 12


@only_postgres
def test_every_answered_call_survives_a_kill_of_one_among_several(place):
    with children(*(["make_calls", name, "endless"] for name in "ab")) as writers:
        answered = set()
        for writer in writers:
            answered.update(writer.stdout.readline().strip() for _ in range(20))
            writer.kill()
            answered.update(writer.stdout.read().split("\n")[:-1])
    statuses = dict(zip(listed("call_id"), listed(), strict=True))
    assert {statuses[call_id] for call_id in answered} == {"ok"}
    assert verify(place).size >= 2 * len(answered) >= 80


def test_a_call_is_running_until_its_gateway_dies(place):
    with children(["hang"]) as (gateway,):
        assert gateway.stdout.readline() == "started\n"
        assert listed() == ["running"]
    eventually(lambda: listed() == ["unresolved"])


def test_a_full_disk_fails_writes_until_there_is_room(private_state):
    with children(["fill_the_disk"]) as (gateway,):
        lines = gateway.stdout.read().splitlines()
    *failures, meanwhile, after = lines
    assert len(failures) == 2
    assert all("cannot be written" in line and "File too large" in line for line in failures)
    assert (meanwhile, after) == ("['unresolved']", "after-0")
    assert listed() == ["unresolved", "ok"]
    assert verify(private_state).signed == 3
