import gc
import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from tests.simulated_folders import write_folder
from txhound.chain.networks import BUILT_IN, NETWORKS
from txhound.models.bundle import load_bundle
from txhound.simulator.chain import simulate
from txhound.state.compiled import expect_rows
from txhound_services.cli.app import main

pytest_plugins = ["tests.servers", "tests.browser", "tests.library.sources.nodes.anvil"]

# A worker holds millions of objects, which Python's default would look through too often.
gc.set_threshold(50_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


# A test that asks for one of these fixtures, directly or through another, gets that mark.
_MARKS_OF_FIXTURES = {
    "kafka": "server",
    "neo4j": "server",
    "postgres": "server",
    "node_modules": "server",
    "browser": "browser",
    "real_data": "real_data",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in _MARKS_OF_FIXTURES.keys() & item.fixturenames:
            item.add_marker(_MARKS_OF_FIXTURES[fixture])


@pytest.fixture(scope="session")
def real_data():
    """The folder of real labelled histories and samples, which is not in the repository."""
    folder = os.environ.get("TXHOUND_TEST_DATA")
    if not folder:
        pytest.skip("set TXHOUND_TEST_DATA to the folder of real data")
    assert Path(folder).is_dir(), f"TXHOUND_TEST_DATA: {folder} is not a folder"
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def _no_settings_from_the_developers_shell(monkeypatch):
    for name in list(os.environ):
        if name.startswith("TXHOUND_") and name != "TXHOUND_TEST_DATA":
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _no_chains_from_another_tests_settings():
    yield
    for chain in NETWORKS.keys() - BUILT_IN.keys():
        del NETWORKS[chain]


@pytest.fixture(autouse=True)
def _no_interpreter_after_another_tests_small_scan():
    yield
    expect_rows(None)


@pytest.fixture(autouse=True)
def _small_databases_are_swept_too(monkeypatch):
    monkeypatch.setattr("txhound.state.storage._MIN_SWEPT_BYTES", 0)


@pytest.fixture(autouse=True)
def rule_failures():
    """The stage survives a rule that raises, but a test must not, unless it empties this list."""
    failures, handler = [], logging.Handler()
    handler.emit = lambda record: failures.append(handler.format(record))
    logging.getLogger("txhound.rules.stage").addHandler(handler)
    yield failures
    logging.getLogger("txhound.rules.stage").removeHandler(handler)
    assert not failures, failures[0]


@pytest.fixture(scope="session")
def bundle():
    return load_bundle()


@pytest.fixture(scope="session")
def fixed_bundle():
    """A small one from simulated data, for tests that a retraining must not change."""
    return load_bundle(Path(__file__).parent / "released/v1/bundle")


@pytest.fixture(scope="session")
def simulation():
    return simulate(seed=3, users=300, days=20, frauds=8)


@pytest.fixture(scope="session")
def simulated_folder(simulation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    write_folder(simulation, folder)
    return folder


class Ending(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def txhound(monkeypatch, capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["txhound", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return Ending(ending.value.code, *capsys.readouterr())

    return run
