"""Formats can grow: a copy of the library that gains a field and a column opens released files."""

import os
import shutil
import subprocess
import sys
from shutil import ignore_patterns

import pytest

from tests import ROOT

EDITS = [
    # Eight bytes, in the middle, so that later fields move and the record's length is odd in words.
    ("wallets/layout.py", '        ("balance", "f8"),\n', '        ("added", "i8"),\n'),
    (
        "chain/records.py",
        '        pa.field("nonce", pa.uint64()),\n',
        '        pa.field("added", pa.int64()),\n',
    ),
]
CHECK = """
from txhound.chain.records import TRANSACTIONS
from txhound.wallets.layout import WALLET
assert "added" in WALLET.names and "added" in TRANSACTIONS.names

import sys, pytest
sys.exit(pytest.main(sys.argv[1:]))
"""


@pytest.mark.slow
def test_with_a_new_wallet_field_and_raw_column_all_released_files_still_open(tmp_path):
    # The copy brings the compiled kernels along, so only those that read wallets compile again.
    shutil.copytree(ROOT / "shared/txhound", tmp_path / "txhound", ignore=ignore_patterns("*.pyc"))
    for name, before, added in EDITS:
        path = tmp_path / "txhound" / name
        source = path.read_text()
        assert source.count(before) == 1
        path.write_text(source.replace(before, added + before))
    # The wallets' own tests compare whole tables with a plain twin, which overlapping records fail.
    tests = ["tests/released", "tests/library/wallets", "--ignore", __file__]

    run = subprocess.run(
        [sys.executable, "-c", CHECK, "-q", "-p", "no:cacheprovider", *tests],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )

    assert run.returncode == 0, run.stdout[-5000:] + run.stderr[-2000:]
