"""git and LFS over HTTP(S) work with the user's credentials, which stay outside the sandbox."""

import contextlib
import gzip
import json
import socket
import socketserver
import threading
import uuid

import pytest

from support.git_server import LOGIN, PASSWORD, STORE_TOKEN, GitServer, certificate
from support.harness import blocks, needs, output

pytestmark = [needs("bwrap", "git", "curl", "openssl"), pytest.mark.slow]

# The command's comment says what it asks for, so that no pack's foresight is tested here.
POLICY = """package twogate.test
words := split(input.args.command, " ")
wanted(key) := [trim_prefix(word, key) | some word in words; startswith(word, key)]
access := {"fetch": wanted("#fetch="), "push": wanted("#push=")}
asks if contains(input.args.command, " #")
allow if not asks
ask contains {"id": "remote", "reason": "It asks.", "access": access} if {
    asks
    input.action.kind != "push"
}
deny contains {"id": "kept", "reason": "No."} if input.action.ref == "refs/heads/kept"
"""
SEARCH = (
    "(env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; git config -l; grep -rsI '' ~ /tmp .git "
    "/dev/.twogate/git; printf 'url=%s\\n' \"$(git remote get-url origin)\" | git credential fill)"
)


class Project:
    def __init__(self, site, server):
        self.site, self.server, self.url = site, server, f"{server.url}/app.git"

    def run(self, script, fetch=(), push=()):
        """Run a script, in which nothing can be foreseen, with a yes to these remotes."""
        self.site.write("step.sh", f"set -e\n{script}\n")
        wishes = [*(f" #fetch={url}" for url in fetch), *(f" #push={url}" for url in push)]
        command, session = f"bash step.sh{''.join(wishes)}", uuid.uuid4().hex
        result = self.site.sh(command, session_id=session)
        if wishes:
            assert result["status"] == "approval_pending", result
            done = self.site.twogate("approvals", "approve", result["permission"]["approval_id"])
            assert done.returncode == 0, done.stderr
            result = self.site.sh(command, session_id=session)
        return result

    def works(self, script, **access):
        result = self.run(script, **access)
        assert (result["status"], blocks(result)) == ("ok", []), output(result)
        return output(result)

    def offered(self, script, **access):
        result = self.run(script, **access)
        assert result["status"] == "sandbox_denied", output(result)
        offered = result["isolation"].get("offered", {}).items()
        new = {
            key: [url for url in urls if url not in access.get(key, ())] for key, urls in offered
        }
        return {key: urls for key, urls in new.items() if urls}

    def head(self, branch="main"):
        return self.site.outside(f"git -C $OUT/app.git rev-parse -q --verify {branch} || true")

    def assert_no_credential(self, *texts):
        log = self.site.twogate("audit", "export", "--payloads").stdout
        found = (self.site.ws / "found").read_text(errors="replace")
        for secret in (PASSWORD, LOGIN[6:], STORE_TOKEN):
            assert not [text for text in (found, log, *texts) if secret in text]


@pytest.fixture
def project(site):
    site.configure(profile="workspace")
    site.policy(POLICY)
    tls = certificate(site.out, "server")
    with GitServer(site.out, tls) as server, GitServer(site.out, tls) as store:
        server.store = store
        site.outside(
            f"""
            git config --global user.name Pat; git config --global user.email pat@example.test
            git config --global init.defaultBranch main; git config --global http.sslCAInfo {tls[0]}
            git config --global credential.helper store
            echo https://dev:{PASSWORD}@127.0.0.1:{server.port} >~/.git-credentials
            git init -q; printf 'found\\nstep.sh\\n' >.gitignore; git add -A; git commit -qm one
            for name in app other public; do git clone -q --bare . $OUT/$name.git; done
            git remote add origin {server.url}/app.git
            """
        )
        yield Project(site, server)


def test_fetch_and_push_work_and_a_program_inside_finds_no_credential(project):
    url, site = project.url, project.site
    script = f"""
        export GIT_TRACE_CURL=$PWD/found GIT_TRACE_REDACT=0
        git clone -q {url} /tmp/copy; git pull -q origin main
        head -c 4500000 /dev/urandom >large; git add large; git commit -qm large
        git push -q origin main
        {SEARCH} >>found 2>&1 || true
    """
    project.assert_no_credential(project.works(script, fetch=[url], push=[url]))
    assert project.head() == site.outside("git rev-parse HEAD")
    assert project.server.seen[0][2] is None
    assert '"ref":"refs/heads/main"' in site.twogate("audit", "export", "--payloads").stdout


