"""The notices on the models topic. Of those with one key, the last one stands."""

from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from txhound.chain.networks import Chain
from txhound.errors import short_error
from txhound.models.manifest import Pin, Version
from txhound_services.kafka.batches import ShadowCounts
from txhound_services.kafka.messages import BadMessageError, Message, Natural, read_header
from txhound_services.kafka.models.schedule import BundleSchedule
from txhound_services.kafka.publisher import Publisher
from txhound_services.kafka.topics import Topic

NOTICE_VERSION = 1
TRAINER = "trainer"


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
_NOTICE: msgspec.json.Decoder[Notice] = msgspec.json.Decoder(Notice)


def announce(publisher: Publisher, notice: Notice) -> None:
    """Send a notice. Its delivery is certain only after the publisher's `flush`."""
    header = _NoticeHeader(notice.__struct_config__.tag, NOTICE_VERSION)
    publisher.send(Topic.MODELS, 0, header, msgspec.json.encode(notice), key=notice.key)


def read_notice(message: Message) -> Notice:
    """Decode a notice, or raise BadMessageError."""
    if (version := read_header(message, _HEADER).format_version) != NOTICE_VERSION:
        raise BadMessageError(f"its format, {version}, is not one that this txhound reads")
    try:
        return _NOTICE.decode(message.body)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadMessageError(f"its notice is invalid: {short_error(error)}") from error
