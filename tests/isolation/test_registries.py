"""Installs reach the user's registries, through their proxy too, and no login enters a sandbox."""

import shlex

import pytest

from support.harness import needs, output
from support.servers.registries import CompanyProxy, Registry, basic
from support.steps import search_path
from twogate.config.openings import Opening
from twogate.config.settings import HostRule, Profile
from twogate.isolation.network.authority import Authority
from twogate.isolation.opened import with_opened
from twogate.isolation.registries.installs import download_access
from twogate.model import Blocked
from twogate.views.opening import open_line

pytestmark = [needs("bwrap", "curl"), pytest.mark.slow]

TOKEN, PASSWORD = "registry-" + "q7Zk2m" * 3, "proxy-" + "x9Lw4r" * 3
PIP = "python -m pip install -q --no-cache-dir --target lib errands"
STATUS = "curl -sS -o /dev/null -w '%{http_code} '"
# Every place where a program could find a login. No mask hides one in a file.
SEARCH, SEARCH_SCRIPT = (
    "sh search.sh",
    (
        "{ env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; "
        "find ~ /tmp -type f -size -64k -exec cat {} +; } 2>/dev/null > found; true"
    ),
)
CHILD_POM = (
    "<project><modelVersion>4.0.0</modelVersion><artifactId>a</artifactId><parent><groupId>acme"
    "</groupId><artifactId>errands</artifactId><version>1.0</version></parent></project>"
)


@pytest.fixture
def serve(request):
    def make(kind, *args, **options):
        server = kind(*args, **options)
        request.addfinalizer(server.close)
        return server

    return make


@pytest.fixture
def dev(site):
    site.env["PATH"] = search_path()
    site.write("search.sh", SEARCH_SCRIPT)
    use(site)
    return site


def use(site, pack="autonomous", profile="workspace", **more):
    site.configure(policy={"packs": [pack]}, profile=profile, **more)


def at_home(site, name, text):
    (site.home / name).parent.mkdir(parents=True, exist_ok=True)
    (site.home / name).write_text(text)


def approved(site, command):
    asked = site.sh(command)
    assert asked["status"] == "approval_pending", asked["message"]
    done = site.twogate("approvals", "approve", asked["permission"]["approval_id"])
    assert done.returncode == 0, done.stderr
    return site.sh(command)


def worked(result):
    assert result["status"] == "ok", result["message"] + output(result)
    return output(result)


def holds_no_login(site):
    """Neither what a command found, nor the log."""
    kept = [site.ws / "found", *site.state.glob("log.sqlite*")]
    data = b"".join(path.read_bytes() for path in kept).decode("latin-1")
    logins = (TOKEN, PASSWORD, *(basic("pat", each)[6:] for each in (TOKEN, PASSWORD)))
    return "PATH=" in data and not any(each in data for each in logins)


@needs("npm", "uv", "go")
def test_one_yes_serves_a_chain_from_registries_with_logins(dev, serve):
    registry = serve(Registry, TOKEN)
    url, login_url = registry.url, registry.url.replace("//", f"//pat:{TOKEN}@")
    scope = f"@acme:registry={url}/npm/\n//{registry.address}/npm/:_authToken=${{ACME_TOKEN}}\n"
    at_home(dev, ".npmrc", scope + "audit=false\n")
    at_home(dev, ".config/uv/uv.toml", f'[[index]]\nname = "acme"\nurl = "{url}/pypi/simple"')
    at_home(dev, ".netrc", f"machine 127.0.0.1 login pat password {TOKEN}\n")
    dev.env |= {"ACME_TOKEN": TOKEN, "PIP_INDEX_URL": f"{login_url}/pypi/simple"}
    dev.env |= {"GOPROXY": f"{url}/go", "GOSUMDB": "off", "GOFLAGS": "-modcacherw"}
    dev.write("package.json", "{}")
    dev.write("go.mod", "module a\n")
    use(dev, "coding")

    result = approved(
        dev,
        f"{PIP} && npm i @acme/errands && npx errands && uv pip install --target uvlib errands "
        f"&& go get acme.test/errands@v1.0.0 && {SEARCH}",
    )

    assert "errands ran" in worked(result)
    assert all(
        (dev.ws / each).exists() for each in ("lib/errands.py", "uvlib/errands.py", "go.sum")
    )
    access = result["isolation"]["access"]
    assert access["hosts"] == ["*"]
    assert {f"{url}/{each}/" for each in ("npm", "pypi/simple", "go")} <= {*access["registries"]}
    assert holds_no_login(dev)


