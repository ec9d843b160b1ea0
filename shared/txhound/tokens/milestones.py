"""When a token is worth scoring. Training sees tokens at exactly these moments."""

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Record, Records
from txhound.state.compiled import compiled

MIN_TRANSFERS = 4
MIN_BLOCKS = 3
MIN_RECIPIENTS = 4
"""With fewer than a creator, a pool and two others, there is hardly anyone to defraud."""
GROWTH = 1.25
OLDER_GROWTH = 8
"""A token that was not seen from its birth raises no alert, so it is scored seldom."""


def can_alert(tokens: Records) -> NDArray[np.bool_]:
    """The model has learned whole lives. A few minutes of an old token look like anything."""
    return np.asarray(~tokens["is_older"] & (tokens["recipients"]["peers"] >= MIN_RECIPIENTS))


@compiled
def has_history(token: Record) -> bool:
    return bool(token.senders.count >= MIN_TRANSFERS and token.blocks >= MIN_BLOCKS)


@compiled
def reach_milestone(token: Record) -> bool:
    """True, and noted in the token, when it has changed enough since it was last scored."""
    transfers, emptyings = token.senders.count, token.withdrawals + token.sweeps
    if token.is_older:
        is_due = transfers >= token.scored_transfers * OLDER_GROWTH
    else:
        is_due = transfers >= token.scored_transfers * GROWTH
        is_due |= emptyings > token.scored_emptyings * GROWTH
    if not (is_due and has_history(token)):
        return False
    token.scored_transfers, token.scored_emptyings = transfers, emptyings
    return True
