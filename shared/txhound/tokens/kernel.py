"""The kernel that applies whole blocks of transfers to the token table."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Record, Records
from txhound.state.compiled import allocating, compiled
from txhound.state.table import Addresses, Index, copy_words, find_or_add
from txhound.tokens import graph
from txhound.tokens.captures import reach_milestone
from txhound.tokens.layout import MAX_HOLDERS, MAX_RELATED, NO_GRAPH
from txhound.tokens.meta_graph import MetaGraph, add_holding, find_links, remove_holding
from txhound.tokens.net_flows import record_net_flows

WANTED = np.dtype([("row", "i8"), ("is_due", "?")], align=True)
"""A row of the table that is to be captured."""


class CaptureBuffer(NamedTuple):
    """The kernels' output: captures, and one copy of each graph that they refer to."""

    captures: Records
    graphs: Records
    graph_of_row: NDArray[np.int32]
    """Where each row of the table was copied to, or NO_GRAPH if it has changed since."""
    sizes: NDArray[np.int64]
    """How many captures and how many graphs it holds."""


@allocating
def apply_blocks(
    transfers: Records,
    storage: Records,
    index: Index,
    salt: Addresses,
    meta_graph: MetaGraph,
    buffer: CaptureBuffer,
    with_latest: bool,
    deferred: Records,
) -> tuple[int, int]:
    """Apply whole blocks, and return the number of transfers applied and of captures deferred.

    At the end of each block, captures the tokens that reached a milestone and, if `with_latest`,
    those that have no later transfer in the batch. If `deferred` has room, it instead lists them
    there and stops, so that the caller can first fetch the tokens that they are linked to.
    """
    rows, is_latest = np.empty(len(transfers), np.int64), np.empty(len(transfers), np.bool_)
    inflow, outflow = np.empty(MAX_HOLDERS), np.empty(MAX_HOLDERS)
    done = waiting = 0
    while done < len(transfers) and not waiting:
        block, active = transfers[done]["block"], 0
        while done < len(transfers) and transfers[done]["block"] == block:
            end = done + 1
            while not transfers[end - 1]["ends_block"]:
                end += 1
            row = find_or_add(storage, index, salt, transfers[done]["token"])
            _apply_block(storage[row], row, transfers[done:end], meta_graph, inflow, outflow)
            buffer.graph_of_row[row] = NO_GRAPH
            rows[active], is_latest[active] = row, transfers[end - 1]["ends_batch"]
            done, active = end, active + 1
        is_due = np.empty(active, np.bool_)
        for i in range(active):
            is_due[i] = reach_milestone(storage[rows[i]])
        for i in range(active):
            if not (is_due[i] or (with_latest and is_latest[i])):
                continue
            if len(deferred):
                deferred[waiting]["row"], deferred[waiting]["is_due"] = rows[i], is_due[i]
                waiting += 1
            else:
                _capture(storage, meta_graph.nodes, rows[i], is_due[i], buffer)
    return done, waiting


@allocating
def capture_rows(storage: Records, nodes: Records, wanted: Records, buffer: CaptureBuffer) -> None:
    """Capture the WANTED tokens as they are now. `nodes` are those of the meta-graph."""
    for i in range(len(wanted)):
        _capture(storage, nodes, wanted[i]["row"], wanted[i]["is_due"], buffer)


@allocating
def _apply_block(
    token: Record,
    row: int,
    transfers: Records,
    meta_graph: MetaGraph,
    inflow: NDArray[np.float64],
    outflow: NDArray[np.float64],
) -> None:
    """Apply one token's transfers in one block. `inflow` and `outflow` are scratch space."""
    graph.enter_block(token, transfers[0])
    for slot in range(MAX_HOLDERS):
        inflow[slot] = outflow[slot] = 0
    slots = np.empty(2, np.int64)
    for i in range(len(transfers)):
        transfer: Record = transfers[i]
        if not graph.count_transfer(token, transfer):
            continue
        slots[0] = graph.find_holder(token, transfer.sender)
        slots[1] = graph.find_holder(token, transfer.recipient)
        for side in range(2):
            if slots[side] < 0:
                wallet = transfer.recipient if side else transfer.sender
                slot = _add_holder(token, row, wallet, slots[1 - side], meta_graph)
                slots[side] = slot
                inflow[slot] = outflow[slot] = 0
        graph.add_transfer(token, slots[0], slots[1], transfer.amount)
        for side in range(2):
            graph.add_dollars(token, slots[side], transfer.dollars[side])
        outflow[slots[0]] += transfer.amount
        inflow[slots[1]] += transfer.amount
    record_net_flows(token, transfers, inflow, outflow)
    token.blocks += 1


@allocating
def _add_holder(
    token: Record, row: int, wallet: Addresses, spared: int, meta_graph: MetaGraph
) -> int:
    """Give the wallet a slot and return it. A full graph drops a holder, but never `spared`."""
    slot = int(token.holder_count)
    if slot < MAX_HOLDERS:
        token.holder_count += 1
    else:
        slot = graph.lightest_holder(token, spared)
        remove_holding(meta_graph, token.holders[slot].address, row * MAX_HOLDERS + slot)
        graph.remove_holder(token, slot)
    holder = token.holders[slot]
    copy_words(wallet, holder.address)
    holder.arrival, holder.first_time = token.blocks, token.last_time
    add_holding(meta_graph, holder.address, row * MAX_HOLDERS + slot)
    return slot


@allocating
def _capture(
    storage: Records, nodes: Records, row: int, is_due: np.bool_, buffer: CaptureBuffer
) -> None:
    capture: Record = buffer.captures[buffer.sizes[0]]
    buffer.sizes[0] += 1
    capture.graph, capture.is_due = _copy_graph(storage, row, buffer), is_due
    find_links(storage, nodes, row, capture.links)
    for i in range(MAX_RELATED):
        link = capture.links[i]
        if link.graph != NO_GRAPH:
            link.graph = _copy_graph(storage, np.int64(link.graph), buffer)


@compiled
def _copy_graph(storage: Records, row: int | np.int64, buffer: CaptureBuffer) -> int:
    """Return the number of this row's copy in the buffer, making one if there is none."""
    if buffer.graph_of_row[row] == NO_GRAPH:
        buffer.graphs[buffer.sizes[1]] = storage[row]
        buffer.graph_of_row[row] = buffer.sizes[1]
        buffer.sizes[1] += 1
    return int(buffer.graph_of_row[row])
