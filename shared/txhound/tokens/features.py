"""Every token feature, declared once. None depends on a date, an identity or a token's decimals."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.tokens.definition import TokenFeature, seconds, share
from txhound.tokens.roles import Roles
from txhound.wallets.definition import Column, Unit, given, ratio

DEFINITIONS_VERSION = 1
"""Also of `tensors.py`. Add features freely, but never redefine one."""

_NEVER_TRANSFERS, _NEVER_SECONDS = 3000, 730 * 86_400

_Compute = Callable[[Roles], Column]


def _own(field: str) -> _Compute:
    return lambda r: r.tokens[field]


def _of_transfers(field: str) -> _Compute:
    return lambda r: share(r.tokens[field], r.tokens["transfers"])


def _last(field: str) -> _Compute:
    return lambda r: r.tokens["last_move"][field]


def _since(count: str, then: str, now: str) -> _Compute:
    return lambda r: given(r.tokens[count], seconds(r.tokens[then], r.tokens[now]))


def _of_holders(r: Roles, are: Column) -> Column:
    return share((are & r.is_holder).sum(axis=1), r.is_holder.sum(axis=1))


def _mean(sums: Records, samples: Column) -> Column:
    return ratio(sums["values"], samples)


def _spread(sums: Records, samples: Column) -> Column:
    variance = ratio(sums["squares"], samples) - _mean(sums, samples) ** 2
    return np.asarray(np.exp(np.sqrt(np.maximum(variance, 0))))


def _moving(r: Roles) -> Column:
    return np.asarray(r.tokens["senders"]["count"])


def _pauses(r: Roles) -> Column:
    return np.asarray(r.tokens["blocks"] - 1)


# fmt: off
def _of_role(role: str, title: str) -> Iterator[TokenFeature]:
    def of(r: Roles, field: str) -> Column:
        return np.asarray(getattr(r, role)[field])

    def left(r: Roles) -> Column:
        return given(of(r, "peak"), share(of(r, "balance"), of(r, "peak")))

    def span(r: Roles, earlier: Column, later: Column) -> Column:
        return given(of(r, "transfers_in") + of(r, "transfers_out"), seconds(earlier, later))

    entries: list[tuple[str, Unit, str, str, _Compute]] = [
        ("holding", Unit.SHARE, "holding", "holds {} of the supply",
         lambda r: share(of(r, "balance"), r.supply)),
        ("peak", Unit.SLIVER, "holding", "once held {} of the supply",
         lambda r: share(of(r, "peak"), r.supply)),
        ("left", Unit.SHARE, "left", "has {} left of the most that it held", left),
        ("remnant", Unit.SLIVER, "left", "has {} left of the most that it held", left),
        ("emptied", Unit.FLAG, "left", "was emptied back to its funder",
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
        ("creator_funded", Unit.FLAG, "funding", "was funded by the creator",
         lambda r: (of(r, "funder") == r.tokens["creator"]) & (of(r, "peak") > 0)),
    ]
    for name, unit, topic, wording, compute in entries:
        if role != "creator" or name not in ("emptied", "delay", "creator_funded"):
            # A whale is often the pool itself.
            about = f"{'creator' if role == 'creator' else 'pool'} {topic}"
            yield TokenFeature(f"{role}_{name}", unit, about, f"Its {title} {wording}", compute)


_FEATURES = (
    TokenFeature("transfers", Unit.COUNT, "size", "It has had {} transfers", _own("transfers")),
    TokenFeature("blocks", Unit.COUNT, "size", "It has moved in {} blocks", _own("blocks")),
    TokenFeature("transfers_per_block", Unit.FACTOR, "size", "It has {} transfers a block",
                 lambda r: ratio(r.tokens["transfers"], r.tokens["blocks"])),
    TokenFeature("recipients", Unit.PEERS, "crowd", "It has reached {} addresses",
                 lambda r: r.tokens["recipients"]["peers"]),
    TokenFeature("new_recipient_share", Unit.SHARE, "crowd",
                 "{} of its transfers went to a new address",
                 lambda r: share(r.tokens["recipients"]["peers"], _moving(r))),
    TokenFeature("seller_share", Unit.SHARE, "crowd", "{} of its recipients have sent it on",
                 lambda r: share(r.tokens["senders"]["peers"], r.tokens["recipients"]["peers"])),
    TokenFeature("emptied_share", Unit.SHARE, "exits", "{} of its main holders have none left",
                 lambda r: _of_holders(r, r.holders["balance"] <= 0.01 * r.holders["peak"])),
    TokenFeature("overdrawn_share", Unit.SHARE, "exits",
                 "{} of its main holders sent more than they were seen to get",
                 lambda r: _of_holders(r, r.holders["balance"] < -1e-6 * r.supply[:, None])),
    TokenFeature("routers", Unit.COUNT, "routing", "Holders that pass it straight on: {}",
                 lambda r: (r.holders["relays"] > 0).sum(axis=1)),
    TokenFeature("relayed_share", Unit.SHARE, "routing", "{} of its transfers went by a router",
                 _of_transfers("relayed_moves")),

    TokenFeature("age", Unit.SECONDS, "age", "It has been moving for {}",
                 _since("blocks", "first_time", "last_time")),
    TokenFeature("first_hour_share", Unit.SHARE, "age",
                 "{} of its transfers were in its first hour",
                 _of_transfers("first_hour_transfers")),
    TokenFeature("typical_pause", Unit.SECONDS, "pace", "It typically moves every {}",
                 lambda r: np.expm1(_mean(r.tokens["log_pauses"], _pauses(r)))),
    TokenFeature("pause_spread", Unit.FACTOR, "pace", "Its pauses vary by a factor of {}",
                 lambda r: _spread(r.tokens["log_pauses"], _pauses(r))),
    TokenFeature("longest_pause", Unit.SECONDS, "pace", "Its longest pause was {}",
                 _own("longest_pause")),
    TokenFeature("first_pause", Unit.SECONDS, "launch", "It first moved on {} after it appeared",
                 _own("first_pause")),
    TokenFeature("last_pause", Unit.SECONDS, "pace", "Its latest transfer came after {} of quiet",
                 _own("last_pause")),

    TokenFeature("typical_amount", Unit.SLIVER, "amounts", "A typical transfer is {} of the supply",
                 lambda r: share(np.exp(_mean(r.tokens["log_amounts"], _moving(r))), r.supply)),
    TokenFeature("recent_amount", Unit.SLIVER, "amounts",
                 "Its latest transfers are about {} of the supply each",
                 lambda r: share(np.exp(r.tokens["recent_log_amount"]), r.supply)),
    TokenFeature("amount_spread", Unit.FACTOR, "amounts", "Its amounts vary by a factor of {}",
                 lambda r: _spread(r.tokens["log_amounts"], _moving(r))),
    TokenFeature("empty_share", Unit.SHARE, "noise", "{} of its transfers are of nothing",
                 _of_transfers("empty_transfers")),
    TokenFeature("self_share", Unit.SHARE, "noise", "{} of its transfers go to their own sender",
                 _of_transfers("self_transfers")),
    TokenFeature("fee_share", Unit.SHARE, "fees", "{} of its transfers go to the contract itself",
                 _of_transfers("fees")),
    TokenFeature("mint_share", Unit.SHARE, "minting", "{} of its transfers are mints",
                 _of_transfers("mints")),
    TokenFeature("minted_later", Unit.SHARE, "minting", "{} of its supply was minted after launch",
                 lambda r: share(r.tokens["minted_later"], r.supply)),
    TokenFeature("burn_share", Unit.SHARE, "burning", "{} of its transfers are burns",
                 _of_transfers("burns")),
    TokenFeature("burned", Unit.SHARE, "burning", "{} of its supply was burned",
                 lambda r: share(r.tokens["burned"], r.supply)),

    TokenFeature("returns", Unit.COUNT, "returns",
                 "Times that a holder gave much of its balance back to its funder: {}",
                 _own("returns")),
    TokenFeature("largest_return", Unit.SHARE, "returns",
                 "A holder gave {} of the most that it held back to its funder at once",
                 _own("largest_return")),
    TokenFeature("withdrawals", Unit.COUNT, "withdrawals",
                 "Times that a holder was emptied back to its funder, as when liquidity is "
                 "removed: {}", _own("withdrawals")),
    TokenFeature("relayed_withdrawals", Unit.COUNT, "withdrawals",
                 "Times that a holder was emptied back to its funder through a router: {}",
                 _own("relayed_withdrawals")),
    TokenFeature("creator_withdrawals", Unit.COUNT, "withdrawals",
                 "Times that the creator took back nearly all that a holder had: {}",
                 _own("creator_withdrawals")),
    TokenFeature("transfers_since_withdrawal", Unit.COUNT, "withdrawals",
                 "Transfers since a holder was emptied back to its funder, as when liquidity is "
                 "removed: {}",
                 _since("withdrawals", "transfers_at_withdrawal", "transfers"), _NEVER_TRANSFERS),
    TokenFeature("time_since_withdrawal", Unit.SECONDS, "withdrawals",
                 "Time since a holder was emptied back to its funder, as when liquidity is "
                 "removed: {}",
                 _since("withdrawals", "withdrawal_time", "last_time"), _NEVER_SECONDS),
    TokenFeature("sweeps", Unit.COUNT, "sweeps",
                 "Times that a pool was emptied through a router: {}",
                 _own("sweeps")),
    TokenFeature("transfers_since_sweep", Unit.COUNT, "sweeps",
                 "Transfers since a pool was last emptied through a router: {}",
                 _since("sweeps", "transfers_at_sweep", "transfers"), _NEVER_TRANSFERS),
    TokenFeature("to_creator_share", Unit.SHARE, "takings",
                 "{} of its transfers chiefly paid the creator", _of_transfers("moves_to_creator")),
    TokenFeature("largest_to_creator", Unit.SHARE, "takings",
                 "The creator took {} of the most that a holder had, at once",
                 _own("largest_to_creator")),

    TokenFeature("last_size", Unit.SLIVER, "last size", "Its latest move was {} of the supply",
                 lambda r: share(r.tokens["last_move"]["amount"], r.supply)),
    TokenFeature("last_of_balance", Unit.SHARE, "last size",
                 "Its latest move took {} of the sender's balance", _last("of_balance")),
    TokenFeature("last_of_peak", Unit.SHARE, "last size",
                 "Its latest move took {} of the most that the sender held", _last("of_peak")),
    TokenFeature("last_is_return", Unit.FLAG, "last party",
                 "Its latest move went back to the sender's funder", _last("is_return")),
    TokenFeature("last_to_creator", Unit.FLAG, "last party",
                 "Its latest move went to the creator", _last("to_creator")),
    TokenFeature("last_from_creator", Unit.FLAG, "last party",
                 "Its latest move came from the creator", _last("from_creator")),
    TokenFeature("last_to_newcomer", Unit.FLAG, "last party",
                 "Its latest move went to a new holder", _last("to_newcomer")),
    TokenFeature("last_gainer_arrival", Unit.COUNT, "last party",
                 "Its latest move went to a holder that came after {} blocks of transfers",
                 _last("gainer_arrival")),
    TokenFeature("last_gainer_sends", Unit.COUNT, "last party",
                 "Its latest move went to a holder that has sent {} transfers",
                 _last("gainer_sends")),
    TokenFeature("last_loser_senders", Unit.PEERS, "last party",
                 "Its latest move came from a holder with {} senders", _last("loser_senders")),
    TokenFeature("last_loser_recipients", Unit.PEERS, "last party",
                 "Its latest move came from a holder with {} recipients",
                 _last("loser_recipients")),
    TokenFeature("last_transfers", Unit.COUNT, "routing", "Transfers in its latest move: {}",
                 _last("transfers")),
    TokenFeature("last_relays", Unit.COUNT, "routing", "Routers in its latest move: {}",
                 _last("relays")),

    *_of_role("creator", "creator"),
    *_of_role("pool", "main pool"),
    *_of_role("whale", "largest holder after the creator"),
)
# fmt: on

TOKEN_FEATURES = {feature.name: feature for feature in _FEATURES}


def token_values(roles: Roles, names: Sequence[str]) -> NDArray[np.float64]:
    """[tokens, names], in the features' own units."""
    values = np.empty((len(roles.tokens), len(names)))
    for column, name in enumerate(names):
        values[:, column] = TOKEN_FEATURES[name].compute(roles)
    return values


def encoded(values: NDArray[np.float64], names: Sequence[str]) -> NDArray[np.float32]:
    summaries = np.empty(values.shape, np.float32)
    for column, name in enumerate(names):
        summaries[:, column] = TOKEN_FEATURES[name].encoded(values[:, column])
    return summaries
