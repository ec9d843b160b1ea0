"""Processes that fetch and decode a long run of blocks, so that catching up uses several cores.

They try each block once, on one node. Retries, failover and every error message are left to the
process that started them, which takes over at the first block that they cannot get.
"""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import TypeVar

from txhound.errors import InputError
from txhound.settings import Settings
from txhound.sources.http import new_client
from txhound.sources.nodes.endpoint import RpcEndpoint

_Block = TypeVar("_Block")

MIN_BLOCKS = 1000
"""For fewer, starting a process takes as long as it saves."""
_BLOCKS_PER_THREAD = 2
_MOST_BY_DEFAULT = 4

_settings: Settings
"""Set in a decoder as it starts."""


def decoder_count(settings: Settings) -> int:
    """Return how many processes to start. By default, one core is left for the pipeline."""
    wanted = settings.node_decoders
    spare = min((os.cpu_count() or 1) - 1, _MOST_BY_DEFAULT)
    return min(spare if wanted is None else wanted, settings.node_concurrency)


def fetch_in_decoders(
    settings: Settings, node: int, fetch: Callable[[RpcEndpoint, int], _Block], numbers: range
) -> Generator[_Block, None, None]:
    """Yield blocks in order from one of the settings' nodes, until one cannot be fetched."""
    processes = decoder_count(settings)
    threads = settings.node_concurrency // processes
    size, work = threads * _BLOCKS_PER_THREAD, partial(_fetch_run, node, fetch, threads)
    runs = (numbers[start : start + size] for start in range(0, len(numbers), size))
    # A fork would copy the locks that other threads hold.
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _start, (settings,))
    try:
        with suppress(BrokenExecutor):
            running = deque(pool.submit(work, run) for run in islice(runs, 2 * processes))
            while running and (blocks := running.popleft().result()):
                running.extend(pool.submit(work, run) for run in islice(runs, 1))
                yield from blocks
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _start(settings: Settings) -> None:
    global _settings
    _settings = settings
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


@cache
def _endpoint(node: int) -> RpcEndpoint:
    client = new_client(_settings.node_timeout_seconds)
    return RpcEndpoint(_settings.node[node].get_secret_value(), client, _settings)


def _fetch_run(
    node: int, fetch: Callable[[RpcEndpoint, int], _Block], threads: int, numbers: range
) -> list[_Block]:
    """Return all of these blocks, or none."""
    with suppress(InputError), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(partial(fetch, _endpoint(node)), numbers))
    return []
