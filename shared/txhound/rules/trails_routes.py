"""Finds where one payment of a trail really went: to a wallet, through contracts, or into one."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from txhound.alerts.signal import Role
from txhound.chain import events
from txhound.chain.addresses import is_reserved
from txhound.chain.columns import address_words
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.networks import NETWORKS
from txhound.rules.rule import Rule

_MIN_PART = 0.1
"""A part that is smaller than this share of the largest is a fee, a tax or change."""


class Route(NamedTuple):
    """What a holder sent, where that came to rest, and what the holder got for it."""

    sent: list[Flow]
    arrivals: list[Flow]
    returned: list[Flow]
    is_whole_transaction: bool = False
    """Whether it covers all that the holder sent in the transaction."""


def role_of(rule: Rule[Any], batch: DecodedBatch, flow: Flow, party: bytes) -> Role | None:
    """Return the role of a service or contract, or None for a plain account."""
    if party in NETWORKS[rule.chain].mixers:
        return Role.CONTRACT
    origin = rule.origins.at(party, flow.block)
    if rule.label_index.is_cleared(party, flow.time) or (origin and origin.is_service):
        return Role.SERVICE
    if origin and origin.is_plain:
        return None
    if origin and origin.is_contract:
        return Role.CONTRACT
    if party != flow.recipient:
        return None
    # Only code can cause more flows when it is called, or pass on within the same transaction.
    parties = batch.transaction_parties(flow)
    is_called = party == flow.called and parties.flows > 1
    is_code = flow.kind is FlowKind.CREATION or is_called or party in parties.senders
    return Role.CONTRACT if is_code else None


def route_of(rule: Rule[Any], batch: DecodedBatch, flow: Flow) -> Route:
    """Follow a flow to the end of its transaction, if its sender made that."""
    holder, parties = flow.sender, batch.transaction_parties(flow)
    # Beside the transaction itself, a plain transfer has one flow at most.
    if parties.flows <= (1 if flow.kind <= FlowKind.CREATION else 2) and not _swaps(batch, flow):
        return Route([flow], [flow], [])
    if flow.actor == holder:
        return _route_through_contracts(rule, batch, flow)
    # A solver's batch may hold any number of strangers' trades, so it is not searched.
    is_trade = holder in parties.paid and role_of(rule, batch, flow, flow.recipient)
    return Route([flow], [], [flow]) if is_trade else Route([flow], [flow], [])


def _swaps(batch: DecodedBatch, flow: Flow) -> bool:
    return any(log.event in events.SWAPS for log in batch.transaction_logs(flow))


def _route_through_contracts(rule: Rule[Any], batch: DecodedBatch, first: Flow) -> Route:
    holder, by_sender = first.sender, defaultdict[bytes, list[Flow]](list)
    every = batch.transaction_flows(first)
    flows = [flow for flow in every if flow.value and flow.kind is not FlowKind.NFT]
    for flow in flows:
        by_sender[flow.sender].append(flow)

    def dollars(flow: Flow) -> float:
        return rule.prices.trusted_dollars(flow.asset, flow.value, flow) or 0

    # A token can claim that the holder sent anything, in any other token's transaction.
    sent = [flow for flow in by_sender[holder] if dollars(flow) or flow.asset == first.asset]
    total = sum(map(dollars, sent))
    arrivals, passed, ahead = [], {holder}, sent[::-1]
    while ahead:
        flow = ahead.pop()
        if flow.recipient in passed or is_reserved(flow.recipient):
            continue
        if flow.recipient in by_sender and flow.recipient != flow.signer:
            passed.add(flow.recipient)
            ahead += by_sender[flow.recipient][::-1]
        else:
            arrivals.append(flow)
    returned = [
        flow
        for flow in flows
        if flow.recipient == holder != flow.sender
        and (flow.asset not in rule.trusted or dollars(flow) >= _MIN_PART * total)
    ]
    is_passed_on = len(passed) > 1
    if not returned and is_passed_on and not any(it.kind is FlowKind.INTERNAL for it in flows):
        # Without traces, the coins that a router unwraps and pays back are not seen.
        returned = [it for it in flows if it.kind is FlowKind.WRAP and it.sender in passed]
    if returned:
        # What stays with the contract that paid the holder back is the other side of a trade.
        arrivals = [it for it in arrivals if not role_of(rule, batch, it, it.recipient)]
    floor = _MIN_PART * (total if returned else max(map(dollars, arrivals), default=0))
    largest = max((it.value for it in arrivals if not dollars(it)), default=0)
    # Where the money arrived or came back as itself, an unknown token beside it is only spam.
    is_accounted_for = 2 * sum(map(dollars, [*arrivals, *returned])) >= total > 0
    is_taxed = first.called == first.asset
    arrivals = [
        flow
        for flow in arrivals
        if (
            dollars(flow) >= floor
            if dollars(flow)
            else flow.value >= (1 if is_taxed else _MIN_PART) * largest
            and not (is_accounted_for or (returned and flow.sender != holder))
        )
    ]
    if not (arrivals or returned):
        if _swaps(batch, first):
            returned = sent
        else:
            arrivals = [max(sent, key=dollars)]
    return Route(sent, arrivals, returned, is_whole_transaction=True)


def mixer_deposit_rows(batch: DecodedBatch) -> list[int]:
    """Return the flows to a known pool or router, or to a contract that logs a deposit as they do.

    The payer must have acted, where that is known: a router's passing on is no second deposit.
    """
    mixers = NETWORKS[batch.chain].mixers
    deposits = batch.logs.matching(events.MIXER_DEPOSIT)
    logged = {(log.block, log.hash, log.address) for log in deposits}
    targets = address_words([*mixers, *(address for *_, address in logged)])
    flows = batch.flows
    rows = np.flatnonzero(np.isin(flows["recipient"][:, 0], targets[:, 0], kind="sort"))
    rows = rows[flows["amount"][rows] > 0]
    priced = (~np.isnan(batch.dollars[rows])).tolist()
    return [
        row
        for row, flow, is_priced in zip(rows.tolist(), batch.flows_at(rows), priced, strict=True)
        if flow.recipient in mixers or (flow.block, flow.hash, flow.recipient) in logged
        if flow.actor == flow.sender or (flow.signer is None and is_priced)
        if flow.sender not in mixers and flow.kind is not FlowKind.NFT
    ]
