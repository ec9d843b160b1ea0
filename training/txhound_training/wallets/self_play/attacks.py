"""Attacks as examples to learn from: one of every fraud wallet, as a player has rewritten it."""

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


def turns(casting: Casting, player: Player, rng: np.random.Generator) -> Iterator[Tables]:
    """A table for each wallet, after each turn of one game. It is the same object each time."""
    tables = Tables(
        casting.histories, np.arange(len(casting.histories)), casting.feature_names, rng
    )
    for _ in range(TURNS):
        tables.play(player(tables, rng))
        yield tables


def at_the_end(casting: Casting, player: Player, rng: np.random.Generator) -> Examples:
    *_, tables = turns(casting, player, rng)
    return _examples(casting, tables.states)


def hardest_found(
    casting: Casting, player: Player, margins: Margins, rng: np.random.Generator
) -> Examples:
    count = len(casting.histories)
    hardest, lowest = np.zeros(count, WALLET), np.full(count, np.inf)
    for _ in range(_TRIES):
        for tables in turns(casting, player, rng):
            margin = margins(tables.inputs, tables.wallets)
            rows = np.flatnonzero(margin < lowest)
            lowest[rows] = margin[rows]
            hardest.put(rows, tables.states.take(rows))
    return _examples(casting, hardest)


def at_a_late_milestone(casting: Casting, player: Player, rng: np.random.Generator) -> Examples:
    """Alerts are raised at milestones, so the models must see through a fraudster there too."""
    *_, tables = turns(casting, player, rng)
    milestones, owners = tables.milestones()
    wallets, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
    back = (rng.random(len(counts)) * counts * _LATE_SHARE).astype(np.intp)
    tables.states.put(wallets, milestones.take(firsts + counts - 1 - back))
    return _examples(casting, tables.states)


def _examples(casting: Casting, states: Records) -> Examples:
    about = casting.histories.about.copy()
    about["activity"], about["received"] = states["activity"], states["incoming"]["total"]
    return Examples(ModelInputs.of(states, casting.feature_names), about)
