"""A chain's partition of the raw topic, as its producers see it."""

from collections.abc import Sequence

from txhound.chain.networks import Chain
from txhound.node.trail import Trail
from txhound.settings import Settings
from txhound.stages import BEFORE_GENESIS
from txhound_services.ingest.destination import retrace
from txhound_services.streaming.broker import Broker
from txhound_services.streaming.outages import Patience
from txhound_services.streaming.publisher import Publisher
from txhound_services.streaming.raw import RawHeader, RawReader
from txhound_services.streaming.topics import PARTITION_OF, Topic

RECORDS_PER_MESSAGE = 4000
_FIRST_LOOK_BACK = 8


class RawTopic:
    """The topic is the only checkpoint, so it cannot disagree with what was delivered."""

    def __init__(self, settings: Settings, chain: Chain, patience: Patience) -> None:
        self.name = Topic.RAW.of(settings.stream)
        self._chain, self._partition = chain, PARTITION_OF[chain]
        self._reach = settings.undo_blocks
        self._broker = Broker(settings)
        self._broker.create_topics()
        self._publisher = Publisher(settings, patience)

    def trail(self) -> Trail | None:
        place = Topic.RAW, self._partition
        first, end = self._broker.first_offset(*place), self._broker.end_offsets([place])[place]
        look_back = _FIRST_LOOK_BACK
        while True:
            start = max(first, end - look_back)
            trail = self._trail_from(start)
            has_blocks = trail.last_block != BEFORE_GENESIS
            if start == 0 or (has_blocks and (trail.floor in trail.hashes or not trail.is_live)):
                return trail
            if start == first:
                # A fork further back than the hashes that are left could not be found.
                trail.floor = min(trail.hashes, default=trail.last_block)
                return trail if has_blocks else None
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

    def _trail_from(self, offset: int) -> Trail:
        reader, trail = RawReader(self._chain), Trail()
        for message in self._broker.read(Topic.RAW, {self._partition: offset}):
            for entry in reader.read(message):
                retrace(trail, entry, self._reach)
        return trail
