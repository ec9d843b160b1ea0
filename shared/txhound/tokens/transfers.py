"""A batch's ERC-20 transfers, as the kernels take them."""

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import ADDRESS, WORD, Records, as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import FlowKind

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


def token_events(batch: DecodedBatch) -> Records:
    """Return the batch's ERC-20 flows by block, then by token, then in the order of the chain."""
    kinds = batch.flows["kind"]
    rows = np.flatnonzero(kinds == FlowKind.TOKEN)
    events = np.zeros(len(rows), TRANSFER)
    if not len(rows):
        return events
    keys = _keys(batch.flows["block"][rows], batch.flows["asset"][rows])
    order = np.argsort(keys, kind="stable")
    flows, keys = batch.flows.take(rows[order]), keys[order]
    for name in ("block", "time", "amount", "value", "hash", "sender", "recipient"):
        events[name] = flows[name]
    events["token"] = flows["asset"]
    if len(creations := batch.flows.compress(kinds == FlowKind.CREATION)):
        events["was_deployed"] = np.isin(keys, _keys(creations["block"], creations["recipient"]))
    ends = np.flatnonzero(np.r_[keys[1:] != keys[:-1], True])
    events["ends_block"][ends] = True
    last_of_token = dict(zip(as_bytes(events["token"][ends]), ends.tolist(), strict=True))
    events["ends_batch"][list(last_of_token.values())] = True
    return events


def _keys(blocks: NDArray[np.int64], addresses: NDArray[np.uint32]) -> NDArray[np.bytes_]:
    """Return byte strings that sort by block and then by address."""
    keys = np.empty(len(blocks), [("block", ">u8"), ("address", ADDRESS)])
    keys["block"], keys["address"] = blocks, addresses
    return keys.view(f"S{keys.itemsize}")
