import pytest

from twogate.config.load import load_settings


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        file = tmp_path / "twogate.yaml"
        file.write_bytes(text.encode(encoding))
        return load_settings(file)

    return load
