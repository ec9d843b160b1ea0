"""Which moves put money into a mixer."""

import numpy as np

from txhound.chain.mixers import DEPOSIT_TOPIC, POOLS, ROUTERS
from txhound.chain.networks import Chain
from txhound.features.layout import address_words
from txhound.rules.blocks import Blocks
from txhound.rules.moves import Way


def deposit_rows(blocks: Blocks, chain: Chain) -> list[int]:
    """Payments to a known pool or router, or to a contract that logs a deposit as they do.

    The payer must have signed, where that is known: a router's passing on is no second deposit.
    """
    mixers = POOLS[chain] | ROUTERS[chain]
    logged = {(log.block, log.hash, log.address) for log in blocks.logs(DEPOSIT_TOPIC)}
    targets = address_words([*mixers, *(address for *_, address in logged)])
    moves = blocks.moves
    rows = np.flatnonzero(np.isin(moves["recipient"][:, 0], targets[:, 0], kind="sort"))
    rows = rows[moves["amount"][rows] > 0]
    priced = (~np.isnan(blocks.dollars[rows])).tolist()
    return [
        row
        for row, move, is_priced in zip(rows.tolist(), blocks.pick(rows), priced, strict=True)
        if move.recipient in mixers or (move.block, move.hash, move.recipient) in logged
        if move.signer == move.sender or (move.signer is None and is_priced)
        if move.sender not in mixers and move.way is not Way.NFT
    ]
