"""A kernel is compiled again when something that it uses changes, and only then."""

import os
import shutil
import subprocess
import sys

import pytest

from tests import ROOT

pytestmark = pytest.mark.slow

KERNEL = """
from other import Kind, scaled
from txhound.state.compiled import compiled

@compiled
def kernel(value):
    return scaled(value) + Kind.ONLY.value

print(kernel(1), sum(kernel.dispatcher.stats.cache_misses.values()))
"""
OTHER = """
from enum import IntEnum
from txhound.state.compiled import compiled

REASON = "It was paid."
FACTOR = 10

class Kind(IntEnum):
    ONLY = 100

@compiled
def scaled(value):
    "Scale it."
    return value * FACTOR + 0
"""
WARM_UP = """
import gc, numba
from txhound.pipeline import FeatureStage
from txhound.settings import Settings

FeatureStage.warm_up(Settings())
stats = [it.stats for it in gc.get_objects() if type(it) is numba.core.registry.CPUDispatcher]
print(*(sum(getattr(it, name).total() for it in stats) for name in ("cache_hits", "cache_misses")))
"""


def printed(folder, *arguments, **variables):
    command, variables = [sys.executable, "-B", *arguments], os.environ | variables
    output = subprocess.check_output(command, cwd=folder, env=variables, text=True)
    return tuple(map(int, output.split()))


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "install"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    (tmp_path / "main.py").write_text(KERNEL)
    (tmp_path / "other.py").write_text(OTHER)
    return tmp_path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_callee_constant_or_enum_in_another_file_is_never_stale(program, tmp_path):
    assert printed(tmp_path, "-c", "import main") == (110, 1)

    for old, new, expected in [
        ("It was paid.", "Someone paid it.", (110, 0)),
        ('"Scale it."', "# Scale it.\n", (110, 0)),
        ("FACTOR = 10", "FACTOR = 20", (120, 1)),
        ("FACTOR + 0", "FACTOR + 3", (123, 1)),
        ("ONLY = 100", "ONLY = 200", (223, 1)),
    ]:
        edit(tmp_path / "other.py", old, new)
        assert printed(tmp_path, "-c", "import main") == expected, new


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
def test_code_is_read_from_a_folder_that_cannot_be_written_and_new_code_goes_elsewhere(program):
    # Permissions do not bind root, so the folder refuses in another way.
    read_only = """
import txhound.state.kernel_cache as cache
write = cache.atomic_write
cache.atomic_write = lambda path: open("/", "w") if "install" in path.parts else write(path)
import main
"""
    assert printed(program, "-c", "import main") == (110, 1)
    assert printed(program, "-c", read_only) == (110, 0)
    assert not (program / "user").exists()

    edit(program / "other.py", "FACTOR = 10", "FACTOR = 20")

    assert [printed(program, "-c", read_only) for _ in range(2)] == [(120, 1), (120, 0)]


def test_with_no_folder_to_write_to_it_runs_and_says_what_that_costs(program, capfd):
    (program / "install").touch()
    (program / "user").touch()

    assert printed(program, "-c", "import main", HOME=str(program / "user")) == (110, 1)
    assert capfd.readouterr().err.count("Set NUMBA_CACHE_DIR") == 1


def test_rewording_reasons_recompiles_nothing(tmp_path):
    printed(ROOT / "shared", "-c", WARM_UP)
    library = shutil.copytree(ROOT / "shared/txhound", tmp_path / "txhound")
    for wording in ("on average", "in the history of", "little-used addresses"):
        files = [path for path in library.rglob("*.py") if wording in path.read_text()]
        assert files
        for path in files:
            edit(path, wording, wording.upper())

    hits, misses = printed(tmp_path, "-c", WARM_UP)

    assert (hits > 10, misses) == (True, 0)
