"""Holds the nodes of one chain: checks their chain id, fails over between them, and retries."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from tenacity import (
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    stop_when_event_set,
    wait_exponential,
    wait_random,
)

from txhound.chain.networks import ETHEREUM, NETWORKS, Chain, chain_with_id
from txhound.errors import InputError
from txhound.settings import Settings
from txhound.sources.http import UnavailableError, new_client, wait_as_asked
from txhound.sources.nodes.endpoint import BlockHeader, RpcEndpoint
from txhound.sources.nodes.failures import MissingDataError, NoHistoryError, RefusalError

_Result = TypeVar("_Result")

_MAX_PAUSE_SECONDS = 10
_COMPARISON_SECONDS = 60


class WrongChainError(InputError):
    """A node is of another chain. That is a mistake in the settings, so there is no failover."""


class NodePool:
    """Sends requests to the node that last answered, and to the others in turn when it fails."""

    def __init__(
        self,
        settings: Settings,
        chain: Chain | None = None,
        *,
        stopping: threading.Event | None = None,
        on_failure: Callable[[str, InputError], None] = lambda node, error: None,
    ) -> None:
        """Contact the nodes. Raises InputError unless one answers, and for the right chain."""
        if not settings.node:
            raise InputError("name a node, with --node URL or TXHOUND_NODE")
        self.settings = settings
        client = new_client(settings.node_timeout_seconds)
        self._endpoints = [
            RpcEndpoint(url.get_secret_value(), client, settings) for url in settings.node
        ]
        self.names = [endpoint.name for endpoint in self._endpoints]
        self.preferred = 0
        """The place among the settings' nodes of the one that is asked first."""
        self._next_comparison_at = 0.0
        self._verified: set[RpcEndpoint] = set()
        self._stopping = stopping or threading.Event()
        self._on_failure = on_failure
        self._chain = chain
        self.chain = self.request(self._verify)
        self._check_spares()

    def request(self, fetch: Callable[[RpcEndpoint], _Result]) -> _Result:
        """Run all of `fetch` on one node.

        Raises UnavailableError if none succeeds in time, or another InputError if all refuse.
        """
        first = min(self.settings.node_poll_seconds, 1) / 4
        backoff = wait_exponential(first, _MAX_PAUSE_SECONDS) + wait_random(0, first)
        retrying = Retrying(
            sleep=self._sleep,
            stop=stop_after_attempt(self.settings.node_attempts)
            | stop_when_event_set(self._stopping),
            wait=wait_as_asked(backoff),
            retry=retry_if_exception_type((UnavailableError, RefusalError)),
            reraise=True,
        )
        result: _Result = retrying(self.request_once, fetch)
        return result

    def head_and_confirmed(self) -> tuple[BlockHeader, BlockHeader]:
        """Return the head and the latest confirmed block, from a node that is current if any is."""
        read = partial(RpcEndpoint.head_and_confirmed, depth=self.settings.confirmations)
        head, confirmed = self.request(read)
        if head.is_stale and self._endpoints[1:] and time.monotonic() >= self._next_comparison_at:
            self._prefer_a_current_node()
            return self.request(read)
        return head, confirmed

    def prefer_next(self) -> None:
        """Switch to the next node, as when this one answers but has stopped following the chain."""
        self.preferred = (self.preferred + 1) % len(self._endpoints)

    def request_once(self, fetch: Callable[[RpcEndpoint], _Result]) -> _Result:
        """Try each node in turn, with no pause and no second round."""
        errors, first = [], self.preferred
        for step in range(len(self._endpoints)):
            position = (first + step) % len(self._endpoints)
            endpoint = self._endpoints[position]
            try:
                self._verify(endpoint)
                result = fetch(endpoint)
            except WrongChainError:
                raise
            except InputError as error:
                errors.append(error)
                self._on_failure(endpoint.name, error)
                # What comes back up at a URL need not be what was there before.
                self._verified.discard(endpoint)
                endpoint.forget_refusals()
            else:
                if step:
                    self.preferred = position
                return result
        raise _joint_error(errors)

    def _sleep(self, seconds: float) -> None:
        self._stopping.wait(seconds)

    def _prefer_a_current_node(self) -> None:
        """Switch to a node whose head is not stale, if there is one."""
        self._next_comparison_at = time.monotonic() + _COMPARISON_SECONDS
        for position, endpoint in enumerate(self._endpoints):
            try:
                self._verify(endpoint)
                if not endpoint.header("latest").is_stale:
                    self.preferred = position
                    return
            except WrongChainError:
                raise
            except InputError as error:
                self._on_failure(endpoint.name, error)

    def _check_spares(self) -> None:
        """Check the spare nodes' chain now, so that a wrong one is not first found in an outage."""
        for endpoint in self._endpoints[self.preferred + 1 :]:
            try:
                self._verify(endpoint)
            except WrongChainError:
                raise
            except InputError as error:
                self._on_failure(endpoint.name, error)

    def _verify(self, endpoint: RpcEndpoint) -> Chain:
        if self._chain and endpoint in self._verified:
            return self._chain
        found = endpoint.chain_id()
        named, test_id = chain_with_id(found), self.settings.node_chain_id
        self._chain = chain = self._chain or named or (ETHEREUM if test_id else None)
        message = f"{endpoint.name} has chain id {found}"
        hint = (
            "Describe another chain in a table [chains.NAME] of the settings. To treat a test "
            f"network as --chain, set TXHOUND_NODE_CHAIN_ID={found}"
        )
        if chain is None:
            raise WrongChainError(f"{message}, which is none of {', '.join(NETWORKS)}. {hint}")
        expected = test_id or NETWORKS[chain].chain_id
        if named not in (None, chain):
            raise WrongChainError(
                f"{message} ({named}), where {chain} needs {NETWORKS[chain].chain_id}"
            )
        if found != expected:
            raise WrongChainError(f"{message}, where {chain} needs {expected}. {hint}")
        self._verified.add(endpoint)
        return chain


def _joint_error(errors: list[InputError]) -> InputError:
    """Return one error for the failures of all nodes, of the most hopeful kind among them."""
    cause = "; ".join(map(str, errors))
    passing = [error for error in errors if isinstance(error, UnavailableError)]
    if passing:
        is_missing = all(isinstance(error, MissingDataError) for error in passing)
        pause = min(error.retry_after_seconds for error in passing)
        return (MissingDataError if is_missing else UnavailableError)(cause, pause)
    for kind in (NoHistoryError, RefusalError):
        if any(isinstance(error, kind) for error in errors):
            return kind(cause)
    return InputError(cause)
