"""The topics of a stream, and how each is kept."""

from dataclasses import dataclass
from enum import StrEnum

from txhound.chain.networks import Chain
from txhound.settings import Settings

MAX_MESSAGE_BYTES = 900_000
"""Below the megabyte that brokers and clients allow by default, with room for headers."""

# Stored messages depend on these numbers: a new chain takes the next one.
PARTITION_OF = {Chain.ETHEREUM: 0, Chain.BSC: 1, Chain.POLYGON: 2}
CHAIN_OF = {partition: chain for chain, partition in PARTITION_OF.items()}

_DAY_MS = 86_400_000
_DEAD_LETTER_DAYS = 30


class Topic(StrEnum):
    RAW = "raw"
    FEATURES = "features"
    SCORES = "scores"
    ALERTS = "alerts"
    LABELS = "labels"
    MODELS = "models"
    DEAD_LETTERS = "dead-letters"

    def of(self, stream: str) -> str:
        return f"{stream}.{self.value}"

    @property
    def is_by_chain(self) -> bool:
        return self in (Topic.RAW, Topic.SCORES, Topic.ALERTS)

    @property
    def is_compacted(self) -> bool:
        return self in (Topic.ALERTS, Topic.LABELS, Topic.MODELS)


@dataclass(frozen=True)
class TopicPlan:
    partitions: int
    config: dict[str, str]


def plan(topic: Topic, settings: Settings) -> TopicPlan:
    days = settings.kafka_retention_days
    if topic is Topic.DEAD_LETTERS:
        days = max(days, _DEAD_LETTER_DAYS)
    milliseconds = str(round(days * _DAY_MS))
    if topic.is_compacted:
        # A consumer that keeps within the retention period sees every revision, not just the last.
        config = {"cleanup.policy": "compact", "min.compaction.lag.ms": milliseconds}
    else:
        config = {"cleanup.policy": "delete", "retention.ms": milliseconds, "retention.bytes": "-1"}
    if topic is Topic.FEATURES:
        return TopicPlan(settings.scorer_partitions, config)
    return TopicPlan(len(PARTITION_OF) if topic.is_by_chain else 1, config)


def group_of(stream: str, service: str) -> str:
    return f"{stream}.{service}"
