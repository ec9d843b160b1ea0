"""Writes and reads the notices on the models topic. Of those with one key, the last stands."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, TypeAlias, TypeVar

import msgspec
import structlog
from msgspec import Struct

from txhound.chain.networks import NETWORKS, Chain
from txhound.models.manifest import Pin, Version
from txhound_services.kafka.batches import ShadowCounts
from txhound_services.kafka.broker import Broker, Publisher
from txhound_services.kafka.messages import (
    BadMessageError,
    Message,
    Natural,
    check_version,
    decode_json,
    read_header,
)
from txhound_services.kafka.schedule import BundleSchedule
from txhound_services.kafka.topics import Topic

NOTICE_VERSION = 1
TRAINER = "trainer"

log = structlog.get_logger()


class _Notice(Struct, frozen=True, kw_only=True, tag_field="kind"):
    at_ms: Natural


class PublishedNotice(_Notice, frozen=True, tag="published"):
    """A bundle was published, and is whole in the store."""

    bundle: Pin
    author: str

    @property
    def key(self) -> str:
        return f"published:{self.bundle.version}"


class DecisionNotice(_Notice, frozen=True, tag="ruling"):
    """The feature service's answer to a request. It stands if that request is read again."""

    chain: Chain
    request: str
    bundle: Version | None
    refusal: str | None

    @property
    def key(self) -> str:
        return f"ruling:{self.chain}:{self.request}"


class ScheduleNotice(_Notice, frozen=True, tag="in-force"):
    """A chain's bundle schedule, and the bundle that is scoring it now."""

    chain: Chain
    lineup: BundleSchedule
    active: Version

    @property
    def key(self) -> str:
        return f"in-force:{self.chain}"


class FaultNotice(_Notice, frozen=True, tag="fault"):
    """A service could not use a bundle that had been accepted."""

    service: str
    bundle: Version
    reason: str

    @property
    def key(self) -> str:
        return f"fault:{self.service}:{self.bundle}"


class ComparisonNotice(_Notice, frozen=True, tag="comparison"):
    """How a candidate in shadow compares with the active bundle so far."""

    chain: Chain
    active: Version
    candidate: Version
    tally: ShadowCounts

    @property
    def key(self) -> str:
        return f"comparison:{self.chain}:{self.candidate}"


class RetrainingNotice(_Notice, frozen=True, tag="retraining"):
    """How one retraining ended."""

    chain: Chain
    started_at_ms: Natural
    trigger: str
    current: Version
    outcome: str
    reason: str
    candidate: Version | None = None
    figures: dict[str, tuple[float, float]] = {}
    """Each metric's value for the current bundle and for the candidate."""

    @property
    def key(self) -> str:
        return f"retraining:{self.chain}:{self.started_at_ms}"


class TrainerNotice(_Notice, frozen=True, tag="trainer"):
    """What the trainer is doing."""

    chain: Chain
    doing: str

    @property
    def key(self) -> str:
        return f"trainer:{self.chain}"


Notice: TypeAlias = (
    PublishedNotice
    | DecisionNotice
    | ScheduleNotice
    | FaultNotice
    | ComparisonNotice
    | RetrainingNotice
    | TrainerNotice
)


class _NoticeHeader(Struct, frozen=True):
    kind: Any
    format_version: int


_HEADER = msgspec.json.Decoder(_NoticeHeader)
_Kind = TypeVar("_Kind", bound=Notice)
_NOTICE: msgspec.json.Decoder[Notice] = msgspec.json.Decoder(Notice)


def announce(publisher: Publisher, notice: Notice) -> None:
    """Send a notice. Its delivery is certain only after the publisher's `flush`."""
    header = _NoticeHeader(notice.__struct_config__.tag, NOTICE_VERSION)
    publisher.send(Topic.MODELS, 0, header, msgspec.json.encode(notice), key=notice.key)


def read_notice(message: Message) -> Notice:
    """Decode a notice, or raise BadMessageError."""
    check_version(read_header(message, _HEADER).format_version, NOTICE_VERSION)
    return decode_json(message.body, _NOTICE, "its notice is invalid")


class ModelCatalog:
    """Holds the latest notice of each key on the models topic."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._next_offset = 0
        self._notices: dict[str, Notice] = {}

    def refresh(self) -> None:
        """Read any new notices. Raises OutageError when Kafka does not answer."""
        if self._broker.end_offsets([(Topic.MODELS, 0)])[Topic.MODELS, 0] > self._next_offset:
            for _ in self.read_new(follow=False):
                pass

    def read_new(self, *, follow: bool) -> Iterator[Notice]:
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

    def schedules(self) -> dict[Chain, BundleSchedule]:
        known = {notice.chain: notice.lineup for notice in self.all(ScheduleNotice)}
        return {chain: known[chain] for chain in NETWORKS if chain in known}

    def decision(self, chain: Chain, request: str) -> DecisionNotice | None:
        """Return the feature service's answer to a request, if it has given one."""
        decisions = self.all(DecisionNotice)
        return next((d for d in decisions if (d.chain, d.request) == (chain, request)), None)

    def pins(self) -> dict[str, Pin]:
        """Return every bundle that the stream has used or been offered, by version."""
        pins = [
            pin
            for schedule in self.schedules().values()
            for pin in (*schedule.earlier, *(switch.bundle for switch in schedule.switches))
        ]
        return {pin.version: pin for pin in [*pins, *(n.bundle for n in self.all(PublishedNotice))]}
