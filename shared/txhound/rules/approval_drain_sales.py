"""Finds sales for nothing on Seaport, for the rule `approval-drain`.

The victim signs an order that offers its NFTs or tokens for nothing, and the thief fills it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from txhound.alerts.severity import Severity
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.assets import NATIVE
from txhound.chain.decoded import DecodedBatch
from txhound.chain.events import ORDER_FULFILLED, TRANSFER_SINGLE, WORD_BYTES, address_in
from txhound.chain.flows import FlowKind
from txhound.chain.logs import Log
from txhound.rules.approval_drain_losses import Drain, Loss, TransactionView

_SEAPORTS = {
    bytes.fromhex("00000000006c3852cbef3e08e8df289169ede581"),
    bytes.fromhex("00000000000001ad428e4906ae43d8f9852d0dd6"),
    bytes.fromhex("00000000000000adc04c56bf30ac9d3c0aaf14dc"),
    bytes.fromhex("0000000000000068f116a894984e2db1123eb395"),
}
"""Versions 1.1, 1.4, 1.5 and 1.6. Any contract can log an order, so another counts for less."""
_ITEM_BYTES = 5 * WORD_BYTES
_LAST_CURRENCY_TYPE = 1
_NOTHING_DOLLARS = 0.01


class _Item(NamedTuple):
    """One item of an order's consideration. The coin's `asset` is NATIVE."""

    is_currency: bool
    asset: bytes
    units: int
    recipient: bytes


def orders_in(batch: DecodedBatch) -> list[Log]:
    """Return the filled orders that Seaport logged, or a copy of it that was called directly."""
    logs = batch.logs.matching(ORDER_FULFILLED, min_words=ORDER_FULFILLED.word_count)
    return [it for it in logs if it.address in _SEAPORTS or it.address == it.called if it.signer]


def sales_for_nothing(orders: Sequence[Log], view: TransactionView) -> Iterator[Drain]:
    """Yield a drain for each offerer in one transaction that gave something and got nothing."""
    asked: dict[bytes, list[_Item]] = {}
    paid = set[bytes]()
    for order in orders:
        items, offerer = list(_consideration(order)), order.arguments.offerer
        paid.update(item.recipient for item in items if _is_something(item, order, view))
        if offerer != order.actor:
            asked.setdefault(offerer, []).extend(it for it in items if it.recipient != offerer)
    is_genuine = all(order.address in _SEAPORTS for order in orders)
    for owner, items in asked.items():
        if owner in paid or is_reserved(owner):
            continue
        flows = [it for it in view.sent[owner] if it.kind in (FlowKind.TOKEN, FlowKind.NFT)]
        # A real listing pays others a fee or the price. A thief asks for the goods themselves.
        given = {flow.asset for flow in flows}
        if not flows or any(it.is_currency and it.units and it.asset not in given for it in items):
            continue
        loss = Loss(flows, view)
        if not loss.is_repaid_by(view.received[owner]) and (drain := _drain(loss, is_genuine)):
            yield drain


def _drain(loss: Loss, is_genuine: bool) -> Drain | None:
    origins, actor, recipient = loss.origins(), loss.first.actor, loss.largest.recipient
    if origins[loss.owner].is_code or not actor:
        return None
    is_filler = origins.are_related(actor, recipient)
    if not (is_genuine or is_filler):
        return None
    # A busy account that fills an order for another is a marketplace's relayer.
    taker = actor if is_filler or not origins[actor].is_hub else recipient
    # One NFT may be a gift, and one copy of an ERC-1155 edition usually is.
    is_gift = len(loss.flows) == 1 and loss.dollars is None
    is_edition = any(log.event is TRANSFER_SINGLE for log in loss.view.logs)
    if origins.are_related(loss.owner, recipient) or (is_gift and is_edition):
        severity = Severity.LOW
    else:
        severity = Severity.HIGH if is_genuine and not is_gift else Severity.MEDIUM
    return Drain(
        loss=loss,
        kind="sale",
        name="Sale for nothing",
        severity=severity,
        taker=taker,
        how=f"It had signed a Seaport order that asked for nothing, which {to_hex(actor)} filled.",
        accomplices=[
            it for it in loss.recipients if not (origins[it].is_code or origins[it].is_hub)
        ],
    )


def _consideration(order: Log) -> Iterator[_Item]:
    data, start = order.data, order.arguments.consideration + WORD_BYTES
    count = int.from_bytes(data[start - WORD_BYTES : start])
    for at in range(start, min(start + count * _ITEM_BYTES, len(data)), _ITEM_BYTES):
        kind, asset, _, units, recipient = (
            data[word : word + WORD_BYTES] for word in range(at, at + _ITEM_BYTES, WORD_BYTES)
        )
        is_currency = int.from_bytes(kind) <= _LAST_CURRENCY_TYPE
        asset = address_in(asset) if any(kind) else NATIVE
        yield _Item(is_currency, asset, int.from_bytes(units), address_in(recipient))


def _is_something(item: _Item, order: Log, view: TransactionView) -> bool:
    dollars = view.rule.prices.trusted_dollars(item.asset, item.units, order)
    return item.units > 0 if dollars is None else dollars >= _NOTHING_DOLLARS
