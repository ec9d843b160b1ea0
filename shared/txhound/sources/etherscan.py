"""Downloads a wallet's history from Etherscan's v2 API, as JSON Lines of its replies."""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, BinaryIO

import httpx
import msgspec
import tenacity

from txhound.chain.networks import NETWORKS, Chain
from txhound.errors import InputError, without_secrets
from txhound.settings import Settings
from txhound.sources import http
from txhound.sources.limits import MIB

FORMAT_VERSION = 1
# The 99999999 of Etherscan's examples is below the head of BSC.
NEWEST_BLOCK = 2**31 - 1
RESULT_WINDOW = 10_000
"""Etherscan refuses a query whose page number times page size is larger."""
MAX_REPLY_BYTES = 64 * MIB
ATTEMPTS = 5
# Etherscan takes about 30 seconds to say that a query timed out.
_TIMEOUT_SECONDS = 60

_NOTHING_FOUND = re.compile(r"no [a-z ]+ found", re.IGNORECASE)
_TRANSIENT = re.compile(r"rate limit|timeout|too busy|temporarily|unexpected err", re.IGNORECASE)
_BLOCK_NUMBER = re.compile(r"[0-9]{1,10}")
_BACKOFF = tenacity.wait_exponential(multiplier=1) + tenacity.wait_random(0, 0.5)


class ListingKind(StrEnum):
    """The listings of an address, by the API's `action` parameter."""

    TRANSACTIONS = "txlist"
    INTERNAL_TRANSFERS = "txlistinternal"
    TOKEN_TRANSFERS = "tokentx"
    NFT_TRANSFERS = "tokennfttx"

    @property
    def in_words(self) -> str:
        return self.name.lower().replace("_", " ").replace("nft", "NFT")


@dataclass(frozen=True)
class ListingQuery:
    """A request for one page of a listing, within an inclusive range of blocks."""

    action: ListingKind
    address: str
    from_block: int
    to_block: int
    size: int
    page: int = 1


@dataclass(frozen=True)
class ListingRow:
    """One row of a listing, as the API sent it, with its block number."""

    block: int
    fields: dict[str, Any]


class _EtherscanReply(msgspec.Struct):
    status: str | int
    message: str | None = None
    result: list[dict[str, Any]] | str | None = None


