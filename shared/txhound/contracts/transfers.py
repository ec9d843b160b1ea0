"""A batch's ERC-20 transfers, as the kernels take them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from txhound.chain.columns import base_units, byte_matrix
from txhound.chain.records import ChainBatch
from txhound.features.layout import ADDRESS, WORD, Records

TRANSFER = np.dtype(
    [
        ("block", "i8"),
        ("amount", "f8"),
        ("hash", WORD),
        ("value", WORD),
        ("token", ADDRESS),
        ("sender", ADDRESS),
        ("recipient", ADDRESS),
        ("time", "u4"),
        ("was_deployed", "?"),  # in this block
        ("ends_block", "?"),  # the token's last in this block
        ("ends_batch", "?"),
    ],
    align=True,
)


def token_events(batch: ChainBatch) -> Records:
    """By block, then by token, and then in the order of the chain."""
    table = batch.token_transfers.filter(pc.invert(batch.token_transfers["is_nft"]))
    events = np.zeros(len(table), TRANSFER)
    if not len(table):
        return events
    table = table.sort_by([("block_number", "ascending"), ("token_address", "ascending")])
    values = byte_matrix(table["value"])
    events["block"] = table["block_number"].to_numpy()
    events["time"] = table["block_timestamp"].to_numpy()
    events["amount"], events["value"] = base_units(values), values.view("<u8")
    events["hash"] = byte_matrix(table["transaction_hash"]).view("<u8")
    events["token"] = byte_matrix(table["token_address"]).view("<u4")
    events["sender"] = byte_matrix(table["from_address"]).view("<u4")
    events["recipient"] = byte_matrix(table["to_address"]).view("<u4")
    events["was_deployed"] = _deployment_blocks(table, batch.transactions) == events["block"]
    tokens = table["token_address"].combine_chunks().dictionary_encode().indices.to_numpy()
    events["ends_block"] = np.r_[(np.diff(tokens) != 0) | (np.diff(events["block"]) != 0), True]
    events["ends_batch"][len(tokens) - 1 - np.unique(tokens[::-1], return_index=True)[1]] = True
    return events


def _deployment_blocks(transfers: pa.Table, transactions: pa.Table) -> NDArray[np.int64]:
    creations = transactions.select(["block_number", "contract_address"]).filter(
        transactions["to_address"].is_null()
    )
    made = creations["contract_address"].combine_chunks()
    rows = pc.index_in(transfers["token_address"], value_set=made)
    return np.asarray(pc.fill_null(creations["block_number"].take(rows), -1).to_numpy())
