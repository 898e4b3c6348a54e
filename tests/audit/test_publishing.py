import http.server
import os
import shutil
import signal
import subprocess
import threading

import pytest

from support.harness import eventually, needs
from support.hooks import before, gateway_pids, hook
from twogate.config.load import read_settings
from twogate.config.settings import AuditSettings, Receiver
from twogate.errors import ConfigError, GatewayError
from twogate.state.publisher import Publisher, publish
from twogate_audit.log.checkpoints import Checkpoint
from twogate_audit.verify import verify


class Witness(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        self.server.posts.append((self.path, self.headers["authorization"], body))
        self.server.awake.wait()
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 204)
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def witness():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Witness) as server:
        server.posts, server.statuses, server.awake = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_address[1]}/private"
        server.awake.set()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.awake.set()
        server.shutdown()


@pytest.fixture
def kept(site):
    site.configure(audit={"publish": [site.out / "kept"]})
    return site.out / "kept"


def made_up(size):
    return Checkpoint(size, bytes(32), f"example.com/log\n{size}\n")


def work(site, *names):
    for name in names:
        assert site.call("write_file", path=name, content="x")["status"] == "ok"
    site.process.stdin.close()
    assert site.process.wait() == 0
    site.stop()


def newest(folder):
    return max(folder.glob("*.checkpoint")).read_text() if any(folder.glob("*.checkpoint")) else ""


@pytest.mark.parametrize(("later", "fault"), [((), "cut short"), (("c", "d"), "rewritten")])
def test_what_was_published_catches_the_holder_of_the_key(site, kept, later, fault):
    work(site, "a")
    shutil.copytree(site.state, site.out / "backup")
    work(site, "b")
    assert site.twogate("audit", "verify", "--checkpoint", kept).returncode == 0
    shutil.rmtree(site.state)
    shutil.copytree(site.out / "backup", site.state)
    if later:
        work(site, *later)
    assert site.twogate("audit", "verify").returncode == 0
    done = site.twogate("audit", "verify", "--checkpoint", kept)
    assert (done.returncode, fault in done.stdout) == (1, True)


def test_a_hook_publishes_while_it_runs_and_at_exit(site, kept):
    payload = before(site, "claude", "Read", {"file_path": str(site.ws / "a")})
    hook(site, "claude", payload)
    try:
        first = eventually(lambda: newest(kept))
        hook(site, "claude", payload | {"tool_use_id": "another"})
    finally:
        for pid in gateway_pids(site):
            os.kill(pid, signal.SIGTERM)
    eventually(lambda: first != newest(kept) == (site.state / "checkpoint").read_text())
    assert verify(site.state, checkpoint=newest(kept)).witnessed == verify(site.state).size


@needs("bwrap")
@pytest.mark.parametrize("exists", [True, False])
def test_no_sandbox_writes_the_folder(site, exists):
    kept = site.ws / "kept"
    if exists:
        kept.mkdir()
    site.configure(audit={"publish": ["kept"]})
    script = (
        "mv kept moved; mkdir -p kept; echo x > kept/forged; rm -f kept/*.checkpoint; touch ran"
    )
    site.twogate("run", "--", "sh", "-c", script)
    assert (site.ws / "ran").exists()
    assert not (kept / "forged").exists()
    assert not (site.ws / "moved").exists()
    assert newest(kept) == (site.state / "checkpoint").read_text()
    assert site.call("write_file", path="kept/forged", content="x")["ran"] is False


def test_a_silent_receiver_holds_up_neither_calls_nor_other_places_nor_the_exit(site, witness):
    witness.awake.clear()
    receiver = {"url": witness.url, "token": "t0ken"}
    site.configure(audit={"publish": [receiver, site.out]})
    site.process = process = site.start("call", stderr=subprocess.PIPE)
    site.call("write_file", path="a", content="x")
    assert eventually(lambda: witness.posts)[0][:2] == ("/private", "Bearer t0ken")
    assert site.call("write_file", path="b", content="x")["status"] == "ok"
    _, errors = process.communicate()
    assert (process.returncode, "not published" in errors, "private" in errors) == (0, True, False)
    assert newest(site.out) == (site.state / "checkpoint").read_text()


def test_a_failure_is_warned_of_and_retried_and_no_redirect_is_followed(witness, capsys):
    witness.statuses += [307, 503, 503]
    publisher = Publisher(AuditSettings((Receiver(witness.url),), every=0.01))
    publisher.offer(made_up(1))
    eventually(lambda: len(witness.posts) == 4)
    publisher.close()
    assert witness.posts == [("/private", None, made_up(1).note)] * 4
    errors = capsys.readouterr().err
    assert (errors.count("answered 307"), errors.count("answered 503")) == (1, 1)


def test_the_rate_is_bounded_and_the_last_is_sent_at_exit(witness):
    publisher = Publisher(AuditSettings((Receiver(witness.url),), every=3600))
    for size in range(100):
        publisher.offer(made_up(size))
        eventually(lambda: witness.posts)
    publisher.close()
    assert [body for *_, body in witness.posts] == [made_up(0).note, made_up(99).note]


def test_a_file_is_never_overwritten(tmp_path):
    for _ in range(2):
        publish(made_up(1), tmp_path)
    (file,) = tmp_path.iterdir()
    file.write_text("other")
    with pytest.raises(GatewayError, match="holds something else"):
        publish(made_up(1), tmp_path)
    assert file.read_text() == "other"


def test_the_command_publishes_once_to_each_place_that_it_can(site, witness):
    site.env["TWOGATE_PUBLISH_TOKEN"] = "t0ken"
    places = (site.out / "not" / "mounted", site.out, witness.url)
    done = site.twogate("audit", "checkpoint", *(f"--publish={place}" for place in places))
    assert (done.returncode, "mounted: No such file" in done.stderr) == (1, True)
    assert newest(site.out) == done.stdout
    assert witness.posts == [("/private", "Bearer t0ken", done.stdout)]


@pytest.mark.parametrize(
    ("audit", "fault"),
    [
        ({"publish": "kept"}, "expected a list"),
        ({"publish": ["s3://bucket"]}, "http or https"),
        ({"publish": [{"token": "x"}]}, "`url` is missing"),
        ({"every": "1ms"}, "from 1s"),
    ],
)
def test_a_bad_config_names_its_fault(site, audit, fault):
    site.configure(audit=audit)
    with pytest.raises(ConfigError, match=fault):
        read_settings(site.config)
