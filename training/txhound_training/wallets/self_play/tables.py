"""Many fraud wallets at once, each with a plan that grows by a move a turn, within a budget."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records, concatenate_records
from txhound.wallets.layout import WALLET
from txhound.wallets.tensors import ModelInputs, resolutions
from txhound_training.wallets.self_play.histories import DEED, FraudHistories
from txhound_training.wallets.self_play.moves import TOP_LEVEL, EvasionMove, rewrite
from txhound_training.wallets.self_play.playback import last_states, milestones

BUDGET = 0.05
"""The share of its takings that a fraudster may spend on hiding."""
TURNS = 6
HOLD = len(EvasionMove)
ACTIONS = HOLD + 1


class Tables:
    def __init__(
        self,
        histories: FraudHistories,
        wallets: NDArray[np.intp],
        feature_names: Sequence[str],
        rng: np.random.Generator,
    ) -> None:
        self.wallets, self.turn = wallets, 0
        self._histories, self._names, self._rng = histories, feature_names, rng
        self.plans = np.zeros((len(wallets), len(EvasionMove)), np.intp)
        self.costs = np.zeros(len(wallets))
        self.deeds = histories.deeds_of(wallets)
        self.states = last_states(histories, wallets, self.deeds)
        self.inputs = ModelInputs.of(self.states, feature_names)

    def play(self, actions: NDArray[np.integer]) -> None:
        """Each raises one move by a level, or holds."""
        raised = self.plans + (actions[:, None] == np.arange(len(EvasionMove)))
        self._adopt(np.minimum(raised, TOP_LEVEL))
        self.turn += 1

    def trying(self, action: int) -> Self:
        """As they would be after `action` at every table. These stay as they are."""
        tried = copy.copy(self)
        tried.plans, tried.costs = self.plans.copy(), self.costs.copy()
        tried.states = concatenate_records([self.states], WALLET)
        tried.play(np.full(len(self.wallets), action))
        return tried

    def _adopt(self, plans: NDArray[np.intp]) -> None:
        """A wallet that cannot afford its new plan stays as it is."""
        changed = np.flatnonzero((plans != self.plans).any(axis=1))
        if not len(changed):
            return
        deeds, costs = rewrite(self._histories, self.wallets[changed], plans[changed], self._rng)
        is_affordable = costs <= BUDGET
        deeds = deeds.compress(is_affordable[deeds["wallet"]])
        states = last_states(self._histories, self.wallets[changed], deeds)
        adopted = changed[is_affordable]
        self.plans[adopted], self.costs[adopted] = plans[adopted], costs[is_affordable]
        self.states.put(adopted, states.compress(is_affordable))
        deeds["wallet"] = changed[deeds["wallet"]]
        kept = self.deeds.compress(~np.isin(self.deeds["wallet"], adopted, kind="table"))
        self.deeds = concatenate_records([kept, deeds], DEED)
        self.inputs = ModelInputs.of(self.states, self._names)

    def milestones(self) -> tuple[Records, NDArray[np.int64]]:
        """The wallets whenever production would score them, and the table of each."""
        return milestones(self._histories, self.wallets, self.deeds)

    def observe(self) -> NDArray[np.float32]:
        """What a fraudster knows: its own wallet and plan. It is not shown any model's score."""
        logarithms = np.log1p(np.nan_to_num(self.inputs.features) / resolutions(self._names))
        progress = [self.costs / BUDGET, np.full(len(self.costs), self.turn / TURNS)]
        columns = [logarithms / 5 - 1, self.plans / 1.5 - 1, np.column_stack(progress)]
        return np.hstack(columns, dtype=np.float32)
