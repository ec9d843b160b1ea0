"""A kernel is compiled again when something that it uses changes, and only then."""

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

print(kernel(1), sum(kernel.stats.cache_misses.values()))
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


def printed(folder, *arguments):
    command = [sys.executable, "-B", *arguments]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    return tuple(map(int, output.split()))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_callee_constant_or_enum_in_another_file_is_never_stale(tmp_path):
    (tmp_path / "main.py").write_text(KERNEL)
    (tmp_path / "other.py").write_text(OTHER)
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
