"""Exports the drift of what this scorer has scored."""

import numpy as np
from prometheus_client import Gauge

from txhound.chain.networks import Chain
from txhound.models.drift import DriftMeasure, DriftWindows, ModelKind, models_of
from txhound.models.manifest import Pin
from txhound.pipeline import FeatureBatch
from txhound_services.kafka.monitoring import metrics
from txhound_services.scorer.loaded import BundleScores, Loaded

# Tokens come up for scoring far less often than wallets.
_WINDOW_DIVISOR = {ModelKind.WALLET: 1, ModelKind.CONTRACT: 10}


class DriftGauges:
    """Exports drift for each chain's latest bundle alone, which bounds the metric's labels."""

    def __init__(self, window_scores: int) -> None:
        self._window_scores = window_scores
        self._pins: dict[Chain, Pin] = {}
        self._windows: dict[Chain, dict[ModelKind, DriftWindows]] = {}
        self._series: dict[Chain, set[tuple[Gauge, tuple[str, ...]]]] = {}

    def observe(
        self, chain: Chain, bundle: Loaded, due: FeatureBatch, result: BundleScores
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

    def _start_afresh(self, chain: Chain, bundle: Loaded) -> None:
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