def test_a_login_goes_with_downloads_and_with_nothing_else(dev, serve):
    registry = serve(Registry, TOKEN)
    url = registry.url
    at_home(dev, ".npmrc", f"registry={url}/npm/\n//{registry.address}/npm/:_authToken={TOKEN}\n")
    at_home(dev, ".cargo/config.toml", f'registries.acme.index = "sparse+{url}/cargo/index/"')
    at_home(dev, ".cargo/credentials.toml", f'registries.acme.token = "{TOKEN}"')
    at_home(dev, ".condarc", f"channels: [{url}/t/{TOKEN}/conda]")
    downloads = (
        *("npm/@acme%2ferrands", "npm/errands/-/errands-1.0.0.tgz", "cargo/index/er/ra/errands"),
        *("cargo/dl/errands/1.0.0/download", "conda/noarch/repodata.json"),
    )
    others = (
        *(f"{url}/npm/{path}" for path in ("-/npm/v1/tokens", "-/whoami", "auth/acme")),
        *(f"-X {method} -d x {url}/npm/errands" for method in ("PUT", "POST", "DELETE", "GET")),
        *(f"{url}/admin", f"{url}/npm-other/a.tgz", f"{url}/cargo/index/v1/me/tokens"),
        *(f"--path-as-is {url}/npm/../admin/a.tgz", f"'{url}/npm/errands?_method=DELETE'"),
    )
    # Listed as well, so that the other requests arrive and can be seen to lack the login.
    use(dev, profile="own", profiles={"own": {"extends": "install", "network": [registry.address]}})

    shown = worked(dev.sh("; ".join(f"{STATUS} {url}/{path}" for path in downloads)))
    assert shown.split() == ["200"] * len(downloads)
    registry.seen.clear()
    worked(dev.sh("; ".join(f"{STATUS} {each}" for each in others)))
    assert [has_token for *_, has_token in registry.seen] == [False] * len(others)
    worked(dev.sh(f"{SEARCH}; curl -si {url}/npm/errands >> found"))
    assert "x-you-sent" in (dev.ws / "found").read_text("latin-1").lower()
    assert holds_no_login(dev)


def test_an_install_gains_no_more_of_a_private_host_than_its_packages(dev, serve):
    registry, store, other = serve(Registry), serve(Registry), serve(Registry)
    wheel = next(path for path in registry.pages if path.endswith(".whl"))
    registry.moved[wheel] = store.url + wheel
    at_home(dev, ".config/pip/pip.conf", f"[global]\nindex-url = {registry.url}/pypi/simple")
    # The agent can write all of these.
    dev.write(".npmrc", f"registry={other.url}/npm/")
    dev.write("pip.conf", f"[global]\nextra-index-url = {other.url}/pypi/simple")
    dev.write(".env", f"UV_INDEX_URL={other.url}/pypi/simple\n")
    dev.env |= {"UV_INDEX_URL": f"{other.url}/pypi/simple", "CONDARC": str(dev.ws / "pip.conf")}
    dev.env["NPM_CONFIG_USERCONFIG"] = str(dev.ws / ".npmrc")
    tries = [
        f"-X PUT -d x {registry.url}/pypi/simple/errands/",
        f"{registry.url}/admin",
        f"{store.url}/npm/errands",
        f"{other.url}/npm/errands",
    ]
    dev.write("try.sh", "".join(f"{STATUS} {each}\n" for each in tries) + "true")

    result = approved(dev, f"{PIP} && sh try.sh")

    worked(result)
    assert (dev.ws / "lib/errands.py").exists()
    assert other.address not in str(result["isolation"]["access"])
    assert [path for _, path, _ in registry.seen] == ["/pypi/simple/errands/", wheel]
    assert ([path for _, path, _ in store.seen], other.seen) == ([wheel], [])


