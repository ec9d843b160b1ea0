"""Serves the real load as a node would, from a process of its own on loopback.

The replies are rebuilt from records, which keep only a call's selector. So a call is given 132
bytes of call data, and signatures are made up. Blooms and totals of gas add up.
"""

import multiprocessing
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby
from operator import itemgetter

import msgspec

from tests.benchmarks.real_load import RealLoad
from txhound.chain.networks import ETHEREUM, NETWORKS
from txhound.sources.nodes.completeness import LogKeys, bloom_of

WORD = "ab" * 32


def text(value):
    if isinstance(value, bytes):
        return "0x" + value.hex()
    return None if value is None else hex(value)


def hash_of(number):
    return f"0x{number:064x}"


def bloom(logs):
    return f"0x{bloom_of(LogKeys(log['address'], log['topics']) for log in logs):0512x}"


def rendered(batch):
    """Yield each block of a batch, and its receipts, as a node's JSON values."""
    logged = {}
    for log in batch.logs.to_pylist():
        logged.setdefault(log["transaction_hash"], []).append(log)
    for number, rows in groupby(batch.transactions.to_pylist(), itemgetter("block_number")):
        sent, receipts, gas = [], [], 0
        for row in rows:
            at = {"blockNumber": hex(number), "blockHash": hash_of(number)}
            at["transactionIndex"] = text(row["transaction_index"])
            own, gas = text(row["transaction_hash"]), gas + (row["gas_used"] or 21_000)
            parties = {"from": text(row["from_address"]), "to": text(row["to_address"])}
            call = text(row["selector"]) + WORD * 4 if row["selector"] else "0x"
            numbers = {name: text(row[name] or 0) for name in ("nonce", "gas")}
            numbers["value"] = hex(int.from_bytes(row["value"]))
            numbers["gasPrice"] = price = text(row["gas_price"] or 0)
            signature = {"v": "0x1", "r": f"0x{WORD}", "s": f"0x{WORD}", "type": "0x0"}
            call = {"hash": own, "input": text(row["code"]) or call}
            sent.append(at | parties | numbers | signature | call)
            at["transactionHash"] = own
            logs = [at | _log(log) for log in logged.get(row["transaction_hash"], ())]
            outcome = {
                "status": hex(row["succeeded"] is not False),
                "gasUsed": hex(row["gas_used"] or 21_000),
                "cumulativeGasUsed": hex(gas),
                "effectiveGasPrice": price,
                "contractAddress": text(row["contract_address"]),
            }
            receipts.append(at | parties | outcome | {"logs": logs, "logsBloom": bloom(logs)})
        header = {"number": hex(number), "hash": hash_of(number), "parentHash": hash_of(number - 1)}
        header["timestamp"], header["gasUsed"] = hex(row["block_timestamp"]), hex(gas)
        header["logsBloom"] = bloom(log for receipt in receipts for log in receipt["logs"])
        yield header | {"transactions": sent}, receipts


def _log(log):
    topics = [text(log[name]) for name in ("topic0", "topic1", "topic2", "topic3") if log[name]]
    cells = {"address": text(log["address"]), "data": text(log["data"]), "topics": topics}
    return cells | {"logIndex": hex(log["log_index"]), "removed": False}


def serve(traffic, shape, blocks, ports):
    results = {("eth_chainId", None): msgspec.json.encode(hex(NETWORKS[ETHEREUM].chain_id))}
    for batch in RealLoad(traffic, shape).batches(0, blocks):
        for block, receipts in rendered(batch):
            results["eth_getBlockByNumber", block["number"]] = msgspec.json.encode(block)
            results["eth_getBlockReceipts", block["hash"]] = msgspec.json.encode(receipts)
    for tag in ("latest", "safe", "finalized"):
        results["eth_getBlockByNumber", tag] = msgspec.json.encode(block | {"transactions": []})

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self):
            asked = msgspec.json.decode(self.rfile.read(int(self.headers["Content-Length"])))
            result = results.get((asked["method"], next(iter(asked["params"]), None)), b"null")
            reply = {"jsonrpc": "2.0", "id": asked["id"], "result": msgspec.Raw(result)}
            body = msgspec.json.encode(reply)
            self.send_response(200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    ports.put(server.server_port)
    server.serve_forever()


@contextmanager
def loopback_node(traffic, shape, blocks):
    """Yield the URL of a node whose chain is the first `blocks` of the shape."""
    spawn = multiprocessing.get_context("spawn")
    ports = spawn.Queue()
    process = spawn.Process(target=serve, args=(traffic, shape, blocks, ports), daemon=True)
    process.start()
    try:
        yield f"http://127.0.0.1:{ports.get(timeout=900)}"
    finally:
        process.kill()
        process.join()
