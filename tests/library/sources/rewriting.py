"""Records written out again as each tool would have exported them."""

import io
import json
from datetime import UTC, datetime
from decimal import Decimal, localcontext
from itertools import groupby

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from txhound.chain.amounts import exact_coins
from txhound.chain.networks import ETHEREUM, NETWORKS

TOPICS = [f"topic{position}" for position in range(4)]
KNOWN_TOKENS = {f"0x{at.hex()}": token for at, token in NETWORKS[ETHEREUM].assets.items()}
ISO = "%Y-%m-%dT%H:%M:%S.000Z"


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


def _decimals(row):
    token = KNOWN_TOKENS.get(row["token_address"])
    return token.decimals if token else 18


def _whole_tokens(row):
    with localcontext(prec=99):
        return f"{Decimal(row['value']).scaleb(-_decimals(row)).normalize():f}"


def _dated(row, spelling):
    return datetime.fromtimestamp(row["block_timestamp"], UTC).strftime(spelling)


def _cells(row, names, **more):
    """`names` has our name of each column, or theirs:ours."""
    pairs = [(name.split(":")[0], name.split(":")[-1]) for name in names.split()]
    return {theirs: row[ours] for theirs, ours in pairs} | more


def _tables(records):
    """Transactions, internal transfers, ERC-20 transfers and NFT transfers."""
    tokens = list(_rows(records.token_transfers))
    return (
        list(_rows(records.transactions)),
        list(_rows(records.internal_transfers)),
        [row for row in tokens if not row["is_nft"]],
        [row for row in tokens if row["is_nft"]],
    )


def _steps(row):
    return list(map(int, row["trace_address"].split(",")))


def as_bigquery(records):
    transactions = [
        {"status": int(row.pop("succeeded"))} | row for row in _rows(records.transactions)
    ]
    logs = [row | {"topics": [row[t] for t in TOPICS if row[t]]} for row in _rows(records.logs)]
    traces = list(_rows(records.internal_transfers))
    return {"transactions.csv": transactions, "logs.json": logs, "traces.csv": traces}