def test_a_yes_opens_only_gits_requests_to_that_url_in_that_direction(project):
    url, server = project.url, project.server
    other = f"{server.url}/other.git"
    assert project.offered("git fetch") == {"fetch": [url]}
    assert project.offered("git push origin main:a") == {"push": [url]}
    assert project.offered("git push origin main:a", fetch=[url]) == {"push": [url]}
    assert project.offered("git fetch", push=[url]) == {"fetch": [url]}
    assert project.offered(f"git ls-remote {other}", fetch=[url]) == {"fetch": [other]}
    assert project.offered("git clone https://u:p@git.corp.invalid/a") == {
        "fetch": ["https://git.corp.invalid/a"]
    }
    refs = "info/refs?service=git-upload-pack"
    tries = (
        *(f"{url}/config", f"{url}/../other.git/{refs}", f"{url}x/{refs}", f"{url}/{refs}\\&a=b"),
        *(f"-X DELETE {url}/{refs}", f"{server.url}/api/user", f"-d 0000 {url}/git-receive-pack"),
        f"""-d '{{"operation":"upload","objects":[]}}' {url}/info/lfs/objects/batch""",
    )
    project.run("\n".join(f"curl -s --path-as-is {each}" for each in tries), fetch=[url])
    assert server.seen == []


def test_a_rule_sees_the_refs_of_a_push_however_it_is_sent(project):
    url, site = project.url, project.site
    script = "head -c 3000000 /dev/urandom >big; git add big; git commit -qm big"
    result = project.run(f"{script}; git push origin main main:kept", push=[url])
    assert "remote rejected" in output(result)
    assert "Rule 'kept'" in output(result)
    line = b"%b %b refs/heads/kept\0report-status" % (b"0" * 40, project.head().strip().encode())
    body = b"%04x%b0000" % (len(line) + 4, line)
    site.write("plain", body)
    site.write("packed", gzip.compress(body))
    post = f"curl -s {url}/git-receive-pack --data-binary"
    script = (
        f"{post} @packed -H 'Content-Encoding: gzip'; {post} @plain -H 'Transfer-Encoding: chunked'"
    )
    result = project.run(script, push=[url])
    assert output(result).count("ng refs/heads/kept") == 2
    assert blocks(result) == [("network", url, "policy")]
    assert project.head("kept") == ""
    assert project.head() != site.outside("git rev-parse HEAD")


def test_the_login_comes_from_wherever_the_users_git_has_it(project):
    url, site, port = project.url, project.site, project.server.port
    site.outside("git config --global --unset credential.helper")
    assert "wants a login" in output(project.run("git fetch", fetch=[url]))
    rewrite = f"url.https://dev:{PASSWORD}@127.0.0.1:{port}/"
    for setting, undoing in {
        f"echo machine 127.0.0.1 login dev password {PASSWORD} >~/.netrc": "rm ~/.netrc",
        f"git config --global http.{url}.extraHeader 'Authorization: {LOGIN}'": (
            f"git config --global --remove-section http.{url}"
        ),
        f"git config --global {rewrite}.insteadOf {project.server.url}/": (
            f"git config --global --remove-section {rewrite}"
        ),
        "git config credential.helper store": "true",
    }.items():
        site.outside(setting)
        project.works(f"git fetch -q; {SEARCH} >>found 2>&1 || true", fetch=[url])
        site.outside(undoing)
    project.assert_no_credential()


def test_a_login_in_the_projects_config_stays_outside_and_outlasts_gits_edits(project):
    url, site = project.url, project.site
    with_login = url.replace("://", f"://dev:{PASSWORD}@")
    site.outside(
        f"rm ~/.git-credentials; git remote set-url origin {with_login}; git config http.proxy ''\n"
        f"git config http.https://ci.test/.extraHeader 'Authorization: {LOGIN}'\n"
        f"git config http.sslCert ~/absent.pem; git config http.{url}.sslCert ''\n"
        f"echo '# was {with_login}' >>.git/config"
    )
    before = (site.ws / ".git/config").read_text()
    script = f"""
        git push -qu origin main:topic; git config pull.rebase true; git config branch.main.merge
        set -C  # as git does, since only a lock that is made exclusively is the command's own
        for edit in 's/^\\turl = /[user]\\nname = a\\\\\\n&/' 's/^\\t# Twogate/[user]\\n&/'; do
            sed "$edit" .git/config >.git/config.lock
            python3 -c "import os; os.rename('.git/config.lock', '.git/config')" 2>/dev/null || :
            rm -f .git/config.lock
        done
        git remote rename origin home; git remote get-url home
        {SEARCH} >found 2>&1 || true
    """
    result = project.run(script, push=[url])
    assert (result["status"], output(result).split()) == ("ok", ["refs/heads/topic", url])
    after = (site.ws / ".git/config").read_text()
    assert after.startswith(before.replace("origin", "home"))
    assert site.outside("git config pull.rebase; git config user.name") == "true\nPat\n"
    project.assert_no_credential()


def test_helpers_hear_how_a_login_fared_and_none_of_the_agents_is_run(project):
    url, site = project.url, project.site
    site.write("helper", "#!/bin/sh\ntouch ~/ran\n").chmod(0o755)
    site.outside(
        "git config --global credential.helper $PWD/helper\n"
        "git config --global --add credential.helper '!f() { echo $1 >>~/verbs; }; f'\n"
        "git config --global --add credential.helper store"
    )
    project.works("git fetch -q; git fetch -q", fetch=[url])
    project.server.login = "changed"
    assert "refused the user's login" in output(project.run("git fetch", fetch=[url]))
    assert (site.home / "verbs").read_text().split() == ["get", "store", "get", "erase"]
    assert (site.home / ".git-credentials").read_text() == ""
    assert not (site.home / "ran").exists()


