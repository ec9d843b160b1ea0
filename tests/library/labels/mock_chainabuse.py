"""Chainabuse's GET /reports, as its documentation describes it."""

import base64

from tests.library.sources.explorers.mock_server import Answer, MockApi

KEY = "ca_invented0123456789"


def a_report(address, number=1, **fields):
    return {
        "id": f"report-{number}",
        "createdAt": f"2024-01-02T03:04:{number % 60:02}.000Z",
        "scamCategory": "PHISHING",
        "addresses": [{"address": address, "chain": "ETH"}, {"domain": "example.invalid"}],
        "trusted": False,
        "checked": number == 1,
    } | fields


class MockChainabuse(MockApi):
    def __init__(self):
        super().__init__()
        self.reports = {}

    def right_answer(self, call):
        login = base64.b64decode(call.headers["Authorization"].removeprefix("Basic ")).decode()
        if login.split(":")[0] != KEY:
            return Answer({"reason": "Your API key is wrong"}, 401)
        size, page = int(call.query["perPage"]), int(call.query["page"])
        if call.path != "/v0/reports" or size > 50 or page < 1:
            return Answer({"reason": "Bad request"}, 400)
        reports = self.reports.get(call.query["address"], [])
        return Answer({"reports": reports[(page - 1) * size :][:size], "count": len(reports)})
