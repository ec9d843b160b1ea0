"""Runs the pipeline over a history, and keeps the score."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from txhound.alerts.ocsf import replay_alert
from txhound.analysis.backtests.accusations import accusations
from txhound.analysis.backtests.figures import DetectorFigures, FirstAlert, figures_of
from txhound.analysis.backtests.period import BacktestPeriod
from txhound.analysis.backtests.sightings import Sightings
from txhound.chain.addresses import parse_address
from txhound.chain.clock import block_times, format_time
from txhound.chain.networks import Chain
from txhound.chain.records import ChainBatch
from txhound.errors import InputError
from txhound.labels.label import Label
from txhound.models.drift import models_of
from txhound.pipeline import Pipeline


@dataclass(frozen=True)
class BacktestInterval:
    first_block: int
    first_time: int
    last_block: int
    last_time: int

    def __str__(self) -> str:
        return (
            f"blocks {self.first_block} to {self.last_block}, "
            f"{format_time(self.first_time)} to {format_time(self.last_time)}"
        )


@dataclass(frozen=True)
class Backtest:
    bundle_version: str
    chain: Chain
    is_holdout: bool
    warm_up: BacktestInterval | None
    period: BacktestInterval
    frauds: int
    benign: int
    """Both are labelled addresses that appear in the period."""
    labels_unseen: int
    labels_known: int
    """Left out, as the pipeline was told of these addresses."""
    together: DetectorFigures
    detectors: dict[str, DetectorFigures]


class Scorekeeper:
    """It is given the pipeline's alerts. The pipeline is given nothing of it."""

    def __init__(self, chain: Chain, labels: Mapping[bytes, bool]) -> None:
        self.sightings = Sightings(chain, labels)
        self.by_detector: dict[str, dict[bytes, FirstAlert]] = {}
        self.stretches: dict[bool, BacktestInterval] = {}
        """By whether it is the period, or the warm-up."""

    def add(
        self, batch: ChainBatch, alerts: Iterable[Mapping[str, Any]], *, is_in_period: bool
    ) -> None:
        self.sightings.add(batch, is_in_period=is_in_period)
        blocks, times = block_times(batch)
        begun = self.stretches.get(is_in_period)
        start = (begun.first_block, begun.first_time) if begun else (int(blocks[0]), int(times[0]))
        self.stretches[is_in_period] = BacktestInterval(*start, int(blocks[-1]), int(times[-1]))
        for alert in alerts:
            first = FirstAlert(
                alert["unmapped"]["block_number"], alert["time"] // 1000, is_in_period
            )
            for detector, suspect in accusations(alert):
                self.by_detector.setdefault(detector, {}).setdefault(suspect, first)


def backtest(
    pipeline: Pipeline,
    batches: Iterable[ChainBatch],
    labels: Mapping[bytes, bool],
    period: BacktestPeriod,
    *,
    rules: Sequence[str] = (),
    known: Sequence[Label] = (),
    holdout: Callable[[bytes], bool] | None = None,
    seed: int = 0,
) -> Backtest:
    """All addresses are replayed. Those in `known`, or outside `holdout`, are not judged.

    The pipeline is given `known`, and never `labels`. `rules` get a row even if they are silent.
    """
    told = {parse_address(label.address) for label in known if label.holds_on(pipeline.chain)}

    def is_judged(address: bytes) -> bool:
        return address not in told and (holdout is None or holdout(address))

    labels_known = sum(map(holdout or (lambda _: True), told & labels.keys()))
    if told >= labels.keys():
        raise InputError("every labelled address is on a --known list, so none is left to judge")
    labels = {address: is_fraud for address, is_fraud in labels.items() if is_judged(address)}
    pipeline.relabel(known)
    keeper = Scorekeeper(pipeline.chain, labels)
    _replay(pipeline, batches, period, keeper)
    seen, warm_up = keeper.sightings, keeper.stretches.get(False)
    if True not in keeper.stretches:
        where = f"before it are {warm_up}" if warm_up else "none come before it"
        raise InputError(f"the history has no records in that period: {where}")
    if not seen.in_period:
        raise InputError(
            f"none of the {len(labels):,} labelled addresses{' of the holdout' if holdout else ''} "
            f"appears in the period, {keeper.stretches[True]}"
        )
    models = [kind.detector for kind in models_of(pipeline.bundle.manifest)]
    by_detector = {
        name: {a: first for a, first in keeper.by_detector.get(name, {}).items() if is_judged(a)}
        for name in sorted({*models, *rules, *keeper.by_detector})
    }
    together: dict[bytes, FirstAlert] = {}
    for alerts in by_detector.values():
        together |= {a: min(first, together.get(a, first)) for a, first in alerts.items()}
    frauds = sum(labels[address] for address in seen.in_period)
    return Backtest(
        bundle_version=pipeline.bundle.manifest.version,
        chain=pipeline.chain,
        is_holdout=holdout is not None,
        warm_up=warm_up,
        period=keeper.stretches[True],
        frauds=frauds,
        benign=len(seen.in_period) - frauds,
        labels_unseen=len(labels) - len(seen.in_period),
        labels_known=labels_known,
        together=figures_of(together, labels, seen, seed),
        detectors={name: figures_of(own, labels, seen, seed) for name, own in by_detector.items()},
    )


def _replay(
    pipeline: Pipeline, batches: Iterable[ChainBatch], period: BacktestPeriod, keeper: Scorekeeper
) -> None:
    has_begun = False
    for batch in batches:
        blocks, times = block_times(batch)
        # Accumulated, so that a block with an odd time cannot put the parts out of order.
        begun = np.logical_or.accumulate(period.has_begun(blocks, times)) | has_begun
        ended = np.logical_or.accumulate(period.has_ended(blocks, times))
        has_begun |= bool(begun.any())
        for is_in_period in (False, True):
            if len(own := blocks[(begun == is_in_period) & ~ended]):
                part = batch.between(int(own[0]), int(own[-1]))
                alerts = map(replay_alert, pipeline.process(part).findings)
                keeper.add(part, alerts, is_in_period=is_in_period)
        if ended.any():
            return
