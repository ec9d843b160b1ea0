"""Which moves put money into a mixer."""

import numpy as np

from txhound.chain.columns import address_words
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import FlowKind
from txhound.chain.mixers import DEPOSIT_TOPIC, POOLS, ROUTERS
from txhound.chain.networks import Chain


def deposit_rows(batch: DecodedBatch, chain: Chain) -> list[int]:
    """Payments to a known pool or router, or to a contract that logs a deposit as they do.

    The payer must have signed, where that is known: a router's passing on is no second deposit.
    """
    mixers = POOLS[chain] | ROUTERS[chain]
    logged = {(log.block, log.hash, log.address) for log in batch.logs.matching(DEPOSIT_TOPIC)}
    targets = address_words([*mixers, *(address for *_, address in logged)])
    flows = batch.flows
    rows = np.flatnonzero(np.isin(flows["recipient"][:, 0], targets[:, 0], kind="sort"))
    rows = rows[flows["amount"][rows] > 0]
    priced = (~np.isnan(batch.dollars[rows])).tolist()
    return [
        row
        for row, flow, is_priced in zip(rows.tolist(), batch.flows_at(rows), priced, strict=True)
        if flow.recipient in mixers or (flow.block, flow.hash, flow.recipient) in logged
        if flow.signer == flow.sender or (flow.signer is None and is_priced)
        if flow.sender not in mixers and flow.kind is not FlowKind.NFT
    ]
