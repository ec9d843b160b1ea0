"""Decodes a node's blocks, receipts, logs, traces and transactions into fragments."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, zip_longest
from typing import Any, TypeVar

import msgspec
import pyarrow as pa

from txhound.chain.delegations import Authorization, pack_authorizations, recover_authorization
from txhound.sources import limits
from txhound.sources.formats import node_objects as node
from txhound.sources.formats.bigquery import (
    CREATING_CALL_TYPES,
    DESTROYING_CALL_TYPES,
    VALUELESS_CALL_TYPES,
)
from txhound.sources.formats.node_objects import BadObjectError, hex_bytes, hex_number, hex_numbers
from txhound.sources.formats.rows import SELECTOR_BYTES
from txhound.sources.fragments import REMOVED_LOG, SCHEMAS, FragmentKind, Fragments
from txhound.sources.report import ReadReport, RowOrigin, quoted

_MAX_UINT256 = 2**256 - 1
_indexes = partial(hex_numbers, maximum=limits.MAX_INDEX)
_uint256s = partial(hex_numbers, maximum=_MAX_UINT256)
_hashes = partial(hex_bytes, size=32)
_addresses = partial(hex_bytes, size=20)

_Struct = TypeVar("_Struct", bound=node.NodeObject)
_Read = Callable[[list[Any]], None]
"""Reads objects of one kind. It keeps all of them, or raises BadObjectError and keeps none."""


class Decoder:
    """Collects decoded JSON values. A bad object goes to the report, and its siblings go on."""

    def __init__(self, file: int, report: ReadReport, exporter: str = "a node") -> None:
        self._file = file
        self._exporter = exporter
        self._report = report
        self._row = 0
        self.columns: dict[FragmentKind, dict[str, list[Any]]] = {}
        self._blocks: dict[tuple[object, ...], int] = {}
        self._chain_ids: dict[int | str, RowOrigin] = {}

    def add(self, value: object, row: int) -> None:
        """Decode a reply, a batch of replies, or the result inside one."""
        self._row = row
        self._dispatch(value if isinstance(value, list) else [value], is_result=False)

    def extend(self, other: "Decoder") -> None:
        for kind, columns in other.columns.items():
            self._extend(kind, columns)

    def flush(self, fragments: Fragments) -> None:
        for kind, columns in self.columns.items():
            self._report.exporters.setdefault((self._file, kind.name), self._exporter)
            schema = SCHEMAS[kind]
            arrays = {
                name: pa.array(cells, schema.field(name).type) for name, cells in columns.items()
            }
            fragments.add(kind, pa.table(arrays))
        fragments.chain_ids = self._chain_ids | fragments.chain_ids
        self.columns.clear()
        self._blocks.clear()

    @property
    def _origin(self) -> RowOrigin:
        return RowOrigin(self._file, self._row)

    def _keep(self, kind: FragmentKind, **columns: list[Any]) -> None:
        """Add rows. Every call for a kind must give the same columns; the others are null."""
        count = len(next(iter(columns.values())))
        self._extend(kind, columns | {"file": [self._file] * count, "row": [self._row] * count})

    def _extend(self, kind: FragmentKind, columns: dict[str, list[Any]]) -> None:
        kept = self.columns.setdefault(kind, {})
        for name, cells in columns.items():
            kept.setdefault(name, []).extend(cells)

    def _read_all(self, items: list[Any], read: _Read) -> None:
        """Read the items together, which is fast, or else one at a time to find the bad ones."""
        try:
            read(items)
        except BadObjectError as error:
            if len(items) > 1:
                for item in items:
                    self._read_all([item], read)
            else:
                self._report.reject(error.cause, self._origin, example=error.example)

    def _dispatch(self, values: list[Any], *, is_result: bool) -> None:
        for read, group in groupby(values, partial(self._reader_of, is_result)):
            if read in (self._receipts, self._logs, self._lone_transactions):
                self._read_all(list(group), read)
            else:
                for value in group:
                    self._read_all([value], read)

    def _reader_of(self, is_result: bool, value: object) -> _Read:
        if not isinstance(value, dict) or not node.is_from_node(value):
            return _refuse
        if node.is_envelope(value):
            return _refuse if is_result else self._reply
        if node.is_block(value):
            return self._block
        if node.is_receipt(value):
            return self._receipts
        if "topics" in value:
            return self._logs
        return self._trace if "traceAddress" in value else self._lone_transactions

    def _reply(self, values: list[Any]) -> None:
        (reply,) = values
        if reply.get("error") is not None:
            raise BadObjectError("the node replied with an error", quoted(reply["error"]))
        if "result" not in reply:
            raise BadObjectError("the JSON-RPC message has no result, so it may be a request")
        result = reply["result"]
        self._dispatch(result if isinstance(result, list) else [result], is_result=True)

    def _block_numbers(self, objects: Sequence[node.RpcBlockItem]) -> list[int]:
        keys = [(item.block_number, item.block_hash, item.block_timestamp) for item in objects]
        known = {key: self._header(*key) for key in dict.fromkeys(keys)}
        return [known[key] for key in keys]

    def _header(self, height: str | int, block_hash: str | None, time: str | int | None) -> int:
        if (height, block_hash, time) not in self._blocks:
            block_number = hex_number("the block's number", height, limits.MAX_BLOCK_NUMBER)
            seconds = hex_numbers("the block's timestamp", [time], limits.MAX_TIMESTAMP)
            hashes = _hashes("the block's hash", [block_hash])
            self._keep(
                FragmentKind.BLOCKS,
                block_number=[block_number],
                block_hash=hashes,
                month_first=seconds,
                day_first=seconds,
            )
            self._blocks[height, block_hash, time] = block_number
        return self._blocks[height, block_hash, time]

    def _block(self, values: list[Any]) -> None:
        (block,) = _convert(values, node.RpcBlock, "block")
        if any(isinstance(transaction, str) for transaction in block.transactions):
            raise BadObjectError(
                "the block lists only the hashes of its transactions "
                "(call eth_getBlockByNumber with true as its second parameter)"
            )
        block_number = self._header(block.number, block.hash, block.timestamp)

        def read(listed: list[tuple[int, Any]]) -> None:
            sent = [transaction for _, transaction in listed]
            positions = [position for position, _ in listed]
            self._transactions(sent, [block_number] * len(sent), positions)

        self._read_all(list(enumerate(block.transactions)), read)

    def _lone_transactions(self, values: list[Any]) -> None:
        blocks = self._block_numbers(_convert(values, node.RpcBlockItem, "transaction"))
        self._transactions(values, blocks, [None] * len(values))

    def _transactions(self, values: list[Any], blocks: list[int], positions: list[Any]) -> None:
        sent = _convert(values, node.RpcTransaction, "transaction")
        indexes = _indexes("transactionIndex", [tx.transaction_index for tx in sent])
        chain_ids = _uint256s("chainId", list({tx.chain_id for tx in sent}))
        recipients = [None if tx.to in ("", "0x") else tx.to for tx in sent]
        self._keep(
            FragmentKind.TRANSACTIONS,
            block_number=blocks,
            transaction_index=[
                position if index is None else index
                for index, position in zip(indexes, positions, strict=True)
            ],
            transaction_hash=_hashes("hash", [tx.hash for tx in sent]),
            from_address=_addresses("from", [tx.sender for tx in sent]),
            to_address=_addresses("to", recipients),
            value=[wei.to_bytes(32) for wei in _uint256s("value", [tx.value for tx in sent])],
            nonce=hex_numbers("nonce", [tx.nonce for tx in sent]),
            gas=hex_numbers("gas", [tx.gas for tx in sent]),
            gas_price=_prices("gasPrice", [tx.gas_price for tx in sent]),
            selector=hex_bytes("input", [tx.input[:10] if tx.input else None for tx in sent]),
            code=[None if to else _code(tx.input) for tx, to in zip(sent, recipients, strict=True)],
            authorizations=[
                pack_authorizations(_authorizations(tx)) if tx.authorization_list else None
                for tx in sent
            ],
        )
        for chain_id in filter(None, chain_ids):
            self._chain_ids.setdefault(chain_id, self._origin)

    def _receipts(self, values: list[Any]) -> None:
        receipts = _convert(values, node.RpcReceipt, "receipt")
        statuses = hex_numbers("status", [r.status for r in receipts], 1)
        self._block_numbers(receipts)
        self._keep(
            FragmentKind.RECEIPTS,
            transaction_hash=_hashes("transactionHash", [r.transaction_hash for r in receipts]),
            transaction_index=_indexes("transactionIndex", [r.transaction_index for r in receipts]),
            gas_price=_prices("effectiveGasPrice", [r.effective_gas_price for r in receipts]),
            gas_used=hex_numbers("gasUsed", [r.gas_used for r in receipts]),
            succeeded=[None if status is None else bool(status) for status in statuses],
            contract_address=_addresses("contractAddress", [r.contract_address for r in receipts]),
        )
        # A receipt has all logs of its transaction, so no other file continues its numbering.
        self._report.exporters[self._file, FragmentKind.LOGS.name] = f"receipts {self._file}"
        if logs := [log for receipt in receipts for log in receipt.logs]:
            self._read_all(logs, self._logs)

    def _logs(self, values: list[Any]) -> None:
        logs = [log for log in _convert(values, node.RpcLog, "log") if not log.removed]
        if logs:
            # One more log with every topic, so that there is a column for each.
            topics = zip_longest(*(log.topics for log in logs), [None] * limits.MAX_TOPICS)
            words = [_hashes("a topic", column[:-1]) for column in topics]
            self._keep(
                FragmentKind.LOGS,
                block_number=self._block_numbers(logs),
                transaction_index=_indexes(
                    "transactionIndex", [log.transaction_index for log in logs]
                ),
                transaction_hash=_hashes("transactionHash", [log.transaction_hash for log in logs]),
                log_index=_indexes("logIndex", [log.log_index for log in logs]),
                address=_addresses("address", [log.address for log in logs]),
                **{f"topic{position}": column for position, column in enumerate(words)},
                data=hex_bytes("data", [log.data for log in logs]),
            )
        if removed := len(values) - len(logs):
            self._report.drop(REMOVED_LOG, self._origin, removed)

    def _trace(self, values: list[Any]) -> None:
        (trace,) = _convert(values, node.RpcTrace, "trace")
        action, blocks = trace.action, self._block_numbers([trace])
        # Traces that carry no value are still a history, if an empty one.
        self._extend(FragmentKind.INTERNAL_TRANSFERS, {})
        wei = hex_number("value", action.value or action.balance or 0, _MAX_UINT256)
        has_flow = trace.trace_address and wei and action.call_type not in VALUELESS_CALL_TYPES
        types = {trace.type, action.call_type} if trace.trace_address else set()
        creates = not types.isdisjoint(CREATING_CALL_TYPES)
        changes = creates or not types.isdisjoint(DESTROYING_CALL_TYPES)
        if not (has_flow or changes or trace.error):
            return
        call = {
            "block_number": blocks,
            "transaction_index": _indexes("transactionPosition", [trace.transaction_position]),
            "transaction_hash": _hashes("transactionHash", [trace.transaction_hash]),
            "trace_address": [",".join(map(str, trace.trace_address))],
        }
        if trace.error:
            self._keep(FragmentKind.FAILED_CALLS, **call)
            return
        created = trace.result.address if trace.result else None
        sender, to = action.sender or action.address, action.to or action.refund_address or created
        if not (has_flow or (sender and to)):
            return
        call["from_address"] = _addresses("from", [sender or ""])
        call["to_address"] = _addresses("to", [to or ""])
        if changes:
            code = [_code(action.init)]
            self._keep(FragmentKind.CONTRACT_CHANGES, **call, is_creation=[creates], code=code)
        if has_flow:
            self._keep(FragmentKind.INTERNAL_TRANSFERS, **call, value=[wei.to_bytes(32)])


def _authorizations(transaction: node.RpcTransaction) -> Iterator[Authorization]:
    """Yield those that are validly signed for this chain. A block may include any others too."""
    (own_chain,) = _uint256s("chainId", [transaction.chain_id])
    for entry in transaction.authorization_list or ():
        cells = [entry.chain_id, entry.nonce, entry.y_parity or entry.v or 0, entry.r, entry.s]
        chain_id, nonce, y_parity, r, s = _uint256s("a number of an authorization", cells)
        (delegate,) = _addresses("an authorization's address", [entry.address])
        if chain_id and own_chain and chain_id != own_chain:
            continue
        if found := recover_authorization(chain_id, delegate, nonce, y_parity=y_parity, r=r, s=s):
            yield found


def _code(text: str | None) -> bytes | None:
    (code,) = hex_bytes("the creation code", [(text or "0x")[: 2 + 2 * limits.MAX_CODE_BYTES]])
    return code if code and len(code) > SELECTOR_BYTES else None


def _refuse(values: list[Any]) -> None:
    if values[0] is None:
        raise BadObjectError("the result is null: the node did not have what was asked for")
    cause = "the result is not a block, a receipt, a log, a trace or a transaction"
    raise BadObjectError(cause, quoted(values[0]))


def _convert(values: list[Any], struct: type[_Struct], what: str) -> list[_Struct]:
    try:
        if len(values) == 1:
            return [msgspec.convert(values[0], struct)]
        return msgspec.convert(values, list[struct])  # type: ignore[valid-type]
    except msgspec.ValidationError as error:
        raise BadObjectError(f"the {what} is not as a node writes it", str(error)) from error


def _prices(name: str, cells: list[Any]) -> list[int | None]:
    """Read gas prices and cap them, so that an absurd bid cannot make a block unreadable."""
    prices = _uint256s(name, cells)
    return [limits.MAX_UINT64 if price and price > limits.MAX_UINT64 else price for price in prices]
