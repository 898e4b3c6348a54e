import random
import time

from state.support import children, listed
from twogate_audit.verify import verify

FILES = {
    "checkpoint",
    "fingerprint.key",
    "log.sqlite",
    "running.lock",
    "signing.key",
    "verifier.key",
}


def test_processes_share_a_new_log_that_verifies_all_along(private_state):
    with children(*(["make_calls", name, "60"] for name in "abcd")) as writers:
        while any(writer.poll() is None for writer in writers):
            verify(private_state)
        assert [writer.returncode for writer in writers] == [0] * 4
    assert listed() == ["ok"] * 240
    verified = verify(private_state)
    assert (verified.size, verified.signed) == (480, 480)
    assert {file.name for file in private_state.iterdir()} == FILES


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


def test_a_call_is_running_until_its_gateway_dies():
    with children(["hang"]) as (gateway,):
        assert gateway.stdout.readline() == "started\n"
        assert listed() == ["running"]
    assert listed() == ["unresolved"]


def test_a_full_disk_fails_writes_until_there_is_room(private_state):
    with children(["fill_the_disk"]) as (gateway,):
        lines = gateway.stdout.read().splitlines()
    *failures, meanwhile, after = lines
    assert len(failures) == 2
    assert all("cannot be written" in line and "File too large" in line for line in failures)
    assert (meanwhile, after) == ("['unresolved']", "after-0")
    assert listed() == ["unresolved", "ok"]
    assert verify(private_state).signed == 3
