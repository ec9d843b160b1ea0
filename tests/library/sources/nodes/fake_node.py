"""A JSON-RPC server on loopback with a chain that tests build, and any fault that they ask for."""

import hashlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.chains import address, wei
from txhound.chain.addresses import to_hex

KEY = "s3cretApiKey0123"


class RpcError(Exception):
    def __init__(self, code, message):
        self.reply = {"error": {"code": code, "message": message}}


@dataclass
class Http:
    """A whole HTTP reply. A `length` beyond the body's is a connection that breaks."""

    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    length: int | None = None


def digest(*parts):
    return "0x" + hashlib.sha256(repr(parts).encode()).hexdigest()


def result_in(path):
    saved = json.loads(path.read_text())
    return saved.get("result", saved) if isinstance(saved, dict) else saved


class _Server(ThreadingHTTPServer):
    # Concurrent fetches overflow the default of 5, and a dropped connection waits a second.
    request_queue_size = 128


class FakeNode:
    """A fault is a function in `faults`, under a method's name, that takes the right result."""

    def __init__(self, chain_id=1):
        self.chain_id = chain_id
        self.blocks, self.receipts, self.canonical = {}, {}, {}
        self.head = -1
        self.faults = {}
        self.on_request = lambda request: None
        self.calls = []
        self._server = _Server(("127.0.0.1", 0), _handler_for(self))
        self._server.handle_error = lambda *_: None
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/v3/{KEY}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def mine(self, *payments, seconds=12):
        """Each payment is (sender, recipient, coins)."""
        parent = self.blocks.get(self.canonical.get(self.head))
        number, block_hash = self.head + 1, digest("block", len(self.blocks))
        place = {"blockNumber": hex(number), "blockHash": block_hash}
        transactions, receipts = [], []
        for index, (sender, recipient, coins) in enumerate(payments):
            at = place | {"transactionIndex": hex(index)}
            own = digest(block_hash, index)
            parties = {"from": to_hex(address(sender)), "to": to_hex(address(recipient))}
            transactions.append(at | parties | {"hash": own, "value": hex(wei(coins))})
            outcome = {"transactionHash": own, "status": "0x1", "gasUsed": hex(21_000)}
            receipts.append(at | outcome | {"logs": []})
        block = {
            "number": hex(number),
            "hash": block_hash,
            "parentHash": parent["hash"] if parent else digest(),
            "timestamp": hex(int(parent["timestamp"], 16) + seconds if parent else 1_600_000_000),
            "transactions": transactions,
        }
        return self.add(block, receipts)

    def add(self, block, receipts):
        self.blocks[block["hash"]], self.receipts[block["hash"]] = block, receipts
        self.canonical[int(block["number"], 16)] = block["hash"]
        self.head = int(block["number"], 16)
        return self

    def grow(self, blocks, name="payer"):
        for _ in range(blocks):
            self.mine((name, f"payee {self.head}", 0.02), (f"payee {self.head}", "shop", 0.01))
        return self

    def phish(self, suspect="thief"):
        """The history of `a_phishing_chain`, which raises an alert."""
        held = 0
        for victim in range(30):
            coins = [0.5, 1, 2.3, 0.75, 5, 0.31, 1.5][victim % 7]
            self.mine((f"victim {victim}", suspect, coins), seconds=400 + 700 * (victim % 5))
            held += coins
            if victim % 10 == 9:
                self.mine((suspect, "mule", round(held - 0.000441, 6)), seconds=7200)
                held = 0
        return self

    def orphan(self, blocks):
        self.head -= blocks
        return self

    def chain(self):
        return [self.canonical[n] for n in sorted(self.canonical) if n <= self.head]

    def answer(self, request):
        method, params = request["method"], request["params"]
        self.calls.append(method)
        try:
            result = self._result(method, params)
            reply = {"result": self.faults.get(method, lambda right: right)(result)}
        except RpcError as error:
            reply = error.reply
        return {"jsonrpc": "2.0", "id": request["id"], **reply}

    def _result(self, method, params):
        match method:
            case "eth_chainId":
                return hex(self.chain_id)
            case "eth_getBlockByNumber":
                tags = {"latest": self.head, "finalized": self.head - 5}
                number = tags[params[0]] if params[0] in tags else int(params[0], 16)
                return self.blocks.get(self.canonical.get(number)) if number <= self.head else None
            case "eth_getBlockByHash":
                return self.blocks.get(params[0])
            case "eth_getBlockReceipts":
                return self.receipts.get(params[0])
            case "eth_getTransactionReceipt":
                every = (receipt for block in self.chain() for receipt in self.receipts[block])
                return next((r for r in every if r["transactionHash"] == params[0]), None)
            case "eth_getLogs":
                return [log for r in self.receipts[params[0]["blockHash"]] for log in r["logs"]]
        if method not in self.faults:
            raise RpcError(-32601, f"the method {method} does not exist/is not available")
        return None


def _handler_for(node):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            reply = node.on_request(request)
            if reply is None:
                is_batch = isinstance(request, list)
                # A batch's replies may come in any order.
                reply = (
                    [node.answer(r) for r in request[::-1]] if is_batch else node.answer(request)
                )
            if not isinstance(reply, Http):
                reply = Http(body=json.dumps(reply).encode())
            self.send_response(reply.status)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.send_header("Content-Length", reply.length or len(reply.body))
            self.end_headers()
            self.wfile.write(reply.body)

        def log_message(self, *_):
            pass

    return Handler


def failing(code, message):
    def fault(_right):
        raise RpcError(code, message)

    return fault


def at_first(times, fault, afterwards=lambda right: right):
    remaining = iter(range(times))
    return lambda value: afterwards(value) if next(remaining, None) is None else fault(value)
