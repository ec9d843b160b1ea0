"""Scores in, in any order; alerts out, in the order of the chain."""

import math
import time
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from txhound.alerts.alerter import Alerter
from txhound.alerts.coverage import coverage_gap_alert
from txhound.alerts.ocsf import now_ms, to_ocsf
from txhound.bundles.bundle import load_bundle
from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.labels.roster import Roster
from txhound.rules.ancestry import Ancestry
from txhound.settings import Settings
from txhound.stages import State, pack, prefixed, unprefixed
from txhound_services.alerter.shadow import ShadowWatch, Trial
from txhound_services.alerter.waiting_room import WaitingRoom
from txhound_services.models.faults import Faults
from txhound_services.streaming import metrics
from txhound_services.streaming.alert_meter import AlertMeter
from txhound_services.streaming.batches import (
    Batch,
    Gap,
    Relabelled,
    Reverted,
    Wallets,
    read_batch_header,
)
from txhound_services.streaming.bodies import Scored
from txhound_services.streaming.bundles import NamedBundles
from txhound_services.streaming.messages import BadMessageError, Message, read_labels
from txhound_services.streaming.service import Context, Handler, Service, StatefulHandler
from txhound_services.streaming.state_meter import StateMeter
from txhound_services.streaming.topics import CHAIN_OF, PARTITION_OF, Topic

# Scorers that run side by side finish out of order all the time.
_USUAL_WAIT_SECONDS = 2


class AlerterService(Service):
    name = "alerter"
    reads = (Topic.SCORES,)
    usual_port = 9472

    def __init__(self, settings: Settings) -> None:
        self._bundles = NamedBundles(settings, load_bundle(settings.model))

    def open(self, context: Context, topic: Topic, partition: int) -> Handler:
        return ChainAlerts(context, CHAIN_OF[partition], self._bundles)


class ChainAlerts(StatefulHandler):
    def __init__(self, context: Context, chain: Chain, bundles: NamedBundles) -> None:
        settings = context.settings
        self._context, self._chain, self._bundles = context, chain, bundles
        self._alerter = Alerter(
            chain,
            bundles.configured,
            Roster(chain, allow=settings.allow, watch=settings.watch),
            max_findings=settings.max_findings,
            undo_blocks=settings.undo_blocks,
        )
        self._sound = bundles.configured
        self._faults, self._shadow = Faults(context), ShadowWatch(context, chain)
        self._alert_meter, self._state_meter = AlertMeter(chain), StateMeter(chain)
        self._waiting = WaitingRoom()
        self._next_sequence = 0
        self._advanced_at = time.monotonic()

    def handle(self, message: Message) -> None:
        header = read_batch_header(message, self._chain)
        if header.sequence > self._next_sequence:
            self._waiting.add(header.sequence, message)
        elif header.sequence == self._next_sequence:
            self._apply(header, message)
            while due := self._waiting.take(self._next_sequence):
                self._apply(read_batch_header(due), due)
        metrics.WAITING_BATCHES.labels(self._chain).set(len(self._waiting))

    def oldest_needed(self) -> int | None:
        return self._waiting.oldest_offset()

    def trouble(self) -> str | None:
        if len(self._waiting) and time.monotonic() - self._advanced_at > _USUAL_WAIT_SECONDS:
            return f"batch {self._next_sequence} of {self._chain} has not come from a scorer"
        return None

    def tick(self) -> None:
        self._shadow.tick()
        self._state_meter.count_findings(self._alerter)

    def snapshot(self) -> State:
        state = self._state_meter.weighed(prefixed("alerter", self._alerter.snapshot()))
        trial = pack(self._shadow.trial)
        return {**state, "next_sequence": np.array(self._next_sequence), "trial": trial}

    def restore(self, state: State) -> None:
        self._alerter.restore(unprefixed("alerter", state))
        self._next_sequence = int(state["next_sequence"])
        self._shadow.trial = msgspec.msgpack.decode(state["trial"].tobytes(), type=Trial | None)

    def _apply(self, header: Batch, message: Message) -> None:
        try:
            match header:
                case Wallets():
                    with metrics.STAGE.labels("alerter").time():
                        self._alert(header, Scored.decode(message.body))
                case Relabelled():
                    for finding in self._alerter.relabel(read_labels(message)):
                        self._send(to_ocsf(finding, detected_at_ms=now_ms(), replay=False))
                case Gap():
                    self._report(header)
                case Reverted(block):
                    self._alerter.rollback(block)
        except BadMessageError as error:
            self._context.reject(Topic.SCORES, PARTITION_OF[self._chain], message, str(error))
            if isinstance(header, Wallets):
                self._report(Gap.in_place_of(header, str(error)))
        self._next_sequence += 1
        self._advanced_at = time.monotonic()

    def _alert(self, header: Wallets, scored: Scored) -> None:
        if header.bundle != self._alerter.flagger.manifest.version:
            self._switch(header)
        self._shadow.add(header)
        findings = self._alerter.process(
            scored.suspects,
            scored.suspect_scores,
            header.last_block,
            flagged_tokens=scored.flagged_tokens,
            signals=scored.ruled.signals,
            ancestry=Ancestry(scored.ruled.descents),
            final=header.replay,
        )
        if not header.more:
            findings += self._alerter.settle()
        for finding in findings:
            self._send(to_ocsf(finding, detected_at_ms=now_ms(), replay=header.replay))
        self._alert_meter.examined(header)

    def _switch(self, header: Wallets) -> None:
        try:
            if header.fallback:
                bundle = self._bundles.get(header.pin)
            else:
                bundle = self._context.patience.retry(lambda: self._bundles.get(header.pin))
            self._alerter.use(bundle)
            self._sound = bundle
        except InputError as error:
            self._faults.report(header.bundle, str(error))
            # The scorer had it whole and has applied its threshold, so only the reasons are lost.
            manifest = msgspec.structs.replace(
                self._sound.manifest, version=header.bundle, threshold=math.ulp(0)
            )
            self._alerter.use(replace(self._sound, manifest=manifest))

    def _report(self, gap: Gap) -> None:
        span = gap.first_block, gap.last_block
        self._send(
            coverage_gap_alert(
                self._chain, *span, gap.reason, detected_at_ms=now_ms(), replay=gap.replay
            )
        )

    def _send(self, alert: dict[str, Any]) -> None:
        finding, partition = alert["finding_info"], PARTITION_OF[self._chain]
        body = msgspec.json.encode(alert)
        self._context.publisher.send(Topic.ALERTS, partition, None, body, key=finding["uid"])
        self._alert_meter.sent(alert)
