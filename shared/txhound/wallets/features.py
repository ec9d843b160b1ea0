"""Every wallet feature, declared once with its meaning and its wording for alerts.

No feature depends on a date, a block number or an identity.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import partial, reduce
from typing import Any, Generic, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import Records
from txhound.wallets.layout import COIN_RESOLUTION, PROFILE

DEFINITIONS_VERSION = 1
"""Bundles name the version that they were trained on, and any later txhound serves them.

Add features freely, but never redefine one: a new definition takes a new name.
"""

NEIGHBOURS_TOPIC = "neighbours"
"""The topic of the features that describe a wallet's counterparties, and not the wallet itself."""

Column: TypeAlias = NDArray[Any]
_Subjects = TypeVar("_Subjects")


class Unit(Enum):
    """What a feature measures, which decides how its values are scaled and worded."""

    COUNT = auto()
    PEERS = auto()  # a count that is estimated when it is large
    COINS = auto()
    DOLLARS = auto()
    SECONDS = auto()
    SHARE = auto()
    SMALL_SHARE = auto()  # a share that matters even when it is tiny
    FACTOR = auto()
    BOOLEAN = auto()


class OptionalData(StrEnum):
    """Data that some sources lack. Its presence reveals a history's source, not its nature."""

    GAS = "gas used"
    STATUS = "failed transactions"
    TOKENS = "token transfers"


@dataclass(frozen=True)
class Feature(Generic[_Subjects]):
    """One feature of a wallet or token: how to compute it, and how to word it as a reason."""

    name: str
    unit: Unit
    topic: str
    """An alert gives at most one reason for each topic, so that its reasons do not repeat."""
    wording: str
    """The feature's meaning, as a sentence with `{}` for its value. A boolean's has no `{}`."""
    compute: Callable[[_Subjects], Column]
    """Gives a value for each subject: never negative, and NaN where there is nothing to measure."""
    needs: OptionalData | None = None
    if_absent: float = 0
    """What the token models take in place of NaN."""


def ratio(numerator: Column, denominator: Column) -> Column:
    """Divide two columns, with NaN where the denominator is not positive."""
    quotient = np.full(len(numerator), np.nan)
    np.divide(numerator, denominator, out=quotient, where=denominator > 0, dtype=np.float64)
    return quotient


def if_any(samples: Column, values: Column) -> Column:
    """Return the values, with NaN where there are no samples."""
    return np.where(samples > 0, values, np.nan)


def _typical_seconds(log_moments: Records, samples: Column) -> Column:
    return if_any(samples, np.expm1(log_moments["mean"], dtype=np.float64))


def _spread(log_moments: Records, samples: Column) -> Column:
    """Return the geometric standard deviation: the factor by which values typically differ."""
    return np.exp(np.sqrt(ratio(log_moments["squares"], np.where(samples > 1, samples, 0))))


def _in(wallets: Records, field: str = "count") -> Column:
    return wallets["incoming"][field]


def _out(wallets: Records, field: str = "count") -> Column:
    return wallets["outgoing"][field]


def _intervals(events: Column) -> Column:
    return events - 1.0


def seconds_between(earlier: Column, later: Column) -> Column:
    return np.subtract(later, earlier, dtype=np.float64)


def _age(wallets: Records) -> Column:
    return seconds_between(wallets["first_time"], wallets["last_time"])


def _top_share(wallets: Records, paid: str, total: Column) -> Column:
    return np.minimum(ratio(reduce(np.maximum, wallets["neighbours"][paid].T), total), 1)


def _of_peers(wallets: Records, paid: str, shown: str) -> Column:
    """Return the geometric mean of a feature over the largest payers or payees, by their sums."""
    # numpy is slow along a short last axis, so this goes a neighbour at a time.
    sums = wallets["neighbours"][paid].T
    logarithms = wallets["neighbours"]["profile"][..., PROFILE.index(shown)].T
    mean = ratio(reduce(np.add, map(np.multiply, sums, logarithms)), reduce(np.add, sums))
    return np.asarray(np.expm1(mean) * (COIN_RESOLUTION if shown.startswith("mean") else 1))


