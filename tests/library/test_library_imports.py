"""A program that imports from the workspace, as a notebook that was started there does."""

import subprocess
import sys

import pytest

from support.harness import needs

PROGRAM = """
import importlib, pkgutil, sys, twogate
sys.path.append(sys.argv[1])
import installed

with twogate.Gateway() as gateway:
    for name in ("colorsys", "speedups", "redis/__init__", "asked_for"):
        content = f"open({name.split('/')[0] + '.ran'!r}, 'w')"
        write = {"name": "write_file", "arguments": {"path": name + ".py", "content": content}}
        assert gateway.call(write).ok
importlib.invalidate_caches()
installed.load()
import asked_for, colorsys
assert colorsys.rgb_to_hls
assert "mine" in [module.name for module in pkgutil.iter_modules()]
"""
INSTALLED = """
import contextlib, importlib

def load():
    import colorsys, mine, plain_folder.part
    with contextlib.suppress(ImportError):
        import speedups
    with contextlib.suppress(ImportError):
        importlib.import_module("redis")
"""


@needs("bwrap")
@pytest.mark.slow
def test_only_the_program_itself_imports_a_module_that_the_agent_added(site):
    (site.out / "installed.py").write_text(INSTALLED)
    site.write("mine.py", "open('mine.ran', 'w')")
    site.write("plain_folder/part.py", "open('part.ran', 'w')")
    site.write("redis/redis.conf", "")
    argv = [sys.executable, "-c", PROGRAM, site.out]
    done = subprocess.run(argv, cwd=site.ws, env=site.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {path.stem for path in site.ws.glob("*.ran")} == {"asked_for", "mine", "part"}