class Etherscan:
    """Makes paced, retried calls to the API. An error is never taken for an empty list."""

    def __init__(self, client: httpx.Client, settings: Settings, chain: Chain) -> None:
        key = settings.etherscan_key
        self._key = key.get_secret_value().strip() if key else ""
        if not self._key:
            raise InputError("set TXHOUND_ETHERSCAN_KEY to a key from etherscan.io/myapikey")
        try:
            self._url = httpx.URL(settings.etherscan_url)
        except httpx.InvalidURL:
            raise InputError("etherscan_url is not a valid URL") from None
        self.chain_id = NETWORKS[chain].chain_id
        self.page_size = settings.etherscan_page_size
        self._client = client
        self._pause_seconds = 1 / settings.etherscan_calls_per_second
        self._next_call_at = 0.0

    def rows(self, query: ListingQuery) -> list[ListingRow]:
        """Return one page. Raises InputError unless its rows are in order and within the range."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(http.UnavailableError),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=http.wait_as_asked(_BACKOFF),
            reraise=True,
        )
        try:
            return _checked(_result(retrying(self._call, query)), query)
        except InputError as error:
            cause = without_secrets(error.cause, self._key)
            if isinstance(error, http.UnavailableError):
                cause += f" (tried {ATTEMPTS} times)"
            raise InputError(f"could not download the {query.action.in_words}: {cause}") from None

    def _call(self, query: ListingQuery) -> _EtherscanReply:
        parameters: dict[str, str | int] = {
            "chainid": self.chain_id,
            "module": "account",
            "action": query.action.value,
            "address": query.address,
            "startblock": query.from_block,
            "endblock": query.to_block,
            "page": query.page,
            "offset": query.size,
            "sort": "asc",
            "apikey": self._key,
        }
        request = self._client.build_request("GET", self._url.copy_merge_params(parameters))
        time.sleep(max(0, self._next_call_at - time.monotonic()))
        try:
            return _decoded(http.exchange(self._client, request, max_bytes=MAX_REPLY_BYTES))
        finally:
            # Count from the reply, as the server counts arrivals and delays bunch them up.
            self._next_call_at = time.monotonic() + self._pause_seconds


@contextmanager
def open_etherscan(settings: Settings, chain: Chain) -> Iterator[Etherscan]:
    with http.new_client(_TIMEOUT_SECONDS) as client:
        yield Etherscan(client, settings, chain)


def _decoded(reply: http.Reply) -> _EtherscanReply:
    """Parse a reply, and raise UnavailableError where another attempt may do better."""
    if reply.status in (408, 429) or reply.status >= 500:
        cause = f"Etherscan answers HTTP {reply.status}"
        raise http.UnavailableError(cause, reply.retry_after_seconds)
    if reply.status != 200:
        raise InputError(
            f"Etherscan answers HTTP {reply.status}: check etherscan_key and etherscan_url"
        )
    try:
        decoded = msgspec.json.decode(reply.body, type=_EtherscanReply)
    except msgspec.ValidationError as error:
        raise InputError(f"the reply is not in Etherscan's format: {error}") from None
    except (ValueError, msgspec.DecodeError, RecursionError):
        what = "a web page" if reply.body.lstrip().startswith(b"<") else "cut off, or not JSON"
        raise http.UnavailableError(f"the reply is {what}") from None
    if str(decoded.status) != "1":
        error_text = _error_text(decoded)
        if _TRANSIENT.search(error_text) and "daily" not in error_text.lower():
            raise http.UnavailableError(error_text)
    return decoded


def _result(reply: _EtherscanReply) -> list[dict[str, Any]]:
    if str(reply.status) == "1" and isinstance(reply.result, list):
        return reply.result
    if reply.result == [] and _NOTHING_FOUND.fullmatch(reply.message or ""):
        return []
    raise InputError(_error_text(reply))


def _error_text(reply: _EtherscanReply) -> str:
    words = [text for text in (reply.message, reply.result) if text and isinstance(text, str)]
    return f"Etherscan says: {': '.join(words)}" if words else "Etherscan gives no result or cause"


def _checked(result: list[dict[str, Any]], query: ListingQuery) -> list[ListingRow]:
    rows: list[ListingRow] = []
    for fields in result:
        if not _BLOCK_NUMBER.fullmatch(str(fields.get("blockNumber"))):
            raise InputError("a row of the reply has no block number")
        block = int(fields["blockNumber"])
        if not query.from_block <= block <= query.to_block:
            raise InputError(f"the server ignores the range of blocks: it sent block {block}")
        if rows and block < rows[-1].block:
            raise InputError("the rows of the reply are not in the order of blocks")
        rows.append(ListingRow(block, fields))
    return rows


class ListingPager:
    """Reads every row of a listing exactly once.

    Rows have no identity: a transaction can make the same transfer twice. So repeats are dropped by
    position, not by content: the last block of a page is set aside and read again as the first of
    the next. A short page proves nothing, since a server may cap pages below the size asked for.
    """

    def __init__(self, fetch: Callable[[ListingQuery], list[ListingRow]]) -> None:
        self._fetch = fetch
        self._longest_page = 0

    def pages(self, query: ListingQuery) -> Iterator[list[ListingRow]]:
        """Yield the rows in lists that each hold whole blocks."""
        set_aside = 0
        while query.from_block <= query.to_block:
            rows = self._fetch(query)
            self._longest_page = max(self._longest_page, len(rows))
            has_more = True
            if rows and rows[0].block == rows[-1].block:
                rows, has_more = self._whole_block(query, rows)
                next_block = rows[0].block + 1
            elif rows:
                next_block = rows[-1].block
            if sum(row.block == query.from_block for row in rows) < set_aside:
                raise InputError(
                    f"Etherscan's answers about block {query.from_block} disagree: try again"
                )
            if not rows:
                return
            whole = [row for row in rows if row.block < next_block]
            yield whole
            if not has_more:
                return
            set_aside = len(rows) - len(whole)
            query = replace(query, from_block=next_block)

    def _whole_block(
        self, query: ListingQuery, first_page: list[ListingRow]
    ) -> tuple[list[ListingRow], bool]:
        """Read a block that fills a page, by page number. Also return whether more follow."""
        block, rows = first_page[0].block, list(first_page)
        while True:
            # A size that the server has served, and that ends a page exactly where we are.
            size = math.gcd(len(rows), len(first_page))
            if len(rows) + size > RESULT_WINDOW:
                raise _too_full(query, block)
            onward = replace(query, size=size, page=len(rows) // size + 1)
            more = self._fetch(onward)
            is_repeat = rows == first_page and _stable_fields(more) == _stable_fields(rows)
            if is_repeat and self._ignores_page_numbers(onward, rows):
                if len(rows) < self._longest_page:
                    return rows, True
                raise _too_full(query, block)
            rows += [row for row in more if row.block == block]
            if not more or more[-1].block > block:
                return rows, bool(more)

    def _ignores_page_numbers(self, query: ListingQuery, rows: list[ListingRow]) -> bool:
        """Distinguish a server that ignores page numbers from a block of identical transfers."""
        last_page = self._fetch(replace(query, page=RESULT_WINDOW // query.size))
        return _stable_fields(last_page) == _stable_fields(rows)


def _stable_fields(rows: list[ListingRow]) -> list[dict[str, object]]:
    return [row.fields | {"confirmations": None} for row in rows]


def _too_full(query: ListingQuery, block: int) -> InputError:
    return InputError(
        f"block {block} may hold more {query.action.in_words} of this address than the server can "
        "page through. Download the blocks around it with --to-block and --from-block"
    )


def download_history(
    etherscan: Etherscan,
    address: str,
    file: BinaryIO,
    *,
    from_block: int,
    to_block: int | None,
    max_records: int,
    on_rows: Callable[[int], None],
) -> dict[ListingKind, int]:
    """Write all listings to `file`, and return their sizes. After InputError, discard the file."""
    counts = dict.fromkeys(ListingKind, 0)
    pager = ListingPager(etherscan.rows)
    last_block = NEWEST_BLOCK if to_block is None else min(to_block, NEWEST_BLOCK)
    for action in ListingKind:
        query = ListingQuery(action, address, from_block, last_block, size=etherscan.page_size)
        for rows in pager.pages(query):
            counts[action] += len(rows)
            if sum(counts.values()) > max_records:
                raise InputError(
                    f"the history has more than the limit of {max_records:,} records, reached at "
                    f"block {rows[-1].block} of its {action.in_words}. Narrow it with --from-block "
                    "and --to-block, or raise --max-records"
                )
            file.write(_json_line(etherscan.chain_id, action, rows))
            on_rows(len(rows))
        if not counts[action]:
            file.write(_json_line(etherscan.chain_id, action, []))
    return counts


def _json_line(chain_id: int, action: ListingKind, rows: list[ListingRow]) -> bytes:
    reply = {
        "txhound_download": FORMAT_VERSION,
        "chainid": chain_id,
        "action": action,
        "status": "1" if rows else "0",
        "message": "OK" if rows else "No transactions found",
        "result": [row.fields for row in rows],
    }
    return msgspec.json.encode(reply) + b"\n"
