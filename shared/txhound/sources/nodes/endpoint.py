"""JSON-RPC with one URL. Says what went wrong, and whether asking again could help."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import httpx
import msgspec

from txhound.errors import InputError, without_secrets
from txhound.settings import Settings
from txhound.sources.http import Reply, UnavailableError, exchange, redacted

_PRUNED = 4444
_NO_SUCH_METHOD = (-32601, -32004)
# Not by the code -32005, which also stands for a reply that is too large.
_SLOW_DOWN = re.compile(
    r"rate.?limit|too many requests|request (count|rate|limit)|per second", re.IGNORECASE
)
_NOT_OFFERED = re.compile(
    r"method.{0,80}(not (found|exist|supported|available|allowed)|unsupported|disabled)"
    r"|unsupported method",
    re.IGNORECASE,
)
_SHORTEST_KEY = 6


class CallError(UnavailableError):
    """The node failed this call, and may serve another that gives the same facts."""


class UnsupportedError(InputError):
    """The node does not offer the method."""


class _Failure(msgspec.Struct):
    code: int = 0
    message: str = ""


class _Answer(msgspec.Struct):
    id: int | str | None = None
    result: Any = msgspec.UNSET
    error: _Failure | str | None = None


_ANSWERS: msgspec.json.Decoder[_Answer | list[_Answer]] = msgspec.json.Decoder(
    _Answer | list[_Answer]
)


class RpcEndpoint:
    """Raises UnavailableError for what may pass, and any other InputError for what will not.

    No error holds any part of the URL but its origin. Safe to use from several threads.
    """

    def __init__(self, url: str, client: httpx.Client, settings: Settings) -> None:
        self._url = _parsed(url)
        self.name = redacted(self._url)
        self._client = client
        self._most_bytes = round(settings.node_reply_megabytes * 10**6)
        self._batch_calls = settings.node_batch_calls
        self._unsupported: dict[str, str] = {}
        pieces = re.split(r"[/?&=:]", f"{self._url.userinfo.decode()}{self._url.raw_path.decode()}")
        self._keys = {k for p in pieces for k in (p, unquote(p)) if len(k) >= _SHORTEST_KEY}

    def call(self, method: str, *params: object) -> Any:
        """None is the node's null, which is never the same as empty."""
        if method in self._unsupported:
            raise UnsupportedError(self._unsupported[method])
        answer = self._post(_request(0, method, params))
        if isinstance(answer, list):
            raise UnavailableError(f"{self.name} answered one {method} with a batch")
        return self._result(method, answer)

    def call_each(self, method: str, arguments: Sequence[object]) -> list[Any]:
        """One call for each argument, in batches. The results are in the same order."""
        results: list[Any] = []
        while len(results) < len(arguments):
            batch = arguments[len(results) : len(results) + self._batch_calls]
            if len(batch) == 1:
                results.append(self.call(method, *batch))
            elif (answers := self._batch(method, batch)) is None:
                self._batch_calls = min(self._batch_calls, len(batch) // 2)
            else:
                results += [self._result(method, answer) for answer in answers]
        return results

    def _batch(self, method: str, arguments: Sequence[object]) -> list[_Answer] | None:
        """None if the batch is too large, which each make of node says in its own way."""
        try:
            answers = self._post([_request(i, method, [each]) for i, each in enumerate(arguments)])
        except CallError:
            return None
        answers = answers if isinstance(answers, list) else [answers]
        for answer in answers:
            self._stop_if_busy(answer)
        by_id = {str(answer.id): answer for answer in answers}
        ordered = [by_id.get(str(i)) for i in range(len(arguments))]
        found = [answer for answer in ordered if answer and not _is_about_the_batch(answer)]
        return found if len(found) == len(arguments) else None

    def _post(self, body: object) -> _Answer | list[_Answer]:
        request = self._client.build_request("POST", self._url, json=body)
        try:
            reply = exchange(self._client, request, max_bytes=self._most_bytes)
        except UnavailableError as error:
            raise UnavailableError(without_secrets(error.cause, *self._keys)) from None
        try:
            answer = _ANSWERS.decode(reply.body)
        except (msgspec.DecodeError, ValueError, RecursionError):
            answer = None
        # Providers send JSON-RPC errors, such as for a method outside the plan, with any status.
        is_rpc_error = isinstance(answer, _Answer) and isinstance(answer.error, _Failure)
        if reply.status != HTTPStatus.OK and not (is_rpc_error and reply.status in (400, 403, 405)):
            raise self._refusal(reply)
        if answer is None:
            raise UnavailableError(
                f"{self.name} sent no JSON-RPC reply: {self._quoted(reply.body)}"
            )
        return answer

    def _refusal(self, reply: Reply) -> InputError:
        said = f"{self.name} answered HTTP {reply.status}"
        match reply.status:
            case 401 | 403:
                return InputError(f"{said}: check the key in its URL")
            case 402:
                return UnavailableError(f"{said}: the account is out of credit")
            case 429:
                return UnavailableError(f"{said}: too many requests", reply.retry_after_seconds)
            case 400 | 413:
                return CallError(f"{said}: {self._quoted(reply.body)}")
            case status if status < 400:
                return InputError(f"{said}: redirects are not followed, so give the final URL")
        return UnavailableError(f"{said}: {self._quoted(reply.body)}", reply.retry_after_seconds)

    def _result(self, method: str, answer: _Answer) -> Any:
        if answer.error is None:
            if answer.result is msgspec.UNSET:
                raise UnavailableError(f"{self.name} answered {method} with no result")
            return answer.result
        self._stop_if_busy(answer)
        failure = _failure(answer)
        said = f"{self.name} failed {method} with {failure.code} {self._quoted(failure.message)}"
        if failure.code == _PRUNED:
            raise InputError(f"{said}: it has pruned these blocks, so name an archive node")
        if failure.code in _NO_SUCH_METHOD or _NOT_OFFERED.search(failure.message):
            self._unsupported[method] = said
            raise UnsupportedError(said)
        raise CallError(said)

    def _stop_if_busy(self, answer: _Answer) -> None:
        failure = _failure(answer)
        if failure.code == HTTPStatus.TOO_MANY_REQUESTS or _SLOW_DOWN.search(failure.message):
            raise UnavailableError(f"{self.name} is over a limit: {self._quoted(failure.message)}")

    def _quoted(self, text: str | bytes) -> str:
        text = text.decode(errors="replace") if isinstance(text, bytes) else text
        return f"'{without_secrets(text, *self._keys)}'"


def _parsed(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise InputError("a node's URL must be http://HOST or https://HOST, with any port and path")
    return parsed


def _request(number: int, method: str, params: Sequence[object]) -> dict[str, object]:
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def _failure(answer: _Answer) -> _Failure:
    error = answer.error
    return error if isinstance(error, _Failure) else _Failure(message=error or "")


def _is_about_the_batch(answer: _Answer) -> bool:
    # Invalid request, and geth's "response too large".
    return _failure(answer).code in (-32600, -32003)
