"""From a node's replies to records, on one core: python -m tests.benchmarks.decoding SAMPLES/rpc

The replies come from memory, through all of the follower's parsing, checks and decoding.
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path

import httpx

from tests.library.sources.nodes.fake_node import result_in
from txhound.settings import Settings
from txhound.sources.nodes.blocks import fetch_block, records_in
from txhound.sources.nodes.endpoint import RpcEndpoint

RUNS = 51


def replies_in(folder):
    """Each block that has its receipts beside it, as the bytes of the two replies."""
    for path in sorted(folder.glob("*-receipts.json")):
        parts = (path.with_name(path.name.replace("receipts", "block")), path)
        block, receipts = map(result_in, parts)
        bodies = [json.dumps({"id": 0, "result": v}).encode() for v in (block, receipts)]
        yield path.name.removesuffix("-receipts.json"), block, bodies


def median_seconds(work):
    times = []
    for _ in range(RUNS + 1):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def main(folder):
    samples, bodies = list(replies_in(folder)), {}
    for _, block, (block_reply, receipts_reply) in samples:
        bodies |= {block["number"]: block_reply, block["hash"]: receipts_reply}

    def answer(request):
        return httpx.Response(200, content=bodies[json.loads(request.content)["params"][0]])

    client = httpx.Client(transport=httpx.MockTransport(answer), timeout=60)
    endpoint = RpcEndpoint("http://127.0.0.1", client, Settings())
    print("| Blocks | Transactions | ms | Per second | Times `json.loads` alone |")
    print("|---|--:|--:|--:|--:|")
    for title, batch in [*((s[0], [s]) for s in samples), ("all, as one batch", samples)]:
        numbers = [int(block["number"], 16) for _, block, _ in batch]
        count = sum(len(block["transactions"]) for _, block, _ in batch)

        def decode(numbers=numbers):
            return records_in([fetch_block(endpoint, number) for number in numbers])

        assert len(decode().transactions) == count
        seconds = median_seconds(decode)
        parsing = median_seconds(lambda b=batch: [json.loads(r) for s in b for r in s[2]])
        print(
            f"| {title} | {count} | {1000 * seconds:.1f} | {count / seconds:,.0f} "
            f"| {seconds / parsing:.1f} |"
        )


if __name__ == "__main__":
    if len(cores := os.sched_getaffinity(0)) > 1:
        # Afresh, so that the libraries size their thread pools for one core.
        os.sched_setaffinity(0, [min(cores)])
        os.execv(sys.executable, sys.orig_argv)
    main(Path(sys.argv[1]))
