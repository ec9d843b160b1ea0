"""A node's blocks, receipts, logs, traces and transactions, as fragments. Knows no files."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import msgspec
import pyarrow as pa

from txhound.sources import limits
from txhound.sources.fragments import REMOVED_LOG, SCHEMAS, Fragments, Kind
from txhound.sources.report import Origin, Report, quoted

_QUANTITY = re.compile(r"0[xX][0-9a-fA-F]*")
_CALLS_THAT_MOVE_NOTHING = ("delegatecall", "callcode", "staticcall")


class _Object(msgspec.Struct, rename="camel", kw_only=True, gc=False):
    """Only the fields in use are declared, as nodes and forks keep adding others."""


class _Transaction(_Object, kw_only=True):
    hash: str
    sender: str = msgspec.field(name="from")
    value: str | int
    to: str | None = None
    transaction_index: str | int | None = None
    nonce: str | int | None = None
    gas: str | int | None = None
    gas_price: str | int | None = None
    input: str | None = None
    chain_id: str | int | None = None


class _Block(_Object, kw_only=True):
    number: str | int
    timestamp: str | int
    transactions: list[Any]
    hash: str | None = None


class _Placed(_Object, kw_only=True):
    block_number: str | int
    block_hash: str | None = None
    block_timestamp: str | int | None = None


class _Log(_Placed, kw_only=True):
    address: str
    topics: Annotated[list[str], msgspec.Meta(max_length=limits.MAX_TOPICS)]
    data: str
    transaction_hash: str | None = None
    transaction_index: str | int | None = None
    log_index: str | int | None = None
    removed: bool | None = None


class _Receipt(_Placed, kw_only=True):
    transaction_hash: str
    logs: list[Any]
    transaction_index: str | int | None = None
    effective_gas_price: str | int | None = None
    gas_used: str | int | None = None
    status: str | int | bool | None = None
    contract_address: str | None = None


class _Action(_Object, kw_only=True):
    sender: str | None = msgspec.field(name="from", default=None)
    to: str | None = None
    value: str | int | None = None
    call_type: str | None = None
    # A self-destruct has these instead.
    address: str | None = None
    refund_address: str | None = None
    balance: str | int | None = None


class _Created(_Object, kw_only=True):
    address: str | None = None


class _Trace(_Placed, kw_only=True):
    action: _Action
    trace_address: Annotated[
        list[Annotated[int, msgspec.Meta(ge=0, lt=10**9)]],
        msgspec.Meta(max_length=limits.MAX_CALL_DEPTH),
    ]
    transaction_hash: str | None = None
    transaction_position: str | int | None = None
    result: _Created | None = None
    error: str | None = None


_Struct = TypeVar("_Struct", bound=_Object)


class _BadObjectError(Exception):
    """Carries a cause and, optionally, an example."""


def is_from_node(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return _is_envelope(value) or _is_block(value) or _is_receipt(value) or _is_placed(value)


def _is_envelope(value: dict[str, Any]) -> bool:
    return "jsonrpc" in value or (bool(value) and value.keys() <= {"id", "result", "error"})


def _is_block(value: dict[str, Any]) -> bool:
    return "transactions" in value or ("parentHash" in value and "uncles" in value)


def _is_receipt(value: dict[str, Any]) -> bool:
    return "logs" in value and ("transactionHash" in value or "cumulativeGasUsed" in value)


def _is_placed(value: dict[str, Any]) -> bool:
    # An explorer's rows look much like a node's, but for their `timeStamp`.
    is_event = "topics" in value or "from" in value or "traceAddress" in value
    return is_event and "blockNumber" in value and "timeStamp" not in value


class Decoder:
    """Collects decoded JSON values. A bad object goes to the report, and its siblings go on."""

    def __init__(self, file: int, report: Report) -> None:
        self._file = file
        self._report = report
        self._row = 0
        self._rows: dict[Kind, list[tuple[object, ...]]] = defaultdict(list)
        self._blocks: set[tuple[object, ...]] = set()
        self._chain_ids: dict[int, Origin] = {}

    def add(self, value: object, row: int) -> None:
        """Takes a reply, a batch of replies, or the result inside one."""
        self._row = row
        for item in value if isinstance(value, list) else [value]:
            is_reply = isinstance(item, dict) and _is_envelope(item)
            self._each([item], self._reply if is_reply else self._result)

    def absorb(self, other: "Decoder") -> None:
        for kind, rows in other._rows.items():
            self._rows[kind] += rows

    def flush(self, fragments: Fragments) -> None:
        for kind, rows in self._rows.items():
            # Tuples follow the schema's order, and end before `rounded`.
            columns = zip(SCHEMAS[kind], zip(*rows, strict=True), strict=False)
            fragments.add(kind, pa.table({f.name: pa.array(cells, f.type) for f, cells in columns}))
        fragments.chain_ids = self._chain_ids | fragments.chain_ids
        self._rows.clear()
        self._blocks.clear()

    def _each(self, items: list[Any], read: Callable[..., None], *context: object) -> None:
        for item in items:
            try:
                read(item, *context)
            except _BadObjectError as error:
                cause, *example = error.args
                self._report.reject(cause, Origin(self._file, self._row), 1, *example)

    def _keep(self, kind: Kind, *cells: object) -> None:
        self._rows[kind].append((*cells, self._file, self._row))

    def _reply(self, reply: dict[str, Any]) -> None:
        if reply.get("error") is not None:
            raise _BadObjectError("the node replied with an error", quoted(reply["error"]))
        if "result" not in reply:
            raise _BadObjectError("the JSON-RPC message has no result, so it may be a request")
        result = reply["result"]
        self._each(result if isinstance(result, list) else [result], self._result)

    def _result(self, value: object) -> None:
        if value is None:
            raise _BadObjectError("the result is null: the node did not have what was asked for")
        if not isinstance(value, dict) or _is_envelope(value) or not is_from_node(value):
            cause = "the result is not a block, a receipt, a log, a trace or a transaction"
            raise _BadObjectError(cause, quoted(value))
        if _is_block(value):
            self._block(value)
        elif _is_receipt(value):
            self._receipt(value)
        elif "topics" in value:
            self._log(value)
        elif "traceAddress" in value:
            self._trace(value)
        else:
            self._transaction(value, self._place(_convert(value, _Placed, "transaction")), None)

    def _place(self, placed: _Placed) -> int:
        return self._header(placed.block_number, placed.block_hash, placed.block_timestamp)

    def _header(self, number: str | int, block_hash: str | None, time: str | int | None) -> int:
        block_number = _number("the block's number", number, limits.MAX_BLOCK_NUMBER)
        if (number, block_hash, time) not in self._blocks:
            seconds = _optional("the block's timestamp", time, limits.MAX_TIMESTAMP)
            word = _bytes("the block's hash", block_hash, 32)
            self._keep(Kind.BLOCKS, block_number, word, seconds, seconds)
            self._blocks.add((number, block_hash, time))
        return block_number

    def _block(self, value: object) -> None:
        block = _convert(value, _Block, "block")
        if any(isinstance(transaction, str) for transaction in block.transactions):
            raise _BadObjectError(
                "the block lists only the hashes of its transactions "
                "(call eth_getBlockByNumber with true as its second parameter)"
            )
        number = self._header(block.number, block.hash, block.timestamp)
        # An empty block is history too.
        self._rows.setdefault(Kind.TRANSACTIONS, [])
        for position, transaction in enumerate(block.transactions):
            self._each([transaction], self._transaction, number, position)

    def _transaction(self, value: object, block_number: int, position: int | None) -> None:
        sent = _convert(value, _Transaction, "transaction")
        index = _optional("transactionIndex", sent.transaction_index, limits.MAX_INDEX)
        chain_id = _optional("chainId", sent.chain_id, 2**256 - 1)
        self._keep(
            Kind.TRANSACTIONS,
            block_number,
            position if index is None else index,
            _bytes("hash", sent.hash, 32),
            _bytes("from", sent.sender, 20),
            _bytes("to", None if sent.to in ("", "0x") else sent.to, 20),
            _number("value", sent.value, 2**256 - 1).to_bytes(32),
            _optional("nonce", sent.nonce),
            _optional("gas", sent.gas),
            _price("gasPrice", sent.gas_price),
            None,
            _bytes("input", sent.input[:10] if sent.input else None),
            None,
            None,
        )
        if chain_id and chain_id not in self._chain_ids:
            self._chain_ids[chain_id] = Origin(self._file, self._row)

    def _receipt(self, value: object) -> None:
        receipt = _convert(value, _Receipt, "receipt")
        status = _optional("status", receipt.status, 1)
        self._place(receipt)
        self._keep(
            Kind.RECEIPTS,
            _bytes("transactionHash", receipt.transaction_hash, 32),
            _optional("transactionIndex", receipt.transaction_index, limits.MAX_INDEX),
            _price("effectiveGasPrice", receipt.effective_gas_price),
            _optional("gasUsed", receipt.gas_used),
            None if status is None else bool(status),
            _bytes("contractAddress", receipt.contract_address, 20),
        )
        self._each(receipt.logs, self._log)

    def _log(self, value: object) -> None:
        log = _convert(value, _Log, "log")
        if log.removed:
            self._report.drop(REMOVED_LOG, Origin(self._file, self._row))
            return
        topics = [_bytes("a topic", topic, 32) for topic in log.topics]
        self._keep(
            Kind.LOGS,
            self._place(log),
            _optional("transactionIndex", log.transaction_index, limits.MAX_INDEX),
            _bytes("transactionHash", log.transaction_hash, 32),
            _optional("logIndex", log.log_index, limits.MAX_INDEX),
            _bytes("address", log.address, 20),
            *topics,
            *[None] * (limits.MAX_TOPICS - len(topics)),
            _bytes("data", log.data),
        )

    def _trace(self, value: object) -> None:
        trace = _convert(value, _Trace, "trace")
        action = trace.action
        call = (
            self._place(trace),
            _optional("transactionPosition", trace.transaction_position, limits.MAX_INDEX),
            _bytes("transactionHash", trace.transaction_hash, 32),
            ",".join(map(str, trace.trace_address)),
        )
        self._rows.setdefault(Kind.INTERNAL_TRANSFERS, [])
        if trace.error:
            self._keep(Kind.FAILED_CALLS, *call)
            return
        wei = _number("value", action.value or action.balance or 0, 2**256 - 1)
        if trace.trace_address and wei and action.call_type not in _CALLS_THAT_MOVE_NOTHING:
            created = trace.result.address if trace.result else None
            sender = _bytes("from", action.sender or action.address or "", 20)
            recipient = _bytes("to", action.to or action.refund_address or created or "", 20)
            self._keep(Kind.INTERNAL_TRANSFERS, *call, sender, recipient, wei.to_bytes(32))


def _convert(value: object, struct: type[_Struct], what: str) -> _Struct:
    try:
        return msgspec.convert(value, struct)
    except msgspec.ValidationError as error:
        raise _BadObjectError(f"the {what} is not as a node writes it", str(error)) from error


@lru_cache(maxsize=4096)
def _number(name: str, cell: str | int, maximum: int) -> int:
    # Nodes write hex; client libraries save the same objects with plain integers.
    if isinstance(cell, int):
        number = cell
    else:
        number = int("0" + cell[2:], 16) if _QUANTITY.fullmatch(cell) else -1
    if not 0 <= number <= maximum:
        bits = maximum.bit_length()
        raise _BadObjectError(f"{name} is not a hex quantity below 2^{bits}", quoted(cell))
    return number


def _optional(name: str, cell: str | int | None, maximum: int = limits.MAX_UINT64) -> int | None:
    return None if cell is None else _number(name, cell, maximum)


def _price(name: str, cell: str | int | None) -> int | None:
    """Anyone may bid more than a record holds, and that must not make a block unreadable."""
    price = _optional(name, cell, 2**256 - 1)
    return price and min(price, limits.MAX_UINT64)


def _bytes(name: str, cell: str | None, size: int | None = None) -> bytes | None:
    if cell is None:
        return None
    try:
        value = bytes.fromhex(cell[2:])
    except ValueError:
        value = None
    if value is None or cell[:2] not in ("0x", "0X") or size not in (None, len(value)):
        digits = "pairs of" if size is None else 2 * size
        raise _BadObjectError(f"{name} is not 0x and {digits} hex digits", quoted(cell))
    return value
