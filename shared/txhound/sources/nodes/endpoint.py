"""Calls one node over JSON-RPC. Its errors say whether asking again could help."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import unquote

import httpx
import msgspec

from txhound.errors import InputError, without_secrets
from txhound.settings import Settings
from txhound.sources.http import Reply, UnavailableError, exchange, redacted
from txhound.sources.limits import MAX_BLOCK_NUMBER, MAX_TIMESTAMP
from txhound.sources.nodes.failures import (
    MissingDataError,
    NoHistoryError,
    RefusalError,
    RpcCallError,
    RpcFailure,
    UnsupportedMethodError,
)

# A method that was refused is left alone for this many calls, and longer with each refusal.
_SKIPPED_CALLS = (4, 16, 64, 256, 1024)
_REFUSALS_TO_DOUBT_A_METHOD = 3
_MIN_KEY_LENGTH = 6
_LONGEST_MESSAGE = 2000
_STALE_SECONDS = 600
_NEW_NETWORK_SECONDS = 86_400

_Shape = TypeVar("_Shape")
Hash = Annotated[str, msgspec.Meta(pattern=r"\A0x[0-9a-fA-F]{64}\Z")]
Quantity = Annotated[str, msgspec.Meta(pattern=r"\A0x[0-9a-fA-F]{1,64}\Z")]


@dataclass(frozen=True)
class BlockHeader:
    """A block's place in the chain. Hashes are lower-case hex."""

    number: int
    hash: str
    parent_hash: str
    timestamp: int

    @property
    def is_stale(self) -> bool:
        """Whether it is too old to be the head of a live chain."""
        return time.time() - self.timestamp > _STALE_SECONDS

    def clock_complaint(self) -> str | None:
        """Return what is wrong with this block as the head, by the clock, if anything is."""
        if abs(time.time() - self.timestamp) <= _STALE_SECONDS:
            return None
        dated = f"{datetime.fromtimestamp(self.timestamp, UTC):%Y-%m-%d %H:%M} UTC"
        cause = (
            "so the node is still syncing or has stalled, and nothing later is seen"
            if self.is_stale
            else "which is in the future: check this machine's clock, and the node"
        )
        return f"the node's head, block {self.number}, is dated {dated}, {cause}"


class _HeaderFields(msgspec.Struct, rename="camel"):
    number: Quantity
    hash: Hash
    parent_hash: Hash
    timestamp: Quantity


@dataclass
class _MethodRecord:
    """How a node has answered one method lately."""

    has_worked: bool = False
    refusals: int = 0
    refusal: str = ""
    calls_to_skip: int = 0


class _RpcResponse(msgspec.Struct):
    id: int | str | None = None
    result: Any = msgspec.UNSET
    error: RpcFailure | str | None = None


_Responses = _RpcResponse | list[_RpcResponse]
_RESPONSE_DECODER: msgspec.json.Decoder[_Responses] = msgspec.json.Decoder(_Responses)


