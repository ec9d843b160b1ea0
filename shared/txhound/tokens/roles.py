"""Who is who among a token's holders, read from what they did and never from their addresses."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Records
from txhound.tokens.layout import PLACES, VOID
from txhound.wallets.definition import Column


class Roles:
    """Of an array of tokens. A role that nobody fills has a blank holder."""

    def __init__(self, tokens: Records) -> None:
        self.tokens = tokens
        self.holders = tokens["holders"]
        places = np.arange(PLACES)
        self.is_seated = places < tokens["holder_count"][:, None]
        self.is_holder = self.is_seated & (places != VOID)
        self.is_creator = self.is_holder & (places == tokens["creator"][:, None])

    @cached_property
    def supply(self) -> Column:
        """What was minted or, where mints were not seen, the most that one holder had."""
        return np.asarray(np.maximum(self.tokens["minted"], self.holders["peak"].max(1, initial=1)))

    @cached_property
    def is_pool(self) -> NDArray[np.bool_]:
        """The holder that deals both ways with most others."""
        holders = self.holders
        both_ways = np.minimum(holders["transfers_in"], holders["transfers_out"] + 0.5)
        return self._foremost((holders["senders"] + holders["recipients"]) * both_ways)

    @cached_property
    def creator(self) -> Records:
        """The first to be minted to, or to send."""
        return self._filling(self.is_creator)

    @cached_property
    def pool(self) -> Records:
        return self._filling(self.is_pool)

    @cached_property
    def whale(self) -> Records:
        """The holder, other than the creator, that ever had most."""
        return self._filling(self._foremost(self.holders["peak"]))

    def _foremost(self, merit: Column) -> NDArray[np.bool_]:
        holders = self.holders
        keeps = (holders["peak"] > 0) & (2 * holders["relays"] <= holders["transfers_in"])
        eligible = self.is_holder & ~self.is_creator & keeps
        best = np.where(eligible, merit, -1).argmax(axis=1)
        return np.asarray(eligible & (np.arange(PLACES) == best[:, None]))

    def _filling(self, role: NDArray[np.bool_]) -> Records:
        chosen = np.zeros(len(role), self.holders.dtype)
        chosen[role.any(axis=1)] = self.holders[role]
        return chosen
