"""Rewrites a history as if its payments had been made in a stablecoin."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.chain.assets import rough_coin_dollars
from txhound.chain.columns import are_valid, byte_matrix, coins, exceeds, flags_of
from txhound.chain.networks import NETWORKS, Chain
from txhound.chain.records import TOKEN_TRANSFERS, ChainBatch

_TRANSFER = bytes.fromhex("a9059cbb")


def in_a_stablecoin(records: ChainBatch, chain: Chain) -> ChainBatch:
    """Turn each transaction that pays the coin into a transfer of as many dollars, to the cent."""
    token, asset = next(named for named in NETWORKS[chain].assets.items() if named[1].is_fixed)
    table, values = records.transactions, byte_matrix(records.transactions["value"])
    is_payment = exceeds(values, NETWORKS[chain].dust_wei) & are_valid(table["to_address"])
    is_payment &= flags_of(table["succeeded"], unknown=True)
    cents = np.rint(100 * coins(values[is_payment]) * rough_coin_dollars(chain))
    units = [(int(each) * 10 ** (asset.decimals - 2)).to_bytes(32) for each in cents.tolist()]
    # A transfer finds its transaction by the hash, which some sources lack.
    numbers = [(row + 1).to_bytes(32, "little") for row in range(len(table))]
    table = _with(table, ~are_valid(table["transaction_hash"]), transaction_hash=numbers)

    paid, count = table.filter(is_payment), len(units)
    own = {"value": units, "token_address": [token] * count, "is_nft": [False] * count}
    own["log_index"] = [0] * count
    columns = {name: own[name] if name in own else paid[name] for name in TOKEN_TRANSFERS.names}
    transfers = pa.concat_tables([records.token_transfers, pa.table(columns, TOKEN_TRANSFERS)])
    calls = _with(table, is_payment, to_address=token, value=bytes(32), selector=_TRANSFER)
    return replace(records, transactions=calls, token_transfers=transfers.sort_by("block_number"))


def _with(table: pa.Table, rows: NDArray[np.bool_], **values: bytes | list[bytes]) -> pa.Table:
    """Set some columns in some rows, to one value or from a list with a value for every row."""
    for name, value in values.items():
        field = table.field(name)
        new = (pa.array if isinstance(value, list) else pa.scalar)(value, field.type)
        column = pc.if_else(rows, new, table[name])
        table = table.set_column(table.column_names.index(name), field, column)
    return table
