"""The nodes of one chain: the check that they are of it, failover between them, and retries."""

import threading
from collections.abc import Callable
from typing import TypeVar

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    stop_when_event_set,
    wait_exponential,
    wait_random,
)

from txhound.chain.networks import NETWORKS, Chain
from txhound.errors import InputError
from txhound.settings import Settings
from txhound.sources.http import UnavailableError, new_client
from txhound.sources.nodes.endpoint import RpcEndpoint
from txhound.sources.nodes.headers import quantity

_Answer = TypeVar("_Answer")

_CHAIN_OF = {network.chain_id: chain for chain, network in NETWORKS.items()}
_LONGEST_PAUSE_SECONDS = 10


class WrongChainError(InputError):
    """A mistake in the settings, which no other node makes up for."""


class NodePool:
    """Asks the node that last answered, and the others in turn when it fails."""

    def __init__(
        self,
        settings: Settings,
        chain: Chain | None = None,
        *,
        stopping: threading.Event | None = None,
        on_failure: Callable[[str, InputError], None] = lambda node, error: None,
    ) -> None:
        """Makes the first calls: raises InputError unless a node answers, for the right chain."""
        if not settings.node:
            raise InputError("name a node, with --node URL or TXHOUND_NODE")
        self.settings = settings
        client = new_client(settings.node_timeout_seconds)
        self._endpoints = [
            RpcEndpoint(u.get_secret_value(), client, settings) for u in settings.node
        ]
        self.names = [endpoint.name for endpoint in self._endpoints]
        self._preferred = 0
        self._verified: set[RpcEndpoint] = set()
        self._stopping = stopping or threading.Event()
        self._on_failure = on_failure
        self._chain = chain or (Chain.ETHEREUM if settings.node_chain_id else None)
        self.chain = self.ask(self._verify)
        self._check_spares()

    def ask(self, question: Callable[[RpcEndpoint], _Answer]) -> _Answer:
        """One node answers the whole question. Raises UnavailableError if none does in time."""
        first = min(self.settings.node_poll_seconds, 1) / 4
        backoff = wait_exponential(first, _LONGEST_PAUSE_SECONDS) + wait_random(0, first)

        def pause(state: RetryCallState) -> float:
            error = state.outcome and state.outcome.exception()
            asked = error.retry_after_seconds if isinstance(error, UnavailableError) else 0
            return max(backoff(state), asked)

        retrying = Retrying(
            sleep=self._sleep,
            stop=stop_after_attempt(self.settings.node_attempts)
            | stop_when_event_set(self._stopping),
            wait=pause,
            retry=retry_if_exception_type(UnavailableError),
            reraise=True,
        )
        answer: _Answer = retrying(self._ask_each, question)
        return answer

    def prefer_next(self) -> None:
        """For a node that answers, but has stopped following the chain."""
        self._preferred = (self._preferred + 1) % len(self._endpoints)

    def _sleep(self, seconds: float) -> None:
        self._stopping.wait(seconds)

    def _ask_each(self, question: Callable[[RpcEndpoint], _Answer]) -> _Answer:
        errors, first = [], self._preferred
        for step in range(len(self._endpoints)):
            position = (first + step) % len(self._endpoints)
            endpoint = self._endpoints[position]
            try:
                self._verify(endpoint)
                answer = question(endpoint)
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
                return answer
        cause = "; ".join(map(str, errors))
        waits = [e.retry_after_seconds for e in errors if isinstance(e, UnavailableError)]
        raise UnavailableError(cause, min(waits)) if waits else InputError(cause)

    def _check_spares(self) -> None:
        """So that a wrong one is found now, and not on the night that it is needed."""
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
        found = quantity(endpoint, "chain id", endpoint.call("eth_chainId"))
        self._chain = chain = self._chain or _CHAIN_OF.get(found)
        said = f"{endpoint.name} has chain id {found}"
        hint = f"To treat a test network as --chain, set TXHOUND_NODE_CHAIN_ID={found}"
        if chain is None:
            raise WrongChainError(f"{said}, which is none of {', '.join(Chain)}. {hint}")
        expected = self.settings.node_chain_id or NETWORKS[chain].chain_id
        if found != expected:
            other = f" ({_CHAIN_OF[found]})" if found in _CHAIN_OF else ""
            advice = "" if other else f". {hint}"
            raise WrongChainError(f"{said}{other}, where {chain} needs {expected}{advice}")
        self._verified.add(endpoint)
        return chain
