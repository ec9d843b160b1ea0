"""Both kinds of table against a dictionary."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.chains import address
from txhound.chain.columns import address_words, addresses_of
from txhound.state.table import RecordTable
from txhound.wallets.layout import FANOUT, WALLET
from txhound.wallets.table import WalletTable

# Enough to fill the index, so that entries collide, wrap around and outgrow it.
EVERYONE = [address(number) for number in range(1500)]


def wallets(rng, addresses):
    records = np.zeros(len(addresses), WALLET)
    records["address"], records["last_block"] = address_words(addresses), rng.integers(2**62)
    records["neighbour_count"] = counts = rng.integers(FANOUT + 1, size=len(records))
    records["neighbours"]["second_hop"][np.arange(FANOUT) < counts[:, None]] = rng.random()
    return records


def contents(records):
    return dict(
        zip(addresses_of(records), map(bytes, records.view(f"V{WALLET.itemsize}")), strict=True)
    )


@pytest.mark.parametrize(
    "kind", [partial(RecordTable, dtype=WALLET), WalletTable], ids=["fixed", "wallets"]
)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 680)), max_size=8), st.integers(0, 99))
def test_a_table_holds_what_was_put_and_not_removed(kind, steps, seed):
    rng, table, expected = np.random.default_rng(seed), kind(4), {}
    for is_put, count in steps:
        chosen = [EVERYONE[row] for row in rng.integers(len(EVERYONE), size=count)]
        if is_put:
            table.put(records := wallets(rng, chosen))
            expected |= contents(records)
        else:
            table.remove(address_words(chosen))
            expected = {key: expected[key] for key in expected.keys() - chosen}

    assert (len(table), contents(table.copy_all())) == (len(expected), expected)
    found = table.rows_of(address_words(EVERYONE)) >= 0
    assert found.tolist() == [key in expected for key in EVERYONE]


def test_wallets_that_come_and_go_take_the_room_that_others_of_any_size_left():
    rng, table, last_rows = np.random.default_rng(0), WalletTable(4), []
    for start in range(0, len(EVERYONE), 100):
        records = wallets(rng, EVERYONE[start : start + 100])
        records["neighbour_count"] = FANOUT - start // 300
        table.put(records)
        last_rows.append(table.rows.max())
        table.remove(records["address"])

    assert max(last_rows) <= 1.05 * last_rows[0]
