"""Runs a replay for the command line: its range, where it resumes, and what it says."""

from txhound.alerts.ocsf import now_ms
from txhound.chain.networks import Chain
from txhound.settings import Settings
from txhound.sources.nodes.trail import ChainCursor
from txhound.sources.source import Source, totals_in_range
from txhound.sources.totals import Totals
from txhound_services.cli.console import progress_bars, say, saying_notes
from txhound_services.ingest.pacing import paced
from txhound_services.kafka.outages import OutageRetry
from txhound_services.kafka.raw import encode_blocks
from txhound_services.kafka.raw_topic import RECORDS_PER_MESSAGE, RawTopic


def replay_source(
    source: Source,
    settings: Settings,
    chain: Chain | None,
    first_block: int,
    last_block: int | None,
    speed: float | None,
) -> None:
    chain = chain or source.chain or Chain.ETHEREUM
    sent = Totals()
    with saying_notes(lambda: source.notes):
        wanted = totals_in_range(source, first_block, last_block)
        topic = RawTopic(settings, chain, OutageRetry())
        reached = (topic.trail() or ChainCursor()).last_block
        start = max(first_block, reached + 1)
        left = source.totals(start, last_block)
        passed_over = wanted.rows - left.rows if wanted and left else 0
        if passed_over or (wanted is None and start > first_block):
            what = f"{passed_over:,} records" if passed_over else "earlier blocks"
            say(
                f"note: {topic.name} already reaches block {reached} of {chain}, so {what} "
                "are passed over. To replay them, name another --stream."
            )
        with progress_bars() as progress:
            total = wanted.rows if wanted else None
            bar = progress.add_task("Replaying", total=total, completed=passed_over)
            for batch in paced(source.batches(RECORDS_PER_MESSAGE, start, last_block), speed):
                topic.send(encode_blocks(chain, batch, replay=True, sent_at_ms=now_ms()))
                sent += Totals.of(batch)
                progress.advance(bar, batch.rows)
            topic.flush()
    blocks = f", blocks {sent.first_block} to {sent.last_block}," if sent.rows else ""
    say(
        f"Sent {sent.transactions:,} transactions and {sent.token_transfers:,} "
        f"token transfers of {chain}{blocks} to {topic.name}; skipped {source.skipped:,} rows."
    )
