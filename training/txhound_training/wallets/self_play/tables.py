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
"""The action that changes nothing. Each lower action raises the move of that number."""
ACTIONS = HOLD + 1


class Tables:
    """A batch of episodes: fraud wallets, each with its plan, its cost and its rewritten state."""

    def __init__(
        self,
        histories: FraudHistories,
        wallets: NDArray[np.intp],
        feature_names: Sequence[str],
        rng: np.random.Generator,
    ) -> None:
        self.wallets, self.steps_taken = wallets, 0
        self._histories, self._names, self._rng = histories, feature_names, rng
        self.plans = np.zeros((len(wallets), len(EvasionMove)), np.intp)
        self.costs = np.zeros(len(wallets))
        self.events = histories.events_of(wallets)
        self.states = last_states(histories, wallets, self.events)
        self.inputs = ModelInputs.of(self.states, feature_names)

    def step(self, actions: NDArray[np.integer]) -> None:
        """Apply an action to each episode. It raises one move by a level, or holds."""
        raised = self.plans + (actions[:, None] == np.arange(len(EvasionMove)))
        self._adopt(np.minimum(raised, TOP_LEVEL))
        self.steps_taken += 1

    def after_action(self, action: int) -> Self:
        """Return a copy in which every episode has taken `action`."""
        tried = copy.copy(self)
        tried.plans, tried.costs = self.plans.copy(), self.costs.copy()
        tried.states = concatenate_records([self.states], WALLET)
        tried.step(np.full(len(self.wallets), action))
        return tried

    def _adopt(self, plans: NDArray[np.intp]) -> None:
        """Rewrite the wallets whose plans changed. One that cannot afford its plan keeps the old."""
        changed = np.flatnonzero((plans != self.plans).any(axis=1))
        if not len(changed):
            return
        events, costs = rewrite(self._histories, self.wallets[changed], plans[changed], self._rng)
        is_affordable = costs <= BUDGET
        events = events.compress(is_affordable[events["wallet"]])
        states = last_states(self._histories, self.wallets[changed], events)
        adopted = changed[is_affordable]
        self.plans[adopted], self.costs[adopted] = plans[adopted], costs[is_affordable]
        self.states.put(adopted, states.compress(is_affordable))
        events["wallet"] = changed[events["wallet"]]
        kept = self.events.compress(~np.isin(self.events["wallet"], adopted, kind="table"))
        self.events = concatenate_records([kept, events], DEED)
        self.inputs = ModelInputs.of(self.states, self._names)

    def milestones(self) -> tuple[Records, NDArray[np.int64]]:
        """Return the wallets whenever production would score them, and the episode of each."""
        return milestones(self._histories, self.wallets, self.events)

    def observe(self) -> NDArray[np.float32]:
        """Return the fraudster's observation: its own wallet and plan, but no model's score."""
        logarithms = np.log1p(np.nan_to_num(self.inputs.features) / resolutions(self._names))
        progress = [self.costs / BUDGET, np.full(len(self.costs), self.steps_taken / TURNS)]
        columns = [logarithms / 5 - 1, self.plans / 1.5 - 1, np.column_stack(progress)]
        return np.hstack(columns, dtype=np.float32)
