"""The bundles that a scorer holds ready."""

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import structlog
from numpy.typing import NDArray

from txhound.alerts.inputs import ScoredBatch
from txhound.errors import InputError, short_error
from txhound.models.manifest import Manifest, Pin
from txhound.models.scorers import NO_EVIDENCE, can_alert
from txhound.pipeline import FeatureBatch, Scorer
from txhound.settings import Settings
from txhound.wallets.layout import WALLET
from txhound_services.kafka.bodies import WALLETS_PER_BATCH
from txhound_services.kafka.models.catalog import ModelCatalog
from txhound_services.kafka.models.notices import ScheduleNotice
from txhound_services.kafka.models.resolver import BundleResolver
from txhound_services.kafka.monitoring.devices import timed
from txhound_services.kafka.outages import OutageError

# Enough for each chain to be in the middle of a switch, with a candidate in shadow.
_MAX_LOADED = 10
_RETRY_SECONDS = 60
_RECONNECT_SECONDS = 3

log = structlog.get_logger()


@dataclass(frozen=True)
class BundleScores:
    """One bundle's scores of one batch. The arrays hold its wallets and then its tokens."""

    scored: ScoredBatch
    scores: NDArray[np.float64]
    flags: NDArray[np.bool_]


@dataclass(frozen=True)
class Loaded:
    """A bundle whose models are ready to run."""

    pin: Pin
    manifest: Manifest
    scorer: Scorer

    def judge(self, batches: Sequence[FeatureBatch]) -> list[BundleScores]:
        """Score the batches together, or raise InputError if a model fails."""
        try:
            scored = self.scorer.process(batches)
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base class.
            raise InputError(f"a model fails: {short_error(error)}") from error
        return list(map(self._bundle_scores, batches, scored))

    def _bundle_scores(self, batch: FeatureBatch, scored: ScoredBatch) -> BundleScores:
        wallet_scores, tokens = scored.wallet_scores["score"], batch.tokens
        is_high = wallet_scores >= self.manifest.threshold
        if model := self.manifest.contracts:
            token_scores = scored.token_scores["score"]
            token_flags = tokens.can_alert() & (token_scores >= model.threshold)
        else:
            token_scores, token_flags = (
                np.full(len(tokens), NO_EVIDENCE),
                np.zeros(len(tokens), bool),
            )
        return BundleScores(
            scored=scored,
            scores=np.r_[wallet_scores, token_scores],
            flags=np.r_[can_alert(batch.wallets, self.manifest) & is_high, token_flags],
        )


class LoadedBundles:
    """The bundles that were used last. One thread may load one while another scores."""

    def __init__(self, bundles: BundleResolver, settings: Settings) -> None:
        self._bundles, self._settings = bundles, settings
        self._lock = threading.Lock()
        self._loaded: OrderedDict[Pin, Loaded] = OrderedDict()
        self._refused: dict[Pin, tuple[float, str]] = {}
        self.configured = self.get(Pin.of(bundles.configured.manifest))

    def get(self, pin: Pin, *, insist: bool = False) -> Loaded:
        """Return a loaded bundle, or raise InputError.

        A refusal is remembered for a minute, unless the bundle is only missing and you `insist`.
        """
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
            if len(self._loaded) > _MAX_LOADED:
                self._loaded.popitem(last=False)
        return loaded

    def warm_up_ahead(self, catalog: ModelCatalog) -> None:
        """Load each bundle as it is accepted, before a batch names it. This never returns."""
        while True:
            try:
                catalog.refresh()
                self._warm_up(catalog)
                for notice in catalog.read_on(follow=True):
                    if isinstance(notice, ScheduleNotice):
                        self._warm_up(catalog)
            except InputError:
                time.sleep(_RECONNECT_SECONDS)

    def _warm_up(self, catalog: ModelCatalog) -> None:
        for lineup in catalog.lineups().values():
            for pin in filter(None, (lineup.latest.bundle, lineup.candidate)):
                # It was just tested, so it may have been mended since this scorer refused it.
                self._refused.pop(pin, None)
                # The batch that needs it reports a failure.
                with suppress(InputError):
                    self.get(pin, insist=True)

    def _load(self, pin: Pin) -> Loaded:
        bundle = self._bundles.get(pin)
        scorer = Scorer(bundle, self._settings)
        loaded = Loaded(Pin.of(bundle.manifest), bundle.manifest, scorer)
        loaded.judge([FeatureBatch(np.zeros(WALLETS_PER_BATCH, WALLET))])
        scorer.wallets.timer = scorer.tokens.timer = timed
        log.info("loaded bundle", bundle=pin.version, device=scorer.wallets.device)
        return loaded