def test_a_redirect_within_the_host_works_and_no_credential_follows_one_elsewhere(project):
    server, store = project.server, project.server.store
    old, gone = f"{server.url}/old/app.git", f"{server.url}/gone/public.git"
    project.works(f"git fetch -q {old}; git push -q {old} main:new", fetch=[old], push=[old])
    assert project.head("new")
    there = f"{store.url}/public.git"
    assert project.offered(f"git fetch {gone}", fetch=[gone]) == {"fetch": [there]}
    project.works(f"git fetch -q {gone}", fetch=[gone, there])
    assert {login for _, _, login in store.seen} == {None}


@pytest.mark.parametrize("network", ["listed", "host"])
def test_a_private_repository_asks_though_its_host_is_in_reach(project, network):
    url, server = project.url, project.server
    project.site.configure({"network": [server.url[8:]] if network == "listed" else network})
    project.works(f"git ls-remote {server.url}/public.git")
    assert project.offered(f"GIT_ASKPASS=echo git clone -q {url} /tmp/a") == {"fetch": [url]}
    project.works(f"git clone -q {url} /tmp/a; git ls-remote {server.url}/public.git", fetch=[url])


class _Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.seen.append(target := self.rfile.readline().split()[1].decode())
        while self.rfile.readline().strip():
            pass
        with socket.create_connection(("127.0.0.1", int(target.split(":")[1]))) as onward:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=_copy, args=(onward, self.request), daemon=True).start()
            _copy(self.request, onward)


def _copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)


def test_the_users_proxy_and_client_certificate_apply(project):
    site = project.site
    tls, client = (site.out / "server.crt", site.out / "server.key"), certificate(site.out, "pat")
    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Tunnel)
    proxy.seen, proxy.daemon_threads = [], True
    threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
    with GitServer(site.out, tls, client[0]) as server, proxy:
        url = f"https://git.corp.test:{server.port}/public.git"
        site.outside(
            f"git config --global http.proxy 127.0.0.1:{proxy.server_address[1]}\n"
            f"git config --global http.https://*.corp.test:{server.port}.sslCert {client[0]}\n"
            f"git config --global http.sslKey {client[1]}"
        )
        project.works(f"git fetch -q {url}", fetch=[url])
        site.outside(f"cp {tls[0]} ca.crt; git config --global http.sslCAInfo $PWD/ca.crt")
        assert "is not trusted" in output(project.run(f"git fetch {url}", fetch=[url]))
        proxy.shutdown()
    assert set(proxy.seen) == {f"git.corp.test:{server.port}"}


@needs("git-lfs")
@pytest.mark.parametrize("network", [[], "host"])
def test_lfs_transfers_and_locks_work_and_the_stores_token_stays_outside(project, network):
    url, site, store = project.url, project.site, project.server.store
    site.configure({"network": network})
    site.outside(
        f"git lfs install; git lfs track '*.bin'; git config lfs.{url}/info/lfs.access basic\n"
        "git add -A; git commit -qm track; git switch -qc art\n"
        "head -c 5000000 /dev/urandom >a.bin; git add -A; git commit -qm art; cp a.bin $OUT"
    )
    assert project.offered("git lfs push origin art", fetch=[url]) == {"push": [url]}
    assert not store.objects
    trace = "export GIT_TRACE=$PWD/found GIT_CURL_VERBOSE=1 LFS_DEBUG_HTTP=1; exec 2>>found"
    script = (
        f"{trace}; git push -q origin art; git lfs lock a.bin; git lfs locks; git lfs unlock a.bin"
    )
    assert "ID:7" in project.works(script, fetch=[url], push=[url])
    assert [method for method, _, _ in store.seen] == ["PUT", "POST"]

    site.outside("git switch -q main; rm -r .git/lfs/objects")
    assert project.offered("git switch -q art") == {"fetch": [url]}
    ask = json.dumps({"operation": "download", "objects": [{"oid": "0" * 64, "size": 1}]})
    script = f"""
        {trace}; git switch -q art
        curl -si -d '{ask}' {url}/info/lfs/objects/batch >>found
        grep -ao 'http://lfs[^"]*' found | tail -1 >ticket
        curl -si $(cat ticket) >>found; curl -s -X PUT -d planted $(cat ticket) >>found
        {SEARCH} >>found || true
    """
    project.assert_no_credential(project.works(script, fetch=[url]))
    assert (site.ws / "a.bin").read_bytes() == (site.out / "a.bin").read_bytes()
    assert len(store.objects) == 1
    assert LOGIN not in {login for _, _, login in store.seen}
    assert project.offered("curl -sf $(cat ticket)", push=[url]) == {"fetch": [url]}
