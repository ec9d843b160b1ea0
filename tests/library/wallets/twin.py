"""The feature stage again, slow and obvious: it keeps whole histories and measures them."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import groupby, pairwise

from tests.chains import DAY, ETH, HOUR
from txhound.wallets.layout import FANOUT, PROFILE

DUST_WEI = 10**15
NAN = math.nan


@dataclass
class Event:
    time: int
    kind: str  # in, out, dust, empty or failure
    wei: int = 0
    peer: bytes | None = None
    signed: bool = False
    gas: int | None = None
    nonce: int | None = None

    @property
    def coins(self):
        return self.wei / ETH


@dataclass
class Entry:
    address: bytes
    paid_in: float = 0
    paid_out: float = 0
    largest_wei: int = 0
    profile: list = field(default_factory=list)
    second_hop: list = field(default_factory=list)
    second_hop_weight: float = 0

    @property
    def volume(self):
        return self.paid_in + self.paid_out


@dataclass
class Wallet:
    events: list = field(default_factory=list)
    neighbours: list = field(default_factory=list)
    tokens_sent: int = 0
    tokens_obtained: int = 0


def replay(rows):
    wallets = defaultdict(Wallet)
    for tx in rows["transactions"]:
        sender, recipient, time = tx["from_address"], tx["to_address"], tx["block_timestamp"]
        value = 0 if recipient in (None, sender) else int.from_bytes(tx["value"])
        signing = {"signed": True, "gas": tx["gas_used"], "nonce": tx.get("nonce")}
        if tx["succeeded"] is not False and value > DUST_WEI:
            _pay(wallets, sender, recipient, value, time, **signing)
        else:
            kind = "failure" if tx["succeeded"] is False else "dust" if value else "empty"
            wallets[sender].events.append(Event(time, kind, **signing))
        for call in _within(tx, rows["internal_transfers"]):
            payer, payee, value = (
                call["from_address"],
                call["to_address"],
                int.from_bytes(call["value"]),
            )
            if payer != payee and value > DUST_WEI:
                _pay(wallets, payer, payee, value, time)
        for transfer in _within(tx, rows["token_transfers"]):
            if any(transfer["value"]):
                wallets[sender].tokens_sent += transfer["from_address"] == sender
                wallets[sender].tokens_obtained += transfer["to_address"] == sender
    return dict(wallets)


def _within(tx, rows):
    return [row for row in rows if row["transaction_hash"] == tx["transaction_hash"]]


def _pay(wallets, payer, payee, value, time, **signing):
    wallets[payer].events.append(Event(time, "out", value, payee, **signing))
    wallets[payee].events.append(Event(time, "in", value, payer))
    entries = [
        _update_neighbour(wallets[payer], payee, value, "paid_out"),
        _update_neighbour(wallets[payee], payer, value, "paid_in"),
    ]
    for entry in filter(None, entries):
        entry.profile = profile(wallets[entry.address])
    for entry in filter(None, entries):
        peer = wallets[entry.address]
        volumes = [further.volume for further in peer.neighbours]
        entry.second_hop_weight = sum(volumes) / sum(event.coins for event in peer.events)
        columns = zip(*(further.profile for further in peer.neighbours), strict=True)
        entry.second_hop = [statistics.fmean(column, volumes) for column in columns]


def _update_neighbour(wallet, peer, value, side):
    entry = next((e for e in wallet.neighbours if e.address == peer), None)
    if entry is None:
        entry = Entry(peer)
        if len(wallet.neighbours) < FANOUT:
            wallet.neighbours.append(entry)
        else:
            lightest = min(wallet.neighbours, key=lambda e: e.volume)
            if lightest.volume >= value / ETH:
                return None
            wallet.neighbours[wallet.neighbours.index(lightest)] = entry
    setattr(entry, side, getattr(entry, side) + value / ETH)
    entry.largest_wei = max(entry.largest_wei, value)
    return entry


def profile(wallet):
    values = {name: 0 if math.isnan(v) else v for name, v in features(wallet).items()}
    scale = {"mean_sent": 1000, "mean_in": 1000}
    return [math.log1p(values[name] * scale.get(name, 1)) for name in PROFILE]


def features(wallet):
    events = wallet.events
    ins, outs = ([a for a in events if a.kind == kind] for kind in ("in", "out"))
    signed = [a for a in events if a.signed]
    senders, recipients = {a.peer for a in ins}, {a.peer for a in outs}
    total_in, total_out = sum(a.coins for a in ins), sum(a.coins for a in outs)
    runs = [(k, len(list(run))) for k, run in groupby(a.kind for a in events if a.wei)]
    runs_in = [length for kind, length in runs if kind == "in"]
    open_run = runs[-1][1] if runs and runs[-1][0] == "in" else 0
    day_burst = _burst(ins, DAY)
    age, sessions = events[-1].time - events[0].time, 1 + sum(gap > DAY for gap in _gaps(events))
    return {
        "mean_sent": _over(total_out, len(outs)),
        "mean_gas": _mean([a.gas for a in signed if a.gas]),
        "mean_send_interval": _mean(_gaps(signed)),
        "transactions_sent": len(signed),
        "incoming_share": len(ins) / len(events),
        "longest_run_in": max(runs_in, default=0),
        "current_run_in": open_run,
        "payments_per_turn": _mean(runs_in[:-1] if open_run else runs_in),
        "distinct_senders": len(senders),
        "distinct_recipients": len(recipients),
        "new_sender_share": _over(len(senders), len(ins)),
        "new_recipient_share": _over(len(recipients), len(outs)),
        "senders_per_recipient": _over(len(senders), len(recipients)),
        "two_way_peers": len(senders & recipients),
        "top_sender_share": _over(max((e.paid_in for e in wallet.neighbours), default=0), total_in),
        "top_recipient_share": _over(
            max((e.paid_out for e in wallet.neighbours), default=0), total_out
        ),
        "mean_in": _over(total_in, len(ins)),
        "consolidation": _over(_over(total_out, len(outs)), _over(total_in, len(ins))),
        "first_turn_delay": outs[0].time - events[0].time if outs else NAN,
        "age": age,
        "sessions": sessions,
        "senders_per_session": len(senders) / sessions,
        "senders_per_day": len(senders) / (1 + age / DAY),
        "senders_per_transaction": len(senders) / (1 + len(signed)),
        "in_per_sender": _over(total_in, len(senders)),
        "in_per_session": total_in / sessions,
        "in_per_activity": total_in / len(events),
        "out_per_recipient": _over(total_out, len(recipients)),
        "round_payments_in": sum(_digits(a) <= 2 for a in ins),
        "time_since_paid": events[-1].time - ins[-1].time if ins else NAN,
        "empty_transactions": sum(a.kind == "empty" for a in signed),
        "longest_interval": max(_gaps(events), default=NAN),
        "last_interval": _gaps(events)[-1] if len(events) > 1 else NAN,
        "hour_burst": _burst(ins, HOUR),
        "day_burst": day_burst,
        "day_burst_share": _over(day_burst, len(ins)),
        **{
            f"{k}_share": _mean([a.kind == k for a in signed]) for k in ("dust", "empty", "failure")
        },
        "unseen_transactions": max([0, *((a.nonce or 0) - n for n, a in enumerate(signed))]),
        "tokens_sent": wallet.tokens_sent,
        "tokens_obtained": wallet.tokens_obtained,
        **_rhythm(events, ""),
        **_payment_stats(ins, "_in"),
        **_payment_stats(outs, "_out"),
        **_funds(events, total_in, total_out, len(outs)),
    }


def neighbour_features(wallet):
    values = {}
    for column, name in enumerate(PROFILE):
        if name in ("mean_gas", "mean_send_interval"):
            continue
        shown = [entry.profile[column] for entry in wallet.neighbours]
        for side, paid in (("payers", "paid_in"), ("payees", "paid_out")):
            sums = [getattr(entry, paid) for entry in wallet.neighbours]
            mean = statistics.fmean(shown, sums) if any(sums) else NAN
            values[f"{side}_{name}"] = math.expm1(mean) / (1000 if name.startswith("mean") else 1)
        if not name.startswith("mean"):
            values[f"busiest_peer_{name}"] = math.expm1(max(shown, default=NAN))
    return values


def _payment_stats(payments, side):
    amounts = [a.coins for a in payments]
    digits = [_digits(a) for a in payments]
    named = {
        "payments": len(payments),
        "total": sum(amounts),
        "first": amounts[0] if amounts else NAN,
        "last": amounts[-1] if amounts else NAN,
        "typical": math.exp(_mean([math.log(amount) for amount in amounts])),
        "largest": max(amounts, default=NAN),
        "smallest": min(amounts, default=NAN),
        "spread": _spread([math.log(amount) for amount in amounts]),
        "digits": _mean(digits),
        "round_share": _mean([count <= 2 for count in digits]),
        "repeat_share": _mean([abs(b - a) <= 0.01 * b for a, b in pairwise(amounts)]),
    }
    return {name + side: value for name, value in named.items()} | _rhythm(payments, side)


def _digits(payment):
    return min(len(Decimal(payment.wei).normalize().as_tuple().digits), 9)


def _rhythm(events, side):
    logarithms = [math.log1p(gap) for gap in _gaps(events)]
    return {
        f"typical_interval{side}": math.expm1(_mean(logarithms)),
        f"interval_spread{side}": _spread(logarithms),
    }


def _funds(events, total_in, total_out, payments_out):
    balance = peak = forwarded = quickly = coin_seconds = sweeps = 0
    delays, paid_at, just_paid, now = [], None, False, events[0].time
    for event in events:
        coin_seconds += balance * (event.time - now)
        now = event.time
        if event.kind == "in":
            balance, paid_at, just_paid = balance + event.wei, now, True
            peak = max(peak, balance)
        elif event.kind == "out" and balance:
            covered = min(event.wei, balance)
            forwarded += covered
            quickly += covered * (now - paid_at <= HOUR)
            sweeps += event.wei >= 0.9 * balance
            delays += [math.log1p(now - paid_at)] * just_paid
            balance, just_paid = balance - covered, False
    return {
        "balance": balance // 10**16 / 100,
        "peak_balance": peak / ETH,
        "peak_share": _over(peak / ETH, total_in),
        "forwarded_share": _over(forwarded / ETH, total_in),
        "quick_share": _over(quickly / ETH, total_in),
        "explained_share": _over(forwarded / ETH, total_out),
        "sweep_share": _over(sweeps, payments_out),
        "holding_time": _over(coin_seconds / ETH, total_in),
        "turn_delay": math.expm1(_mean(delays)),
    }


def _burst(payments, window):
    loads = [
        sum(math.exp((earlier.time - now.time) / window) for earlier in payments[: i + 1])
        for i, now in enumerate(payments)
    ]
    return max(loads, default=0)


def _gaps(events):
    return [later.time - earlier.time for earlier, later in pairwise(events)]


def _spread(logarithms):
    return math.exp(statistics.pstdev(logarithms)) if len(logarithms) > 1 else NAN


def _mean(values):
    return _over(sum(values), len(values))


def _over(top, bottom):
    return top / bottom if bottom > 0 else NAN
