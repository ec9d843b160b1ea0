"""When a wallet is worth scoring. Training sees wallets at exactly these moments."""

from txhound.chain.columns import Record
from txhound.state.compiled import compiled

MIN_PAYMENTS = 3
MIN_BLOCKS = 2
ACTIVITY_GROWTH = 1.15
TURNOVER_GROWTH = 1.3


@compiled
def has_history(wallet: Record) -> bool:
    """Less than this looks the same for a thief, its victim and an exchange seen in passing."""
    payments = wallet.incoming.count + wallet.outgoing.count
    return bool(payments >= MIN_PAYMENTS and wallet.active_blocks >= MIN_BLOCKS)


@compiled
def is_contract(wallet: Record) -> bool:
    """It has never signed, and it has run code or is mostly paid with call data."""
    called = wallet.calls_in * 2 > wallet.incoming.count
    return bool(wallet.signed == 0 and (wallet.ran_code > 0 or called))


@compiled
def reach_milestone(wallet: Record) -> bool:
    """True, and noted in the wallet, when it has changed enough since it was last scored."""
    if is_contract(wallet) or not has_history(wallet):
        return False
    turnover = wallet.incoming.total + wallet.outgoing.total
    if (
        wallet.activity < wallet.scored_activity * ACTIVITY_GROWTH
        and turnover < wallet.scored_turnover * TURNOVER_GROWTH
    ):
        return False
    wallet.scored_activity = wallet.activity
    wallet.scored_turnover = turnover
    return True
