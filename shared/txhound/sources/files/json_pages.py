"""Takes the rows out of an API's replies: an explorer's, and those of indexers."""

import hashlib
import re
from collections import Counter
from typing import Any

import msgspec

from txhound.chain.networks import NETWORKS
from txhound.errors import InputError
from txhound.sources.formats import node_objects
from txhound.sources.fragments import FileSink
from txhound.sources.report import quoted

DOWNLOAD_VERSION = 1

_NOTHING_FOUND = re.compile(
    r"no ((internal )?transactions|(token )?transfers|records|logs|data) found", re.IGNORECASE
)
# These can change from one page to the next.
_VOLATILE_FIELDS = {"confirmations", "functionName", "tokenName", "tokenSymbol"}
_ROW_KEYS = ("transfers", "rows", "items", "result")
"""Where Alchemy, Dune, Blockscout and Moralis put their rows, the first two inside `result`."""
_EVENT_KEYS = {"hash", "from", "from_address", "block_number", "blockNumber"}
_NEXT_PAGE_KEYS = ("pageKey", "next_uri", "next_page_params", "cursor")


def indexer_page(value: object) -> tuple[list[object], bool] | None:
    """Return the rows of an indexer's reply and whether more pages follow, or else None."""
    if not isinstance(value, dict) or not _EVENT_KEYS.isdisjoint(value):
        return None
    inner = value.get("result")
    if not isinstance(inner, dict):
        if "result" in value and node_objects.is_envelope(value):
            return None
        inner = value
    for key in _ROW_KEYS:
        if isinstance(inner.get(key), list):
            return inner[key], any(inner.get(name) or value.get(name) for name in _NEXT_PAGE_KEYS)
    return None


def is_explorer_reply(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    has_envelope = "status" in value and "message" in value and "result" in value
    return has_envelope or "txhound_download" in value


class ExplorerPages:
    """Drops the rows that overlap between an explorer's replies in one file.

    A client pages by asking again from the last block it saw, and most rows have no index. So
    identical rows count as often as in the reply that has most of them.
    """

    def __init__(self, sink: FileSink) -> None:
        self._sink = sink
        self._taken: dict[bytes, int] = {}

    def new_results(self, reply: dict[str, Any], row: int) -> list[tuple[int, object]]:
        """Return the results that no earlier reply had, with their positions."""
        self._check_download(reply, row)
        results = self._results(reply, row)
        if not results:
            self._sink.add_empty_history()
        seen: Counter[bytes] = Counter()
        new = []
        for position, result in enumerate(results):
            key = _fingerprint(result)
            seen[key] += 1
            if seen[key] > self._taken.get(key, 0):
                self._taken[key] = seen[key]
                new.append((position, result))
        if repeats := len(results) - len(new):
            text = "merged: rows that an earlier reply in the file has too"
            self._sink.report.remark(text, self._sink.origin(row), repeats)
        return new

    def _check_download(self, reply: dict[str, Any], row: int) -> None:
        version = reply.get("txhound_download", DOWNLOAD_VERSION)
        if _digits(version) != str(DOWNLOAD_VERSION):
            raise InputError(
                f"the download is of format version {quoted(version)} (txhound_download), and "
                f"this txhound reads version {DOWNLOAD_VERSION}: upgrade it, or download again",
                self._sink.path,
                row,
            )
        if "chainid" not in reply and "txhound_download" not in reply:
            return
        supported = {str(network.chain_id): network.chain_id for network in NETWORKS.values()}
        chain_id = supported.get(_digits(reply.get("chainid")))
        if chain_id is None:
            cause = f"chainid is not one of {', '.join(supported)}: {quoted(reply.get('chainid'))}"
            raise InputError(cause, self._sink.path, row)
        self._sink.fragments.chain_ids.setdefault(chain_id, self._sink.origin(row))

    def _results(self, reply: dict[str, Any], row: int) -> list[object]:
        status, message, result = (reply.get(key) for key in ("status", "message", "result"))
        is_ok = _digits(status) == "1"
        if is_ok and isinstance(result, list):
            return result
        if result == [] and _NOTHING_FOUND.fullmatch(str(message).strip()):
            return []
        # Not a row to skip: whatever the reply should have held would pass for no activity.
        cause = (
            f"the explorer's reply holds no list of transactions or transfers: {quoted(result)}"
            if is_ok
            else f"the explorer replied with an error, so the history is incomplete: "
            f"{quoted(message)}, {quoted(result)}. Fetch it again"
        )
        raise InputError(cause, self._sink.path, row)


def _digits(number: object) -> str:
    return str(number).removesuffix(".0")


def _fingerprint(result: object) -> bytes:
    if isinstance(result, dict):
        result = {name: cell for name, cell in result.items() if name not in _VOLATILE_FIELDS}
    content = msgspec.json.encode(result, order="sorted")
    return hashlib.blake2b(content.lower(), digest_size=16).digest()
