"""A program that configures its own logging gets Twogate's lines masked, and its own untouched."""

import subprocess
import sys

from support.fake_secrets import PLAIN
from support.harness import Web

PROGRAM = """
import logging, os, structlog, twogate
logging.basicConfig(level=logging.INFO)
with twogate.Gateway() as gateway:
    structlog.reset_defaults()
    structlog.configure(processors=[structlog.processors.JSONRenderer()])
    call = {"name": "read_file", "arguments": {"path": "a"}}
    gateway.call(call, wait=0)
    with open("policies/test.rego", "w") as file:
        file.write(f"package twogate.t\\nallow if x{os.environ['ORDERS_TOKEN']}(1)")
    while "does not load" not in gateway.call(call, wait=0).message:
        pass
    structlog.get_logger().info("mine " + os.environ["ORDERS_TOKEN"])
"""


def test_only_twogates_lines_are_masked(site):
    web = Web({})
    site.policy('package twogate.t\n\nask contains "always"\n')
    webhook = {"url": f"{web.url}/{PLAIN}", "secret": "s" * 20}
    site.configure(profile="none", approvals={"webhook": webhook})
    (program := site.out / "program.py").write_text(PROGRAM.rstrip() + "\n    os._exit(0)\n")
    env = site.env | {"ORDERS_TOKEN": PLAIN, "PYTHONUNBUFFERED": "1"}
    done = subprocess.run(
        [sys.executable, program], cwd=site.ws, env=env, capture_output=True, text=True, timeout=60
    )
    web.shutdown()
    *own, mine = done.stdout.splitlines()
    assert mine == f'{{"event": "mine {PLAIN}"}}', done.stderr
    assert any("NOT in force" in line and "[masked:" in line for line in own)
    assert "HTTP Request: POST" in done.stderr
    assert PLAIN not in "".join((*own, done.stderr))
