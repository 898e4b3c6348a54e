import re
import subprocess
from pathlib import Path

from support.harness import needs


@needs("bwrap")
def test_the_demo_opens_a_console_in_which_an_agent_waits(site, browser):
    demo = site.start("demo", "--serve", stderr=subprocess.STDOUT)
    told = ""
    while "waiting for you" not in told:
        told += (line := demo.stdout.readline())
        assert line, told
    project = Path(re.search(r"works in\s+(\S+)\.", told)[1])
    page = browser.new_page()
    page.goto(re.search(r"minutes: (\S+)", told)[1])
    page.get_by_text("DISCOUNT = 0.10").first.wait_for()
    page.get_by_role("button", name="Approve once").click()
    assert next(line for line in demo.stdout if "edit_file" in line).startswith("edit_file: ok")
    assert "def total" in (project / "price.py").read_text()
    demo.terminate()
    assert "Traceback" not in demo.communicate()[0]
    assert not project.exists()
    assert not site.state.exists()
