"""Every row of a listing, once.

Rows have no identity: a transaction can make the same transfer twice. So repeats are dropped by
place, not by content: the last block of a page is put aside and read again as the first of the
next. A short page proves nothing, since a server may cap pages below the size that was asked for.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from txhound.errors import InputError
from txhound.sources.explorers.etherscan import Query, Row

RESULT_WINDOW = 10_000
"""Etherscan refuses a query whose page number times page size is larger."""


class Pager:
    def __init__(self, fetch: Callable[[Query], list[Row]]) -> None:
        self._fetch = fetch
        self._longest_page = 0

    def pages(self, query: Query) -> Iterator[list[Row]]:
        """Each holds whole blocks."""
        put_aside = 0
        while query.from_block <= query.to_block:
            rows = self._fetch(query)
            self._longest_page = max(self._longest_page, len(rows))
            goes_on = True
            if rows and rows[0].block == rows[-1].block:
                rows, goes_on = self._whole_block(query, rows)
                next_block = rows[0].block + 1
            elif rows:
                next_block = rows[-1].block
            if sum(row.block == query.from_block for row in rows) < put_aside:
                raise InputError(
                    f"Etherscan's answers about block {query.from_block} disagree: try again"
                )
            if not rows:
                return
            whole = [row for row in rows if row.block < next_block]
            yield whole
            if not goes_on:
                return
            put_aside = len(rows) - len(whole)
            query = replace(query, from_block=next_block)

    def _whole_block(self, query: Query, first_page: list[Row]) -> tuple[list[Row], bool]:
        """Goes on by page number, as `startblock` cannot move. Also says if later blocks follow."""
        block, rows = first_page[0].block, list(first_page)
        while True:
            # A size that the server has served, and that ends a page exactly where we are.
            size = math.gcd(len(rows), len(first_page))
            if len(rows) + size > RESULT_WINDOW:
                raise _too_full(query, block)
            onward = replace(query, size=size, page=len(rows) // size + 1)
            more = self._fetch(onward)
            if rows == first_page and _same(more, rows) and self._repeats_itself(onward, rows):
                if len(rows) < self._longest_page:
                    return rows, True
                raise _too_full(query, block)
            rows += [row for row in more if row.block == block]
            if not more or more[-1].block > block:
                return rows, bool(more)

    def _repeats_itself(self, query: Query, rows: list[Row]) -> bool:
        """Tells a server that ignores page numbers from a block of identical transfers."""
        return _same(self._fetch(replace(query, page=RESULT_WINDOW // query.size)), rows)


def _same(these: list[Row], those: list[Row]) -> bool:
    def lasting(rows: list[Row]) -> list[dict[str, object]]:
        return [row.fields | {"confirmations": None} for row in rows]

    return lasting(these) == lasting(those)


def _too_full(query: Query, block: int) -> InputError:
    return InputError(
        f"block {block} may hold more {query.action.in_words} of this address than the server can "
        "page through. Download the blocks around it with --to-block and --from-block"
    )
