from collections.abc import Iterator

import numpy as np

from txhound.chain.columns import Records
from txhound.wallets.layout import WALLET
from txhound.wallets.tensors import ModelInputs
from txhound_training.datasets.examples import Examples
from txhound_training.wallets.self_play.env import Casting
from txhound_training.wallets.self_play.fraudster import Margins, Player
from txhound_training.wallets.self_play.tables import TURNS, Tables

_TRIES = 2
# Earlier milestones of an aged wallet can be all decoys, with no fraud yet to be seen.
_LATE_SHARE = 1 / 3


def _rollout(population: Casting, policy: Player, rng: np.random.Generator) -> Iterator[Tables]:
    """Play an episode for each wallet, and yield the same `Episodes` after each step."""
    episodes = Tables(
        population.histories, np.arange(len(population.histories)), population.feature_names, rng
    )
    for _ in range(TURNS):
        episodes.step(policy(episodes, rng))
        yield episodes


def at_the_end(population: Casting, policy: Player, rng: np.random.Generator) -> Examples:
    """Make an example of each wallet as it is at the end of an episode."""
    *_, episodes = _rollout(population, policy, rng)
    return _examples(population, episodes.states)


def hardest_found(
    population: Casting, policy: Player, margins: Margins, rng: np.random.Generator
) -> Examples:
    """Make an example of each wallet's lowest-scoring state over a few episodes."""
    count = len(population.histories)
    hardest, lowest = np.zeros(count, WALLET), np.full(count, np.inf)
    for _ in range(_TRIES):
        for episodes in _rollout(population, policy, rng):
            margin = margins(episodes.inputs, episodes.wallets)
            rows = np.flatnonzero(margin < lowest)
            lowest[rows] = margin[rows]
            hardest.put(rows, episodes.states.take(rows))
    return _examples(population, hardest)


def at_a_late_milestone(population: Casting, policy: Player, rng: np.random.Generator) -> Examples:
    """Make an example of each attacked wallet at a late milestone, where alerts are raised."""
    *_, episodes = _rollout(population, policy, rng)
    milestones, owners = episodes.milestones()
    wallets, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
    back = (rng.random(len(counts)) * counts * _LATE_SHARE).astype(np.intp)
    episodes.states.put(wallets, milestones.take(firsts + counts - 1 - back))
    return _examples(population, episodes.states)


def _examples(population: Casting, states: Records) -> Examples:
    about = population.histories.about.copy()
    about["activity"], about["received"] = states["activity"], states["incoming"]["total"]
    return Examples(ModelInputs.of(states, population.feature_names), about)
