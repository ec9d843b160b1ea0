"""Reads the flows that logs other than a token's `Transfer` show: coins, wraps and ERC-1155."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain import events
from txhound.chain.columns import Records, base_units, concatenate_records
from txhound.chain.events import WORD_BYTES, EventType
from txhound.chain.flows import FLOW_ROW, UNKNOWN, FlowKind
from txhound.chain.logs import Log, LogTable, Rows
from txhound.chain.records import ADDRESS, INTERNAL_TRANSFERS, ChainBatch

COIN_LOGGER = b"\xff" * 19 + b"\xfe"
"""Under EIP-7708 the chain itself logs each payment of the coin, as a `Transfer` from here."""


def with_coin_logs_as_payments(batch: ChainBatch) -> ChainBatch:
    """Turn EIP-7708's token transfers into internal transfers, so that each payment counts once.

    The log of a transaction's own value is dropped, and so are all logs of one that has traces.
    """
    tokens, calls = batch.token_transfers, batch.internal_transfers
    is_coin = pc.equal(tokens["token_address"], pa.scalar(COIN_LOGGER, ADDRESS))
    if not pc.any(is_coin).as_py():
        return batch
    traced = pc.is_in(tokens["transaction_hash"], calls["transaction_hash"], skip_nulls=True)
    logged = tokens.filter(pc.and_not(is_coin, traced))
    # A creation's recipient is not in its transaction, so the sender and the value identify it.
    key = ["block_number", "transaction_hash", "from_address", "value"]
    unmatched = set(_rows(batch.transactions, key))
    is_internal = []
    for payment in _rows(logged, key):
        is_internal.append(payment not in unmatched)
        unmatched.discard(payment)
    logged = logged.filter(pa.array(is_internal, pa.bool_()))
    logged = logged.append_column("trace_address", pa.nulls(len(logged), pa.string()))
    calls = pa.concat_tables([calls, logged.select(calls.column_names).cast(INTERNAL_TRANSFERS)])
    return replace(
        batch,
        internal_transfers=calls.sort_by(
            [("block_number", "ascending"), ("transaction_index", "ascending")]
        ),
        token_transfers=tokens.filter(pc.invert(is_coin)),
    )


def _rows(table: pa.Table, columns: list[str]) -> Iterator[tuple[object, ...]]:
    return zip(*(table[name].to_pylist() for name in columns), strict=True)


def logged_flows(logs: LogTable) -> Records:
    """Return wraps, unwraps and ERC-1155 transfers as rows of the table of flows, in no order."""
    parts = [
        _wrapping(logs, events.WRAPPED, "dst", "recipient"),
        _wrapping(logs, events.UNWRAPPED, "src", "sender"),
        _multi_token_transfers(logs),
    ]
    return concatenate_records(parts, FLOW_ROW)


def _wrapping(logs: LogTable, event: EventType, holder: str, side: str) -> Records:
    if not len(rows := logs.rows(event, min_words=1)):
        return np.empty(0, FLOW_ROW)
    rows = rows[logs.array["topics"][rows] == event.topic_count]
    flows, values = _flows_at(logs, rows, FlowKind.WRAP), logs.words(rows, 1)
    flows[side] = _words_of(logs.addresses(event, holder, rows))
    flows["amount"], flows["value"] = base_units(values), values.view("<u8")
    return flows


def _multi_token_transfers(logs: LogTable) -> Records:
    event = events.TRANSFER_SINGLE
    if not len(rows := logs.rows(event, events.TRANSFER_BATCH, min_words=2)):
        return np.empty(0, FLOW_ROW)
    rows = rows[logs.array["topics"][rows] == event.topic_count]
    contents = [_ids_and_counts(log) for log in logs.at(rows)]
    rows = rows.repeat([len(ids) // WORD_BYTES for ids, _ in contents])
    ids, counts = (
        np.frombuffer(b"".join(content[column] for content in contents), np.uint8)
        for column in range(2)
    )
    flows = _flows_at(logs, rows, FlowKind.NFT)
    flows["sender"] = _words_of(logs.addresses(event, "from", rows))
    flows["recipient"] = _words_of(logs.addresses(event, "to", rows))
    flows["value"] = ids.reshape(-1, WORD_BYTES).view("<u8")
    flows["amount"] = base_units(counts.reshape(-1, WORD_BYTES))
    return flows.compress(flows["amount"] > 0)


def _ids_and_counts(log: Log) -> tuple[bytes, bytes]:
    """Return a word for each id, and as many for their counts. A malformed batch has none."""
    data = log.data
    if log.event is events.TRANSFER_SINGLE:
        return data[:WORD_BYTES], data[WORD_BYTES : 2 * WORD_BYTES]
    arrays = []
    for offset in log.first_words(2):
        start = offset + WORD_BYTES
        end = start + WORD_BYTES * int.from_bytes(data[offset:start])
        arrays.append(data[start:end] if end <= len(data) else b"")
    ids, counts = arrays
    return (ids, counts) if len(ids) == len(counts) else (b"", b"")


def _flows_at(logs: LogTable, rows: Rows, kind: FlowKind) -> Records:
    own, flows = logs.array[rows], np.zeros(len(rows), FLOW_ROW)
    for name in ("block", "position", "time", "transaction"):
        flows[name] = own[name]
    flows["log_index"], flows["nonce"], flows["kind"] = own["index"], UNKNOWN, kind
    flows["hash"] = np.ascontiguousarray(own["hash"]).view("<u8").reshape(-1, 4)
    for name, column in (("asset", "address"), ("signer", "signer"), ("called", "called")):
        flows[name] = _words_of(own[column])
    flows["actor"] = flows["signer"]
    return flows


def _words_of(addresses: Records) -> np.ndarray[tuple[int, ...], np.dtype[np.uint32]]:
    return np.ascontiguousarray(addresses).view("<u4").reshape(-1, 5)
