"""Times writes to a Neo4j of its own, beside a writer that sends one statement per transfer.

Run it as `python -m tests.benchmarks.graph [PATH...]`. With no path it writes a simulated chain.
"""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from deploy.servers.neo4j import Neo4j
from tests.services.graph.graphs import driver_for, fresh_settings
from txhound.chain.addresses import to_hex
from txhound.chain.networks import ETHEREUM
from txhound.chain.records import ChainBatch
from txhound.settings import Settings
from txhound.simulator.chain import simulate
from txhound.sources.history import read_history
from txhound_services.graph.blocks import transfers_in
from txhound_services.graph.store import GraphStore

BATCH_RECORDS = 5000
BLOCK_RECORDS = 300
SAMPLE_RECORDS = 30_000
NAIVE_RECORDS = 2000
NAIVE = """
MERGE (a:Address {stream: $stream, chain: 'ethereum', address: $sender})
MERGE (b:Address {stream: $stream, chain: 'ethereum', address: $recipient})
MERGE (a)-[t:TRANSFER {stream: $stream, chain: 'ethereum', block: $block, id: $id}]->(b)
SET t.amount_exact = $value, t.time = datetime({epochSeconds: $timestamp})
"""


def graph_write_rate(
    settings: Settings, records: ChainBatch, batch_records: int = BATCH_RECORDS
) -> float:
    """Transfers a second, from Arrow batches to commits. The stream must be a new one."""
    batches = list(records.split(batch_records))
    with closing(GraphStore(settings)) as store:
        store.prepare()
        started = time.perf_counter()
        written = sum(store.write_blocks(ETHEREUM, batch) for batch in batches)
        return written / (time.perf_counter() - started)


def naive_write_rate(settings: Settings, records: ChainBatch) -> float:
    transfers = transfers_in(records)
    with driver_for(settings) as driver, driver.session() as session:
        started = time.perf_counter()
        for transfer in transfers:
            movement = transfer.flow
            session.run(
                NAIVE,
                stream=settings.stream,
                id=transfer.id,
                sender=to_hex(movement.sender),
                recipient=to_hex(movement.recipient),
                block=movement.block,
                timestamp=movement.timestamp,
                value=str(movement.value),
            ).consume()
        return len(transfers) / (time.perf_counter() - started)


def report(server: Neo4j, records: ChainBatch) -> None:
    sample, few = next(records.split(SAMPLE_RECORDS)), next(records.split(NAIVE_RECORDS))
    print("| Writer | Records | Transfers a second |\n|---|--:|--:|")
    # Java compiles Neo4j's code during the first pass, on the same cores.
    for size, part, remark in (
        (BATCH_RECORDS, records, ", on a server that has just started"),
        (BATCH_RECORDS, records, ""),
        (BLOCK_RECORDS, sample, ""),
    ):
        rate = graph_write_rate(fresh_settings(server), part, size)
        print(f"| batches of {size:,}{remark} | {part.rows:,} | {rate:,.0f} |", flush=True)
    rate = max(naive_write_rate(fresh_settings(server), few) for _ in range(2))
    print(f"| one statement per transfer | {few.rows:,} | {rate:,.0f} |")


def main(paths: list[Path]) -> None:
    records = read_history(paths).records if paths else simulate(users=10_000, days=1).records
    with tempfile.TemporaryDirectory() as folder:
        server = Neo4j(Path(folder))
        server.start()
        try:
            report(server, records)
        finally:
            server.kill()


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
