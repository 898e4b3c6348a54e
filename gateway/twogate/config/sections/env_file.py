"""A server's `envFile`."""

import io
from dataclasses import replace
from pathlib import Path

from twogate.config.files import TREE
from twogate.config.values import Value
from twogate.errors import ConfigError

_LARGEST = 1 << 20


def read_env_file(value: Value) -> tuple[Path, dict[str, str]]:
    """Return the file's path and its variables. A caller that starts no server may get none."""
    # Every gateway must know which file it is, to keep the agent from writing it.
    path = replace(value, lenient=False).path()
    try:
        return path, _variables(value, path)
    except ConfigError:
        if not value.lenient:
            raise
        return path, {}


def _variables(value: Value, path: Path) -> dict[str, str]:
    from dotenv.parser import parse_stream

    if (entry := TREE.entry(path)) is None or entry.kind in ("absent", "dangling"):
        value.fail(f"{value.shown} does not exist (relative paths start at {value.start})")
    if len(entry.data) > _LARGEST:
        value.fail(f"{value.shown} has over {_LARGEST >> 20} MiB")
    variables = {}
    for binding in parse_stream(io.StringIO(entry.text(path))):
        if binding.error or "=" in (binding.key or ""):  # not quoted back, as it may be a secret
            written = binding.original.string
            blank = written[: len(written) - len(written.lstrip())].count("\n")
            raise ConfigError("expected NAME=value", path, binding.original.line + blank)
        if binding.key and binding.value is not None:
            variables[binding.key] = binding.value
    return variables
