"""Etherscan's account listings, as its documentation describes them."""

from tests.library.sources.explorers.mock_server import Answer, MockApi

WALLET = "0x" + "a1" * 20
TOKEN = "0x" + "70" * 20
KEY = "INVENTED+KEY/0123456789"
NOTHING = {"status": "0", "message": "No transactions found", "result": []}


def refusal(text, message="NOTOK"):
    return Answer({"status": "0", "message": message, "result": text})


def a_row(action, block, number=0, **fields):
    """Rows with one `number` in one block are identical, as a transfer made twice is."""
    row = {
        "blockNumber": str(block),
        "timeStamp": str(1_700_000_000 + 12 * block),
        "hash": f"0x{block:032x}{number:032x}",
        "from": f"0x{0xB0 << 152 | block * 1000 + number:040x}",
        "to": WALLET,
        "value": str(10**18),
        "gas": "21000",
        "gasUsed": "21000",
        "input": "0x",
        "contractAddress": "",
    }
    mined = {"nonce": "0", "transactionIndex": str(number), "gasPrice": "1000000000"}
    token = mined | {"contractAddress": TOKEN, "tokenName": "Invented", "tokenSymbol": "INV"}
    row |= {
        "txlist": mined | {"isError": "0", "txreceipt_status": "1"},
        "txlistinternal": {"type": "call", "traceId": "0_1", "isError": "0", "errCode": ""},
        "tokentx": token | {"tokenDecimal": "18"},
        "tokennfttx": token | {"tokenDecimal": "0", "tokenID": "7"},
    }[action]
    if action == "tokennfttx":
        del row["value"]
    return row | fields


class MockEtherscan(MockApi):
    def __init__(self, cap=1000, **listings):
        super().__init__()
        self.listings = listings
        self.cap = cap
        self.skips_by_cap = False
        self.ignores = set()

    def right_answer(self, call):
        query = call.query
        if query["apikey"] != KEY:
            return refusal("Invalid API Key (#err2)")
        if query["chainid"] == "56":
            return refusal("Free API access is not supported for this chain. Please upgrade")
        if int(query["page"]) * int(query["offset"]) > 10_000:
            return refusal(None, "Result window is too large, PageNo x Offset size must be less")
        rows = self.rows(
            *(query[k] for k in ("action", "startblock", "endblock", "page", "offset"))
        )
        return Answer({"status": "1", "message": "OK", "result": rows} if rows else NOTHING)

    def rows(self, action, *numbers):
        first, last, page, size = map(int, numbers)
        first = 0 if "startblock" in self.ignores else first
        page = 1 if "page" in self.ignores else page
        rows = [r for r in self.listings.get(action, []) if first <= int(r["blockNumber"]) <= last]
        served = min(size, self.cap)
        skipped = (page - 1) * (served if self.skips_by_cap else size)
        # The chain grows between calls.
        confirmations = {"confirmations": str(100 + len(self.calls))}
        return [row | confirmations for row in rows[skipped : skipped + served]]
