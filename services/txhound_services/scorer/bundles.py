"""Keeps a scorer's bundles loaded, scores batches with them, and exports their drift."""

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import structlog
from numpy.typing import NDArray
from prometheus_client import Gauge

from txhound.alerts.inputs import ScoredBatch
from txhound.chain.networks import Chain
from txhound.errors import InputError, short_error
from txhound.models.drift import DriftMeasure, DriftWindows, ModelKind, models_of
from txhound.models.eligibility import can_alert
from txhound.models.manifest import Manifest, Pin
from txhound.models.scorers import NO_EVIDENCE
from txhound.pipeline import FeatureBatch, Scorer
from txhound.settings import Settings
from txhound.wallets.layout import WALLET
from txhound_services.kafka import metrics
from txhound_services.kafka.bodies import WALLETS_PER_BATCH
from txhound_services.kafka.bundles import BundleResolver
from txhound_services.kafka.meters import timed
from txhound_services.kafka.notices import ModelCatalog, ScheduleNotice
from txhound_services.kafka.outages import OutageError

# Enough for each chain to be in the middle of a switch, with a candidate in shadow.
_MAX_LOADED = 10
_RETRY_SECONDS = 60
_RECONNECT_SECONDS = 3
# Tokens come up for scoring far less often than wallets.
_WINDOW_DIVISOR = {ModelKind.WALLET: 1, ModelKind.CONTRACT: 10}

log = structlog.get_logger()


@dataclass(frozen=True)
class BundleScores:
    """One bundle's scores of one batch. The arrays hold its wallets and then its tokens."""

    scored: ScoredBatch
    scores: NDArray[np.float64]
    flags: NDArray[np.bool_]


@dataclass(frozen=True)
class LoadedBundle:
    """A bundle whose models are ready to run."""

    pin: Pin
    manifest: Manifest
    scorer: Scorer

    def score(self, batches: Sequence[FeatureBatch]) -> list[BundleScores]:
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
            token_scores = np.full(len(tokens), NO_EVIDENCE)
            token_flags = np.zeros(len(tokens), bool)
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
        self._loaded: OrderedDict[Pin, LoadedBundle] = OrderedDict()
        self._refused: dict[Pin, tuple[float, str]] = {}
        self.configured = self.get(Pin.of(bundles.configured.manifest))

    def get(self, pin: Pin, *, insist: bool = False) -> LoadedBundle:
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
                for notice in catalog.read_new(follow=True):
                    if isinstance(notice, ScheduleNotice):
                        self._warm_up(catalog)
            except InputError:
                time.sleep(_RECONNECT_SECONDS)

    def _warm_up(self, catalog: ModelCatalog) -> None:
        for schedule in catalog.schedules().values():
            for pin in filter(None, (schedule.latest.bundle, schedule.candidate)):
                # It was just tested, so it may have been mended since this scorer refused it.
                self._refused.pop(pin, None)
                # The batch that needs it reports a failure.
                with suppress(InputError):
                    self.get(pin, insist=True)

    def _load(self, pin: Pin) -> LoadedBundle:
        bundle = self._bundles.get(pin)
        scorer = Scorer(bundle, self._settings)
        loaded = LoadedBundle(Pin.of(bundle.manifest), bundle.manifest, scorer)
        loaded.score([FeatureBatch(np.zeros(WALLETS_PER_BATCH, WALLET))])
        scorer.wallets.timer = scorer.tokens.timer = timed
        log.info("loaded bundle", bundle=pin.version, device=scorer.wallets.device)
        return loaded


class DriftGauges:
    """Exports drift for each chain's latest bundle alone, which bounds the metric's labels."""

    def __init__(self, window_scores: int) -> None:
        self._window_scores = window_scores
        self._pins: dict[Chain, Pin] = {}
        self._windows: dict[Chain, dict[ModelKind, DriftWindows]] = {}
        self._series: dict[Chain, set[tuple[Gauge, tuple[str, ...]]]] = {}

    def observe(
        self, chain: Chain, bundle: LoadedBundle, due: FeatureBatch, result: BundleScores
    ) -> None:
        if self._pins.get(chain) != bundle.pin:
            self._start_afresh(chain, bundle)
        wallets = len(due.wallets)
        for kind, windows in self._windows[chain].items():
            if kind is ModelKind.WALLET:
                drift = windows.add(due.wallets, np.arange(wallets), result.scores[:wallets])
            else:
                rows = due.tokens.captures["graph"]
                drift = windows.add(due.tokens.graphs, rows, result.scores[wallets:])
            if drift:
                self._export(chain, kind, windows, drift)

    def _start_afresh(self, chain: Chain, bundle: LoadedBundle) -> None:
        self._pins[chain] = bundle.pin
        self._windows[chain] = {
            kind: DriftWindows(kind, model, chain, self._window_scores // _WINDOW_DIVISOR[kind])
            for kind, model in models_of(bundle.manifest).items()
        }
        for gauge, labels in self._series.pop(chain, set()):
            gauge.remove(*labels)

    def _export(
        self, chain: Chain, kind: ModelKind, windows: DriftWindows, drift: DriftMeasure
    ) -> None:
        against = "bundle" if windows.has_stored_reference else "first-window"
        self._set(metrics.SCORE_PSI, drift.scores, chain, kind, against)
        for feature, psi in drift.features.items():
            self._set(metrics.FEATURE_PSI, psi, chain, kind, against, feature)

    def _set(self, gauge: Gauge, psi: float, chain: Chain, *labels: str) -> None:
        gauge.labels(chain, *labels).set(psi)
        self._series.setdefault(chain, set()).add((gauge, (chain, *labels)))
