"""Labels as control messages in a raw log, where they take effect between two blocks."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.labels.label import Label
from txhound_services.kafka.broker import Broker
from txhound_services.kafka.labels.messages import read_label
from txhound_services.kafka.messages import BadMessageError
from txhound_services.kafka.publisher import Publisher
from txhound_services.kafka.raw import Relabel
from txhound_services.kafka.topics import MAX_MESSAGE_BYTES, PARTITION_OF, Topic

_RECONNECT_SECONDS = 3


def relabelings(chain: Chain, labels: Iterable[Label]) -> Iterator[tuple[Relabel, bytes]]:
    """Those that hold on the chain, in as few messages as they fit."""
    texts, size = list[bytes](), 1
    for text in (msgspec.json.encode(label) for label in labels if label.holds_on(chain)):
        if size + len(text) + 1 > MAX_MESSAGE_BYTES:
            yield Relabel(chain=chain), b"[%b]" % b",".join(texts)
            texts, size = [], 1
        texts.append(text)
        size += len(text) + 1
    if texts:
        yield Relabel(chain=chain), b"[%b]" % b",".join(texts)


def relay(publisher: Publisher, chain: Chain, labels: Iterable[Label]) -> None:
    for header, body in relabelings(chain, labels):
        publisher.send(Topic.RAW, PARTITION_OF[chain], header, body)


class LabelFeed:
    """All that the labels topic has held since this began, for a service to relay what it lacks.

    `labels` commands write to the raw topic themselves, so that a replay which follows one is
    behind its labels. This covers other producers, and a raw topic that is newer than a label.
    """

    def __init__(self) -> None:
        self.labels: list[Label] = []
        """Only ever appended to."""
        self._next_offset = 0

    def begin(self, broker: Broker) -> None:
        threading.Thread(target=self._follow, args=[broker], daemon=True).start()

    def _follow(self, broker: Broker) -> None:
        while True:
            with suppress(InputError):
                for message in broker.read(Topic.LABELS, {0: self._next_offset}, follow=True):
                    self._next_offset = message.offset + 1
                    # `labels` commands report those that cannot be read.
                    with suppress(BadMessageError):
                        self.labels.append(read_label(message))
            time.sleep(_RECONNECT_SECONDS)
