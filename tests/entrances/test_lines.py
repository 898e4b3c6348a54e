"""`twogate call` and `twogate check`, as real processes."""

import json
import signal

import pytest


def line(name, call_id, **arguments):
    return json.dumps({"id": call_id, "name": name, "arguments": arguments}, ensure_ascii=False)


def echoed(result):
    return json.loads(result["content"][0]["text"])


def test_each_bad_line_gets_its_own_error_and_the_next_still_works(project):
    bad = {
        "not valid JSON": b"hello",
        "duplicate key": b'{"id": "twice", "name": "echo", "name": "die"}',
        "NaN": b'{"name": "echo", "arguments": {"a": NaN}}',
        "surrogate": b'{"id": "\\ud800", "name": "echo"}',
        "UTF-8": b'{"name": "echo", "arguments": {"a": "\xff"}}',
        "nested": b"[" * 5000,
        "an array": b"[]",
        "limits.request": line("echo", "long", a="x" * 3_000_000).encode(),
    }
    data = b"".join(text + b'\n{"name": "echo"}\n' for text in bad.values())
    results = project.answers("call", "--session", "s1", data=data)
    assert [result["status"] for result in results] == ["invalid_input", "ok"] * len(bad)
    for cause, result in zip(bad, results[::2], strict=True):
        assert cause in result["message"]
    assert {result["session_id"] for result in results} == {"s1"}
    logged = project.logged()
    assert (logged["twice"], logged["long"]) == ("invalid_input", "invalid_input")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_reads_alike_however_it_was_saved(project, encoding):
    # In UTF-16, U+010A holds the byte of a line feed.
    text = "é\u2028\u010a\x85😀" * 9000
    file = project.folder / "calls.jsonl"
    mark = "\ufeff" if encoding == "utf-16-be" else ""  # the other codecs write their own
    lines = [mark, line("echo", "a", text=text), " ", line("echo", "b")]
    file.write_bytes("\r\n".join(lines).encode(encoding))
    assert list(map(echoed, project.answers("call", str(file)))) == [{"text": text}, {}]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_an_encoding_is_never_guessed(project, encoding):
    results = project.answers("call", data=line("echo", "a").encode(encoding))
    assert [result["status"] for result in results] == ["invalid_input"]


def test_broken_utf16_spoils_only_its_line(project):
    text = "\n".join([line("echo", "a", text="\ud800"), line("echo", "b"), ""])
    results = project.answers("call", data=text.encode("utf-16", "surrogatepass") + b"x")
    assert [result["status"] for result in results] == ["invalid_input", "ok", "invalid_input"]


def test_check_decides_but_neither_runs_nor_records(project):
    mark = project.workspace / "ran"
    lines = [line("hold", "a", mark=str(mark)), line("die", "b"), line("nope", "c"), "{"]
    allowed, denied, *undecided = project.answers("check", data="\n".join(lines).encode())
    assert (allowed["call_id"], allowed["decision"]) == ("a", "allow")
    assert [action["kind"] for action in allowed["actions"]] == ["call"]
    assert (denied["decision"], denied["by"], denied["rules"][0]["id"]) == (
        "deny",
        "policy",
        "stay",
    )
    assert [(row["decision"], row["status"]) for row in undecided] == [(None, "invalid_input")] * 2
    assert not mark.exists()
    assert project.logged() == {}


@pytest.mark.parametrize("name", ["absent.jsonl", "work"])
def test_a_file_that_cannot_be_read_is_bad_usage(project, name):
    done = project.run("call", str(project.folder / name))
    assert (done.returncode, done.stdout) == (2, b"")
    assert f"{name}: cannot be read" in done.stderr.decode()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_answers_come_at_once_and_a_signal_ends_the_wait_for_more(project, number):
    process = project.start("call")
    for n in range(2):
        process.stdin.write(f"{line('echo', f'c{n}', n=n)}\n".encode())
        assert echoed(json.loads(process.stdout.readline())) == {"n": n}
    process.send_signal(number)
    assert process.wait(30) == 128 + number
    assert b"Traceback" not in process.stderr.read()


def test_a_signal_during_a_call_leaves_it_unresolved(project):
    process = project.start("call")
    process.stdin.write(f"{line('hold', 'c', mark=str(project.workspace / 'ran'))}\n".encode())
    project.wait_for("ran")
    process.terminate()
    assert process.wait(30) == 128 + signal.SIGTERM
    assert project.logged() == {"c": "unresolved"}


def test_a_signal_ends_a_write_that_nobody_reads(project):
    process = project.start("call")
    process.stdin.write(f"{line('big', 'c', size=2_000_000)}\n".encode())
    process.stdout.read(1)
    process.terminate()
    assert process.wait(30) == 128 + signal.SIGTERM


def test_no_more_calls_run_once_stdout_is_closed(project):
    process = project.start("call")
    process.stdout.close()
    process.stdin.write(f"{line('echo', 'a')}\n{line('echo', 'b')}\n".encode())
    assert process.wait(60) == 141
    assert b"Traceback" not in process.stderr.read()
    assert project.logged() == {"a": "ok"}
