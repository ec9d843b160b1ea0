"""The kernel that applies whole blocks of transfers to the token table."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from txhound.chain.columns import Record, Records
from txhound.state.compiled import allocating, compiled
from txhound.state.table import Addresses, Index, copy_words, find_or_add, size_of
from txhound.tokens.behaviour import count, enter_block, move
from txhound.tokens.graph import lightest_holder, place_of, vacate
from txhound.tokens.layout import MAX_RELATED, NO_GRAPH, PLACES
from txhound.tokens.meta_graph import Heads, leave, sit, strongest_links
from txhound.tokens.milestones import reach_milestone
from txhound.tokens.net_flows import settle


class Tray(NamedTuple):
    """Takes captures, and one copy of each graph that they need."""

    captures: Records
    graphs: Records
    graph_of_row: NDArray[np.int32]
    """NO_GRAPH where the row has changed since it was last copied."""
    sizes: NDArray[np.int64]
    """How many captures and how many graphs it holds."""


@allocating
def apply_blocks(
    transfers: Records,
    storage: Records,
    index: Index,
    heads: Heads,
    salt: Addresses,
    seats: Records,
    most_tokens: int,
    tray: Tray,
    with_latest: bool,
) -> int:
    """Stops after the first block that leaves more than `most_tokens`, and says where.

    At the end of each block, captures the tokens that reached a milestone, and `with_latest`
    those that have no later transfer in the batch.
    """
    rows, is_latest = np.empty(len(transfers), np.int64), np.empty(len(transfers), np.bool_)
    came, went = np.empty(PLACES), np.empty(PLACES)
    done = 0
    while done < len(transfers) and (done == 0 or size_of(index) <= most_tokens):
        block, active = transfers[done]["block"], 0
        while done < len(transfers) and transfers[done]["block"] == block:
            end = done + 1
            while not transfers[end - 1]["ends_block"]:
                end += 1
            row = find_or_add(storage, index, salt, transfers[done]["token"])
            _apply(storage[row], row, transfers[done:end], heads, salt, seats, came, went)
            tray.graph_of_row[row] = NO_GRAPH
            rows[active], is_latest[active] = row, transfers[end - 1]["ends_batch"]
            done, active = end, active + 1
        is_due = np.empty(active, np.bool_)
        for i in range(active):
            is_due[i] = reach_milestone(storage[rows[i]])
        for i in range(active):
            if is_due[i] or (with_latest and is_latest[i]):
                _capture(storage, seats, rows[i], is_due[i], tray)
    return done


@allocating
def capture_rows(storage: Records, seats: Records, rows: NDArray[np.int64], tray: Tray) -> None:
    for row in rows:
        _capture(storage, seats, row, np.False_, tray)


@allocating
def _apply(
    token: Record,
    row: int,
    transfers: Records,
    heads: Heads,
    salt: Addresses,
    seats: Records,
    came: NDArray[np.float64],
    went: NDArray[np.float64],
) -> None:
    enter_block(token, transfers[0])
    for place in range(PLACES):
        came[place] = went[place] = 0
    ends = np.empty(2, np.int64)
    for i in range(len(transfers)):
        transfer: Record = transfers[i]
        if not count(token, transfer):
            continue
        ends[0], ends[1] = place_of(token, transfer.sender), place_of(token, transfer.recipient)
        for side in range(2):
            if ends[side] < 0:
                wallet = transfer.recipient if side else transfer.sender
                place = _admit(token, row, wallet, ends[1 - side], heads, salt, seats)
                ends[side], came[place], went[place] = place, 0, 0
        move(token, ends[0], ends[1], transfer.amount)
        went[ends[0]] += transfer.amount
        came[ends[1]] += transfer.amount
    settle(token, transfers, came, went)
    token.blocks += 1


@allocating
def _admit(
    token: Record,
    row: int,
    wallet: Addresses,
    spared: int,
    heads: Heads,
    salt: Addresses,
    seats: Records,
) -> int:
    place = int(token.holder_count)
    if place < PLACES:
        token.holder_count += 1
    else:
        place = lightest_holder(token, spared)
        leave(heads, salt, seats, token.holders[place].address, row * PLACES + place)
        vacate(token, place)
    holder = token.holders[place]
    copy_words(wallet, holder.address)
    holder.arrival, holder.first_time = token.blocks, token.last_time
    sit(heads, salt, seats, holder.address, row * PLACES + place)
    return place


@allocating
def _capture(storage: Records, seats: Records, row: int, is_due: np.bool_, tray: Tray) -> None:
    capture: Record = tray.captures[tray.sizes[0]]
    tray.sizes[0] += 1
    capture.graph, capture.is_due = _copy(storage, row, tray), is_due
    rows, shared, same_creator = strongest_links(storage, seats, row)
    for i in range(MAX_RELATED):
        link = capture.links[i]
        link.graph = NO_GRAPH
        if i < len(rows):
            link.graph = _copy(storage, rows[i], tray)
            link.shared, link.same_creator = shared[i], same_creator[i] > 0


@compiled
def _copy(storage: Records, row: int, tray: Tray) -> int:
    if tray.graph_of_row[row] == NO_GRAPH:
        tray.graphs[tray.sizes[1]] = storage[row]
        tray.graph_of_row[row] = tray.sizes[1]
        tray.sizes[1] += 1
    return int(tray.graph_of_row[row])
