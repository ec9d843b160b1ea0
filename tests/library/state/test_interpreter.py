"""A kernel gives the same bits in the interpreter as it does compiled."""

import subprocess
import sys

import numpy as np
import pytest

from tests.pipelines import a_pipeline
from tests.simulated_folders import write_folder
from txhound.chain.networks import ETHEREUM
from txhound.simulator.chain import simulate
from txhound.sources.history import read_history
from txhound.state.compiled import Kernel

SCAN = """
import sys, txhound
alerts = list(txhound.scan(sys.argv[1]))
print(len(alerts) > 0, "numba" in sys.modules)
"""


def outcome(records, bundle, **settings):
    """All findings, and every record that was due a score, across a rollback."""
    pipeline, seen = a_pipeline(bundle, undo_blocks=10**9, **settings), []
    batches = list(records.split(records.rows // 3))
    for batch in (*batches, batches[-1]):
        pipeline.rollback(batch.first_block - 1)
        result = pipeline.process(batch)
        wallets, tokens = result.due.wallets, result.due.tokens
        seen += [result.findings, result.code_scores, tokens.graphs.tobytes()]
        seen += [tokens.captures.tobytes(), np.ascontiguousarray(wallets).tobytes()]
    return seen


def assert_same_both_ways(records, bundle, monkeypatch, **settings):
    compiled = outcome(records, bundle, **settings)
    monkeypatch.setattr(Kernel, "__call__", lambda self, *given: self.interpreted(*given))

    assert any(compiled)
    assert outcome(records, bundle, **settings) == compiled


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"max_addresses": 40, "max_contracts": 3}])
def test_every_kind_of_simulated_attack(bundle, monkeypatch, settings):
    attacks = {"rugs": 2, "honest_tokens": 2, "mistakes": 1, "exploits": 1, "finale": True}
    records = simulate(users=60, frauds=4, **attacks).records

    assert_same_both_ways(records, bundle, monkeypatch, **settings)


@pytest.mark.slow
def test_real_blocks_with_logs(bundle, monkeypatch, real_data):
    folder = real_data / "traffic/ethereum-blocks-logs"

    assert_same_both_ways(read_history([folder], chain=ETHEREUM).records, bundle, monkeypatch)


@pytest.mark.slow
def test_the_first_small_scan_loads_no_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "install"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    write_folder(simulate(users=60, frauds=4), tmp_path)

    printed = subprocess.check_output([sys.executable, "-c", SCAN, tmp_path], text=True)

    assert printed.split() == ["True", "False"]
