"""What a fraudster can do to its own transactions, and what that costs it.

It cannot change what victims paid, or when. All that it paid out still reaches the same addresses,
and never earlier than it did. A plan is a level from 0 (not at all) to 3 for each move.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records, concatenate_records
from txhound.wallets.behaviour import DAY_SECONDS, HOUR_SECONDS
from txhound.wallets.events import WalletEventKind
from txhound_training.wallets.self_play.histories import DEED, EventRole, FraudHistories


class EvasionMove(IntEnum):
    SPLIT = 0
    ROUND = 1
    WAIT = 2
    ROUTE = 3
    AGE = 4
    DECOYS = 5
    STAKE = 6
    CALLS = 7
    GAS = 8


TOP_LEVEL = 3
_SETTINGS = {
    EvasionMove.SPLIT: (1, 2, 4, 8),  # parts for each payout
    EvasionMove.ROUND: (0, 3, 2, 1),  # significant digits of a payout; the rest follows later
    EvasionMove.WAIT: (0, 1, 7, 30),  # days before a payout
    EvasionMove.ROUTE: (0, 1 / 3, 2 / 3, 1),  # share of payouts that each go through a fresh wallet
    EvasionMove.AGE: (0, 30, 180, 720),  # days that the wallet is in use before the fraud
    EvasionMove.DECOYS: (0, 2, 8, 32),  # payments in from its own puppets, each paid back later
    EvasionMove.STAKE: (0.1, 1, 10, 100),  # the most coins in a decoy
    EvasionMove.CALLS: (0, 2, 8, 32),  # contract calls that pay nobody
    EvasionMove.GAS: (
        0,
        1 / 3,
        2 / 3,
        1,
    ),  # share of its transactions padded to a benign wallet's gas
}

TRANSFER_GAS = 21_000
COINS_PER_GAS = 25e-9
WAITING_COST = 1e-3
"""Of the coins that wait, for each day: the risk of a freeze or a fall in price."""
AGEING_COST = 5e-5
"""Of the loot, for each day of preparation."""
CAPITAL_COST = 5e-3
"""Of the largest decoy."""

_CALL_GAS = 60_000
_PUPPETS = 6
_MIN_PART_COINS = 0.01
_PART_GAP_SECONDS = 1200


def rewrite(
    histories: FraudHistories,
    wallets: NDArray[np.intp],
    plans: NDArray[np.integer],
    rng: np.random.Generator,
) -> tuple[Records, NDArray[np.float64]]:
    """The deeds under each wallet's plan, and its cost as a share of what the wallet took in."""
    draft = _Draft(histories, wallets, plans, rng)
    draft.split()
    draft.round()
    draft.wait()
    draft.route()
    draft.add_decoys()
    draft.pad_gas()
    deeds = draft.deeds
    order = np.argsort(deeds["wallet"].astype(np.int64) << 34 | deeds["time"], kind="stable")
    return deeds.take(order), draft.cost()


