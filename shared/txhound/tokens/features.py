"""Every token feature, declared once with its meaning and its wording for alerts.

No feature depends on a date, an identity or a token's decimals.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import Records
from txhound.tokens.layout import MAX_HOLDERS, NULL_HOLDER
from txhound.wallets.features import Column, Feature, Unit, if_any, ratio, seconds_between

DEFINITIONS_VERSION = 1
"""Covers these features and those of `tensors.py`. Add features freely, but never redefine one."""

MONEY_TOPIC = "money"
"""The topic of the features that need the payments made with a token, which some sources lack."""

# What the models take for the distance from something that never happened.
_NEVER_TRANSFERS, _NEVER_SECONDS = 3000, 730 * DAY_SECONDS
_SMALLEST_SHARE = 1e-12


class Roles:
    """The creator, the pool and the whale among the holders of each of an array of tokens.

    Roles are read from what holders did, never from their addresses. A role that nobody fills gets
    a blank holder.
    """

    def __init__(self, tokens: Records) -> None:
        self.tokens = tokens
        self.holders = tokens["holders"]
        slots = np.arange(MAX_HOLDERS)
        self.is_occupied = slots < tokens["holder_count"][:, None]
        self.is_holder = self.is_occupied & (slots != NULL_HOLDER)
        self.is_creator = self.is_holder & (slots == tokens["creator"][:, None])

    @cached_property
    def supply(self) -> Column:
        """What was minted or, where mints were not seen, the most that one holder had."""
        return np.asarray(np.maximum(self.tokens["minted"], self.holders["peak"].max(1, initial=1)))

    @cached_property
    def is_pool(self) -> NDArray[np.bool_]:
        """A mask of the holder that trades both ways with the most others."""
        holders = self.holders
        both_ways = np.minimum(holders["transfers_in"], holders["transfers_out"] + 0.5)
        return self._top_holder((holders["senders"] + holders["recipients"]) * both_ways)

    @cached_property
    def creator(self) -> Records:
        """The first holder to be minted to, or to send."""
        return self._holder_in(self.is_creator)

    @cached_property
    def pool(self) -> Records:
        return self._holder_in(self.is_pool)

    @cached_property
    def whale(self) -> Records:
        """The holder, other than the creator, that ever had most."""
        return self._holder_in(self._top_holder(self.holders["peak"]))

    def _top_holder(self, merit: Column) -> NDArray[np.bool_]:
        """Return a mask of the holder with the most `merit`, other than the creator and routers."""
        holders = self.holders
        keeps = (holders["peak"] > 0) & (2 * holders["relays"] <= holders["transfers_in"])
        eligible = self.is_holder & ~self.is_creator & keeps
        best = np.where(eligible, merit, -1).argmax(axis=1)
        return np.asarray(eligible & (np.arange(MAX_HOLDERS) == best[:, None]))

    def _holder_in(self, role: NDArray[np.bool_]) -> Records:
        chosen = np.zeros(len(role), self.holders.dtype)
        chosen[role.any(axis=1)] = self.holders[role]
        return chosen


def log_share(shares: Column) -> Column:
    return np.asarray(np.log(np.clip(shares, _SMALLEST_SHARE, 1)))


def share(part: Column, whole: Column) -> Column:
    """Divide amounts or counts, clipped to between 0 and 1. A whole below 1 counts as 1."""
    return np.asarray(np.clip(part / np.maximum(whole, 1), 0, 1))


_Compute = Callable[[Roles], Column]


def _field(field: str) -> _Compute:
    return lambda r: r.tokens[field]


def _transfer_share(field: str) -> _Compute:
    return lambda r: share(r.tokens[field], r.tokens["transfers"])


def _last_flow(field: str) -> _Compute:
    return lambda r: r.tokens["last_move"][field]


def _since(count: str, then: str, now: str) -> _Compute:
    return lambda r: if_any(r.tokens[count], seconds_between(r.tokens[then], r.tokens[now]))


def _holder_share(r: Roles, condition: Column) -> Column:
    return share((condition & r.is_holder).sum(axis=1), r.is_holder.sum(axis=1))


def _mean(sums: Records, samples: Column) -> Column:
    return ratio(sums["values"], samples)


def _spread(sums: Records, samples: Column) -> Column:
    variance = ratio(sums["squares"], samples) - _mean(sums, samples) ** 2
    return np.asarray(np.exp(np.sqrt(np.maximum(variance, 0))))


def _nonempty(r: Roles) -> Column:
    return np.asarray(r.tokens["senders"]["count"])


def _pauses(r: Roles) -> Column:
    return np.asarray(r.tokens["blocks"] - 1)


# fmt: off
def _role_features(role: str, title: str) -> Iterator[Feature[Roles]]:
    def of(r: Roles, field: str) -> Column:
        return np.asarray(getattr(r, role)[field])

    def left(r: Roles) -> Column:
        return if_any(of(r, "peak"), share(of(r, "balance"), of(r, "peak")))

    def span(r: Roles, earlier: Column, later: Column) -> Column:
        transfers = of(r, "transfers_in") + of(r, "transfers_out")
        return if_any(transfers, seconds_between(earlier, later))

    entries: list[tuple[str, Unit, str, str, _Compute]] = [
        ("holding", Unit.SHARE, "holding", "holds {} of the supply",
         lambda r: share(of(r, "balance"), r.supply)),
        ("peak", Unit.SMALL_SHARE, "holding", "once held {} of the supply",
         lambda r: share(of(r, "peak"), r.supply)),
        ("left", Unit.SHARE, "left", "has {} left of the most that it held", left),
        ("remnant", Unit.SMALL_SHARE, "left", "has {} left of the most that it held", left),
        ("emptied", Unit.BOOLEAN, "left", "was emptied back to its funder",
         lambda r: of(r, "was_emptied")),
        ("receipts", Unit.COUNT, "dealings", "had this many transfers in: {}",
         lambda r: of(r, "transfers_in")),
        ("sends", Unit.COUNT, "dealings", "made this many transfers: {}",
         lambda r: of(r, "transfers_out")),
        ("receipt_share", Unit.SHARE, "dealings", "received {} of all transfers",
         lambda r: share(of(r, "transfers_in"), r.tokens["transfers"])),
        ("send_share", Unit.SHARE, "dealings", "sent {} of all transfers",
         lambda r: share(of(r, "transfers_out"), r.tokens["transfers"])),
        ("senders", Unit.PEERS, "dealings", "received from {} addresses",
         lambda r: of(r, "senders")),
        ("recipients", Unit.PEERS, "dealings", "sent to {} addresses",
         lambda r: of(r, "recipients")),
        ("idle", Unit.SECONDS, "timing", "last moved it {} before its latest transfer",
         lambda r: span(r, of(r, "last_time"), r.tokens["last_time"])),
        ("delay", Unit.SECONDS, "timing", "appeared {} after its first transfer",
         lambda r: span(r, r.tokens["first_time"], of(r, "first_time"))),
        ("creator_funded", Unit.BOOLEAN, "funding", "was funded by the creator",
         lambda r: (of(r, "funder") == r.tokens["creator"]) & (of(r, "peak") > 0)),
    ]
    for name, unit, topic, wording, compute in entries:
        if role != "creator" or name not in ("emptied", "delay", "creator_funded"):
            # A whale is often the pool itself.
            about = f"{'creator' if role == 'creator' else 'pool'} {topic}"
            yield Feature(f"{role}_{name}", unit, about, f"Its {title} {wording}", compute)


_FEATURES: tuple[Feature[Roles], ...] = (
    Feature("transfers", Unit.COUNT, "size", "It has had {} transfers", _field("transfers")),
    Feature("blocks", Unit.COUNT, "size", "It has moved in {} blocks", _field("blocks")),
    Feature("transfers_per_block", Unit.FACTOR, "size", "It has {} transfers a block",
            lambda r: ratio(r.tokens["transfers"], r.tokens["blocks"])),
    Feature("recipients", Unit.PEERS, "crowd", "It has reached {} addresses",
            lambda r: r.tokens["recipients"]["peers"]),
    Feature("new_recipient_share", Unit.SHARE, "crowd", "{} of its transfers went to a new address",
            lambda r: share(r.tokens["recipients"]["peers"], _nonempty(r))),
    Feature("seller_share", Unit.SHARE, "crowd", "{} of its recipients have sent it on",
            lambda r: share(r.tokens["senders"]["peers"], r.tokens["recipients"]["peers"])),
    Feature("emptied_share", Unit.SHARE, "exits", "{} of its main holders have none left",
            lambda r: _holder_share(r, r.holders["balance"] <= 0.01 * r.holders["peak"])),
    Feature("overdrawn_share", Unit.SHARE, "exits",
            "{} of its main holders sent more than they were seen to get",
            lambda r: _holder_share(r, r.holders["balance"] < -1e-6 * r.supply[:, None])),
    Feature("routers", Unit.COUNT, "routing", "Holders that pass it straight on: {}",
            lambda r: (r.holders["relays"] > 0).sum(axis=1)),
    Feature("relayed_share", Unit.SHARE, "routing", "{} of its transfers went by a router",
            _transfer_share("relayed_moves")),

    Feature("age", Unit.SECONDS, "age", "It has been moving for {}",
            _since("blocks", "first_time", "last_time")),
    Feature("first_hour_share", Unit.SHARE, "age", "{} of its transfers were in its first hour",
            _transfer_share("first_hour_transfers")),
    Feature("typical_pause", Unit.SECONDS, "pace", "It typically moves every {}",
            lambda r: np.expm1(_mean(r.tokens["log_pauses"], _pauses(r)))),
    Feature("pause_spread", Unit.FACTOR, "pace", "Its pauses vary by a factor of {}",
            lambda r: _spread(r.tokens["log_pauses"], _pauses(r))),
    Feature("longest_pause", Unit.SECONDS, "pace", "Its longest pause was {}",
            _field("longest_pause")),
    Feature("first_pause", Unit.SECONDS, "launch", "It first moved on {} after it appeared",
            _field("first_pause")),
    Feature("last_pause", Unit.SECONDS, "pace", "Its latest transfer came after {} of quiet",
            _field("last_pause")),

    Feature("typical_amount", Unit.SMALL_SHARE, "amounts", "A typical transfer is {} of the supply",
            lambda r: share(np.exp(_mean(r.tokens["log_amounts"], _nonempty(r))), r.supply)),
    Feature("recent_amount", Unit.SMALL_SHARE, "amounts",
            "Its latest transfers are about {} of the supply each",
            lambda r: share(np.exp(r.tokens["recent_log_amount"]), r.supply)),
    Feature("amount_spread", Unit.FACTOR, "amounts", "Its amounts vary by a factor of {}",
            lambda r: _spread(r.tokens["log_amounts"], _nonempty(r))),
    Feature("empty_share", Unit.SHARE, "noise", "{} of its transfers are of nothing",
            _transfer_share("empty_transfers")),
    Feature("self_share", Unit.SHARE, "noise", "{} of its transfers go to their own sender",
            _transfer_share("self_transfers")),
    Feature("fee_share", Unit.SHARE, "fees", "{} of its transfers go to the contract itself",
            _transfer_share("fees")),
    Feature("mint_share", Unit.SHARE, "minting", "{} of its transfers are mints",
            _transfer_share("mints")),
    Feature("minted_later", Unit.SHARE, "minting", "{} of its supply was minted after launch",
            lambda r: share(r.tokens["minted_later"], r.supply)),
    Feature("burn_share", Unit.SHARE, "burning", "{} of its transfers are burns",
            _transfer_share("burns")),
    Feature("burned", Unit.SHARE, "burning", "{} of its supply was burned",
            lambda r: share(r.tokens["burned"], r.supply)),

    Feature("returns", Unit.COUNT, "returns",
            "Times that a holder gave much of its balance back to its funder: {}",
            _field("returns")),
    Feature("largest_return", Unit.SHARE, "returns",
            "A holder gave {} of the most that it held back to its funder at once",
            _field("largest_return")),
    Feature("withdrawals", Unit.COUNT, "withdrawals",
            "Times that a holder was emptied back to its funder, as when liquidity is "
            "removed: {}", _field("withdrawals")),
    Feature("relayed_withdrawals", Unit.COUNT, "withdrawals",
            "Times that a holder was emptied back to its funder through a router: {}",
            _field("relayed_withdrawals")),
    Feature("creator_withdrawals", Unit.COUNT, "withdrawals",
            "Times that the creator took back nearly all that a holder had: {}",
            _field("creator_withdrawals")),
    Feature("transfers_since_withdrawal", Unit.COUNT, "withdrawals",
            "Transfers since a holder was emptied back to its funder, as when liquidity is "
            "removed: {}", _since("withdrawals", "transfers_at_withdrawal", "transfers"),
            if_absent=_NEVER_TRANSFERS),
    Feature("time_since_withdrawal", Unit.SECONDS, "withdrawals",
            "Time since a holder was emptied back to its funder, as when liquidity is "
            "removed: {}",
            _since("withdrawals", "withdrawal_time", "last_time"), if_absent=_NEVER_SECONDS),
    Feature("sweeps", Unit.COUNT, "sweeps", "Times that a pool was emptied through a router: {}",
            _field("sweeps")),
    Feature("transfers_since_sweep", Unit.COUNT, "sweeps",
            "Transfers since a pool was last emptied through a router: {}",
            _since("sweeps", "transfers_at_sweep", "transfers"), if_absent=_NEVER_TRANSFERS),
    Feature("to_creator_share", Unit.SHARE, "takings",
            "{} of its transfers chiefly paid the creator", _transfer_share("moves_to_creator")),
    Feature("largest_to_creator", Unit.SHARE, "takings",
            "The creator took {} of the most that a holder had, at once",
            _field("largest_to_creator")),

    Feature("last_size", Unit.SMALL_SHARE, "last size", "Its latest move was {} of the supply",
            lambda r: share(r.tokens["last_move"]["amount"], r.supply)),
    Feature("last_of_balance", Unit.SHARE, "last size",
            "Its latest move took {} of the sender's balance", _last_flow("of_balance")),
    Feature("last_of_peak", Unit.SHARE, "last size",
            "Its latest move took {} of the most that the sender held", _last_flow("of_peak")),
    Feature("last_is_return", Unit.BOOLEAN, "last party",
            "Its latest move went back to the sender's funder", _last_flow("is_return")),
    Feature("last_to_creator", Unit.BOOLEAN, "last party",
            "Its latest move went to the creator", _last_flow("to_creator")),
    Feature("last_from_creator", Unit.BOOLEAN, "last party",
            "Its latest move came from the creator", _last_flow("from_creator")),
    Feature("last_to_newcomer", Unit.BOOLEAN, "last party",
            "Its latest move went to a new holder", _last_flow("to_newcomer")),
    Feature("last_gainer_arrival", Unit.COUNT, "last party",
            "Its latest move went to a holder that came after {} blocks of transfers",
            _last_flow("gainer_arrival")),
    Feature("last_gainer_sends", Unit.COUNT, "last party",
            "Its latest move went to a holder that has sent {} transfers",
            _last_flow("gainer_sends")),
    Feature("last_loser_senders", Unit.PEERS, "last party",
            "Its latest move came from a holder with {} senders", _last_flow("loser_senders")),
    Feature("last_loser_recipients", Unit.PEERS, "last party",
            "Its latest move came from a holder with {} recipients",
            _last_flow("loser_recipients")),
    Feature("last_transfers", Unit.COUNT, "routing", "Transfers in its latest move: {}",
            _last_flow("transfers")),
    Feature("last_relays", Unit.COUNT, "routing", "Routers in its latest move: {}",
            _last_flow("relays")),

    Feature("pool_peak_dollars", Unit.DOLLARS, MONEY_TOPIC, "Its main pool has held up to {}",
            lambda r: if_any(r.pool["peak_dollars"], r.pool["peak_dollars"])),
    Feature("pool_money_left", Unit.SHARE, MONEY_TOPIC,
            "Its main pool has {} left of the most money that it held",
            lambda r: np.clip(ratio(r.pool["dollars"], r.pool["peak_dollars"]), 0, 1),
            if_absent=1),
    Feature("creator_gain", Unit.DOLLARS, MONEY_TOPIC,
            "Its creator has taken out {} more than it put in",
            lambda r: np.maximum(r.creator["dollars"], 0)),
    Feature("creator_stake", Unit.DOLLARS, MONEY_TOPIC,
            "Its creator has put in {} more than it took out",
            lambda r: np.maximum(-r.creator["dollars"], 0)),
    Feature("holders_stake", Unit.DOLLARS, MONEY_TOPIC,
            "Its other main holders have paid {} more than they got back",
            lambda r: (np.maximum(-r.holders["dollars"], 0) * ~r.is_creator).sum(axis=1)),

    *_role_features("creator", "creator"),
    *_role_features("pool", "main pool"),
    *_role_features("whale", "largest holder after the creator"),
)
# fmt: on

TOKEN_FEATURES = {feature.name: feature for feature in _FEATURES}


def token_values(roles: Roles, names: Sequence[str]) -> NDArray[np.float64]:
    """Compute the named features in their own units, with a row for each token."""
    values = np.empty((len(roles.tokens), len(names)))
    for column, name in enumerate(names):
        values[:, column] = TOKEN_FEATURES[name].compute(roles)
    return values


def encode_values(values: NDArray[np.float64], names: Sequence[str]) -> NDArray[np.float32]:
    """Make `token_values` finite for the models, on scales where equal steps matter equally."""
    summaries = np.empty(values.shape, np.float32)
    for column, name in enumerate(names):
        feature, raw = TOKEN_FEATURES[name], values[:, column]
        scaled = np.where(np.isnan(raw), feature.if_absent, raw)
        if feature.unit is Unit.SMALL_SHARE:
            scaled = log_share(scaled)
        elif feature.unit not in (Unit.SHARE, Unit.BOOLEAN):
            scaled = np.log1p(scaled)
        summaries[:, column] = scaled
    return summaries
