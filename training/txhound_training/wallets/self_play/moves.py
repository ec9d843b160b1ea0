"""What a fraudster can do to its own transactions, and what that costs it.

It cannot change what victims paid, or when. All that it paid out still reaches the same addresses,
and never earlier than it did. A plan is a level from 0 (not at all) to 3 for each move.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from txhound.chain.assets import rough_coin_dollars
from txhound.chain.clock import DAY_SECONDS, HOUR_SECONDS
from txhound.chain.columns import Records, concatenate_records
from txhound.chain.networks import ETHEREUM
from txhound.wallets.events import WalletEventKind
from txhound_training.wallets.self_play.histories import HISTORY_EVENT, EventRole, FraudHistories


class EvasionMove(IntEnum):
    """A way to disguise a history. `_SETTINGS` says what each level of it does."""

    SPLIT = 0
    ROUND = 1
    WAIT = 2
    ROUTE = 3
    AGE = 4
    DECOYS = 5
    STAKE = 6
    CALLS = 7
    GAS = 8
    ASSETS = 9


TOP_LEVEL = 3
_SETTINGS = {
    EvasionMove.SPLIT: (1, 2, 4, 8),  # parts for each payout
    EvasionMove.ROUND: (0, 3, 2, 1),  # significant digits of a payout; the rest follows later
    EvasionMove.WAIT: (0, 1, 7, 30),  # days before a payout
    EvasionMove.ROUTE: (0, 1 / 3, 2 / 3, 1),  # share of payouts that each go through a fresh wallet
    EvasionMove.AGE: (0, 30, 180, 720),  # days that the wallet is in use before the fraud
    EvasionMove.DECOYS: (0, 2, 8, 32),  # payments in from its own puppets, each paid back later
    EvasionMove.STAKE: (0.1, 1, 10, 100),  # the maximum coins in a decoy
    EvasionMove.CALLS: (0, 2, 8, 32),  # contract calls that pay nobody
    EvasionMove.GAS: (0, 1 / 3, 2 / 3, 1),  # share of transactions padded to a benign wallet's gas
    EvasionMove.ASSETS: (0, 1 / 3, 2 / 3, 1),  # share of payouts that are first swapped to dollars
}

TRANSFER_GAS = 21_000
COINS_PER_GAS = 25e-9
WAITING_COST = 1e-3
"""The share of waiting coins that a day costs: the risk of a freeze or a fall in price."""
AGEING_COST = 5e-5
"""The share of the loot that each day of preparation costs."""
CAPITAL_COST = 5e-3
"""The share of the largest decoy that it costs to put it up."""
SWAP_COST = 3e-3
"""The share of a swap that the pool keeps."""

_CALL_GAS, _SWAP_GAS = 60_000, 150_000
_DOLLARS_PER_COIN = rough_coin_dollars(ETHEREUM)
_SWAP_SECONDS = 60
_PUPPETS = 6
_MIN_PART_COINS = 0.01
_PART_GAP_SECONDS = 1200


def rewrite(
    histories: FraudHistories,
    wallets: NDArray[np.intp],
    plans: NDArray[np.integer],
    rng: np.random.Generator,
) -> tuple[Records, NDArray[np.float64]]:
    """Return the events under each wallet's plan, and its cost as a share of what it took in."""
    rewriter = _Rewriter(histories, wallets, plans, rng)
    rewriter.split()
    rewriter.swap()
    rewriter.round()
    rewriter.wait()
    rewriter.route()
    rewriter.add_decoys()
    rewriter.pad_gas()
    events = rewriter.events
    order = np.argsort(events["wallet"].astype(np.int64) << 34 | events["time"], kind="stable")
    return events.take(order), rewriter.cost()


