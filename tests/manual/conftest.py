import shutil
from pathlib import Path

import pytest

from tests.manual.api import example_api
from tests.manual.pages import ROOT
from tests.stores.conftest import bucket, s3_server  # noqa: F401

VARIABLES = {
    "API_TOKEN": "token-of-the-shop",
    "CLIENT_SECRET": "demo-secret",
    "OPENAI_API_KEY": "anything",
    "PASSWORD": "demo-secret",
    "WEATHER": "key-for-the-weather",
}


@pytest.fixture(scope="session")
def api():
    with example_api() as url:
        yield url


@pytest.fixture
def addresses(api):
    """What stands for each address in the manual."""
    return dict.fromkeys(
        ["http://127.0.0.1:8750", "https://api.example.com", "https://login.example.com"], api
    )


@pytest.fixture
def examples(folder, api, monkeypatch):
    """A copy of examples/ in the working folder, whose jobs call our own server."""
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    for path in (ROOT / "examples").iterdir():
        if path.suffix == ".toml":
            text = path.read_text(encoding="utf-8").replace("http://127.0.0.1:8750", api)
            Path(path.name).write_text(text, encoding="utf-8")
        elif path.is_file() and not any(part in path.name for part in (".checkpoint.", ".errors.")):
            shutil.copy(path, folder)
