"""The manual names all that is public and nothing that is not there, and its links lead on."""

import functools
import re
from urllib.parse import unquote

import yaml
from markdown_it import MarkdownIt

from support import surface
from support.harness import ROOT

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *MANUAL]
FLAG = r"(?<![\w-])--[a-z][a-z-]*"
OTHER_PROGRAMS_FLAGS = {
    *("--add-dir", "--disallowed", "--permission-prompt-tool", "--settings"),  # Claude Code
    *("--admin-policy", "--approval-mode", "--policy"),  # Gemini CLI
    "--patch",  # DeepSeek Harness
    *("--force-with-lease", "--mirror", "--show-toplevel"),  # git
    *("--build-arg", "--runtime"),  # Docker
    *("--no-index", "--offline"),  # package managers
    *("--ignore", "--strict-builtin-errors"),  # OPA
}
NOT_CONFIG_KEYS = {"policy.uid"}  # OCSF's


@functools.cache
def tokens(page):
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def code(page, kinds=("code_inline", "fence")):
    return [token.content for token in tokens(page) if token.type in kinds]


@functools.cache
def words(page):
    return set(re.findall(r"[\w$-]+", " ".join(code(page))))


def anchors(page):
    every = tokens(page)
    titles = [every[at + 1].content for at, t in enumerate(every) if t.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    found = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))
    return [unquote(link) for link in found if link and not re.match(r"\w+:", link)]


def commands():
    """Each with its flags."""
    flags = {}
    for line in surface.pinned("commands"):
        name = re.match(r"twogate( [a-z][a-z-]*)*", line)[0]
        flags.setdefault(name, {"--help"}).update(re.findall(FLAG, line))
    return flags


def keys():
    return {line for line in surface.pinned("config") if " = " not in line}


def assert_documented(wanted):
    """Each name's words stand together, as code, on some page."""
    missing = sorted(name for name, each in wanted if not any(each <= words(p) for p in MANUAL))
    assert not missing, "\n".join(missing)


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for link in links(page):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken, "\n".join(broken)


def test_the_readmes_table_lists_every_page():
    table = (ROOT / "README.md").read_text("utf-8").partition("## Manual")[2]
    assert sorted(re.findall(r"\(docs/([\w-]+\.md)\)", table)) == [page.name for page in MANUAL]


def test_every_command_and_flag_is_documented():
    wanted = [
        (f"{name} {flag}", {*name.split()[1:], flag} - {""})
        for name, flags in commands().items()
        for flag in {"", *flags} - {"--help", "--config"}  # every command takes these
    ]
    assert_documented(wanted)


def test_every_config_key_and_variable_is_documented():
    wanted = [(key, set(key.split(".")) - {"NAME"}) for key in keys()]
    assert_documented(wanted + [(name, {name}) for name in surface.pinned("variables")])


def test_every_route_and_metric_is_documented():
    text = " ".join(each for page in MANUAL for each in code(page))
    paths = {line.split()[1].removesuffix("/") for line in surface.pinned("routes")}
    patterns = [re.sub(r"\{\w+\}", "[A-Z_]+", path) for path in paths]
    patterns += {line.split()[0].removeprefix("twogate_") for line in surface.pinned("metrics")}
    assert not [each for each in patterns if not re.search(each, text)]


def test_no_page_names_a_command_or_flag_that_is_not_there():
    known, wrong = commands(), []
    groups = {name.rpartition(" ")[0] for name in known}
    for page in PAGES:
        text = "\n".join(code(page)).replace("\\\n", " ")
        for line in re.findall(r"(?:^ *|\$\(|[|&] )twogate ([^\n|#&;)]*)", text, re.M):
            name, rest = "twogate", line.partition(" -- ")[0].split()
            while name in groups and rest and re.fullmatch(r"[a-z][a-z-]*", rest[0]):
                name += f" {rest.pop(0)}"
            given = set(re.findall(FLAG, re.sub(r"'.*?'", "", " ".join(rest))))
            if line.endswith(" v1"):  # a signed note's title
                continue
            if name not in known or given - known[name]:
                wrong.append(f"{page.name}: twogate {line}")
        alone = {re.match(FLAG, each)[0] for each in code(page) if re.match(FLAG, each)}
        if page.name != "measurements.md":  # its flags are the benchmarks'
            unknown = alone.difference(OTHER_PROGRAMS_FLAGS, *known.values())
            wrong += [f"{page.name}: {flag}" for flag in unknown]
    assert not wrong, "\n".join(wrong)


def written_keys(value, known, at=""):
    for each in value if isinstance(value, list) else [value]:
        is_named = any(key.startswith(f"{at}NAME.") for key in known)
        if isinstance(each, dict) and any(key.startswith(at) for key in known):
            for key, below in each.items():
                if not is_named:
                    yield f"{at}{key}"
                yield from written_keys(below, known, f"{at}{'NAME' if is_named else key}.")


def test_no_page_names_a_config_key_that_is_not_there():
    known, wrong = keys(), []
    shortened = {key.removeprefix("profiles.NAME.") for key in known}
    shortened |= {line.removeprefix("input.") for line in surface.pinned("policy-input")}
    for page in PAGES:
        named = {
            found[0]
            for each in code(page, ["code_inline"])
            if (found := re.match(r"(\w+)(\.\w+)+(?=$|:)", each)) and found[1] in known
        }
        for token in tokens(page):
            if token.type == "fence" and token.info == "yaml":
                sample = yaml.safe_load(token.content)
                if isinstance(sample, dict) and sample.keys() & known:
                    named.update(written_keys(sample, known))
        wrong += [
            f"{page.name}: {key}" for key in sorted(named - known - shortened - NOT_CONFIG_KEYS)
        ]
    assert not wrong, "\n".join(wrong)