def _of_busiest_peer(wallets: Records, shown: str) -> Column:
    logarithms = wallets["neighbours"]["profile"][..., PROFILE.index(shown)]
    return if_any(wallets["neighbour_count"], np.expm1(reduce(np.maximum, logarithms.T)))


def _neighbour_features() -> Iterator[Feature[Records]]:
    """Yield aggregates of what the largest counterparties had done, by their latest payment."""
    topic = NEIGHBOURS_TOPIC
    counts = {
        "transactions_sent": "sent {} transactions",
        "payments_in": "been paid {} times",
        "distinct_senders": "been paid by {} addresses",
        "distinct_recipients": "paid {} addresses",
    }
    sums = {"mean_sent": "paid {} at a time", "mean_in": "been paid {} at a time"}
    for shown, did in (counts | sums).items():
        unit = Unit.COUNT if shown in counts else Unit.COINS
        for side, paid in (("payers", "paid_in"), ("payees", "paid_out")):
            wording = f"Its main {side} had typically {did}"
            compute = partial(_of_peers, paid=paid, shown=shown)
            yield Feature(f"{side}_{shown}", unit, topic, wording, compute)
    for shown, did in counts.items():
        wording, most = (
            f"Its busiest counterparty had {did}",
            partial(_of_busiest_peer, shown=shown),
        )
        yield Feature(f"busiest_peer_{shown}", Unit.COUNT, topic, wording, most)


