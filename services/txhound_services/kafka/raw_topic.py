"""Writes a chain's partition of the raw topic, and finds where its producer must resume."""

from collections.abc import Sequence

from txhound.chain.networks import Chain
from txhound.settings import Settings
from txhound.sources.nodes.cursor import ChainCursor
from txhound.state.store import BEFORE_GENESIS
from txhound_services.kafka.broker import Broker, Publisher
from txhound_services.kafka.labels import published_labels, relay
from txhound_services.kafka.outages import OutageRetry
from txhound_services.kafka.raw import Entry, RawBlocks, RawHeader, RawReader, Revert, Skip
from txhound_services.kafka.topics import Topic, partition_of

RECORDS_PER_MESSAGE = 4000
_FIRST_LOOK_BACK = 8


class RawTopic:
    """A sink for blocks. The topic is its only checkpoint, so that never disagrees with it."""

    def __init__(self, settings: Settings, chain: Chain, outage_retry: OutageRetry) -> None:
        self.name = Topic.RAW.of(settings.stream)
        self._chain, self._partition = chain, partition_of(chain)
        self._reach = settings.undo_blocks
        self._broker = Broker(settings)
        self._broker.create_topics()
        is_new = chain not in self._broker.chains()
        self._broker.add_chain(chain)
        self._publisher = Publisher(settings, outage_retry)
        if is_new:
            relay(self._publisher, chain, published_labels(self._broker))
            self.flush()

    def trail(self) -> ChainCursor | None:
        """Return where the partition ends, or None if all its blocks have expired."""
        place = Topic.RAW, self._partition
        first, end = self._broker.first_offset(*place), self._broker.end_offsets([place])[place]
        look_back = _FIRST_LOOK_BACK
        while True:
            start = max(first, end - look_back)
            cursor = self._cursor_from(start)
            has_blocks = cursor.last_block != BEFORE_GENESIS
            if start == 0 or (has_blocks and (cursor.floor in cursor.hashes or not cursor.is_live)):
                return cursor
            if start == first:
                # A fork further back than the hashes that are left could not be found.
                cursor.floor = min(cursor.hashes, default=cursor.last_block)
                return cursor if has_blocks else None
            look_back *= 4

    def send(self, messages: Sequence[tuple[RawHeader, bytes]]) -> None:
        for header, body in messages:
            self._publisher.send(Topic.RAW, self._partition, header, body)

    def flush(self) -> None:
        self._publisher.flush()

    def deliver(self, messages: Sequence[tuple[RawHeader, bytes]]) -> None:
        self.send(messages)
        self.flush()

    def checkpoint(self, *, final: bool = False) -> None:
        pass

    def _cursor_from(self, offset: int) -> ChainCursor:
        reader, cursor = RawReader(self._chain), ChainCursor()
        for message in self._broker.read(Topic.RAW, {self._partition: offset}):
            for entry in reader.read(message):
                advance_cursor(cursor, entry, self._reach)
        return cursor


def advance_cursor(cursor: ChainCursor, entry: Entry, reach: int) -> None:
    """Move `cursor` as the follower's own moved when it sent `entry`."""
    match entry:
        case RawBlocks(header):
            cursor.extend(header.last_block, header.hashes, final=header.replay, reach=reach)
        case Revert(block):
            cursor.revert(block)
        case Skip():
            cursor.skip_to(entry.last_block)
