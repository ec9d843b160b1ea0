"""`txhound measure`, and the cost of starting a command."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


def test_it_gives_a_row_for_each_size_of_batch(txhound):
    ending = txhound("measure", "--device=cpu", "--seconds=0")

    _, *rows = map(str.split, ending[1].splitlines())
    assert [" ".join(row[:3]) for row in rows] == [
        f"cpu {batch}" for batch in ("64 wallets", "8,192 wallets", "8 tokens", "1,024 tokens")
    ]
    assert all(0 < float(median) <= float(p99) for *_, median, p99, _, _ in rows)


def test_a_command_imports_no_other():
    code = "import sys, txhound_services.cli.app as a; a.build_app('scan'); print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert "txhound_services.cli.scan" in loaded
    assert not {"txhound_services.cli.serve", "numpy", "pyarrow", "numba"} & set(loaded)
