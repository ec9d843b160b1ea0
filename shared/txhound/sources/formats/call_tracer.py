"""Turns the call trees of geth's `callTracer` into the flat traces of `trace_block`."""

import hashlib
import re
import sys
from collections.abc import Iterator
from typing import Any

import msgspec
import polars as pl

from txhound.sources.formats.bigquery import CREATING_CALL_TYPES
from txhound.sources.formats.json_rpc import Decoder
from txhound.sources.formats.node_objects import BadObjectError, hex_bytes, hex_number
from txhound.sources.fragments import FileSink, FragmentKind, Fragments, TopCall
from txhound.sources.limits import MAX_CALL_DEPTH
from txhound.sources.report import quoted

# Each call is two levels of JSON.
_RECURSION_LIMIT = 2 * MAX_CALL_DEPTH + 500
_HASH_IN_NAME = re.compile("0x[0-9a-f]{64}(?![0-9a-f])", re.IGNORECASE)
_CALL_TYPES = {"CALL", "CREATE", "CREATE2"}


class _CallFrame(msgspec.Struct):
    type: str
    sender: str = msgspec.field(name="from")
    to: str | None = None
    value: str | None = None
    input: str | None = None
    error: str | None = None
    calls: list[Any] | None = None


def allow_deep_calls() -> None:
    """Raise Python's recursion limit, as anyone can nest calls as deep as the EVM allows."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))


def flattened(root: object) -> Iterator[dict[str, Any]]:
    """Yield a trace for each call, with no block or transaction. Raises BadObjectError."""
    pending: list[tuple[list[int], object]] = [([], root)]
    while pending:
        path, value = pending.pop()
        try:
            frame = msgspec.convert(value, _CallFrame)
        except msgspec.ValidationError as error:
            raise BadObjectError("the call is not as callTracer writes it", str(error)) from error
        action = {"from": frame.sender, "to": frame.to, "value": frame.value}
        if frame.type.lower() in CREATING_CALL_TYPES:
            action["init"] = frame.input
        yield {
            "action": action | {"callType": frame.type.lower()},
            "error": frame.error,
            "traceAddress": path,
        }
        pending += reversed([([*path, i], call) for i, call in enumerate(frame.calls or ())])


def call_trees_in(value: object) -> list[Any]:
    """Return the entries of a reply to `debug_trace*`, or none if the value is anything else."""
    if _is_frame(value):
        return [{"result": value}]
    if not isinstance(value, dict):
        return []
    result = value.get("result")
    if _is_frame(result) or value.keys() == {"txHash", "error"}:
        return [value]
    is_of_block = isinstance(result, list) and result and isinstance(result[0], dict)
    return list(result or ()) if is_of_block and result and call_trees_in(result[0]) else []


def _is_frame(value: object) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("type"), str)
        and value["type"] in _CALL_TYPES
        and {"from", "gasUsed", "input"} <= value.keys()
        and not {"blockNumber", "block_number"} & value.keys()
    )


class CallTrees:
    """Collects a file's call trees. They name no block, so their fragments are left unplaced."""

    def __init__(self, sink: FileSink) -> None:
        self._sink = sink
        self._decoder = Decoder(sink.file, sink.report, exporter="callTracer")
        self._named_hashes = set(_HASH_IN_NAME.findall(sink.path.name))
        self._count = 0

    def add(self, entries: list[Any], row: int) -> None:
        """Read the trees of one reply. A bad one goes to the report."""
        self._sink.has_rows = True
        for entry in entries:
            try:
                self._add(entry, row, is_alone=len(entries) == 1 and not self._count)
            except BadObjectError as error:
                self._sink.report.reject(error.cause, self._sink.origin(row), example=error.example)
            self._count += 1

    def flush(self) -> None:
        decoded = Fragments()
        self._decoder.flush(decoded)
        for kind in sorted(decoded.kinds - {FragmentKind.BLOCKS}, key=str):
            self._sink.fragments.unplaced.append((kind, pl.DataFrame(decoded.take(kind))))

    def _add(self, entry: object, row: int, *, is_alone: bool) -> None:
        if not (isinstance(entry, dict) and entry.get("result")):
            raise BadObjectError("the node could not trace the transaction", quoted(entry))
        traces = list(flattened(entry["result"]))
        tx_hash = entry.get("txHash")
        if tx_hash is None and is_alone and len(self._named_hashes) == 1:
            (tx_hash,) = self._named_hashes
        place = {
            "blockNumber": 0,
            "transactionHash": tx_hash or self._stand_in(traces[0]["action"]),
        }
        self._decoder.add([trace | place for trace in traces], row)

    def _stand_in(self, action: dict[str, Any]) -> str:
        """Return a hash for a tree that names no transaction, until its top call has found one."""
        to = None if action["callType"] in CREATING_CALL_TYPES else action["to"]
        sender, recipient = hex_bytes("an address of the call", [action["from"], to], 20)
        wei = hex_number("value", action["value"] or 0, 2**256 - 1)
        stand_in = hashlib.sha256(f"{self._sink.file} {self._count}".encode()).digest()
        self._sink.fragments.top_calls[stand_in] = TopCall(sender, recipient, wei.to_bytes(32))
        return f"0x{stand_in.hex()}"