def as_cryo(records, suffix, *, is_hex):
    def transaction(row):
        value = {"value_binary": row.pop("value")}
        own = _renamed(row, gas_limit="gas", success="succeeded")
        return (
            {k: v for k, v in row.items() if k not in ("gas", "contract_address", "succeeded")}
            | own
            | value
        )

    times = {
        row["block_number"]: row["block_timestamp"] for row in records.transactions.to_pylist()
    }
    tables = {
        "blocks": [{"block_number": number, "timestamp": time} for number, time in times.items()],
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
            event(row, "token_address") | {"TokenValue": _whole_tokens(row)}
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


def workbook(**sheets):
    """Each sheet is a list of rows, which are lists of cells or dictionaries under a header."""
    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        if rows and isinstance(rows[0], dict):
            rows = [list(rows[0]), *(list(row.values()) for row in rows)]
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def as_workbook(records):
    sheets = {name[:-4]: rows for name, rows in as_explorer_exports(records).items() if rows}
    for row in sheets.get("export-nfts", ()):
        row["TokenId"] = str(row["TokenId"])
    return {"exports.xlsx": workbook(**sheets)}


def as_old_explorer_exports(records):
    return {
        name: [
            {column: cell for column, cell in row.items() if column != "Blockno"} for row in rows
        ]
        for name, rows in as_explorer_exports(records).items()
    }


def as_trimmed_txlist(records):
    names = "blockNumber:block_number timeStamp:block_timestamp hash:transaction_hash value"
    parties = " from:from_address to:to_address"
    return {"txlist.csv": [_cells(row, names + parties) for row in _tables(records)[0]]}


def _displayed(row, **more):
    names = "Blockno:block_number From:from_address To:to_address"
    status = "Success" if row.get("succeeded", True) else "Fail"
    place = {"Transaction Hash": row["transaction_hash"], "Status": status}
    return place | _cells(row, names) | {"DateTime (UTC)": _dated(row, "%Y-%m-%d %H:%M:%S")} | more


def _displayed_tokens(tokens, column):
    for row in tokens:
        token = KNOWN_TOKENS.get(row["token_address"])
        asset = {column: f"Some Token({token.symbol if token else 'USDT'})"}
        worth = {"Value (USD)": "$1,234.50" if token else "$0.00"}
        yield _displayed(row, Type="ERC-20", Amount=_whole_tokens(row)) | worth | asset


def as_pages(records):
    sent, calls, tokens, _ = _tables(records)
    internal = [_displayed(row, Amount=f"{exact_coins(row['value'])} ETH") for row in calls]
    return {
        "page.csv": [
            _displayed(row, Amount=exact_coins(row["value"])) | {"Txn Fee": "0.0001"}
            for row in sent
        ],
        "internal.csv": [
            {"Parent Transaction Hash": r.pop("Transaction Hash")} | r for r in internal
        ],
        "tokens.csv": list(_displayed_tokens(tokens, "Token")),
    }


def as_advanced_filter(records):
    sent, calls, tokens, _ = _tables(records)
    ether = {"Value (USD)": "$1.00", "Asset": "Ethereum(ETH)"}
    rows = [
        _displayed(row, Type=kind, Amount=exact_coins(row["value"])) | ether
        for kind, some in (("Tx", sent), ("Internal Tx", calls))
        for row in some
    ]
    renamed = {"Blockno": "Block", "DateTime (UTC)": "Age"}
    rows += _displayed_tokens(tokens, "Asset")
    return {"filter.csv": [{renamed.get(k, k): cell for k, cell in row.items()} for row in rows]}


def _of_blockscout(row, time="UnixTimestamp", **more):
    names = "TxHash:transaction_hash BlockNumber:block_number FromAddress:from_address"
    dated = {time: _dated(row, "%Y-%m-%d %H:%M:%S.000000Z")}
    return _cells(row, names + " ToAddress:to_address", **dated, **more)


def as_blockscout(records):
    sent, calls, tokens, _ = _tables(records)
    topics = "FirstTopic:topic0 SecondTopic:topic1 ThirdTopic:topic2 FourthTopic:topic3"
    log = "TxHash:transaction_hash Index:log_index BlockNumber:block_number Data:data "
    return {
        "transactions.csv": [
            _of_blockscout(r, ContractAddress=r["contract_address"], Type="IN", Value=r["value"])
            | {"Fee": 1, "Status": "ok" if r["succeeded"] else "error", "ErrCode": ""}
            for r in sent
        ],
        "internal.csv": [
            _of_blockscout(r, Index=1, CallType="call", Value=r["value"], Output="", ErrCode="")
            for r in calls
        ],
        "tokens.csv": [
            _of_blockscout(r, TokenContractAddress=r["token_address"], TokenDecimals=_decimals(r))
            | {"TokenSymbol": "T", "TokensTransferred": r["value"], "Status": "ok", "ErrCode": ""}
            for r in tokens
        ],
        "logs.csv": [
            _cells(r, f"{log} ContractAddress:address {topics}") for r in _rows(records.logs)
        ],
    }


def as_blockscout_filter(records):
    def entry(row, kind, fee, **cells):
        empty = "TokenContractAddressHash", "TokenDecimals", "TokenValue", "TokenID", "Value"
        place = _of_blockscout(row, "UtcTimestamp", Type=kind, Fee=fee)
        return place | dict.fromkeys(empty) | cells

    sent, calls, tokens, nfts = _tables(records)
    rows = [entry(row, "coin_transfer", 21_000, Value=row["value"]) for row in sent]
    rows += [entry(row, "coin_transfer", 55, Value=row["value"]) for row in calls]
    for row in tokens + nfts:
        amount = {"TokenDecimals": _decimals(row), "TokenValue": _whole_tokens(row)}
        kind, cells = (
            ("ERC-721", {"TokenID": row["value"]}) if row["is_nft"] else ("ERC-20", amount)
        )
        rows.append(
            entry(row, kind, 21_000, TokenContractAddressHash=row["token_address"], **cells)
        )
    return {"filter.csv": rows}


def as_blockscout_api(records):
    def item(row, names, **more):
        parties = {
            side: row[f"{side}_address"] and {"hash": row[f"{side}_address"]}
            for side in ("from", "to")
        }
        return _cells(row, "block_number " + names, timestamp=_dated(row, ISO), **parties, **more)

    sent, _, tokens, nfts = _tables(records)
    names = (
        "hash:transaction_hash position:transaction_index nonce gas_limit:gas gas_price gas_used"
    )
    transactions = [
        item(row, names + " raw_input:input", value=str(row["value"]), result="success")
        | {"status": "ok" if row["succeeded"] else "error"}
        | {"created_contract": row["contract_address"] and {"hash": row["contract_address"]}}
        for row in sent
    ]
    transfers = [
        item(row, "transaction_hash log_index", total={field: str(row["value"])})
        | {"token": {"address_hash": row["token_address"], "type": kind, "decimals": "18"}}
        for kind, field, some in (("ERC-20", "value", tokens), ("ERC-721", "token_id", nfts))
        for row in some
    ]
    return {
        "api.jsonl": [{"items": it, "next_page_params": None} for it in (transactions, transfers)]
    }


def _of_dune(row, names, prefix="", **more):
    dated = {f"{prefix}block_time": _dated(row, "%Y-%m-%d %H:%M:%S.000 UTC")}
    return _cells(row, f"{prefix}block_number:block_number {names}", **dated, **more)


_DUNE_TRANSFER = "from:from_address to:to_address "


def as_dune(records):
    sent, calls, tokens, nfts = _tables(records)
    transaction = "value gas_limit:gas gas_price gas_used nonce index:transaction_index data:input"
    place = "tx_hash:transaction_hash tx_index:transaction_index "
    event = (
        _DUNE_TRANSFER
        + "contract_address:token_address evt_tx_hash:transaction_hash evt_index:log_index"
    )
    return {
        "transactions.csv": [
            _of_dune(row, f"{_DUNE_TRANSFER} {transaction} hash:transaction_hash success:succeeded")
            for row in sent
        ],
        "traces.csv": [
            _of_dune(row, f"{_DUNE_TRANSFER} {place} value", success=True, tx_success=True)
            | {"type": "call", "call_type": "call", "error": "<nil>"}
            | {"trace_address": f"[{row['trace_address'].replace(',', ' ')}]"}
            for row in calls
        ],
        "logs.csv": [
            _of_dune(
                row, f"{place} contract_address:address index:log_index data {' '.join(TOPICS)}"
            )
            for row in _rows(records.logs)
        ],
        "erc20.csv": [_of_dune(row, f"{event} value", "evt_") for row in tokens],
        "erc721.csv": [_of_dune(row, f"{event} tokenId:value", "evt_") for row in nfts],
    }


def as_dune_transfers(records):
    sent, calls, tokens, _ = _tables(records)
    names = _DUNE_TRANSFER + "tx_hash:transaction_hash tx_index:transaction_index amount_raw:value"
    rows = [
        _of_dune(row, names, blockchain="ethereum", token_standard=standard, symbol="T")
        | {"contract_address": row.get("token_address"), "evt_index": row.get("log_index")}
        | {"trace_address": _steps(row) if "trace_address" in row else []}
        for standard, some in (("native", sent + calls), ("erc20", tokens))
        for row in some
        if row.get("succeeded", True)
    ]
    return {"results.json": json.dumps({"execution_id": "1", "result": {"rows": rows}})}


def as_aws(records):
    sent, calls, tokens, nfts = _tables(records)
    place = "block_number from_address to_address "
    receipt = "receipt_gas_used:gas_used receipt_contract_address:contract_address"
    tables = {
        "transactions": (
            sent,
            f"hash:transaction_hash transaction_index nonce gas gas_price input {receipt}",
        ),
        "traces": (calls, "transaction_hash transaction_index trace_address"),
        "token_transfers": (tokens + nfts, "transaction_hash log_index token_address"),
    }
    return {
        f"{name}/date=2024-01-01/part-00000.snappy.parquet": cryo_file(
            _cells(row, place + names, value=float(row["value"]))
            | {"block_timestamp": datetime.fromtimestamp(row["block_timestamp"], UTC)}
            | ({"receipt_status": int(row["succeeded"])} if "succeeded" in row else {})
            for row in rows
        )
        for name, (rows, names) in tables.items()
        if rows
    }


def as_google(records):
    def entry(row, names, **more):
        dated = {"block_timestamp": _dated(row, "%Y-%m-%d %H:%M:%S UTC")}
        return _cells(
            row, f"block_number transaction_hash transaction_index {names}", **dated, **more
        )

    sent, calls, tokens, nfts = _tables(records)
    parties = "from_address to_address "
    receipt = parties + "contract_address gas_used cumulative_gas_used:gas_used"
    traces = [
        entry(row, "", trace_type="call", trace_address=_steps(row))
        | {"action": _cells(row, parties, call_type="call", value_lossless=str(row["value"]))}
        for row in calls
    ]
    return {
        "transactions.json": [
            entry(row, parties + "nonce gas input", chain_id=1)
            | {name: {"string_value": str(row[name])} for name in ("value", "gas_price")}
            for row in sent
        ],
        "receipts.csv": [entry(row, receipt, status=int(row["succeeded"])) for row in sent],
        "traces.parquet": traces and cryo_file(traces),
        "token_transfers.csv": [
            entry(row, parties + "event_index:log_index address:token_address", removed=False)
            | {"event_type": "ERC-721" if row["is_nft"] else "ERC-20"}
            | {"token_id": row["value"] if row["is_nft"] else None}
            | {"quantity": 1 if row["is_nft"] else row["value"]}
            for row in tokens + nfts
        ],
    }


def as_alchemy(records):
    def transfer(row, category, suffix):
        is_nft = category == "erc721"
        raw = {"value": None if is_nft else hex(row["value"]), "address": row.get("token_address")}
        return _cells(row, "hash:transaction_hash from:from_address to:to_address") | {
            "blockNum": hex(row["block_number"]),
            "uniqueId": f"{row['transaction_hash']}:{suffix}",
            "value": None if is_nft else row["value"] / 1e18,
            "erc721TokenId": f"0x{row['value']:064x}" if is_nft else None,
            "erc1155Metadata": None,
            "asset": "BNB" if "token_address" in row else "ETH",
            "category": category,
            "rawContract": raw | {"decimal": "0x12"},
            "metadata": {"blockTimestamp": _dated(row, ISO)},
        }

    sent, calls, tokens, nfts = _tables(records)
    transfers = [
        *(transfer(row, "external", "external") for row in sent if row["succeeded"]),
        *(
            transfer(r, "internal", f"internal:{r['trace_address'].replace(',', '_')}")
            for r in calls
        ),
        *(transfer(row, "erc20", f"log:{row['log_index']}") for row in tokens),
        *(transfer(row, "erc721", f"log:{row['log_index']}") for row in nfts),
    ]
    return {"transfers.json": [{"jsonrpc": "2.0", "id": 1, "result": {"transfers": transfers}}]}


def as_moralis(records):
    names = "block_number transaction_hash transaction_index log_index from_address to_address"
    rows = [
        _cells(row, names + " address:token_address", value=str(row["value"]), possible_spam=False)
        | {"block_timestamp": _dated(row, ISO), "token_symbol": "T", "token_decimals": "18"}
        | {"value_decimal": _whole_tokens(row)}
        for row in _tables(records)[2]
    ]
    return {"transfers.json": [{"page": 0, "cursor": None, "result": rows}]}


def as_flipside(records):
    def entry(row, names, **more):
        place = "block_number tx_hash:transaction_hash tx_position:transaction_index"
        dated = {"block_timestamp": _dated(row, "%Y-%m-%d %H:%M:%S.000")}
        cells = _cells(row, f"{place} from_address to_address {names}", **dated, **more)
        return {name.upper(): cell for name, cell in cells.items()}

    sent, calls, tokens, _ = _tables(records)
    names = "nonce gas_limit:gas gas_used input_data:input tx_succeeded:succeeded"
    return {
        "transactions.csv": [
            entry(
                r,
                names,
                value=exact_coins(r["value"]),
                gas_price=exact_coins(r["gas_price"] * 10**9),
            )
            for r in sent
        ],
        "traces.csv": [
            entry(
                r,
                "value_precise_raw:value",
                value=r["value"] / 1e18,
                type="CALL",
                trace_succeeded=True,
            )
            | {"TRACE_ADDRESS": r["trace_address"].replace(",", "_")}
            for r in calls
        ],
        "tokens.csv": [
            entry(
                r, "event_index:log_index contract_address:token_address raw_amount_precise:value"
            )
            | {"DECIMALS": _decimals(r), "AMOUNT": _whole_tokens(r)}
            for r in tokens
        ],
    }


def as_blockchair(records):
    names = (
        "block_id:block_number index:transaction_index value nonce gas_limit:gas gas_price gas_used"
    )
    rows = [
        _cells(row, names, time=_dated(row, "%Y-%m-%d %H:%M:%S"), failed=int(not row["succeeded"]))
        | {"hash": row["transaction_hash"][2:], "sender": row["from_address"][2:]}
        | {"recipient": (row["to_address"] or row["contract_address"])[2:]}
        | {"type": "call" if row["to_address"] else "create", "input_hex": row["input"][2:]}
        for row in _tables(records)[0]
    ]
    return {"transactions.csv": rows}


def as_call_tracer(records):
    """With the transactions, which give the trees their blocks."""

    def frame(row):
        cells = _cells(row, "from:from_address to:to_address", value=hex(row["value"]))
        return cells | {"type": "CALL", "gasUsed": "0x1", "input": "0x", "calls": []}

    sent, calls, *_ = _tables(records)
    trees = {row["transaction_hash"]: frame(row) for row in sent}
    for tx_hash, rows in groupby(calls, lambda row: row["transaction_hash"]):
        for row in rows:
            parent = trees[tx_hash]
            for step in _steps(row):
                while len(parent["calls"]) <= step:
                    parent["calls"].append(frame(row | {"value": 0}))
                parent = parent["calls"][step]
            parent["value"] = hex(row["value"])
    result = [{"txHash": tx_hash, "result": tree} for tx_hash, tree in trees.items()]
    reply = {"jsonrpc": "2.0", "id": 1, "result": result}
    return {"calls.json": [reply], "transactions.csv": as_bigquery(records)["transactions.csv"]}


OWN_LAYOUT = {
    "unit": "whole",
    "succeeded": "done",
    "failed": "bounced",
    "columns": {
        **{"block_number": "Height", "block_timestamp": "When", "transaction_hash": "Ref"},
        **{"from_address": "Payer", "to_address": "Payee", "value": "Sum", "status": "State"},
        **{"token_address": "Asset address", "decimals": "Places"},
    },
}


def as_own_layout(records):
    sent, _, tokens, _ = _tables(records)
    names = "Height:block_number Ref:transaction_hash Payer:from_address Payee:to_address"
    rows = [
        _cells(row, names, When=_dated(row, "%Y-%m-%d %H:%M:%S"))
        | {"State": "Done" if row.get("succeeded", True) else "Bounced"}
        | (
            {
                "Sum": _whole_tokens(row),
                "Asset address": row["token_address"],
                "Places": _decimals(row),
            }
            if "token_address" in row
            else {"Sum": exact_coins(row["value"]), "Asset address": "", "Places": ""}
        )
        for row in sent + tokens
    ]
    return {"ledger.csv": rows}
