import io
import json
import sys
from dataclasses import dataclass

import pytest
import structlog

from twogate.cli import app


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files into the current folder. A twogate.yaml among them becomes the config."""
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        if "twogate.yaml" in files:
            monkeypatch.setenv("TWOGATE_CONFIG", str(tmp_path / "twogate.yaml"))

    return write


@pytest.fixture
def policy(monkeypatch, capsys):
    """Runs `twogate policy` in this process."""

    def run(*args, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["twogate", "policy", *map(str, args)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ended:
            app.run()
        return Done(ended.value.code, *capsys.readouterr())

    logging = structlog.get_config()
    yield run
    structlog.configure(**logging)
