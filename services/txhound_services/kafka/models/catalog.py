"""The models topic, read into memory."""

from collections.abc import Iterator
from contextlib import closing
from typing import TypeVar

import structlog

from txhound.chain.networks import Chain
from txhound.models.manifest import Pin
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.messages import BadMessageError
from txhound_services.kafka.models.notices import (
    DecisionNotice,
    Notice,
    PublishedNotice,
    ScheduleNotice,
    read_notice,
)
from txhound_services.kafka.models.schedule import BundleSchedule
from txhound_services.kafka.topics import Topic

_Kind = TypeVar("_Kind", bound=Notice)

log = structlog.get_logger()


class ModelCatalog:
    """The latest notice of each key on the models topic."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._next_offset = 0
        self._notices: dict[str, Notice] = {}

    def refresh(self) -> None:
        """Read any new notices. Raises OutageError when Kafka does not answer."""
        if self._broker.end_offsets([(Topic.MODELS, 0)])[Topic.MODELS, 0] > self._next_offset:
            for _ in self.read_on(follow=False):
                pass

    def read_on(self, *, follow: bool) -> Iterator[Notice]:
        """Take in and yield new notices. With `follow`, wait for more for ever."""
        messages = self._broker.read(Topic.MODELS, {0: self._next_offset}, follow=follow)
        with closing(messages):
            for message in messages:
                self._next_offset = message.offset + 1
                try:
                    notice = read_notice(message)
                except BadMessageError as error:
                    log.warning("passing over a notice", offset=message.offset, cause=str(error))
                    continue
                self._notices[notice.key] = notice
                yield notice

    def all(self, kind: type[_Kind]) -> list[_Kind]:
        """Return the notices of one kind, the oldest first."""
        found = [notice for notice in self._notices.values() if isinstance(notice, kind)]
        return sorted(found, key=lambda notice: notice.at_ms)

    def lineups(self) -> dict[Chain, BundleSchedule]:
        known = {notice.chain: notice.lineup for notice in self.all(ScheduleNotice)}
        return {chain: known[chain] for chain in Chain if chain in known}

    def ruling(self, chain: Chain, request: str) -> DecisionNotice | None:
        """Return the feature service's answer to a request, if it has given one."""
        decisions = self.all(DecisionNotice)
        return next((d for d in decisions if (d.chain, d.request) == (chain, request)), None)

    def pins(self) -> dict[str, Pin]:
        """Return every bundle that the stream has used or been offered, by version."""
        pins = [
            pin
            for lineup in self.lineups().values()
            for pin in (*lineup.earlier, *(switch.bundle for switch in lineup.switches))
        ]
        return {pin.version: pin for pin in [*pins, *(n.bundle for n in self.all(PublishedNotice))]}
