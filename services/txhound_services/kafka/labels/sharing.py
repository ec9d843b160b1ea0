"""Opens the label store for a command: caught up with the topic before, and published after."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from txhound.errors import InputError, printable
from txhound.labels.store import LabelStore, open_store, store_path
from txhound.settings import Settings

if TYPE_CHECKING:
    from txhound_services.kafka.labels.topic import LabelsTopic


@contextmanager
def shared_store(
    settings: Settings, *, kafka: bool | None, writes: bool, say: Callable[[str], None]
) -> Iterator[LabelStore]:
    """With `kafka` True, an outage raises InputError, but only after the work is saved."""
    path = store_path(settings)
    if not (settings.has_broker if kafka is None else kafka):
        with open_store(path, create=writes) as store:
            yield store
            why = "kafka_servers is not set" if kafka is None else "--no-kafka"
            say(f"Labels are in {path}. Kafka was not used ({why}).")
        return

    from txhound_services.kafka.labels.topic import LabelsTopic
    from txhound_services.kafka.monitoring.logs import configure_logs
    from txhound_services.kafka.topics import Topic

    configure_logs(settings.log_level, service="labels", stream=settings.stream)
    with open_store(path) as store:
        failure: InputError | None = None
        try:
            topic = LabelsTopic(settings, store)
            topic.pull()
        except InputError as error:
            failure = error
        yield store
        if failure is None:
            try:
                topic.push()
            except InputError as error:
                failure = error
        if failure is None:
            _report(topic, f"Labels are in {path} and on {Topic.LABELS.of(settings.stream)}", say)
            return
        outcome = (
            f"{failure}. Labels are in {path}, which may lack those of other machines; "
            f"{store.count_unpublished():,} wait for the next `labels` command that reaches Kafka"
        )
    if kafka:
        raise InputError(outcome)
    say(f"warning: {outcome}.")


def _report(topic: "LabelsTopic", where: str, say: Callable[[str], None]) -> None:
    if topic.first_fault:
        say(
            f"warning: passed over {topic.unreadable:,} unreadable message(s), the first at "
            f"{printable(topic.first_fault)}"
        )
    say(f"{where}: sent {topic.sent:,}, received {topic.received:,}.")
