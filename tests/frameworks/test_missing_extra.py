import subprocess
import sys
import tomllib

import pytest

from support.harness import ROOT


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("langchain", "langgraph", "langchain"),
        ("openai_agents", "agents", "openai-agents"),
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
        ("autogen", "autogen_core", "autogen"),
        ("llama_index", "llama_index", "llama-index"),
    ],
)
def test_the_error_names_the_command(module, package, extra):
    code = f"import sys; sys.modules[{package!r}] = None; import twogate.frameworks.{module}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    last = done.stderr.splitlines()[-1]
    assert last.startswith("ImportError: ")
    assert last.endswith(f"pip install 'twogate[{extra}]'")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert extra in project["optional-dependencies"]
