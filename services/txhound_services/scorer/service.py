"""Batches of wallets and tokens in, their scores out. It keeps no state, so any number may run."""

import threading
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from txhound.bundles.bundle import load_bundle
from txhound.bundles.pin import Pin
from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.models.catalog import Catalog
from txhound_services.models.faults import Faults
from txhound_services.scorer.drift import DriftGauges
from txhound_services.scorer.loaded import Loaded, LoadedBundles, Verdicts
from txhound_services.streaming import metrics
from txhound_services.streaming.batches import Gap, Tally, Wallets, read_batch_header
from txhound_services.streaming.bodies import Due
from txhound_services.streaming.broker import Broker
from txhound_services.streaming.bundles import NamedBundles
from txhound_services.streaming.messages import BadMessageError, Message
from txhound_services.streaming.service import Context, Handler, Service
from txhound_services.streaming.topics import PARTITION_OF, Topic

_GIVES_NAN = "a model gives NaN"


class ScorerService(Service):
    name = "scorer"
    reads = (Topic.FEATURES,)
    usual_port = 9471

    def __init__(self, settings: Settings) -> None:
        named = NamedBundles(settings, load_bundle(settings.model))
        self._bundles = LoadedBundles(named, settings.device)
        self._drift = DriftGauges(settings.drift_window_scores)

    def begin(self, context: Context) -> None:
        catalog = Catalog(Broker(context.settings))
        threading.Thread(target=self._bundles.warm_up_ahead, args=[catalog], daemon=True).start()

    def open(self, context: Context, topic: Topic, partition: int) -> Handler:
        return _Scoring(context, self._bundles, self._drift)


class _Scoring(Handler):
    def __init__(self, context: Context, bundles: LoadedBundles, drift: DriftGauges) -> None:
        self._context, self._bundles, self._faults = context, bundles, Faults(context)
        self._drift = drift

    def handle(self, message: Message) -> None:
        header = read_batch_header(message)
        send, partition = self._context.publisher.send, PARTITION_OF[header.chain]
        if not isinstance(header, Wallets):
            send(Topic.SCORES, partition, header, message.body)
            return
        try:
            due = Due.decode(message.body)
            used, verdicts = self._score(header, due)
        except BadMessageError as error:
            # The alerter waits for every number, so something must go on in its place.
            send(Topic.SCORES, partition, Gap.in_place_of(header, str(error)))
            raise
        tally = self._compare(header.shadow, due, verdicts) if header.shadow else None
        header = replace(header, bundle=used.pin.version, digest=used.pin.digest, tally=tally)
        send(Topic.SCORES, partition, header, verdicts.scored.encode())
        metrics.WALLETS_SCORED.labels(header.chain).inc(len(due.wallets))
        metrics.CONTRACTS_SCORED.labels(header.chain).inc(len(verdicts.scored.every_token))
        self._drift.observe(header.chain, used, due, verdicts)

    def _score(self, header: Wallets, due: Due) -> tuple[Loaded, Verdicts]:
        flawed = None
        for bundle in self._choices(header):
            try:
                verdicts = bundle.judge(due)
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

    def _choices(self, header: Wallets) -> Iterator[Loaded]:
        """The named bundle is waited for only if it is missing and there is none before it."""
        for pin in filter(None, (header.pin, header.fallback)):
            try:
                if header.fallback:
                    yield self._bundles.get(pin)
                else:
                    retry = self._context.patience.retry
                    yield retry(lambda: self._bundles.get(header.pin, insist=True))
            except InputError as error:
                self._faults.report(pin.version, str(error))
        yield self._bundles.configured

    def _compare(self, shadow: Pin, due: Due, active: Verdicts) -> Tally:
        try:
            candidate = self._bundles.get(shadow).judge(due)
            if np.isnan(candidate.scores).any():
                raise InputError(_GIVES_NAN)
        except InputError as error:
            self._faults.report(shadow.version, str(error))
            return Tally(failures=1)
        by_active, by_candidate = active.flags, candidate.flags
        counts = (int(flags.sum()) for flags in (by_active, by_candidate, by_active & by_candidate))
        gap = float(np.nansum(np.abs(active.scores - candidate.scores)))
        return Tally(len(active.scores), *counts) + Tally(score_gap=gap)
