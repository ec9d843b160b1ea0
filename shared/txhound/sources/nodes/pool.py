"""Holds the nodes of one chain: checks their chain id, fails over between them, and retries."""

import threading
from collections.abc import Callable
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
from txhound.sources.nodes.endpoint import RpcEndpoint

_Result = TypeVar("_Result")

_MAX_PAUSE_SECONDS = 10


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
        self._preferred = 0
        self._verified: set[RpcEndpoint] = set()
        self._stopping = stopping or threading.Event()
        self._on_failure = on_failure
        self._chain = chain
        self.chain = self.request(self._verify)
        self._check_spares()

    def request(self, fetch: Callable[[RpcEndpoint], _Result]) -> _Result:
        """Run all of `fetch` on one node. Raises UnavailableError if none succeeds in time."""
        first = min(self.settings.node_poll_seconds, 1) / 4
        backoff = wait_exponential(first, _MAX_PAUSE_SECONDS) + wait_random(0, first)
        retrying = Retrying(
            sleep=self._sleep,
            stop=stop_after_attempt(self.settings.node_attempts)
            | stop_when_event_set(self._stopping),
            wait=wait_as_asked(backoff),
            retry=retry_if_exception_type(UnavailableError),
            reraise=True,
        )
        result: _Result = retrying(self._try_each_node, fetch)
        return result

    def prefer_next(self) -> None:
        """Switch to the next node, as when this one answers but has stopped following the chain."""
        self._preferred = (self._preferred + 1) % len(self._endpoints)

    def _sleep(self, seconds: float) -> None:
        self._stopping.wait(seconds)

    def _try_each_node(self, fetch: Callable[[RpcEndpoint], _Result]) -> _Result:
        errors, first = [], self._preferred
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
            else:
                if step:
                    self._preferred = position
                return result
        cause = "; ".join(map(str, errors))
        waits = [e.retry_after_seconds for e in errors if isinstance(e, UnavailableError)]
        raise UnavailableError(cause, min(waits)) if waits else InputError(cause)

    def _check_spares(self) -> None:
        """Check the spare nodes' chain now, so that a wrong one is not first found in an outage."""
        for endpoint in self._endpoints[self._preferred + 1 :]:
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