class _Draft:
    def __init__(
        self,
        histories: FraudHistories,
        wallets: NDArray[np.intp],
        plans: NDArray[np.integer],
        rng: np.random.Generator,
    ) -> None:
        self._histories, self._rng, self._count = histories, rng, len(wallets)
        self._setting = {move: np.array(_SETTINGS[move])[plans[:, move]] for move in EvasionMove}
        self.deeds = deeds = histories.deeds_of(wallets)
        self._loot = self._sum(deeds, deeds["amount"] * (deeds["role"] == EventRole.PAYEE))
        self._spent_coins = np.zeros(self._count)
        self._next_slot = self._most(deeds, deeds["slot"]).astype(np.int64) + 1
        self._reports_gas = self._sum(deeds, deeds["gas_used"]) > 0

    def cost(self) -> NDArray[np.float64]:
        spent = self._spent_coins + AGEING_COST * self._setting[EvasionMove.AGE] * self._loot
        return np.asarray(spent / np.maximum(self._loot, 1e-12))

    def split(self) -> None:
        deeds = self.deeds
        most = np.maximum(deeds["amount"] // (2 * _MIN_PART_COINS), 1)
        wanted = np.minimum(self._setting[EvasionMove.SPLIT][deeds["wallet"]], most)
        parts = np.where(self._payouts(), wanted, 1).astype(np.intp)
        origin = np.repeat(np.arange(len(deeds)), parts)
        self.deeds = deeds = deeds.take(origin)
        shares = self._rng.uniform(1, 3, len(deeds))
        deeds["amount"] *= shares / np.bincount(origin, shares)[origin]
        part = _rank_within(parts)
        later = np.flatnonzero(part)
        deeds["copy"][later] = -1
        self._delay(later, part[later] * self._rng.exponential(_PART_GAP_SECONDS, len(later)))
        self._pay_fees(deeds.take(later), TRANSFER_GAS)

    def round(self) -> None:
        deeds = self.deeds
        digits = self._setting[EvasionMove.ROUND][deeds["wallet"]]
        rows = np.flatnonzero(self._payouts() & (digits > 0))
        amounts = deeds["amount"][rows]
        unit = 10.0 ** (np.floor(np.log10(amounts)) + 1 - digits[rows])
        rests = np.maximum(amounts - np.floor(amounts / unit) * unit, 0)
        pairs = deeds["wallet"][rows].astype(np.int64) << 32 | deeds["slot"][rows]
        _, from_end, pair = np.unique(pairs[::-1], return_index=True, return_inverse=True)
        owed = np.bincount(pair[::-1], rests, len(from_end))
        # A rest too small to be a payment stays where it was.
        is_sent = owed >= _MIN_PART_COINS
        deeds["amount"][rows] -= rests * is_sent[pair[::-1]]
        last = deeds.take(rows[::-1][from_end[is_sent]])
        last["amount"], last["copy"] = owed[is_sent], -1
        last["time"] = self._most(deeds, deeds["time"] * self._payouts())[last["wallet"]]
        self._add(last, TRANSFER_GAS)
        added = np.arange(len(deeds), len(self.deeds))
        self._delay(added, 1 + self._rng.exponential(HOUR_SECONDS, len(added)))

    def wait(self) -> None:
        days = self._setting[EvasionMove.WAIT][self.deeds["wallet"]]
        rows = np.flatnonzero(self._payouts() & (days > 0))
        self._delay(rows, days[rows] * DAY_SECONDS * self._rng.uniform(0.5, 1.5, len(rows)))

    def route(self) -> None:
        deeds = self.deeds
        is_chosen = self._rng.random(len(deeds)) < self._setting[EvasionMove.ROUTE][deeds["wallet"]]
        rows = np.flatnonzero(self._payouts() & is_chosen)
        rows = rows[np.argsort(deeds["wallet"][rows], kind="stable")]
        onward = deeds.take(rows)
        onward["role"], onward["time"] = EventRole.BYSTANDER, onward["time"] + _PART_GAP_SECONDS
        counts = np.bincount(onward["wallet"], minlength=self._count)
        deeds["slot"][rows] = self._next_slot[onward["wallet"]] + _rank_within(counts)
        deeds["peer"][rows], deeds["copy"][rows] = self._fresh_addresses(len(rows)), -1
        self._next_slot += counts
        self._add(onward, TRANSFER_GAS)

    def add_decoys(self) -> None:
        """None comes after the last real deed: by then the fraud is over, and has been judged."""
        deeds, rng = self.deeds, self._rng
        own = deeds["role"] != EventRole.BYSTANDER
        last = self._most(deeds, deeds["time"] * own)
        first = 2**32 - self._most(deeds, 2**32 - deeds["time"])
        age = self._setting[EvasionMove.AGE] * DAY_SECONDS
        opening = np.maximum(first - age, 0)

        def scattered(counts: NDArray[np.integer], kind: WalletEventKind) -> Records:
            counts = np.where(last > 0, counts, 0)
            added = np.zeros(counts.sum(), DEED)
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
        self._spent_coins += CAPITAL_COST * self._most(paid_in, paid_in["amount"])
        calls = scattered(self._setting[EvasionMove.CALLS], WalletEventKind.EMPTY)
        calls["is_call"] = True
        for added, gas in ((paid_in, TRANSFER_GAS), (paid_back, TRANSFER_GAS), (calls, _CALL_GAS)):
            added["block"] = -1 - added["time"]
            added["gas_used"] = gas * self._reports_gas[added["wallet"]]
            self._add(added, gas)

    def pad_gas(self) -> None:
        deeds, models = self.deeds, self._histories.benign_gas
        is_chosen = self._rng.random(len(deeds)) < self._setting[EvasionMove.GAS][deeds["wallet"]]
        rows = np.flatnonzero(
            is_chosen & (deeds["role"] == EventRole.ACTOR) & (deeds["gas_used"] > 0)
        )
        if len(models):
            extra = np.maximum(self._rng.choice(models, len(rows)) - deeds["gas_used"][rows], 0)
            deeds["gas_used"][rows] += extra
            self._pay_fees(deeds.take(rows), extra)

    def _stakes(self, wallet: NDArray[np.integer]) -> NDArray[np.float64]:
        """Amounts that benign wallets really were paid, down to a tenth of the stake."""
        stake, models = self._setting[EvasionMove.STAKE][wallet], self._histories.benign_amounts
        if not len(models):
            return np.asarray(stake)
        low, high = np.searchsorted(models, [stake / 10, stake], side="right")
        drawn = models[np.minimum(self._rng.uniform(low, high).astype(np.intp), len(models) - 1)]
        return np.asarray(np.where(high > low, drawn, stake), np.float64)

    def _payouts(self) -> NDArray[np.bool_]:
        return np.asarray(
            (self.deeds["role"] == EventRole.ACTOR)
            & (self.deeds["kind"] == WalletEventKind.PAYMENT)
        )

    def _delay(self, rows: NDArray[np.intp], seconds: NDArray[np.floating]) -> None:
        deeds = self.deeds
        deeds["time"][rows] += seconds.astype(np.int64)
        # Kernels ask only whether two deeds share a block, and no real one has this number.
        deeds["block"][rows] = -1 - deeds["time"][rows]
        waiting = deeds.take(rows)
        coin_days = waiting["amount"] * seconds / DAY_SECONDS
        self._spent_coins += WAITING_COST * self._sum(waiting, coin_days)

    def _add(self, added: Records, gas: float) -> None:
        self.deeds = concatenate_records([self.deeds, added], DEED)
        self._pay_fees(added, gas)

    def _pay_fees(self, deeds: Records, gas: float | NDArray[np.floating]) -> None:
        self._spent_coins += COINS_PER_GAS * self._sum(deeds, np.broadcast_to(gas, len(deeds)))

    def _fresh_addresses(self, count: int) -> NDArray[np.uint32]:
        return self._rng.integers(2**32, size=(count, 5), dtype=np.uint32)

    def _sum(self, deeds: Records, values: NDArray[np.number]) -> NDArray[np.float64]:
        return np.asarray(np.bincount(deeds["wallet"], values, self._count), np.float64)

    def _most(self, deeds: Records, values: NDArray[np.number]) -> NDArray[np.float64]:
        most = np.zeros(self._count)
        np.maximum.at(most, deeds["wallet"].astype(np.intp), values.astype(np.float64))
        return most


def _rank_within(sizes: NDArray[np.integer]) -> NDArray[np.intp]:
    """0, 1, 2, ... through each of some consecutive groups."""
    return np.asarray(np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes))
