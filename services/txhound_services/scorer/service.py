"""Batches of wallets and tokens in, their scores out. It keeps no state, so any number may run."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from txhound.errors import InputError
from txhound.models.bundle import load_bundle
from txhound.models.manifest import Pin
from txhound.pipeline import FeatureBatch
from txhound.settings import Settings
from txhound_services.kafka.batches import (
    BatchHeader,
    GapHeader,
    SequencedHeader,
    ShadowCounts,
    read_batch_header,
)
from txhound_services.kafka.bodies import decode_features, encode_scores
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.messages import BadMessageError, Message
from txhound_services.kafka.models.catalog import ModelCatalog
from txhound_services.kafka.models.faults import BundleFaultReporter
from txhound_services.kafka.models.resolver import BundleResolver
from txhound_services.kafka.monitoring import metrics
from txhound_services.kafka.monitoring.devices import export_device
from txhound_services.kafka.service import Handler, Service, ServiceContext
from txhound_services.kafka.topics import PARTITION_OF, Topic
from txhound_services.scorer.drift import DriftGauges
from txhound_services.scorer.loaded import Loaded, LoadedBundles, Verdicts

_GIVES_NAN = "a model gives NaN"
_MAX_HELD_BYTES = 10_000_000


class ScorerService(Service):
    name = "scorer"
    reads = (Topic.FEATURES,)
    usual_port = 9471

    def __init__(self, settings: Settings) -> None:
        named = BundleResolver(settings, load_bundle(settings.model))
        self._bundles = LoadedBundles(named, settings)
        export_device(settings.device, self._bundles.configured.scorer.wallets.used)
        self._scoring: _Scoring | None = None
        self._drift = DriftGauges(settings.drift_window_scores)

    def begin(self, context: ServiceContext) -> None:
        catalog = ModelCatalog(Broker(context.settings))
        threading.Thread(target=self._bundles.warm_up_ahead, args=[catalog], daemon=True).start()

    def open(self, context: ServiceContext, topic: Topic, partition: int) -> Handler:
        self._scoring = self._scoring or _Scoring(context, self._bundles, self._drift)
        return _Partition(self._scoring, partition)


@dataclass(frozen=True)
class _Job:
    partition: int
    message: Message
    header: BatchHeader
    due: FeatureBatch


class _Partition(Handler):
    def __init__(self, scoring: "_Scoring", partition: int) -> None:
        self._scoring, self._partition = scoring, partition

    def handle(self, message: Message) -> None:
        self._scoring.take(self._partition, message)

    def tick(self) -> None:
        self._scoring.flush()


class _Scoring:
    """While more messages wait, gathers them from all partitions into one run of the models."""

    def __init__(self, context: ServiceContext, bundles: LoadedBundles, drift: DriftGauges) -> None:
        self._context, self._bundles, self._faults = context, bundles, BundleFaultReporter(context)
        self._drift = drift
        self._held: list[_Job] = []

    def take(self, partition: int, message: Message) -> None:
        header = read_batch_header(message)
        if not isinstance(header, BatchHeader):
            self._send(header, message.body)
        else:
            try:
                self._held.append(_Job(partition, message, header, decode_features(message.body)))
            except BadMessageError as error:
                self._give_up(partition, message, header, error)
        if message.is_latest or sum(len(job.message.body) for job in self._held) > _MAX_HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        held, self._held = self._held, []
        for _, group in groupby(held, lambda job: (job.header.pin, job.header.fallback)):
            jobs = list(group)
            with metrics.STAGE.labels("scorer").time():
                for job, scored in zip(jobs, self._score_together(jobs), strict=True):
                    try:
                        self._pass_on(job, *(scored or self._score(job.header, job.due)))
                    except BadMessageError as error:
                        self._give_up(job.partition, job.message, job.header, error)

    def _pass_on(self, job: _Job, used: Loaded, verdicts: Verdicts) -> None:
        header, due = job.header, job.due
        tally = self._compare(header.shadow, due, verdicts) if header.shadow else None
        header = replace(header, bundle=used.pin.version, digest=used.pin.digest, tally=tally)
        self._send(header, encode_scores(verdicts.scored))
        metrics.WALLETS_SCORED.labels(header.chain).inc(len(due.wallets))
        metrics.CONTRACTS_SCORED.labels(header.chain).inc(
            np.isfinite(verdicts.scored.token_scores["score"]).sum().item()
        )
        self._drift.observe(header.chain, used, due, verdicts)

    def _give_up(
        self, partition: int, message: Message, header: BatchHeader, error: BadMessageError
    ) -> None:
        # The alerter waits for every number, so something must go on in its place.
        self._send(GapHeader.in_place_of(header, str(error)))
        self._context.reject(Topic.FEATURES, partition, message, str(error))

    def _send(self, header: SequencedHeader, body: bytes = b"") -> None:
        self._context.publisher.send(Topic.SCORES, PARTITION_OF[header.chain], header, body)

    def _score_together(self, jobs: list[_Job]) -> list[tuple[Loaded, Verdicts] | None]:
        """None for a batch that must be tried by itself, where a fault is traced and reported."""
        if len(jobs) > 1:
            with suppress(InputError):
                bundle = self._bundles.get(jobs[0].header.pin)
                every = bundle.judge([job.due for job in jobs])
                return [None if np.isnan(it.scores).any() else (bundle, it) for it in every]
        return [None] * len(jobs)

    def _score(self, header: BatchHeader, due: FeatureBatch) -> tuple[Loaded, Verdicts]:
        flawed = None
        for bundle in self._choices(header):
            try:
                (verdicts,) = bundle.judge([due])
            except InputError as error:
                self._faults.report(bundle.pin.version, str(error))
                continue
            if not np.isnan(verdicts.scores).any():
                return bundle, verdicts
            self._faults.report(bundle.pin.version, _GIVES_NAN)
            flawed = flawed or (bundle, verdicts)
        # One wallet that no bundle can score must not hide the rest of its batch.
        if flawed:
            return flawed
        raise BadMessageError("no bundle could score it")

    def _choices(self, header: BatchHeader) -> Iterator[Loaded]:
        """The named bundle is waited for only if it is missing and there is none before it."""
        for pin in filter(None, (header.pin, header.fallback)):
            try:
                if header.fallback:
                    yield self._bundles.get(pin)
                else:
                    retry = self._context.outage_retry.retry
                    yield retry(lambda: self._bundles.get(header.pin, insist=True))
            except InputError as error:
                self._faults.report(pin.version, str(error))
        yield self._bundles.configured

    def _compare(self, shadow: Pin, due: FeatureBatch, active: Verdicts) -> ShadowCounts:
        try:
            (candidate,) = self._bundles.get(shadow).judge([due])
            if np.isnan(candidate.scores).any():
                raise InputError(_GIVES_NAN)
        except InputError as error:
            self._faults.report(shadow.version, str(error))
            return ShadowCounts(failures=1)
        by_active, by_candidate = active.flags, candidate.flags
        counts = (int(flags.sum()) for flags in (by_active, by_candidate, by_active & by_candidate))
        gap = float(np.nansum(np.abs(active.scores - candidate.scores)))
        return ShadowCounts(len(active.scores), *counts) + ShadowCounts(score_gap=gap)