class _Rewriter:
    """Histories that are being rewritten, a move at a time, with the coins spent so far."""

    def __init__(
        self,
        histories: FraudHistories,
        wallets: NDArray[np.intp],
        plans: NDArray[np.integer],
        rng: np.random.Generator,
    ) -> None:
        self._histories, self._rng, self._count = histories, rng, len(wallets)
        self._setting = {move: np.array(_SETTINGS[move])[plans[:, move]] for move in EvasionMove}
        self.events = events = histories.events_of(wallets)
        self._loot = self._sum(events, events["amount"] * (events["role"] == EventRole.PAYEE))
        self._spent_coins = np.zeros(self._count)
        self._next_slot = self._max(events, events["slot"]).astype(np.int64) + 1
        self._reports_gas = self._sum(events, events["gas_used"]) > 0

    def cost(self) -> NDArray[np.float64]:
        spent = self._spent_coins + AGEING_COST * self._setting[EvasionMove.AGE] * self._loot
        return np.asarray(spent / np.maximum(self._loot, 1e-12))

    def split(self) -> None:
        events = self.events
        maximum = np.maximum(events["amount"] // (2 * _MIN_PART_COINS), 1)
        wanted = np.minimum(self._setting[EvasionMove.SPLIT][events["wallet"]], maximum)
        parts = np.where(self._payouts(), wanted, 1).astype(np.intp)
        origin = np.repeat(np.arange(len(events)), parts)
        self.events = events = events.take(origin)
        shares = self._rng.uniform(1, 3, len(events))
        events["amount"] *= shares / np.bincount(origin, shares)[origin]
        part = _rank_within(parts)
        later = np.flatnonzero(part)
        events["copy"][later] = -1
        self._delay(later, part[later] * self._rng.exponential(_PART_GAP_SECONDS, len(later)))
        self._pay_fees(events.take(later), TRANSFER_GAS)

    def swap(self) -> None:
        """Make some payouts in a stablecoin, which is bought from a pool just before."""
        events = self.events
        is_coin = events["units_per_coin"] == 0
        rows = np.flatnonzero(self._payouts() & is_coin & self._drawn(EvasionMove.ASSETS))
        sold, pools = events.take(rows), self._fresh_addresses(self._count)
        sold["peer"], sold["slot"] = pools[sold["wallet"]], self._next_slot[sold["wallet"]]
        sold["copy"], sold["is_decoy"] = -1, True
        bought = sold.copy()
        bought["kind"], bought["role"] = WalletEventKind.INTERNAL_PAYMENT, EventRole.PAYEE
        bought["gas_used"], sold["is_call"] = 0, True
        bought["units_per_coin"] = events["units_per_coin"][rows] = _DOLLARS_PER_COIN
        self._next_slot += 1
        self._spent_coins += SWAP_COST * self._sum(sold, sold["amount"])
        self._delay(rows, np.full(len(rows), float(_SWAP_SECONDS)))
        self._add(sold, _SWAP_GAS)
        self._add(bought, 0)

    def round(self) -> None:
        events = self.events
        digits = self._setting[EvasionMove.ROUND][events["wallet"]]
        rows = np.flatnonzero(self._payouts() & (digits > 0))
        rates = np.where(events["units_per_coin"][rows] > 0, events["units_per_coin"][rows], 1)
        amounts = events["amount"][rows] * rates
        unit = 10.0 ** (np.floor(np.log10(amounts)) + 1 - digits[rows])
        rests = np.maximum(amounts - np.floor(amounts / unit) * unit, 0) / rates
        pairs = events["wallet"][rows].astype(np.int64) << 32 | events["slot"][rows]
        _, from_end, pair = np.unique(pairs[::-1], return_index=True, return_inverse=True)
        owed = np.bincount(pair[::-1], rests, len(from_end))
        # A rest too small to be a payment stays where it was.
        is_sent = owed >= _MIN_PART_COINS
        events["amount"][rows] -= rests * is_sent[pair[::-1]]
        last = events.take(rows[::-1][from_end[is_sent]])
        last["amount"], last["copy"] = owed[is_sent], -1
        last["time"] = self._max(events, events["time"] * self._payouts())[last["wallet"]]
        self._add(last, TRANSFER_GAS)
        added = np.arange(len(events), len(self.events))
        self._delay(added, 1 + self._rng.exponential(HOUR_SECONDS, len(added)))

    def wait(self) -> None:
        days = self._setting[EvasionMove.WAIT][self.events["wallet"]]
        rows = np.flatnonzero(self._payouts() & (days > 0))
        self._delay(rows, days[rows] * DAY_SECONDS * self._rng.uniform(0.5, 1.5, len(rows)))

    def route(self) -> None:
        events = self.events
        rows = np.flatnonzero(self._payouts() & self._drawn(EvasionMove.ROUTE))
        rows = rows[np.argsort(events["wallet"][rows], kind="stable")]
        onward = events.take(rows)
        onward["role"], onward["time"] = EventRole.BYSTANDER, onward["time"] + _PART_GAP_SECONDS
        counts = np.bincount(onward["wallet"], minlength=self._count)
        events["slot"][rows] = self._next_slot[onward["wallet"]] + _rank_within(counts)
        events["peer"][rows], events["copy"][rows] = self._fresh_addresses(len(rows)), -1
        self._next_slot += counts
        self._add(onward, TRANSFER_GAS)

    def add_decoys(self) -> None:
        """Add decoy payments and calls. None follows the fraud's last real event."""
        events, rng = self.events, self._rng
        own = events["role"] != EventRole.BYSTANDER
        last = self._max(events, events["time"] * own)
        first = 2**32 - self._max(events, 2**32 - events["time"])
        age = self._setting[EvasionMove.AGE] * DAY_SECONDS
        opening = np.maximum(first - age, 0)

        def scattered(counts: NDArray[np.integer], kind: WalletEventKind) -> Records:
            counts = np.where(last > 0, counts, 0)
            added = np.zeros(counts.sum(), HISTORY_EVENT)
            added["wallet"] = wallet = np.repeat(np.arange(self._count), counts)
            is_early = (age[wallet] > 0) & (rng.random(len(added)) < 0.5)
            added["time"] = rng.uniform(
                np.where(is_early, opening[wallet], first[wallet]),
                np.where(is_early, first[wallet], last[wallet]),
            )
            added["kind"], added["copy"], added["is_decoy"] = kind, -1, True
            return added

        counts = self._setting[EvasionMove.DECOYS] + (age > 0)
        paid_in = scattered(counts, WalletEventKind.PAYMENT)
        wallet = paid_in["wallet"]
        opens = (_rank_within(np.where(last > 0, counts, 0)) == 0) & (age[wallet] > 0)
        paid_in["time"][opens] = opening[wallet[opens]]
        paid_in["amount"], paid_in["role"] = self._stakes(wallet), EventRole.PAYEE
        paid_back = paid_in.copy()
        held_seconds = np.exp(rng.uniform(np.log(60), np.log(30 * DAY_SECONDS), len(wallet)))
        paid_back["time"] = np.minimum(paid_in["time"] + held_seconds, last[wallet])
        paid_back["role"] = EventRole.ACTOR
        puppets = self._fresh_addresses(self._count * _PUPPETS).reshape(self._count, _PUPPETS, -1)
        for side in (paid_in, paid_back):
            puppet = rng.integers(_PUPPETS, size=len(side))
            side["peer"], side["slot"] = puppets[wallet, puppet], self._next_slot[wallet] + puppet
        self._spent_coins += CAPITAL_COST * self._max(paid_in, paid_in["amount"])
        calls = scattered(self._setting[EvasionMove.CALLS], WalletEventKind.EMPTY)
        calls["is_call"] = True
        for added, gas in ((paid_in, TRANSFER_GAS), (paid_back, TRANSFER_GAS), (calls, _CALL_GAS)):
            added["block"] = -1 - added["time"]
            added["gas_used"] = gas * self._reports_gas[added["wallet"]]
            self._add(added, gas)

    def pad_gas(self) -> None:
        events, benign = self.events, self._histories.benign_gas
        pays_gas = (events["role"] == EventRole.ACTOR) & (events["gas_used"] > 0)
        rows = np.flatnonzero(pays_gas & self._drawn(EvasionMove.GAS))
        if len(benign):
            extra = np.maximum(self._rng.choice(benign, len(rows)) - events["gas_used"][rows], 0)
            events["gas_used"][rows] += extra
            self._pay_fees(events.take(rows), extra)

    def _stakes(self, wallet: NDArray[np.integer]) -> NDArray[np.float64]:
        """Draw amounts that benign wallets really were paid, from a tenth of the stake up to it."""
        stake, benign = self._setting[EvasionMove.STAKE][wallet], self._histories.benign_amounts
        if not len(benign):
            return np.asarray(stake)
        low, high = np.searchsorted(benign, [stake / 10, stake], side="right")
        drawn = benign[np.minimum(self._rng.uniform(low, high).astype(np.intp), len(benign) - 1)]
        return np.asarray(np.where(high > low, drawn, stake), np.float64)

    def _drawn(self, move: EvasionMove) -> NDArray[np.bool_]:
        """Choose events at random, in the share that each wallet's level of `move` sets."""
        shares = self._setting[move][self.events["wallet"]]
        return np.asarray(self._rng.random(len(shares)) < shares)

    def _payouts(self) -> NDArray[np.bool_]:
        is_payment = (self.events["kind"] == WalletEventKind.PAYMENT) & ~self.events["is_decoy"]
        return np.asarray(is_payment & (self.events["role"] == EventRole.ACTOR))

    def _delay(self, rows: NDArray[np.intp], seconds: NDArray[np.floating]) -> None:
        events = self.events
        events["time"][rows] += seconds.astype(np.int64)
        # Kernels ask only whether two events share a block, and no real one has this number.
        events["block"][rows] = -1 - events["time"][rows]
        waiting = events.take(rows)
        coin_days = waiting["amount"] * seconds / DAY_SECONDS
        self._spent_coins += WAITING_COST * self._sum(waiting, coin_days)

    def _add(self, added: Records, gas: float) -> None:
        self.events = concatenate_records([self.events, added], HISTORY_EVENT)
        self._pay_fees(added, gas)

    def _pay_fees(self, events: Records, gas: float | NDArray[np.floating]) -> None:
        self._spent_coins += COINS_PER_GAS * self._sum(events, np.broadcast_to(gas, len(events)))

    def _fresh_addresses(self, count: int) -> NDArray[np.uint32]:
        return self._rng.integers(2**32, size=(count, 5), dtype=np.uint32)

    def _sum(self, events: Records, values: NDArray[np.number]) -> NDArray[np.float64]:
        return np.asarray(np.bincount(events["wallet"], values, self._count), np.float64)

    def _max(self, events: Records, values: NDArray[np.number]) -> NDArray[np.float64]:
        maximum = np.zeros(self._count)
        np.maximum.at(maximum, events["wallet"].astype(np.intp), values.astype(np.float64))
        return maximum


def _rank_within(sizes: NDArray[np.integer]) -> NDArray[np.intp]:
    """Count 0, 1, 2, ... through each of some consecutive groups."""
    return np.asarray(np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes))
