"""Writes a wallet's history as JSON Lines of API replies. See docs/download.md."""

from collections.abc import Callable
from typing import BinaryIO

import msgspec

from txhound.errors import InputError
from txhound.sources.explorers.etherscan import Action, Etherscan, Query, Row
from txhound.sources.explorers.paging import Pager

FORMAT_VERSION = 1
# The 99999999 of Etherscan's examples is below the head of BSC.
NEWEST_BLOCK = 2**31 - 1


def download_history(
    etherscan: Etherscan,
    address: str,
    file: BinaryIO,
    *,
    from_block: int,
    to_block: int | None,
    max_records: int,
    on_rows: Callable[[int], None],
) -> dict[Action, int]:
    """Returns the number of rows of each kind. After an InputError, `file` must be thrown away."""
    counts = dict.fromkeys(Action, 0)
    pager = Pager(etherscan.rows)
    last_block = NEWEST_BLOCK if to_block is None else min(to_block, NEWEST_BLOCK)
    for action in Action:
        query = Query(action, address, from_block, last_block, etherscan.page_size)
        for rows in pager.pages(query):
            counts[action] += len(rows)
            if sum(counts.values()) > max_records:
                raise InputError(
                    f"the history has more than the limit of {max_records:,} records, reached at "
                    f"block {rows[-1].block} of its {action.in_words}. Narrow it with --from-block "
                    "and --to-block, or raise --max-records"
                )
            file.write(_line(etherscan.chain_id, action, rows))
            on_rows(len(rows))
        if not counts[action]:
            file.write(_line(etherscan.chain_id, action, []))
    return counts


def _line(chain_id: int, action: Action, rows: list[Row]) -> bytes:
    reply = {
        "txhound_download": FORMAT_VERSION,
        "chainid": chain_id,
        "action": action,
        "status": "1" if rows else "0",
        "message": "OK" if rows else "No transactions found",
        "result": [row.fields for row in rows],
    }
    return msgspec.json.encode(reply) + b"\n"
