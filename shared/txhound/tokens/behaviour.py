"""Kernels that keep a token's running statistics, transfer by transfer."""

import math

from txhound.chain.columns import Record
from txhound.state.compiled import compiled
from txhound.state.table import copy_words, same_address
from txhound.tokens.graph import edge_between
from txhound.tokens.layout import VOID
from txhound.wallets.sketch import add_peer, fingerprint

_HOUR = 3600
_RECENT_WEIGHT = 0.4


@compiled
def enter_block(token: Record, transfer: Record) -> None:
    if token.blocks == 0:
        token.first_time = token.last_time = transfer.time
        token.holders[VOID].first_time = token.holders[VOID].last_time = transfer.time
        token.holder_count = VOID + 1
    elif transfer.time >= token.last_time:
        pause = transfer.time - token.last_time
        if token.blocks == 1:
            token.first_pause = pause
        token.last_pause, token.longest_pause = pause, max(token.longest_pause, pause)
        _add(token.log_pauses, math.log1p(pause))
        token.last_time = transfer.time
    token.was_deployed |= transfer.was_deployed
    token.last_block = transfer.block


@compiled
def count(token: Record, transfer: Record) -> bool:
    """False if it moves nothing. Anyone can log such a transfer, so it seats nobody."""
    token.transfers += 1
    token.first_hour_transfers += token.last_time - token.first_time < _HOUR
    if transfer.amount == 0:
        token.empty_transfers += 1
        return False
    if same_address(transfer.sender, transfer.recipient):
        token.self_transfers += 1
        return False
    log_amount = math.log(transfer.amount)
    recent = token.recent_log_amount if token.senders.count else log_amount
    token.recent_log_amount = recent + _RECENT_WEIGHT * (log_amount - recent)
    _add(token.log_amounts, log_amount)
    token.volume += transfer.amount
    token.fees += same_address(transfer.recipient, token.address)
    token.senders.count += 1
    token.recipients.count += 1
    add_peer(token.senders, fingerprint(transfer.sender))
    add_peer(token.recipients, fingerprint(transfer.recipient))
    return True


@compiled
def move(token: Record, source: int, target: int, amount: float) -> None:
    if source == VOID:
        token.mints += 1
        token.minted += amount
        token.minted_later += amount if token.creator != VOID else 0
    if target == VOID:
        token.burns += 1
        token.burned += amount
    sender, recipient = token.holders[source], token.holders[target]
    sender.sent += amount
    sender.transfers_out += 1
    recipient.received += amount
    recipient.transfers_in += 1
    edge = token.edges[edge_between(token, source, target)]
    edge.amount += amount
    edge.transfers += 1
    edge.last_time = sender.last_time = recipient.last_time = token.last_time


@compiled
def cite(evidence: Record, transfer: Record) -> None:
    copy_words(transfer.hash, evidence.hash)
    copy_words(transfer.value, evidence.value)
    copy_words(transfer.sender, evidence.sender)
    copy_words(transfer.recipient, evidence.recipient)
    evidence.block, evidence.time = transfer.block, transfer.time


@compiled
def _add(sums: Record, value: float) -> None:
    sums.values += value
    sums.squares += value * value
