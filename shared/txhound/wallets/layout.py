"""The fixed-size record that is all that txhound remembers of a wallet.

A *payment* is a transfer of the native coin to another address that succeeded and is not dust.
Amounts are in whole coins unless named `_wei`. A record refers to no other record, so it can be
copied, evicted or put back by itself.
"""

import numpy as np

from txhound.chain.columns import ADDRESS, WORD

FANOUT = 5
SKETCH_SIZE = 24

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

MOMENTS = np.dtype([("mean", "f4"), ("squares", "f4")], align=True)

# Payments in one direction.
FLOW = np.dtype(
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
        ("digits", "u4"),
        ("round_amounts", "i4"),
        ("repeated_amounts", "i4"),
        ("peers", "f4"),
        ("sketch", "u4", SKETCH_SIZE),
    ],
    align=True,
)

# A counterparty, as it looked at its latest payment with this wallet.
NEIGHBOUR = np.dtype(
    [
        ("evidence_hash", WORD),
        ("evidence_wei", WORD),
        ("evidence_block", "i8"),
        ("evidence_time", "u4"),
        ("evidence_amount", "f4"),  # negative when this wallet paid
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
        ("activity", "i4"),  # transactions signed, payments received, and internal payments made
        # When the wallet was last put up for scoring.
        ("scored_activity", "i4"),
        ("scored_turnover", "f4"),
        # Transactions that the wallet signed.
        ("signed", "i4"),
        ("first_signed_time", "u4"),
        ("last_signed_time", "u4"),
        ("gas_total", "f4"),
        ("gas_reports", "i4"),
        ("failures", "i4"),
        ("dust_sent", "i4"),
        ("empty_sent", "i4"),
        ("tokens_sent", "i4"),
        ("tokens_obtained", "i4"),
        # Signs of being a contract.
        ("calls_in", "i4"),
        ("ran_code", "i4"),
        # Rhythm.
        ("log_interval", MOMENTS),
        ("longest_interval", "u4"),
        ("last_interval", "u4"),
        ("sessions", "i4"),
        ("hour_load", "f4"),
        ("hour_peak", "f4"),
        ("day_load", "f4"),
        ("day_peak", "f4"),
        # What becomes of the funds. The balance is that of the payments seen, never below zero.
        ("balance", "f8"),
        ("peak_balance", "f4"),
        ("coin_seconds", "f4"),
        ("forwarded", "f4"),
        ("forwarded_quickly", "f4"),
        ("sweeps", "i4"),
        ("run_in", "i4"),
        ("longest_run_in", "i4"),
        ("turns", "i4"),
        ("log_turn_delay", MOMENTS),
        ("two_way_peers", "i4"),
        ("neighbour_count", "i4"),
        ("incoming", FLOW),
        ("outgoing", FLOW),
        ("neighbours", NEIGHBOUR, FANOUT),
    ],
    align=True,
)