# fmt: off
_FEATURES: tuple[Feature[Records], ...] = (
    # The four sender-side statistics of the GCN paper.
    Feature("mean_sent", Unit.COINS, "amounts out", "Pays out {} on average",
            lambda w: ratio(_out(w, "total"), _out(w))),
    Feature("mean_gas", Unit.COUNT, "gas", "Uses {} gas per transaction",
            lambda w: ratio(w["gas_total"], w["gas_reports"]), needs=OptionalData.GAS),
    Feature("mean_send_interval", Unit.SECONDS, "pace out", "Sends a transaction every {}",
            lambda w: ratio(seconds_between(w["first_signed_time"], w["last_signed_time"]),
                            _intervals(w["signed"]))),
    Feature("transactions_sent", Unit.COUNT, "use", "Transactions of its own: {}",
            lambda w: w["signed"]),

    Feature("payments_in", Unit.COUNT, "collecting", "Payments received: {}", _in),
    Feature("payments_out", Unit.COUNT, "use", "Payments made: {}", _out),
    Feature("incoming_share", Unit.SHARE, "collecting", "{} of its activity is being paid",
            lambda w: ratio(_in(w), w["activity"])),
    Feature("longest_run_in", Unit.COUNT, "collecting",
            "Most payments taken in a row without paying out: {}", lambda w: w["longest_run_in"]),
    Feature("current_run_in", Unit.COUNT, "collecting",
            "Payments taken since it last paid out: {}", lambda w: w["run_in"]),
    Feature("payments_per_turn", Unit.FACTOR, "collecting",
            "Collects {} payments each time before it pays out",
            lambda w: ratio(_in(w) - w["run_in"], w["turns"])),

    Feature("distinct_senders", Unit.PEERS, "senders", "Different addresses that paid it: {}",
            lambda w: _in(w, "peers")),
    Feature("new_sender_share", Unit.SHARE, "senders",
            "{} of payments to it came from a first-time payer",
            lambda w: ratio(_in(w, "peers"), _in(w))),
    Feature("top_sender_share", Unit.SHARE, "senders",
            "Its largest payer supplied {} of its funds",
            lambda w: _top_share(w, "paid_in", _in(w, "total"))),
    Feature("senders_per_recipient", Unit.FACTOR, "senders",
            "Has {} payers for each address that it pays",
            lambda w: ratio(_in(w, "peers"), _out(w, "peers"))),
    Feature("senders_per_session", Unit.FACTOR, "senders",
            "Gains {} new payers in each spell of activity",
            lambda w: ratio(_in(w, "peers"), w["sessions"])),
    Feature("senders_per_day", Unit.FACTOR, "senders", "Gains {} new payers a day",
            lambda w: _in(w, "peers") / (1 + _age(w) / DAY_SECONDS)),
    Feature("senders_per_transaction", Unit.FACTOR, "senders",
            "Has about {} payers for each transaction of its own",
            lambda w: _in(w, "peers") / (1.0 + w["signed"])),
    Feature("distinct_recipients", Unit.PEERS, "recipients", "Different addresses that it paid: {}",
            lambda w: _out(w, "peers")),
    Feature("new_recipient_share", Unit.SHARE, "recipients",
            "{} of its payments went to an address it had not paid before",
            lambda w: ratio(_out(w, "peers"), _out(w))),
    Feature("top_recipient_share", Unit.SHARE, "recipients",
            "{} of what it paid out went to one address",
            lambda w: _top_share(w, "paid_out", _out(w, "total"))),
    Feature("two_way_peers", Unit.COUNT, "returns",
            "Addresses that it both paid and was paid by: {}", lambda w: w["two_way_peers"]),

    Feature("total_in", Unit.COINS, "volume", "Received {} in all", lambda w: _in(w, "total")),
    Feature("total_out", Unit.COINS, "volume", "Paid out {} in all", lambda w: _out(w, "total")),
    Feature("mean_in", Unit.COINS, "amounts in", "Receives {} per payment on average",
            lambda w: ratio(_in(w, "total"), _in(w))),
    Feature("typical_in", Unit.COINS, "amounts in", "A typical payment to it is {}",
            lambda w: if_any(_in(w), np.exp(_in(w, "log_amount")["mean"], dtype=np.float64))),
    Feature("first_in", Unit.COINS, "amounts in", "The first payment to it was {}",
            lambda w: if_any(_in(w), _in(w, "first_amount"))),
    Feature("last_in", Unit.COINS, "amounts in", "The latest payment to it was {}",
            lambda w: if_any(_in(w), _in(w, "last_amount"))),
    Feature("in_per_sender", Unit.COINS, "amounts in", "Took {} from each payer on average",
            lambda w: ratio(_in(w, "total"), _in(w, "peers"))),
    Feature("in_per_session", Unit.COINS, "volume", "Takes in {} in each spell of activity",
            lambda w: ratio(_in(w, "total"), w["sessions"])),
    Feature("in_per_activity", Unit.COINS, "volume",
            "Takes in {} for each transaction that it is part of",
            lambda w: ratio(_in(w, "total"), w["activity"])),
    Feature("largest_in", Unit.COINS, "amounts in", "The largest payment to it was {}",
            lambda w: if_any(_in(w), _in(w, "largest"))),
    Feature("smallest_in", Unit.COINS, "amounts in", "The smallest payment to it was {}",
            lambda w: if_any(_in(w), _in(w, "smallest"))),
    Feature("spread_in", Unit.FACTOR, "mix in", "Payments to it vary in size by a factor of {}",
            lambda w: _spread(_in(w, "log_amount"), _in(w))),
    Feature("digits_in", Unit.FACTOR, "mix in",
            "Amounts paid to it have {} significant digits on average",
            lambda w: ratio(_in(w, "digits"), _in(w))),
    Feature("round_share_in", Unit.SHARE, "mix in", "{} of payments to it are round amounts",
            lambda w: ratio(_in(w, "round_amounts"), _in(w))),
    Feature("round_payments_in", Unit.COUNT, "mix in", "Payments to it of a round amount: {}",
            lambda w: _in(w, "round_amounts")),
    Feature("repeat_share_in", Unit.SHARE, "mix in",
            "{} of payments to it repeat the previous amount",
            lambda w: ratio(_in(w, "repeated_amounts"), _intervals(_in(w)))),
    Feature("largest_out", Unit.COINS, "amounts out", "Its largest payment was {}",
            lambda w: if_any(_out(w), _out(w, "largest"))),
    Feature("smallest_out", Unit.COINS, "amounts out", "Its smallest payment was {}",
            lambda w: if_any(_out(w), _out(w, "smallest"))),
    Feature("first_out", Unit.COINS, "amounts out", "Its first payment was {}",
            lambda w: if_any(_out(w), _out(w, "first_amount"))),
    Feature("last_out", Unit.COINS, "amounts out", "Its latest payment was {}",
            lambda w: if_any(_out(w), _out(w, "last_amount"))),
    Feature("typical_out", Unit.COINS, "amounts out", "A typical payment from it is {}",
            lambda w: if_any(_out(w), np.exp(_out(w, "log_amount")["mean"], dtype=np.float64))),
    Feature("out_per_recipient", Unit.COINS, "amounts out", "Paid each payee {} on average",
            lambda w: ratio(_out(w, "total"), _out(w, "peers"))),
    Feature("repeat_share_out", Unit.SHARE, "mix out",
            "{} of its payments repeat the previous amount",
            lambda w: ratio(_out(w, "repeated_amounts"), _intervals(_out(w)))),
    Feature("spread_out", Unit.FACTOR, "mix out", "Its payments vary in size by a factor of {}",
            lambda w: _spread(_out(w, "log_amount"), _out(w))),
    Feature("digits_out", Unit.FACTOR, "mix out",
            "Amounts that it pays have {} significant digits on average",
            lambda w: ratio(_out(w, "digits"), _out(w))),
    Feature("round_share_out", Unit.SHARE, "mix out", "{} of its payments are round amounts",
            lambda w: ratio(_out(w, "round_amounts"), _out(w))),
    Feature("consolidation", Unit.FACTOR, "sweeping",
            "Its payments out are {} times the size of those it receives",
            lambda w: ratio(_out(w, "total") * _in(w), _in(w, "total") * _out(w))),

    Feature("forwarded_share", Unit.SHARE, "sweeping", "Passed on {} of what it received",
            lambda w: np.minimum(ratio(w["forwarded"], _in(w, "total")), 1)),
    Feature("quick_share", Unit.SHARE, "holding",
            "Passed on {} of its funds within an hour of being paid",
            lambda w: np.minimum(ratio(w["forwarded_quickly"], _in(w, "total")), 1)),
    Feature("sweep_share", Unit.SHARE, "sweeping", "{} of its payments emptied the wallet",
            lambda w: ratio(w["sweeps"], _out(w))),
    # Rounded down, or an emptied wallet's remainder would be its fee: the gas price of its day.
    Feature("balance", Unit.COINS, "holding", "Still holds about {} of what it received",
            lambda w: np.floor(w["balance"] * 100.0) / 100),
    Feature("peak_balance", Unit.COINS, "volume", "Held {} at most", lambda w: w["peak_balance"]),
    Feature("peak_share", Unit.SHARE, "holding", "Held up to {} of its takings at once",
            lambda w: np.minimum(ratio(w["peak_balance"], _in(w, "total")), 1)),
    Feature("explained_share", Unit.SHARE, "funding",
            "{} of what it paid out was seen coming in",
            lambda w: np.minimum(ratio(w["forwarded"], _out(w, "total")), 1)),
    Feature("holding_time", Unit.SECONDS, "holding", "Holds funds for {} on average",
            lambda w: ratio(w["coin_seconds"], _in(w, "total"))),
    Feature("turn_delay", Unit.SECONDS, "holding", "Typically pays out {} after being paid",
            lambda w: _typical_seconds(w["log_turn_delay"], w["turns"])),
    Feature("first_turn_delay", Unit.SECONDS, "holding", "First paid out {} after it appeared",
            lambda w: if_any(_out(w), seconds_between(w["first_time"], _out(w, "first_time")))),

    Feature("age", Unit.SECONDS, "age", "Its whole activity spans {}", _age),
    Feature("unseen_transactions", Unit.COUNT, "age",
            "Transactions of its own before those that were seen: {}",
            lambda w: w["unseen_signed"]),
    Feature("sessions", Unit.COUNT, "age", "Spells of activity, more than a day apart: {}",
            lambda w: w["sessions"]),
    Feature("longest_interval", Unit.SECONDS, "age", "Its longest pause was {}",
            lambda w: if_any(_intervals(w["activity"]), w["longest_interval"])),
    Feature("last_interval", Unit.SECONDS, "pace", "Its latest activity followed a pause of {}",
            lambda w: if_any(_intervals(w["activity"]), w["last_interval"])),
    Feature("time_since_paid", Unit.SECONDS, "pace",
            "Its latest activity came {} after it was last paid",
            lambda w: if_any(_in(w), seconds_between(_in(w, "last_time"), w["last_time"]))),
    Feature("typical_interval", Unit.SECONDS, "pace", "Is typically active every {}",
            lambda w: _typical_seconds(w["log_interval"], _intervals(w["activity"]))),
    Feature("interval_spread", Unit.FACTOR, "pace", "Its pauses vary in length by a factor of {}",
            lambda w: _spread(w["log_interval"], _intervals(w["activity"]))),
    Feature("typical_interval_in", Unit.SECONDS, "bursts", "Payments to it typically come {} apart",
            lambda w: _typical_seconds(_in(w, "log_interval"), _intervals(_in(w)))),
    Feature("interval_spread_in", Unit.FACTOR, "bursts",
            "The time between payments to it varies by a factor of {}",
            lambda w: _spread(_in(w, "log_interval"), _intervals(_in(w)))),
    Feature("typical_interval_out", Unit.SECONDS, "pace out", "Its payments are typically {} apart",
            lambda w: _typical_seconds(_out(w, "log_interval"), _intervals(_out(w)))),
    Feature("interval_spread_out", Unit.FACTOR, "pace out",
            "The time between its payments varies by a factor of {}",
            lambda w: _spread(_out(w, "log_interval"), _intervals(_out(w)))),
    Feature("hour_burst", Unit.COUNT, "bursts", "Payments received in its busiest hour: about {}",
            lambda w: w["hour_peak"]),
    Feature("day_burst", Unit.COUNT, "bursts", "Payments received on its busiest day: about {}",
            lambda w: w["day_peak"]),
    Feature("day_burst_share", Unit.SHARE, "bursts",
            "About {} of payments to it came within one day",
            lambda w: ratio(w["day_peak"], _in(w))),

    Feature("dust_share", Unit.SHARE, "dust", "{} of its transactions send dust",
            lambda w: ratio(w["dust_sent"], w["signed"])),
    Feature("empty_share", Unit.SHARE, "calls",
            "{} of its transactions are contract calls or others that pay nobody",
            lambda w: ratio(w["empty_sent"], w["signed"])),
    Feature("empty_transactions", Unit.COUNT, "calls",
            "Contract calls and other transactions that pay nobody: {}", lambda w: w["empty_sent"]),
    Feature("failure_share", Unit.SHARE, "failures", "{} of its transactions failed",
            lambda w: ratio(w["failures"], w["signed"]), needs=OptionalData.STATUS),
    Feature("tokens_sent", Unit.COUNT, "tokens", "Token transfers that it made: {}",
            lambda w: w["tokens_sent"], needs=OptionalData.TOKENS),
    Feature("tokens_obtained", Unit.COUNT, "tokens",
            "Token transfers to it in its own transactions: {}",
            lambda w: w["tokens_obtained"], needs=OptionalData.TOKENS),
)
# fmt: on

