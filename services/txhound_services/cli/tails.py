"""`txhound alerts` and `txhound dead-letters`: print a topic as JSON lines."""

import json
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from txhound_services.cli import options
from txhound_services.cli.outputs import say

if TYPE_CHECKING:
    from txhound_services.kafka.messages import Message

_Follow = Annotated[bool, typer.Option(help="Keep waiting for more.")]
_New = Annotated[bool, typer.Option("--new", help="Start at the end, not at the beginning.")]

_REMEMBERED_ALERTS = 500_000
_PREVIEW_BYTES = 200


def alerts(
    follow: _Follow = True,
    new: _New = False,
    repeats: Annotated[
        bool, typer.Option("--repeats", help="Also print what was delivered a second time.")
    ] = False,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Print a stream's alerts, one JSON object a line."""
    import msgspec

    seen: OrderedDict[str, None] = OrderedDict()
    for message in _tail("alerts", stream, config, follow=follow, new=new):
        try:
            alert = msgspec.json.decode(message.body)
            uid = str(alert["metadata"]["uid"])
        except (ValueError, msgspec.DecodeError, RecursionError, TypeError, KeyError):
            say(f"note: the message at offset {message.offset} is not an alert")
            continue
        if repeats or uid not in seen:
            typer.echo(msgspec.json.encode(alert))
        seen[uid] = None
        if len(seen) > _REMEMBERED_ALERTS:
            seen.popitem(last=False)


def dead_letters(
    follow: _Follow = False,
    new: _New = False,
    stream: options.StreamOption = None,
    config: options.ConfigOption = None,
) -> None:
    """List the messages that could not be used, each with its origin and reason."""
    import msgspec

    from txhound_services.kafka.messages import BadMessageError, read_dead_letter

    for message in _tail("dead-letters", stream, config, follow=follow, new=new):
        try:
            letter = read_dead_letter(message)
        except BadMessageError as error:
            say(f"note: the message at offset {message.offset} is no dead letter: {error}")
            continue
        preview = message.body[:_PREVIEW_BYTES].decode(errors="replace")
        # Escaped to ASCII, as this text is anybody's and is shown on a terminal.
        typer.echo(json.dumps(msgspec.structs.asdict(letter) | {"body_start": preview}))


def _tail(
    name: str, stream: str | None, config: Path | None, *, follow: bool, new: bool
) -> Iterator["Message"]:
    from txhound.settings import load_settings
    from txhound_services.kafka.broker import Broker
    from txhound_services.kafka.monitoring import configure_logs
    from txhound_services.kafka.topics import Topic

    settings, topic = load_settings(config, stream=stream), Topic(name)
    configure_logs(settings.log_level, service=name, stream=settings.stream)
    broker = Broker(settings)
    ends = broker.end_offsets([(topic, p) for p in range(broker.partition_count(topic))])
    starts = {p: end if new else broker.first_offset(topic, p) for (_, p), end in ends.items()}
    return broker.read(topic, starts, follow=follow)
