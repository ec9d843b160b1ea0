"""`txhound replay`: files, or a node's past blocks, into the raw topic."""

from collections.abc import Iterable, Iterator
from itertools import chain as concatenated
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated

import typer

from txhound.chain.networks import ETHEREUM, Chain
from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.cli import options
from txhound_services.cli.outputs import progress_bars, say, saying_notes

if TYPE_CHECKING:
    from txhound.chain.records import ChainBatch
    from txhound.sources.source import Source


def replay(
    paths: options.PathsOrNode = None,
    chain: options.ChainOption = None,
    stream: options.StreamOption = None,
    node: options.NodeOption = None,
    from_block: options.FromBlock = None,
    to_block: options.ToBlock = None,
    traces: options.TracesOption = None,
    speed: Annotated[
        float | None,
        typer.Option(metavar="X", help="Send at X times chain time. Default: full speed."),
    ] = None,
    skip_bad_rows: options.SkipBadRows = False,
    config: options.ConfigOption = None,
) -> None:
    """Send chain history to a stream's raw topic. Run it again to resume after a stop."""
    if speed is not None and not speed >= 0.001:
        raise InputError("--speed must be at least 0.001")
    from txhound_services.kafka.monitoring import configure_logs

    reading = options.SourceOptions(
        paths=paths,
        node=node,
        traces=traces,
        first_block=from_block,
        last_block=to_block,
        skip_bad_rows=skip_bad_rows,
    )
    settings = reading.settings(config, stream=stream)
    configure_logs(settings.log_level, service="replay", stream=settings.stream)
    source = reading.source(settings)(chain)
    replay_source(source, settings, chain, from_block or 0, to_block, speed=speed)


def replay_source(
    source: "Source",
    settings: Settings,
    chain: Chain | None,
    first_block: int,
    last_block: int | None,
    speed: float | None,
) -> None:
    """Send a range of blocks to the raw topic, skipping those that the topic already has."""
    from txhound.chain.clock import now_ms
    from txhound.sources.nodes.cursor import ChainCursor
    from txhound.sources.source import Totals, totals_in_range
    from txhound_services.ingest.pacing import paced
    from txhound_services.kafka.outages import OutageRetry
    from txhound_services.kafka.raw import encode_blocks
    from txhound_services.kafka.raw_topic import RECORDS_PER_MESSAGE, RawTopic

    chain = chain or source.chain or ETHEREUM
    sent = Totals()
    with saying_notes(lambda: source.notes):
        wanted = totals_in_range(source, first_block, last_block)
        topic = RawTopic(settings, chain, OutageRetry())
        reached = (topic.trail() or ChainCursor()).last_block
        start = max(first_block, reached + 1)
        left = source.totals(start, last_block)
        passed_over = wanted.rows - left.rows if wanted and left else 0
        if left and passed_over and not left.rows:
            raise InputError(
                f"nothing was sent: {topic.name} already reaches block {reached} of {chain}, so it "
                "has passed all of these blocks. To replay them, name another --stream"
            )
        if passed_over or (wanted is None and start > first_block):
            what = f"{passed_over:,} records" if passed_over else "earlier blocks"
            say(
                f"note: {topic.name} already reaches block {reached} of {chain}, so {what} "
                "are passed over. To replay them, name another --stream."
            )
        with progress_bars() as progress:
            total = wanted.rows if wanted else None
            bar = progress.add_task("Replaying", total=total, completed=passed_over)
            batches = _Lookahead(source.batches(RECORDS_PER_MESSAGE, start, last_block))
            for batch in paced(batches, speed):
                is_last = batch.last_block == batches.final_block
                topic.send(
                    encode_blocks(
                        chain, batch, replay=True, sent_at_ms=now_ms(), ends_input=is_last
                    )
                )
                sent += Totals.of(batch)
                progress.advance(bar, batch.rows)
            topic.flush()
    if wanted is None and start > first_block and not sent.rows:
        raise InputError(f"nothing was sent, as there are no records after block {reached}")
    blocks = f", blocks {sent.first_block} to {sent.last_block}," if sent.rows else ""
    say(
        f"Sent {sent.transactions:,} transactions and {sent.token_transfers:,} "
        f"token transfers of {chain}{blocks} to {topic.name}; skipped {source.skipped:,} rows."
    )


class _Lookahead:
    """Iterates over batches, and knows the last block of all once it has given the last batch."""

    def __init__(self, batches: Iterable["ChainBatch"]) -> None:
        self._batches = batches
        self.final_block: int | None = None

    def __iter__(self) -> Iterator["ChainBatch"]:
        for batch, following in pairwise(concatenated(self._batches, [None])):
            if batch is not None:
                self.final_block = batch.last_block if following is None else None
                yield batch
