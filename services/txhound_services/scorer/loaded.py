"""The bundles that a scorer holds ready."""

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import structlog
from numpy.typing import NDArray

from txhound.bundles.manifest import Manifest
from txhound.bundles.pin import Pin
from txhound.contracts.captures import TokenCaptures
from txhound.errors import InputError
from txhound.features.layout import WALLET, joined
from txhound.quoting import gist
from txhound.scoring.contract_scorer import ContractScorer, ScoredTokens
from txhound.scoring.scorer import NO_EVIDENCE, Scorer, Scores
from txhound.settings import Settings
from txhound_services.models.catalog import Catalog
from txhound_services.models.notices import InForce
from txhound_services.scorer.devices import timed
from txhound_services.streaming.bodies import WALLETS_PER_BATCH, Due, Scored
from txhound_services.streaming.bundles import NamedBundles
from txhound_services.streaming.outages import OutageError

# Enough for each chain to be in the middle of a switch, with a candidate in shadow.
_MOST_LOADED = 10
_RETRY_SECONDS = 60
_RECONNECT_SECONDS = 3

log = structlog.get_logger()


@dataclass(frozen=True)
class Verdicts:
    """One bundle's on one batch. The last two are of its wallets and then its tokens."""

    scored: Scored
    scores: NDArray[np.float64]
    flags: NDArray[np.bool_]


@dataclass(frozen=True)
class Loaded:
    pin: Pin
    manifest: Manifest
    scorer: Scorer
    contract_scorer: ContractScorer

    def judge(self, dues: Sequence[Due]) -> list[Verdicts]:
        """The models run once over them all."""
        try:
            scores = self.scorer.score(joined(due.wallets for due in dues))
            tokens = self.contract_scorer.score(TokenCaptures.joined(due.tokens for due in dues))
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base class.
            raise InputError(f"a model fails: {gist(error)}") from error
        wallet_rows = _rows([len(due.wallets) for due in dues])
        token_rows = _rows([len(due.tokens) for due in dues])
        return [
            self._verdicts(due, scores.take(own), tokens.take(held) if tokens else tokens)
            for due, own, held in zip(dues, wallet_rows, token_rows, strict=True)
        ]

    def _verdicts(self, due: Due, scores: Scores, tokens: ScoredTokens) -> Verdicts:
        material = due.wallets["incoming"]["total"] >= self.manifest.least_received
        token_flags, unscored = self.contract_scorer.flags(tokens), len(due.tokens) - len(tokens)
        scored = Scored.of(due.wallets, scores, self.manifest.threshold)
        return Verdicts(
            replace(scored.with_tokens(tokens, token_flags), ruled=due.ruled),
            np.r_[scores.combined, tokens.scores.combined, np.full(unscored, NO_EVIDENCE)],
            np.r_[
                material & (scores.combined >= self.manifest.threshold),
                token_flags,
                np.zeros(unscored, np.bool_),
            ],
        )


class LoadedBundles:
    """One thread may load a bundle while another scores with the rest."""

    def __init__(self, bundles: NamedBundles, settings: Settings) -> None:
        self._bundles, self._device = bundles, (settings.device, settings.vram_megabytes)
        self._lock = threading.Lock()
        self._loaded: OrderedDict[Pin, Loaded] = OrderedDict()
        self._refused: dict[Pin, tuple[float, str]] = {}
        self.configured = self.get(Pin.of(bundles.configured.manifest))

    def get(self, pin: Pin, *, insist: bool = False) -> Loaded:
        """Raises InputError. A refusal lasts a minute, unless it is missing and you `insist`."""
        with self._lock:
            if pin in self._loaded:
                self._loaded.move_to_end(pin)
                return self._loaded[pin]
        until, reason = self._refused.get(pin, (0, ""))
        if time.monotonic() < until:
            raise InputError(reason)
        try:
            loaded = self._load(pin)
        except InputError as error:
            if not (insist and isinstance(error, OutageError)):
                self._refused[pin] = time.monotonic() + _RETRY_SECONDS, str(error)
            raise
        with self._lock:
            self._loaded[pin] = loaded
            if len(self._loaded) > _MOST_LOADED:
                self._loaded.popitem(last=False)
        return loaded

    def warm_up_ahead(self, catalog: Catalog) -> None:
        """Never returns. Loads each bundle as it is accepted, before a batch names it."""
        while True:
            try:
                catalog.refresh()
                self._warm_up(catalog)
                for notice in catalog.read_on(follow=True):
                    if isinstance(notice, InForce):
                        self._warm_up(catalog)
            except InputError:
                time.sleep(_RECONNECT_SECONDS)

    def _warm_up(self, catalog: Catalog) -> None:
        for lineup in catalog.lineups().values():
            for pin in filter(None, (lineup.latest.bundle, lineup.candidate)):
                # It was just vetted, so it may have been mended since this scorer refused it.
                self._refused.pop(pin, None)
                # The batch that needs it reports a failure.
                with suppress(InputError):
                    self.get(pin, insist=True)

    def _load(self, pin: Pin) -> Loaded:
        bundle = self._bundles.get(pin)
        scorers = Scorer(bundle, *self._device), ContractScorer(bundle, *self._device)
        loaded = Loaded(Pin.of(bundle.manifest), bundle.manifest, *scorers)
        loaded.judge([Due(np.zeros(WALLETS_PER_BATCH, WALLET))])
        loaded.scorer.timer = loaded.contract_scorer.timer = timed
        log.info("loaded bundle", bundle=pin.version, device=loaded.scorer.device)
        return loaded


def _rows(sizes: list[int]) -> list[NDArray[np.int64]]:
    return np.split(np.arange(sum(sizes)), np.cumsum(sizes[:-1], dtype=np.int64))
