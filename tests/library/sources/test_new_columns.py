"""Every source fills a new column with nulls, and leaves a new table empty, with no edit."""

import os
import shutil
import subprocess
import sys

import pytest

from tests import ROOT
from tests.library.sources.exports import (
    a_log,
    a_node_block,
    a_node_log,
    a_node_receipt,
    a_node_transaction,
    a_token_transfer,
    a_trace,
    a_transaction,
    write,
)
from tests.library.sources.test_xblock import an_xblock_row

LAST_TABLE = (
    "    contract_changes: pa.Table = field(default_factory=CONTRACT_CHANGES.empty_table)\n"
)
CHECK = """
import pathlib, sys
from txhound.sources.history import read_history

for memory_rows in (1, 1000):
    history = read_history([pathlib.Path(sys.argv[1])], memory_rows=memory_rows)
    *tables, new_table = history.records.tables
    print([(len(table), table["added"].null_count) for table in tables], len(new_table))
"""


@pytest.mark.slow
def test_a_column_in_every_table_and_a_new_table_need_no_other_edit(tmp_path):
    library = tmp_path / "txhound"
    shutil.copytree(ROOT / "shared/txhound", library, ignore=shutil.ignore_patterns("__pycache__"))
    source = (library / "chain/records.py").read_text()
    source = source.replace("*_PLACE,\n", '*_PLACE,\n        pa.field("added", pa.int64()),\n')
    source = source.replace(LAST_TABLE, LAST_TABLE + LAST_TABLE.replace("contract_changes", "more"))
    (library / "chain/records.py").write_text(source)
    files = {
        "transactions.csv": [a_transaction(1), a_transaction(2)],
        "logs.json": [a_log(1), a_log(2)],
        "tokens.parquet": [a_token_transfer(2)],
        "traces.csv": [a_trace("0")],
        "node.json": [a_node_block(a_node_transaction()), a_node_receipt(a_node_log())],
        "xblock.csv": [an_xblock_row(3)],
    }
    for name, rows in files.items():
        write(tmp_path / "data" / name, rows)

    run = subprocess.run(
        [sys.executable, "-c", CHECK, tmp_path / "data"],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )

    assert run.stdout == "[(3, 3), (1, 1), (2, 2), (2, 2), (0, 0)] 0\n" * 2, run.stderr