def test_an_install_that_needs_nothing_more_does_not_ask(dev, serve):
    registry = serve(Registry, TOKEN)
    dev.env["PIP_INDEX_URL"] = f"http://pat:{TOKEN}@{registry.address}/pypi/simple"
    assert dev.sh(f"{PIP} --no-index")["status"] == "tool_error"
    use(dev, profile="install")
    worked(dev.sh(PIP))
    assert (dev.ws / "lib/errands.py").exists()
    done = dev.twogate("run", "--", *shlex.split(f"{STATUS} {registry.url}/pypi/simple/errands/"))
    assert done.stdout.split() == ["200"], done.stderr


def test_a_login_is_brokered_under_the_hosts_network_too(dev, serve):
    registry = serve(Registry, TOKEN, name="packages.acme.test")
    dev.env["http_proxy"] = serve(
        CompanyProxy, {"packages.acme.test:80": registry.port}, PASSWORD
    ).url
    dev.env["PIP_INDEX_URL"] = f"http://pat:{TOKEN}@{registry.address}/pypi/simple"
    dev.env["PIP_TRUSTED_HOST"] = registry.address
    use(dev, profile="online")
    worked(approved(dev, f"{PIP} && {SEARCH}"))
    assert holds_no_login(dev)


@needs("mvn", "java", "npm")
def test_a_companys_proxy_and_roots_lead_to_its_registry(dev, serve):
    authority = Authority()
    name = "packages.acme.test"
    registry = serve(Registry, TOKEN, authority.context_for(name), name)
    proxy = serve(CompanyProxy, {f"{name}:443": registry.port}, PASSWORD)
    at_home(dev, "acme.crt", authority.certificate.decode())
    npmrc = f"registry={registry.url}/npm/\n//{name}/:_authToken={TOKEN}\naudit=false\n"
    at_home(dev, ".npmrc", f"{npmrc}cafile={dev.home}/acme.crt\n")
    at_home(
        dev,
        ".m2/settings.xml",
        f"<settings><servers><server><id>acme</id><username>pat</username><password>{TOKEN}"
        "</password></server></servers><mirrors><mirror><id>acme</id><mirrorOf>*</mirrorOf>"
        f"<url>{registry.url}/maven</url></mirror></mirrors></settings>",
    )
    dev.env["HTTPS_PROXY"] = proxy.url
    dev.write("package.json", "{}")
    dev.write("pom.xml", CHILD_POM)

    shown = worked(approved(dev, f"npm i errands && mvn -B validate && {SEARCH}"))

    assert "BUILD SUCCESS" in shown
    assert "Picked up" not in shown
    assert {*proxy.seen} == {f"{name}:443"}
    assert holds_no_login(dev)


@pytest.mark.parametrize("scheme", ["http", "socks5h"])
def test_a_companys_proxy_is_no_way_to_other_hosts(dev, serve, scheme):
    server = serve(Registry)
    names = ("public.acme.test", "exempt.acme.test", "wiki", "wiki.corp", "10.1.2.3.nip.io")
    hosts = {f"{name}:80": server.port for name in (*names, "10.1.2.3")}
    proxy = serve(CompanyProxy, hosts, PASSWORD)
    dev.env |= {"ALL_PROXY": proxy.url.replace("http", scheme), "NO_PROXY": ".exempt.acme.test"}

    def statuses(*names):
        return output(dev.sh("; ".join(f"{STATUS} {name}/npm/errands" for name in names))).split()

    use(dev, profile="install")
    assert statuses(*names, "10.1.2.3") == ["200", "502", "403", "403", "403", "403"]
    assert proxy.seen == ["public.acme.test:80"]
    worked(dev.sh(f"{SEARCH}; curl -si unknown.acme.test >> found; true"))
    assert holds_no_login(dev)
    use(dev, profile="own", profiles={"own": {"network": ["wiki.corp"]}})
    assert statuses("wiki.corp", "public.acme.test") == ["200", "403"]


