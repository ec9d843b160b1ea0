from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from txhound.sources.limits import MAX_TIMESTAMP
from txhound.sources.spilling.shelves import Shelves
from txhound_training.research.dlg_gnn.corpus import Corpus
from txhound_training.research.dlg_gnn.histories import TokenHistory
from txhound_training.research.dlg_gnn.meta_graph import shared_wallet_links, strongest
from txhound_training.research.dlg_gnn.trials import DAY_SECONDS, Horizon, Trial
from txhound_training.tokens.graphs import Neighbourhoods

_END_OF_DATA = MAX_TIMESTAMP + 1
_WALLETS = pa.schema({"wallet": pa.uint64()})


@dataclass(frozen=True)
class Window:
    """A token's transfers before a moment. Windows with all of a token's transfers are equal."""

    token: int
    end_seconds: int

    def of(self, corpus: Corpus) -> TokenHistory:
        return corpus.histories[self.token].before(self.end_seconds)


def windows_of(corpus: Corpus, trial: Trial) -> list[Window]:
    """Return the windows of the training tokens, and then those of the test tokens."""
    last_seconds = corpus.histories.last_seconds
    return [
        Window(token, min(moment, last_seconds[token] + 1))
        for token, moment in _moments(corpus, trial).items()
    ]


def _moments(corpus: Corpus, trial: Trial) -> dict[int, int]:
    """Return when each token is scored. That is not at its last transfer, which needs hindsight."""
    numbers = {address: token for token, address in enumerate(corpus.labels)}

    def until(addresses: Iterable[bytes], latest: int) -> dict[int, int]:
        tokens = [numbers[address] for address in addresses]
        if trial.horizon is Horizon.WHOLE:
            return dict.fromkeys(tokens, latest)
        return {t: min(corpus.histories.first_seconds[t] + DAY_SECONDS, latest) for t in tokens}

    training = until(trial.training, trial.cut_seconds or _END_OF_DATA)
    return training | until(trial.testing, _END_OF_DATA)


class Neighbours:
    """Finds each token's strongest links in a trial. Graph numbers are places in `windows_of`."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._wallets = Shelves(_WALLETS, corpus.histories.temp_dir)
        self._shelf_of: dict[Window, int] = {}

    def in_training(self, trial: Trial) -> Neighbourhoods:
        """Link the training tokens as if the test tokens did not exist, even to make a hub."""
        return self._among_first(len(trial.training), trial)

    def in_testing(self, trial: Trial) -> Neighbourhoods:
        """Link every token, with the test tokens last."""
        return self._among_first(len(trial.training) + len(trial.testing), trial)

    def _among_first(self, count: int, trial: Trial) -> Neighbourhoods:
        windows = windows_of(self._corpus, trial)[:count]
        published = self._corpus.published_links
        if published is not None and trial.horizon is Horizon.WHOLE and not trial.cut_seconds:
            tokens = [window.token for window in windows]
            return strongest(published[tokens][:, tokens])
        moments = np.array([*_moments(self._corpus, trial).values()][:count])
        return strongest(shared_wallet_links(lambda n: self._wallets_in(windows[n]), moments))

    def _wallets_in(self, window: Window) -> NDArray[np.uint64]:
        if window not in self._shelf_of:
            shelf = self._shelf_of[window] = len(self._shelf_of)
            self._wallets.put(shelf, pa.table([window.of(self._corpus).wallets()], _WALLETS.names))
        return np.asarray(self._wallets[self._shelf_of[window]]["wallet"])