class RpcEndpoint:
    """One node. It raises UnavailableError for a transient failure, and InputError for any other.

    No error holds any part of the URL but its origin. It is safe to use from several threads.
    """

    def __init__(self, url: str, client: httpx.Client, settings: Settings) -> None:
        self._url = _parse_url(url)
        self.name = redacted(self._url)
        self._client = client
        self._max_bytes = round(settings.node_reply_megabytes * 10**6)
        self._batch_calls = settings.node_batch_calls
        self._methods: dict[str, _MethodRecord] = defaultdict(_MethodRecord)
        pieces = re.split(r"[/?&=:]", f"{self._url.userinfo.decode()}{self._url.raw_path.decode()}")
        self._keys = {
            key for key in (*pieces, *map(unquote, pieces)) if len(key) >= _MIN_KEY_LENGTH
        }

    def call(self, method: str, *params: object) -> Any:
        """Call a method and return its result. None is the node's null, which never means empty."""
        if (record := self._methods[method]).calls_to_skip > 0:
            record.calls_to_skip -= 1
            raise UnsupportedMethodError(record.refusal)
        response = self._post(_request(0, method, params))
        if isinstance(response, list):
            raise UnavailableError(f"{self.name} answered one {method} with a batch")
        return self._result(method, response)

    def call_each(self, method: str, arguments: Sequence[object]) -> list[Any]:
        """Call a method once for each argument, in batches, and return the results in order."""
        results: list[Any] = []
        while len(results) < len(arguments):
            batch = arguments[len(results) : len(results) + self._batch_calls]
            if len(batch) == 1:
                results.append(self.call(method, *batch))
            elif (responses := self._batch(method, batch)) is None:
                self._batch_calls = min(self._batch_calls, len(batch) // 2)
            else:
                results += [self._result(method, response) for response in responses]
        return results

    def forget_refusals(self) -> None:
        """Ask for every method again, however lately it was refused."""
        for record in list(self._methods.values()):
            record.calls_to_skip = 0

    def chain_id(self) -> int:
        return int(self.parse("chain id", self.call("eth_chainId"), Quantity), 16)

    def block(self, block_id: int | str, *, with_transactions: bool) -> tuple[BlockHeader, Any]:
        """Fetch a block by number, hash or tag. Return its header, and the block as it was sent."""
        is_hash = isinstance(block_id, str) and block_id.startswith("0x")
        method = "eth_getBlockByHash" if is_hash else "eth_getBlockByNumber"
        parameter = hex(block_id) if isinstance(block_id, int) else block_id
        block = self.call(method, parameter, with_transactions)
        if block is None:
            raise MissingDataError(f"{self.name} does not have block {block_id}")
        sent = self.parse(f"block {block_id}", block, _HeaderFields)
        header = BlockHeader(
            number=int(sent.number, 16),
            hash=sent.hash.lower(),
            parent_hash=sent.parent_hash.lower(),
            timestamp=int(sent.timestamp, 16),
        )
        is_tag = isinstance(block_id, str) and not is_hash
        is_as_asked = is_tag or block_id in (header.number, header.hash)
        if header.timestamp > MAX_TIMESTAMP:
            raise UnavailableError(f"{self.name} sent block {block_id} with an absurd time")
        if header.number > MAX_BLOCK_NUMBER or not is_as_asked:
            raise UnavailableError(f"{self.name} sent block {header.number} for block {block_id}")
        return header, block

    def header(self, block_id: int | str) -> BlockHeader:
        return self.block(block_id, with_transactions=False)[0]

    def head_and_confirmed(
        self, depth: int | Literal["finalized"]
    ) -> tuple[BlockHeader, BlockHeader]:
        """Return the head, and the latest block that is confirmed to `depth`."""
        head = self.header("latest")
        if head.number == 0 and time.time() - head.timestamp > _NEW_NETWORK_SECONDS:
            raise UnavailableError(f"{self.name} is at block 0, so it has not synced")
        if depth != "finalized":
            return head, (self.header(max(head.number - depth, 0)) if depth else head)
        try:
            return head, self.header(depth)
        except RpcCallError as error:
            raise UnavailableError(
                f"{error}. Where a node has no finalized block, give --confirmations a number"
            ) from error

    def parse(self, what: str, value: object, shape: type[_Shape]) -> _Shape:
        """Convert a reply to `shape`, or raise an RpcCallError that names `what` it was."""
        try:
            return msgspec.convert(value, shape)
        except msgspec.ValidationError as error:
            raise RpcCallError(f"{self.name} sent a malformed {what}: {error}") from error

    def _batch(self, method: str, arguments: Sequence[object]) -> list[_RpcResponse] | None:
        """Send one batch. Return None if it is too large, which each node says in its own way."""
        try:
            responses = self._post(
                [_request(i, method, [argument]) for i, argument in enumerate(arguments)]
            )
        except RpcCallError:
            return None
        responses = responses if isinstance(responses, list) else [responses]
        for response in responses:
            self._raise_if_rate_limited(response)
        by_id = {str(response.id): response for response in responses}
        ordered = [by_id.get(str(i)) for i in range(len(arguments))]
        found = [response for response in ordered if response and not _is_batch_error(response)]
        return found if len(found) == len(arguments) else None

    def _post(self, body: object) -> _Responses:
        request = self._client.build_request("POST", self._url, json=body)
        try:
            reply = exchange(self._client, request, max_bytes=self._max_bytes)
        except UnavailableError as error:
            raise UnavailableError(without_secrets(error.cause, *self._keys)) from None
        try:
            response = _RESPONSE_DECODER.decode(reply.body)
        except (msgspec.DecodeError, ValueError, RecursionError):
            response = None
        if reply.status != HTTPStatus.OK:
            failure = _error_of(response) if isinstance(response, _RpcResponse) else RpcFailure()
            # Providers refuse a method that is outside the plan with any status.
            is_of_call = failure.code and reply.status == HTTPStatus.BAD_REQUEST
            is_refusal = isinstance(failure.as_error(""), UnsupportedMethodError | NoHistoryError)
            if failure.is_rate_limit or not (is_of_call or is_refusal):
                raise self._http_error(reply, failure)
        if response is None:
            raise UnavailableError(
                f"{self.name} sent no JSON-RPC reply: {self._quoted(reply.body)}"
            )
        return response

    def _http_error(self, reply: Reply, failure: RpcFailure) -> InputError:
        message = f"{self.name} answered HTTP {reply.status}"
        in_words = RpcFailure(message=reply.body[:1000].decode(errors="replace"))
        match reply.status:
            case 402:
                return UnavailableError(f"{message}: the account is out of credit")
            case status if status == 429 or failure.is_rate_limit or in_words.is_rate_limit:
                pause = max(reply.retry_after_seconds, failure.pause_seconds)
                return UnavailableError(f"{message}: too many requests", pause)
            case 401 | 403:
                return InputError(f"{message}: check the key in its URL")
            case 404 | 405 | 410 if not self._methods["eth_chainId"].has_worked:
                return RefusalError(f"{message}: check its URL")
            case 400 | 413:
                return RpcCallError(f"{message}: {self._quoted(reply.body)}")
            case status if status < 400:
                return InputError(f"{message}: redirects are not followed, so give the final URL")
        return UnavailableError(f"{message}: {self._quoted(reply.body)}", reply.retry_after_seconds)

    def _result(self, method: str, response: _RpcResponse) -> Any:
        record = self._methods[method]
        if response.error is None:
            if response.result is msgspec.UNSET:
                raise UnavailableError(f"{self.name} answered {method} with no result")
            record.has_worked, record.refusals = True, 0
            return response.result
        self._raise_if_rate_limited(response)
        failure = _error_of(response)
        message = f"{self.name} failed {method} with {failure.code} {self._quoted(failure.message)}"
        error = failure.as_error(message)
        if isinstance(error, UnsupportedMethodError) and record.calls_to_skip <= 0:
            record.refusals += 1
            if record.has_worked and record.refusals < _REFUSALS_TO_DOUBT_A_METHOD:
                raise RpcCallError(message)
            record.refusal = message
            record.calls_to_skip = _SKIPPED_CALLS[min(record.refusals, len(_SKIPPED_CALLS)) - 1]
        raise error

    def _raise_if_rate_limited(self, response: _RpcResponse) -> None:
        if (failure := _error_of(response)).is_rate_limit:
            cause = f"{self.name} is over a limit: {self._quoted(failure.message)}"
            raise UnavailableError(cause, failure.pause_seconds)

    def _quoted(self, text: str | bytes) -> str:
        text = text.decode(errors="replace") if isinstance(text, bytes) else text
        return f"'{without_secrets(text, *self._keys)}'"


def _parse_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise InputError("a node's URL must be http://HOST or https://HOST, with any port and path")
    return parsed


def _request(number: int, method: str, params: Sequence[object]) -> dict[str, object]:
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def _error_of(response: _RpcResponse) -> RpcFailure:
    error = response.error
    failure = error if isinstance(error, RpcFailure) else RpcFailure(message=error or "")
    return msgspec.structs.replace(failure, message=failure.message[:_LONGEST_MESSAGE])


def _is_batch_error(response: _RpcResponse) -> bool:
    # Invalid request, and geth's "response too large".
    return _error_of(response).code in (-32600, -32003)
