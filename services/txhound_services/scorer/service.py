"""The scorer service: feature batches in, scores out. It keeps no state, so any number may run."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from txhound.errors import InputError
from txhound.models.bundle import load_bundle
from txhound.models.code_scorer import CodeScorer
from txhound.models.manifest import Pin
from txhound.pipeline import FeatureBatch
from txhound.settings import Settings
from txhound_services.kafka import metrics
from txhound_services.kafka.batches import (
    BatchHeader,
    GapHeader,
    SequencedHeader,
    ShadowCounts,
    read_batch_header,
)
from txhound_services.kafka.bodies import decode_features, encode_scores
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.bundles import BundleFaultReporter, BundleResolver
from txhound_services.kafka.messages import BadMessageError, Message
from txhound_services.kafka.meters import export_device
from txhound_services.kafka.notices import ModelCatalog
from txhound_services.kafka.service import Handler, Service, ServiceContext
from txhound_services.kafka.topics import Topic, partition_of
from txhound_services.scorer.bundles import BundleScores, DriftGauges, LoadedBundle, LoadedBundles

_GIVES_NAN = "a model gives NaN"
_MAX_PENDING_BYTES = 10_000_000


class ScorerService(Service):
    """Scores the partitions of the features topic that it is assigned."""

    name = "scorer"
    reads = (Topic.FEATURES,)
    usual_port = 9471

    def __init__(self, settings: Settings) -> None:
        named = BundleResolver(settings, load_bundle(settings.model))
        self._bundles = LoadedBundles(named, settings)
        export_device(settings.device, self._bundles.configured.scorer.wallets.used)
        CodeScorer.warm_up()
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
    """Gathers batches from all partitions into one run of the models, while more are waiting."""

    def __init__(self, context: ServiceContext, bundles: LoadedBundles, drift: DriftGauges) -> None:
        self._context, self._bundles, self._faults = context, bundles, BundleFaultReporter(context)
        self._drift = drift
        self._pending: list[_Job] = []

    def take(self, partition: int, message: Message) -> None:
        header = read_batch_header(message)
        if not isinstance(header, BatchHeader):
            self._send(header, message.body)
        else:
            try:
                due = decode_features(message.body)
                self._pending.append(_Job(partition, message, header, due))
            except BadMessageError as error:
                self._give_up(partition, message, header, error)
        pending_bytes = sum(len(job.message.body) for job in self._pending)
        if message.is_latest or pending_bytes > _MAX_PENDING_BYTES:
            self.flush()

    def flush(self) -> None:
        pending, self._pending = self._pending, []
        for _, group in groupby(pending, lambda job: (job.header.pin, job.header.fallback)):
            jobs = list(group)
            with metrics.STAGE.labels("scorer").time():
                for job, scored in zip(jobs, self._score_together(jobs), strict=True):
                    try:
                        self._send_scores(job, *(scored or self._score(job.header, job.due)))
                    except BadMessageError as error:
                        self._give_up(job.partition, job.message, job.header, error)

    def _send_scores(self, job: _Job, used: LoadedBundle, result: BundleScores) -> None:
        header, due = job.header, job.due
        tally = self._compare(header.shadow, due, result) if header.shadow else None
        header = replace(header, bundle=used.pin.version, digest=used.pin.digest, tally=tally)
        self._send(header, encode_scores(result.scored))
        metrics.WALLETS_SCORED.labels(header.chain).inc(len(due.wallets))
        tokens = np.isfinite(result.scored.token_scores["score"]).sum().item()
        metrics.CONTRACTS_SCORED.labels(header.chain).inc(tokens)
        self._drift.observe(header.chain, used, due, result)

    def _give_up(
        self, partition: int, message: Message, header: BatchHeader, error: BadMessageError
    ) -> None:
        # The alerter waits for every batch, so something must go on in its place.
        self._send(GapHeader.in_place_of(header, str(error)))
        self._context.reject(Topic.FEATURES, partition, message, str(error))

    def _send(self, header: SequencedHeader, body: bytes = b"") -> None:
        self._context.publisher.send(Topic.SCORES, partition_of(header.chain), header, body)

    def _score_together(self, jobs: list[_Job]) -> list[tuple[LoadedBundle, BundleScores] | None]:
        """Score all in one run. None is a batch to try by itself, so that its fault is traced."""
        if len(jobs) > 1:
            with suppress(InputError):
                bundle = self._bundles.get(jobs[0].header.pin)
                results = bundle.score([job.due for job in jobs])
                return [None if np.isnan(r.scores).any() else (bundle, r) for r in results]
        return [None] * len(jobs)

    def _score(self, header: BatchHeader, due: FeatureBatch) -> tuple[LoadedBundle, BundleScores]:
        flawed = None
        for bundle in self._choices(header):
            try:
                (result,) = bundle.score([due])
            except InputError as error:
                self._faults.report(bundle.pin.version, str(error))
                continue
            if not np.isnan(result.scores).any():
                return bundle, result
            self._faults.report(bundle.pin.version, _GIVES_NAN)
            flawed = flawed or (bundle, result)
        # One wallet that no bundle can score must not hide the rest of its batch.
        if flawed:
            return flawed
        raise BadMessageError("no bundle could score it")

    def _choices(self, header: BatchHeader) -> Iterator[LoadedBundle]:
        """Yield the bundles to try. A missing one is waited for only if it has no fallback."""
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

    def _compare(self, shadow: Pin, due: FeatureBatch, active: BundleScores) -> ShadowCounts:
        try:
            (candidate,) = self._bundles.get(shadow).score([due])
            if np.isnan(candidate.scores).any():
                raise InputError(_GIVES_NAN)
        except InputError as error:
            self._faults.report(shadow.version, str(error))
            return ShadowCounts(failures=1)
        return ShadowCounts(
            wallets=len(active.scores),
            active=int(active.flags.sum()),
            candidate=int(candidate.flags.sum()),
            both=int((active.flags & candidate.flags).sum()),
            score_gap=float(np.nansum(np.abs(active.scores - candidate.scores))),
        )
