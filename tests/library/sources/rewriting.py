"""Records written out again as each tool would have exported them."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from txhound.chain.amounts import exact_coins

TOPICS = [f"topic{position}" for position in range(4)]


def cryo_file(rows):
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(list(rows)), content)
    return content.getvalue()


def in_hex(row):
    return {k: "0x" + cell.hex() if isinstance(cell, bytes) else cell for k, cell in row.items()}


def _with_input(row):
    if "code" in row:
        row["input"] = row.pop("code") or row["selector"]
    return row


def _rows(table):
    for row in map(_with_input, table.to_pylist()):
        yield in_hex(row) | ({"value": int.from_bytes(row["value"])} if "value" in row else {})


def _renamed(row, **names):
    return {theirs: row[ours] for theirs, ours in names.items()}


def as_bigquery(records):
    transactions = [row | {"status": int(row["succeeded"])} for row in _rows(records.transactions)]
    logs = [row | {"topics": [row[t] for t in TOPICS if row[t]]} for row in _rows(records.logs)]
    return {"transactions.csv": transactions, "logs.json": logs}


def as_cryo(records, suffix, *, is_hex):
    def transaction(row):
        value = {"value_binary": row.pop("value")}
        own = _renamed(row, gas_limit="gas", success="succeeded")
        return {k: v for k, v in row.items() if k not in ("gas", "contract_address")} | own | value

    first = records.transactions.to_pylist()[0]
    tables = {
        "blocks": [_renamed(first, block_number="block_number", timestamp="block_timestamp")],
        "transactions": map(transaction, map(_with_input, records.transactions.to_pylist())),
        "logs": records.logs.to_pylist(),
    }
    files = {}
    for name, rows in tables.items():
        rows = [{k: v for k, v in row.items() if k != "block_timestamp"} for row in rows]
        rows = [(in_hex(row) if is_hex else row) | {"chain_id": 1} for row in rows]
        files[name + suffix] = cryo_file(rows) if suffix == ".parquet" else rows
    return files


def as_explorer_replies(records):
    def event(row, **names):
        names |= {"blockNumber": "block_number", "timeStamp": "block_timestamp"}
        names |= {"hash": "transaction_hash", "transactionIndex": "transaction_index"}
        cells = _renamed(row, **names, **{"from": "from_address", "to": "to_address"})
        return {name: "" if cell is None else str(cell) for name, cell in cells.items()}

    gas = {"nonce": "nonce", "gas": "gas", "gasPrice": "gas_price", "gasUsed": "gas_used"}
    transactions = [
        event(row, **gas, value="value", input="input", contractAddress="contract_address")
        | {"isError": str(int(not row["succeeded"]))}
        for row in _rows(records.transactions)
    ]
    tokens = [
        event(
            row,
            contractAddress="token_address",
            **{"tokenID" if row["is_nft"] else "value": "value"},
        )
        | {"tokenSymbol": "T"}
        for row in _rows(records.token_transfers)
    ]
    return {
        "w.jsonl": [{"status": "1", "message": "OK", "result": r} for r in (transactions, tokens)]
    }


def as_explorer_exports(records):
    """As if every token had 18 decimals."""

    def event(row, contract):
        place = _renamed(row, Txhash="transaction_hash", Blockno="block_number")
        parties = _renamed(row, From="from_address", To="to_address", ContractAddress=contract)
        return place | {"UnixTimestamp": row["block_timestamp"]} | parties

    tokens = list(_rows(records.token_transfers))
    return {
        "export.csv": [
            event(row, "contract_address")
            | {"Value_IN(ETH)": "0", "Value_OUT(ETH)": exact_coins(row["value"])}
            | {"Status": "" if row["succeeded"] else "Error(0)"}
            for row in _rows(records.transactions)
        ],
        "export-tokens.csv": [
            event(row, "token_address") | {"TokenValue": exact_coins(row["value"])}
            for row in tokens
            if not row["is_nft"]
        ],
        "export-nfts.csv": [
            event(row, "token_address") | {"TokenId": row["value"]}
            for row in tokens
            if row["is_nft"]
        ],
    }


def as_xblock(records):
    return {
        "wallet.csv": [
            _renamed(row, TxHash="transaction_hash", BlockHeight="block_number")
            | _renamed(row, TimeStamp="block_timestamp", From="from_address", To="to_address")
            | _renamed(row, ContractAddress="contract_address", Input="input")
            | {"Value": exact_coins(row["value"]), "isError": int(not row["succeeded"])}
            for row in _rows(records.transactions)
        ]
    }
