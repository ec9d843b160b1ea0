"""Builders of rows, and of the files that exporters and nodes would write for them."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from txhound.chain import events
from txhound.errors import InputError
from txhound.sources.history import read_history

TRANSFER = "0x" + events.TRANSFER.topic.hex()
TIME = 1_700_000_000
SUFFIXES = [".csv", ".json", ".parquet", ".csv.gz", ".json.gz"]


def address(number):
    return f"0x{number:040x}"


def word(number):
    return f"0x{number:064x}"


def without(row, *names):
    return {name: cell for name, cell in row.items() if name not in names}


def _in_block(block):
    return {"block_number": block, "block_timestamp": TIME + 12 * block}


def a_transaction(number=1, block=100, **cells):
    parties = {"from_address": address(0xA), "to_address": address(0xB)}
    return {"hash": word(number), **_in_block(block), **parties, "value": 5000} | cells


def a_token_transfer(number=1, block=100, **cells):
    transfer = without(a_transaction(number, block), "hash")
    token = {"token_address": address(0xC), "transaction_hash": word(number), "log_index": 0}
    return token | transfer | cells


def a_log(number=1, block=100, **cells):
    """The log of `a_token_transfer`."""
    event = {"address": address(0xC), "topics": [TRANSFER, word(0xA), word(0xB)]}
    place = {"transaction_hash": word(number), "log_index": 0, **_in_block(block)}
    return place | event | {"data": word(5000)} | cells


def a_trace(path, number=1, **cells):
    call = {"transaction_hash": word(number), "trace_address": path, "call_type": "call"}
    return call | without(a_transaction(), "hash") | {"error": None, "status": 1} | cells


def a_node_transaction(number=1, **fields):
    parties = {"from": address(0xA), "to": address(0xB)}
    return {"hash": word(number), **parties, "value": hex(5000), "chainId": "0x1"} | fields


def a_node_block(*transactions, block=100, **fields):
    header = {"number": hex(block), "hash": word(block), "timestamp": hex(TIME + 12 * block)}
    return header | {"transactions": list(transactions)} | fields


def a_node_log(number=1, block=100, **fields):
    place = {"blockNumber": hex(block), "transactionHash": word(number), "logIndex": "0x0"}
    return place | {name: a_log()[name] for name in ("address", "topics", "data")} | fields


def a_node_receipt(*logs, number=1, block=100, **fields):
    place = {"blockNumber": hex(block), "blockHash": word(block), "transactionHash": word(number)}
    return place | {"status": "0x1", "gasUsed": hex(21_000), "logs": list(logs)} | fields


def csv_text(rows, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({k: ",".join(v) if isinstance(v, list) else v for k, v in row.items()})
    return text.getvalue()


def write(path, content):
    """Text and bytes go as they are; rows go in the format that the file's name says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list) and path.suffix == ".parquet":
        rows = [row | {"value": str(row["value"])} if "value" in row else row for row in content]
        pq.write_table(pa.Table.from_pylist(rows), path)
        return path
    if isinstance(content, list):
        is_csv = ".csv" in path.suffixes
        content = csv_text(content) if is_csv else "".join(json.dumps(r) + "\n" for r in content)
    if isinstance(content, str):
        content = content.encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def read(folder, files, **options):
    return read_history([write(folder / name, rows) for name, rows in files.items()], **options)


def refusal(folder, files, **options):
    with pytest.raises(InputError) as caught:
        read(folder, files, **options)
    return caught.value


def amounts(table):
    return [int.from_bytes(value) for value in table["value"].to_pylist()]
