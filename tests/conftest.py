import gc
import os
import signal
import sys

import pytest
from hypothesis import settings

from support import quick, warm
from support.harness import Site, Web
from support.postgres import place, postgres, postgres_server  # noqa: F401
from twogate.masking import finder, personal

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A run in the background, or under nohup, would hand these on to every child as ignored.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


# Children start as they would for a user: with cached bytecode, and with buffered output.
for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"):
    os.environ.pop(name, None)
sys.dont_write_bytecode = False


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the quick tier")


def pytest_configure(config):
    quick.selected = config.getoption("quick")
    if quick.selected:
        config.option.reportchars = "fE"  # its many skips would bury the failures


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since tests spend part of their time waiting."""
    return (os.cpu_count() or 1) + 1


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if quick.selected:
        chosen = quick.choose(items)
        config.hook.pytest_deselected(items=list(set(items).difference(chosen)))
        items[:] = chosen
    # The collector need not look through every module and test again after each test.
    gc.freeze()


@pytest.fixture(autouse=True)
def cold_if_marked(request, monkeypatch):
    if request.node.get_closest_marker("cold"):
        monkeypatch.setattr(warm, "enabled", False)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """No test touches the state or the config of whoever runs it."""
    folder = tmp_path_factory.mktemp("state") / "twogate"
    monkeypatch.setenv("TWOGATE_STATE_DIR", str(folder))
    monkeypatch.setenv("TWOGATE_CONFIG_DIR", str(folder.with_name("config")))
    monkeypatch.delenv("TWOGATE_CONFIG", raising=False)
    return folder


@pytest.fixture(autouse=True, scope="module")
def forget_what_to_mask():
    """A process never forgets a secret, so one file's would be masked in the next file's text."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(finder, "_finder", finder.current())
        patch.setattr(finder, "_renewed", {})
        patch.setattr(personal, "_logged", personal.logged())
        yield


@pytest.fixture
def whole_program():
    """A fixture asks for this if it runs Twogate as a whole. The quick tier samples such tests."""


@pytest.fixture
def site(tmp_path, private_state, whole_program):
    site = Site(tmp_path, private_state)
    yield site
    site.stop()


@pytest.fixture
def web():
    """Makes web servers on loopback."""
    made = []

    def make(**pages):
        made.append(Web(pages))
        return made[-1]

    yield make
    for server in made:
        server.shutdown()
        server.server_close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs every program that a test needs, so a skip there is a fault."""
    report = yield
    # Other people's data is not the project's to ship, so CI may be without it.
    excused = "public data" in str(report.longrepr)
    if report.skipped and os.environ.get("TWOGATE_TEST_NO_SKIPS") and not excused:
        report.outcome = "failed"
        report.longrepr = f"skipped where no test may be: {report.longrepr}"
    return report