@needs("npm", "mvn", "java")
@pytest.mark.parametrize("command", ["npx -y errands", "mvn -B validate"])
def test_a_tool_that_turns_out_to_need_the_network_asks_for_an_installs_access(dev, serve, command):
    registry = serve(Registry, name="packages.acme.test")
    proxy = serve(CompanyProxy, {"packages.acme.test:80": registry.port})
    at_home(dev, ".npmrc", f"registry={registry.url}/npm/\nproxy={proxy.url}\naudit=false\n")
    at_home(
        dev,
        ".m2/settings.xml",
        f"<settings><proxies><proxy><host>127.0.0.1</host><port>{proxy.port}</port></proxy>"
        "</proxies><mirrors><mirror><id>acme</id><mirrorOf>central</mirrorOf>"
        f"<url>{registry.url}/maven</url></mirror></mirrors></settings>",
    )
    dev.write("pom.xml", CHILD_POM)
    # npm's own retries would take 70 seconds.
    use(dev, profile="own", profiles={"own": {"limits": {"time": "60s"}}})

    blocked = dev.sh(command)
    assert [each["resource"] for each in blocked["isolation"]["blocked"]][:1] == ["network"]
    result = approved(dev, command)

    worked(result)
    assert result["isolation"]["access"]["hosts"] == ["*"]


def test_the_line_that_an_install_gives_ends_its_prompts(dev, serve):
    registry, other = serve(Registry, TOKEN), serve(Registry)
    dev.env["PIP_INDEX_URL"] = f"http://pat:{TOKEN}@{registry.address}/pypi/simple"
    assert dev.sh(PIP)["status"] == "approval_pending"
    [request] = dev.listing("approvals", "list")
    dev.outside(request["open_line"])
    worked(dev.sh(f"{PIP} && {SEARCH}"))
    assert (dev.ws / "lib/errands.py").exists()
    assert holds_no_login(dev)
    # Neither another host, nor more of this one than its packages.
    for each in (f"{other.url}/npm/errands", f"-X PUT -d x {registry.url}/pypi/simple/errands/"):
        assert [*dev.sh(f"curl -sSf {each}")["isolation"]["offered"]] == ["hosts"]
    assert (other.seen, {method for method, *_ in registry.seen}) == ([], {"GET"})
    dev.outside("twogate open --remove --registries")
    assert dev.sh(PIP)["status"] == "approval_pending"


def test_opened_registries_reach_the_public_ones_and_name_any_other_host():
    profile = with_opened(Profile("workspace"), [Opening("registries", "*")])
    assert HostRule("registry.npmjs.org", 443) in profile.network
    assert not profile.reaches_public_hosts
    block = Blocked("network", "files.acme.test:443", "network", "proxy")
    access = download_access(block, "Failed to fetch: `https:", profile, [])
    assert "--host files.acme.test:443" in open_line(access)


@needs("npm")
def test_publishing_is_told_why_it_has_no_login(dev, serve):
    registry = serve(Registry, TOKEN)
    login = f"//{registry.address}/npm/:_authToken={TOKEN}"
    at_home(dev, ".npmrc", f"registry={registry.url}/npm/\n{login}\n")
    dev.write("package.json", '{"name": "errands", "version": "2.0.0"}')
    result = dev.sh("npm publish")
    assert ("offered" in result["isolation"], registry.seen) == (False, [])
    assert "goes only with downloads" in result["message"], result["message"] + output(result)
