"""The first line of diagnostics loads structlog, and is masked like any other."""

import os
import subprocess
import sys

from support.fake_secrets import PLAIN

SCRIPT = """
import os, resource, sys
from twogate.cli.diagnostics import log_to_stderr
from twogate.diagnostics import log
from twogate.masking import learn_environment
learn_environment(None, os.environ)
log_to_stderr()
assert "structlog" not in sys.modules
limit = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (0, limit[1]))
log.error("no descriptor is left")
resource.setrlimit(resource.RLIMIT_NOFILE, limit)
log.warning("it is " + os.environ["ORDERS_TOKEN"])
"""


def test_a_first_line_is_masked_and_never_raises():
    env = os.environ | {"ORDERS_TOKEN": PLAIN}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=env, capture_output=True, text=True)
    lost, masked = done.stderr.splitlines()
    assert (done.stdout, lost) == ("", "twogate: error: a message is lost: Too many open files")
    assert masked.startswith("twogate: warning: it is [masked:")
