"""Runs a replay for the command line: its range, where it resumes, and what it says."""

from txhound.chain.networks import Chain
from txhound.errors import InputError
from txhound.settings import Settings
from txhound.sources.source import Source
from txhound.sources.totals import Totals
from txhound_services.cli.console import progress_bars, say
from txhound_services.cli.notes import saying_notes
from txhound_services.ingest.pacing import paced
from txhound_services.ingest.replay import RECORDS_PER_MESSAGE, last_block_sent, send_blocks
from txhound_services.streaming.broker import Broker
from txhound_services.streaming.outages import Patience
from txhound_services.streaming.publisher import Publisher
from txhound_services.streaming.topics import Topic


def replay_source(
    source: Source,
    settings: Settings,
    chain: Chain | None,
    first_block: int,
    last_block: int | None,
    speed: float | None,
) -> None:
    chain = chain or source.chain or Chain.ETHEREUM
    topic, sent = Topic.RAW.of(settings.stream), Totals()
    with saying_notes(lambda: source.notes):
        wanted = _wanted(source, first_block, last_block)
        broker = Broker(settings)
        broker.create_topics()
        reached = last_block_sent(broker, chain)
        start = max(first_block, reached + 1)
        left = source.totals(start, last_block)
        passed_over = wanted.rows - left.rows if wanted and left else 0
        if passed_over or (wanted is None and start > first_block):
            what = f"{passed_over:,} records" if passed_over else "earlier blocks"
            say(
                f"note: {topic} already reaches block {reached} of {chain}, so {what} "
                "are passed over. To replay them, name another --stream."
            )
        publisher = Publisher(settings, Patience())
        with progress_bars() as progress:
            total = wanted.rows if wanted else None
            bar = progress.add_task("Replaying", total=total, completed=passed_over)
            for batch in paced(source.batches(RECORDS_PER_MESSAGE, start, last_block), speed):
                send_blocks(publisher, chain, batch, replay=True)
                sent += Totals.of(batch)
                progress.advance(bar, batch.rows)
            publisher.flush()
    blocks = f", blocks {sent.first_block} to {sent.last_block}," if sent.rows else ""
    say(
        f"Sent {sent.transactions:,} transactions and {sent.token_transfers:,} "
        f"token transfers of {chain}{blocks} to {topic}; skipped {source.skipped:,} rows."
    )


def _wanted(source: Source, first_block: int, last_block: int | None) -> Totals | None:
    wanted = source.totals(first_block, last_block)
    if wanted is None or wanted.rows:
        return wanted
    held = source.totals() or Totals()
    span = f": they hold blocks {held.first_block} to {held.last_block}" if held.rows else ""
    raise InputError(f"the files have no records in that range{span}")