WALLET_FEATURES = {feature.name: feature for feature in (*_FEATURES, *_neighbour_features())}

# Few enough records to stay in the processor's cache while each feature passes over them.
_RECORDS_PER_PASS = 2048


class _Fields(dict[str, Any]):
    """Reads as records do, but copies each field out once, as most serve several features."""

    def __init__(self, records: Records) -> None:
        self._records = records

    def __missing__(self, name: str) -> Any:
        field = self._records[name]
        # In Fortran's order, the wallets are next to each other whatever other axes there are.
        self[name] = _Fields(field) if field.dtype.names else np.asfortranarray(field)
        return self[name]


def feature_matrix(wallets: Records, names: Sequence[str]) -> NDArray[np.float32]:
    """Compute the named features, with a row for each wallet and a column for each name."""
    matrix = np.empty((len(wallets), len(names)), np.float32)
    for start in range(0, len(wallets), _RECORDS_PER_PASS):
        part = wallets[start : start + _RECORDS_PER_PASS]
        fields, columns = cast(Records, _Fields(part)), np.empty((len(names), len(part)), "f4")
        for column, name in zip(columns, names, strict=True):
            column[:] = WALLET_FEATURES[name].compute(fields)
        matrix[start : start + len(part)] = columns.T
    return matrix
