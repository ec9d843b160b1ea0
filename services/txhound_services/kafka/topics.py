"""Names the topics of a stream, and says how each is partitioned and how long it is kept."""

from enum import StrEnum
from typing import TypeAlias

from txhound.chain.networks import FIRST_OWN_PARTITION, NETWORKS, Chain
from txhound.errors import InputError
from txhound.settings import Settings

MAX_MESSAGE_BYTES = 900_000
"""Below the megabyte that brokers and clients allow by default, with room for headers."""

# A stream starts with these, and gains a later chain's partition when that chain joins it.
_FIRST_CHAIN_PARTITIONS = 3
_DAY_MS = 86_400_000
_DEAD_LETTER_DAYS = 30


class Topic(StrEnum):
    """A topic's name, without the stream's prefix."""

    RAW = "raw"
    FEATURES = "features"
    SCORES = "scores"
    ALERTS = "alerts"
    LABELS = "labels"
    MODELS = "models"
    ACTIONS = "actions"
    DEAD_LETTERS = "dead-letters"

    def of(self, stream: str) -> str:
        """Return the full name that this topic has in a stream."""
        return f"{stream}.{self.value}"

    @property
    def has_partition_per_chain(self) -> bool:
        return self in (Topic.RAW, Topic.SCORES, Topic.ALERTS)

    @property
    def is_compacted(self) -> bool:
        return self in (Topic.ALERTS, Topic.LABELS, Topic.MODELS, Topic.ACTIONS)

    def planned_partitions(self, settings: Settings) -> int:
        """Return the number of partitions to create this topic with."""
        if self is Topic.FEATURES:
            return settings.scorer_partitions
        return _FIRST_CHAIN_PARTITIONS if self.has_partition_per_chain else 1

    def planned_config(self, settings: Settings) -> dict[str, str]:
        """Return the retention or compaction settings to create this topic with."""
        days = settings.kafka_retention_days
        if self is Topic.DEAD_LETTERS:
            days = max(days, _DEAD_LETTER_DAYS)
        milliseconds = str(round(days * _DAY_MS))
        if self.is_compacted:
            # A consumer that keeps within the retention period sees every revision.
            return {"cleanup.policy": "compact", "min.compaction.lag.ms": milliseconds}
        return {"cleanup.policy": "delete", "retention.ms": milliseconds, "retention.bytes": "-1"}


PartitionKey: TypeAlias = tuple[Topic, int]


def group_of(stream: str, service: str) -> str:
    """Return the name of a service's consumer group."""
    return f"{stream}.{service}"


def partition_of(chain: Chain) -> int:
    """Return a chain's partition of the raw, scores and alerts topics, or raise InputError."""
    if (partition := NETWORKS[chain].partition) is None:
        raise InputError(
            f"chains.{chain}: to use Kafka, set its partition, to a number from "
            f"{FIRST_OWN_PARTITION} up that no other chain of the stream has had"
        )
    return partition


def chain_partitions() -> dict[int, Chain]:
    """Return each chain that has a partition, by that partition."""
    return {it.partition: chain for chain, it in NETWORKS.items() if it.partition is not None}
