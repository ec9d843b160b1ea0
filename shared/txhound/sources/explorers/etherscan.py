"""One call to Etherscan's v2 API: paced, retried, and never an empty list for an error."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import httpx
import msgspec
import tenacity

from txhound.chain.networks import NETWORKS, Chain
from txhound.errors import InputError, without_secrets
from txhound.settings import Settings
from txhound.sources import http
from txhound.sources.limits import MIB

MAX_REPLY_BYTES = 64 * MIB
ATTEMPTS = 5
# Etherscan takes about 30 seconds to say that a query timed out.
_TIMEOUT_SECONDS = 60

_NOTHING_FOUND = re.compile(r"no [a-z ]+ found", re.IGNORECASE)
_PASSING = re.compile(r"rate limit|timeout|too busy|temporarily|unexpected err", re.IGNORECASE)
_BLOCK_NUMBER = re.compile(r"[0-9]{1,10}")
_BACKOFF = tenacity.wait_exponential(multiplier=1) + tenacity.wait_random(0, 0.5)


class Action(StrEnum):
    TRANSACTIONS = "txlist"
    INTERNAL_TRANSFERS = "txlistinternal"
    TOKEN_TRANSFERS = "tokentx"
    NFT_TRANSFERS = "tokennfttx"

    @property
    def in_words(self) -> str:
        return self.name.lower().replace("_", " ").replace("nft", "NFT")


@dataclass(frozen=True)
class Query:
    action: Action
    address: str
    from_block: int
    to_block: int
    size: int
    page: int = 1


@dataclass(frozen=True)
class Row:
    block: int
    fields: dict[str, Any]


class _Reply(msgspec.Struct):
    status: str | int
    message: str | None = None
    result: list[dict[str, Any]] | str | None = None


class Etherscan:
    def __init__(self, client: httpx.Client, settings: Settings, chain: Chain) -> None:
        self._key = (
            settings.etherscan_key.get_secret_value().strip() if settings.etherscan_key else ""
        )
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

    def rows(self, query: Query) -> list[Row]:
        """In the order of blocks, and within the range. Raises InputError for anything else."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(http.UnavailableError),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=_wait_seconds,
            reraise=True,
        )
        try:
            return _checked(_result(retrying(self._call, query)), query)
        except InputError as error:
            cause = without_secrets(error.cause, self._key)
            if isinstance(error, http.UnavailableError):
                cause += f" (tried {ATTEMPTS} times)"
            raise InputError(f"could not download the {query.action.in_words}: {cause}") from None

    def _call(self, query: Query) -> _Reply:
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
            # Counted from the reply, as the server counts arrivals and delays bunch them up.
            self._next_call_at = time.monotonic() + self._pause_seconds


@contextmanager
def open_etherscan(settings: Settings, chain: Chain) -> Iterator[Etherscan]:
    with http.new_client(_TIMEOUT_SECONDS) as client:
        yield Etherscan(client, settings, chain)


def _wait_seconds(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.retry_after_seconds if isinstance(error, http.UnavailableError) else 0
    return max(asked, _BACKOFF(state))


def _decoded(reply: http.Reply) -> _Reply:
    """Raises UnavailableError where another attempt may do better."""
    if reply.status in (408, 429) or reply.status >= 500:
        cause = f"Etherscan answers HTTP {reply.status}"
        raise http.UnavailableError(cause, reply.retry_after_seconds)
    if reply.status != 200:
        raise InputError(
            f"Etherscan answers HTTP {reply.status}: check etherscan_key and etherscan_url"
        )
    try:
        decoded = msgspec.json.decode(reply.body, type=_Reply)
    except msgspec.ValidationError as error:
        raise InputError(f"the reply is not in Etherscan's format: {error}") from None
    except (ValueError, msgspec.DecodeError, RecursionError):
        what = "a web page" if reply.body.lstrip().startswith(b"<") else "cut off, or not JSON"
        raise http.UnavailableError(f"the reply is {what}") from None
    if str(decoded.status) != "1":
        said = _said(decoded)
        if _PASSING.search(said) and "daily" not in said.lower():
            raise http.UnavailableError(said)
    return decoded


def _result(reply: _Reply) -> list[dict[str, Any]]:
    if str(reply.status) == "1" and isinstance(reply.result, list):
        return reply.result
    if reply.result == [] and _NOTHING_FOUND.fullmatch(reply.message or ""):
        return []
    raise InputError(_said(reply))


def _said(reply: _Reply) -> str:
    words = [text for text in (reply.message, reply.result) if text and isinstance(text, str)]
    return f"Etherscan says: {': '.join(words)}" if words else "Etherscan gives no result or cause"


def _checked(result: list[dict[str, Any]], query: Query) -> list[Row]:
    rows: list[Row] = []
    for fields in result:
        if not _BLOCK_NUMBER.fullmatch(str(fields.get("blockNumber"))):
            raise InputError("a row of the reply has no block number")
        block = int(fields["blockNumber"])
        if not query.from_block <= block <= query.to_block:
            raise InputError(f"the server ignores the range of blocks: it sent block {block}")
        if rows and block < rows[-1].block:
            raise InputError("the rows of the reply are not in the order of blocks")
        rows.append(Row(block, fields))
    return rows
