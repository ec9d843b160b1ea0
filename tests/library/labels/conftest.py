import json
from pathlib import Path

import pytest

from tests.library.labels.mock_chainabuse import KEY, MockChainabuse
from tests.library.sources.explorers.mock_server import serving


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def chainabuse(monkeypatch):
    with serving(MockChainabuse()) as server:
        monkeypatch.setenv("TXHOUND_CHAINABUSE_URL", f"{server.url}/v0")
        monkeypatch.setenv("TXHOUND_CHAINABUSE_KEY", KEY)
        yield server


@pytest.fixture
def imported(txhound):
    """Writes a list and imports it."""

    def run(name, text, *options):
        Path(name).write_text(text)
        return txhound("labels", "import", name, *options)

    return run


@pytest.fixture
def listed(txhound):
    def run(*options):
        ending = txhound("labels", "list", "--json", *options)
        assert ending.code == 0, ending.err
        return [json.loads(line) for line in ending.out.splitlines()]

    return run
