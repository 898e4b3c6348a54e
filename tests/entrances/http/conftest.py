import pytest

from support.serving import Service


@pytest.fixture
def service(site):
    site.policy(
        "package twogate.test\n\nallow := true\n"
        'ask contains "it is a release" if input.args.path == "release"\n'
        'deny contains "it is frozen" if input.args.path == "frozen"\n'
    )
    site.configure(profile="none")
    yield Service(site)
    log = site.out / "serve.log"
    assert not log.exists() or "Traceback" not in log.read_text()
