import shutil

import pytest
from playwright.sync_api import sync_playwright

from support import quick
from support.harness import ROOT
from support.serving import Service

AXE = ROOT / ".tools/npm/node_modules/axe-core/axe.min.js"
WIDE, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    """For one module, since Playwright's event loop would be in the way of other tests."""
    quick.leave_out("a browser")
    if not (program := shutil.which("chromium")):
        pytest.skip("not installed: chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


class Console(Service):
    def __init__(self, site, browser):
        super().__init__(site)
        self._browser, self.contexts, self.complaints = browser, [], []

    def blank_page(self, **options):
        """A browser of its own, in which nobody has signed in."""
        if self.process is None:
            self.start()
        context = self._browser.new_context(base_url=self.url, **{"viewport": WIDE, **options})
        self.contexts.append(context)
        page = context.new_page()
        page.on("pageerror", lambda error: self.complaints.append(error.message))
        page.on("console", self._note_blocked)
        return page

    def open(self, who, path="/console/approvals", **options):
        """Signs in through the form. `who` is a role or a token."""
        page = self.blank_page(**options)
        page.goto(path)
        is_role = who in ("approver", "auditor")
        page.get_by_label("Token").fill(self.token(f"an-{who}", who) if is_role else who)
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("button", name="Sign out").wait_for()
        page.wait_for_load_state()
        return page

    @staticmethod
    def faults(page):
        """What axe-core finds serious, and any overflow, in both themes and at both widths."""
        if not AXE.exists():
            pytest.skip("not installed: axe-core")
        page.evaluate(AXE.read_text())
        found = []
        for scheme, size in (("dark", PHONE), ("light", WIDE)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size(size)
            for violation in page.evaluate("axe.run()")["violations"]:
                if violation["impact"] in ("serious", "critical"):
                    found.append((scheme, violation["id"], violation["nodes"][0]["html"]))
            if page.evaluate("document.documentElement.scrollWidth") > size["width"]:
                found.append((size["width"], "wider than the window"))
        return found

    def _note_blocked(self, message):
        if "Content Security Policy" in message.text:
            self.complaints.append(message.text)


@pytest.fixture
def console(site, browser):
    site.policy(
        "package twogate.test\n\nallow := true\n"
        'ask contains "it is a release" if input.args.path == "release"\n'
        'deny contains "it is frozen" if input.args.path == "frozen"\n'
    )
    site.configure(profile="none")
    console = Console(site, browser)
    yield console
    for context in console.contexts:
        context.close()
    assert console.complaints == []
    assert console.process is None or "Traceback" not in (site.out / "serve.log").read_text()
