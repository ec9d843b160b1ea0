"""The fixed-size record that is all that txhound remembers of a wallet.

A *payment* is a flow of the coin or a trusted token to another address, which is not dust.
Amounts are its worth in whole coins, unless named `_wei`. A record refers to no other record,
so it can be copied, evicted or restored by itself. Snapshots and messages store the field names.
"""

import numpy as np

from txhound.chain.columns import ADDRESS, WORD

FANOUT = 5
"""How many of its largest counterparties a wallet keeps as neighbours."""
SKETCH_SIZE = 24
COIN_RESOLUTION = 1e-3
"""Amounts are divided by this before their logarithm is taken."""

PROFILE = (
    "mean_sent",
    "mean_gas",
    "mean_send_interval",
    "transactions_sent",
    "payments_in",
    "mean_in",
    "distinct_senders",
    "distinct_recipients",
)
"""The features that a wallet shows to its neighbours in the graph model."""

# A running mean, and the sum of squared differences from it.
MOMENTS = np.dtype([("mean", "f4"), ("squares", "f4")], align=True)

# The statistics of a wallet's payments in one direction.
PAYMENT_STATS = np.dtype(
    [
        ("total", "f8"),
        ("count", "i4"),
        ("first_time", "u4"),
        ("last_time", "u4"),
        ("first_amount", "f4"),
        ("last_amount", "f4"),
        ("largest", "f4"),
        ("smallest", "f4"),
        ("log_amount", MOMENTS),
        ("log_interval", MOMENTS),
        ("digits", "u4"),  # the significant digits of all amounts, summed
        ("round_amounts", "i4"),
        ("repeated_amounts", "i4"),
        ("peers", "f4"),  # distinct counterparties, counted with `sketch`
        ("sketch", "u4", SKETCH_SIZE),
    ],
    align=True,
)

# A counterparty, as it looked at its latest payment with this wallet. The evidence is their
# largest payment.
NEIGHBOUR = np.dtype(
    [
        ("evidence_hash", WORD),
        ("evidence_wei", WORD),
        ("evidence_block", "i8"),
        ("evidence_time", "u4"),
        ("evidence_amount", "f4"),  # negative when this wallet paid
        ("evidence_asset", ADDRESS),
        ("address", ADDRESS),
        ("paid_in", "f4"),
        ("paid_out", "f4"),
        ("second_hop_weight", "f4"),
        ("profile", "f4", len(PROFILE)),
        ("second_hop", "f4", len(PROFILE)),
    ],
    align=True,
)

WALLET = np.dtype(
    [
        ("last_block", "i8"),
        ("address", ADDRESS),
        ("first_time", "u4"),
        ("last_time", "u4"),
        ("active_blocks", "i4"),
        ("coin_dollars", "f4"),  # the rough, fixed price of its chain's coin, or 0 if not known
        ("activity", "i4"),  # transactions signed, payments received, and internal payments made
        # Its activity, and its total paid in and out, when it was last due a score.
        ("scored_activity", "i4"),
        ("scored_turnover", "f4"),
        # Transactions that the wallet signed.
        ("signed", "i4"),
        ("first_signed_time", "u4"),
        ("last_signed_time", "u4"),
        ("gas_total", "f4"),
        ("gas_reports", "i4"),  # transactions whose gas is known
        ("failures", "i4"),
        ("dust_sent", "i4"),
        ("empty_sent", "i4"),
        ("tokens_sent", "i4"),
        ("tokens_obtained", "i4"),
        ("unseen_signed", "u4"),  # those that were not seen, as far as nonces show
        # Signs of being a contract, and one against.
        ("has_delegated", "i4"),
        ("calls_in", "i4"),  # payments received with call data
        ("ran_code", "i4"),
        # Timing, in seconds.
        ("log_interval", MOMENTS),
        ("longest_interval", "u4"),
        ("last_interval", "u4"),
        ("sessions", "i4"),  # spells of activity, more than a day apart
        ("hour_load", "f4"),  # a count of payments received that decays over an hour
        ("hour_peak", "f4"),
        ("day_load", "f4"),
        ("day_peak", "f4"),
        # What becomes of the funds. The balance is that of the payments seen, never below zero.
        ("balance", "f8"),
        ("peak_balance", "f4"),
        ("coin_seconds", "f4"),  # the balance, integrated over time
        ("forwarded", "f4"),  # paid out of the balance
        ("forwarded_quickly", "f4"),
        ("sweeps", "i4"),  # payments of nearly the whole balance
        ("run_in", "i4"),  # payments received since it last paid
        ("longest_run_in", "i4"),
        ("turns", "i4"),  # times that it went from receiving to paying
        ("log_turn_delay", MOMENTS),
        ("two_way_peers", "i4"),
        ("neighbour_count", "i4"),
        ("incoming", PAYMENT_STATS),
        ("outgoing", PAYMENT_STATS),
        ("neighbours", NEIGHBOUR, FANOUT),
    ],
    align=True,
)
