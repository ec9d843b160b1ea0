"""Follows funds hop by hop, nearest first, in the order of time."""

from collections import deque
from contextlib import closing
from dataclasses import dataclass

from txhound.chain.addresses import is_reserved, parse_address
from txhound.chain.networks import NETWORKS, Chain
from txhound.errors import InputError
from txhound.settings import Settings
from txhound_services.graph.connection import Connection, GraphUnavailableError
from txhound_services.graph.schema import check_format
from txhound_services.graph.tracing.reader import Moment, Reader
from txhound_services.graph.tracing.trail import Stop, TraceRequest, TraceStep, Trail


@dataclass(frozen=True)
class _Visit:
    step: TraceStep
    arrival: Moment
    path: tuple[str, ...]
    """The addresses between the start and this one, with the start and without this one."""


def follow_funds(settings: Settings, chain: Chain | None, request: TraceRequest) -> Trail:
    """With no chain, takes the first that has the address.

    Raises InputError whenever the graph cannot answer, since an empty trail would look clean.
    """
    with closing(Connection(settings)) as connection:
        try:
            check_format(connection, settings.stream)
            return _trail(connection, settings.stream, [chain] if chain else list(Chain), request)
        except GraphUnavailableError as error:
            raise InputError(f"nothing was traced. {error}") from error


def _trail(
    connection: Connection, stream: str, chains: list[Chain], request: TraceRequest
) -> Trail:
    for chain in chains:
        reader = Reader(connection, stream, chain, request)
        if party := reader.party(request.address):
            if request.token and not reader.party(request.token):
                raise _unknown(f"token {request.token}", stream, [chain])
            root = TraceStep(party, hop=None)
            _walk(reader, request, root)
            return Trail(stream, chain, request, *reader.newest_and_pruned_block(), root)
    raise _unknown(request.address, stream, chains)


def _unknown(what: str, stream: str, chains: list[Chain]) -> InputError:
    where = NETWORKS[chains[0]].title if len(chains) == 1 else "any chain"
    return InputError(
        f"{what} is not in the graph of stream {stream} on {where}. That does not make it clean: "
        "its blocks may not have been written, or may be past the retention"
    )


def _walk(reader: Reader, request: TraceRequest, root: TraceStep) -> None:
    waiting = deque([_Visit(root, Moment(), path=())])
    followed: dict[str, Moment] = {}
    room = request.max_nodes - 1
    while waiting:
        visit = waiting.popleft()
        step, address = visit.step, visit.step.party.address
        step.stop = _obstacle(reader, visit, followed)
        if step.stop:
            continue
        too_deep = len(visit.path) >= request.depth
        limit = 0 if too_deep else min(request.branches, room)
        count, largest = reader.onward(address, visit.arrival, limit)
        step.left_out = count - len(largest)
        if not largest:
            step.stop = Stop.END if not count else Stop.DEPTH if too_deep else Stop.NODE_LIMIT
            continue
        followed[address] = visit.arrival
        room -= len(largest)
        for party, hop in largest:
            step.branches.append(TraceStep(party, hop))
            waiting.append(_Visit(step.branches[-1], reader.arrival(hop), (*visit.path, address)))


def _obstacle(reader: Reader, visit: _Visit, followed: dict[str, Moment]) -> Stop | None:
    address = visit.step.party.address
    if not visit.path:
        return None
    if address in visit.path:
        return Stop.CYCLE
    # Funds that arrive sooner by a longer way can leave by transfers that the first way missed.
    if address in followed and followed[address] <= visit.arrival:
        return Stop.REPEAT
    if is_reserved(parse_address(address)):
        return Stop.RESERVED
    return Stop.HUB if reader.is_hub(address) else None
