"""Reads JSON Lines and JSON documents: table rows, or what a node or an explorer replied."""

import hashlib
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import polars as pl

from txhound.chain.networks import NETWORKS
from txhound.errors import InputError
from txhound.sources.formats import json_rpc, node_objects
from txhound.sources.formats.registry import find_layout
from txhound.sources.formats.tables import TableHeader, TableLayout
from txhound.sources.fragments import FileSink
from txhound.sources.limits import MAX_DOCUMENT, MIB
from txhound.sources.report import quoted

CHUNK_BYTES = 8 * MIB
DOWNLOAD_VERSION = 1

# Floats stay text, to be judged like any other cell.
_VALUE = msgspec.json.Decoder(float_hook=str)
_RAW = msgspec.json.Decoder(msgspec.Raw)
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ADDRESS = re.compile("0x[0-9a-fA-F]{40}")
_TOO_LARGE = f"the JSON is larger than the limit of {MAX_DOCUMENT // MIB} MiB: write a row a line"
_NOTHING_FOUND = re.compile(
    r"no ((internal )?transactions|(token )?transfers|records|logs|data) found", re.IGNORECASE
)
# These can change from one page to the next.
_VOLATILE_FIELDS = {"confirmations", "functionName", "tokenName", "tokenSymbol"}


def read_json(text: io.TextIOBase, sink: FileSink) -> None:
    objects = _ObjectRouter(sink)
    size = 0
    for row, content in _texts(text, sink):
        try:
            objects.add(content, row)
        except (msgspec.DecodeError, RecursionError) as error:
            cause, example = _explain(error)
            sink.report.reject(cause, sink.origin(row), example=example)
        size += len(content)
        if size >= CHUNK_BYTES or sink.report.must_stop:
            objects.flush()
            size = 0
    objects.flush()


def _texts(text: io.TextIOBase, sink: FileSink) -> Iterator[tuple[int, str | msgspec.Raw]]:
    """Yield the text of each line, or of each item of a document, with its row."""
    lines = _lines(text, sink)
    head = list(itertools.islice(lines, 2))
    (first_row, first), (last_row, last) = head[0], head[-1]
    is_one_line = len(head) == 1
    if not is_one_line and (_is_complete_json(first) or first[0] == last[0] == "{"):
        yield from itertools.chain(head, lines)
        return
    rest = text.read(MAX_DOCUMENT)
    if len(first) + len(last) * (not is_one_line) + len(rest) > MAX_DOCUMENT:
        raise InputError(_TOO_LARGE, sink.path)
    if not is_one_line:
        first += "\n" * (last_row - first_row - 1) + last
    items = _items((first + rest).encode(), first_row, sink)
    # With a whole array on one line, an item's position says more than the line's number.
    yield from enumerate((item for _, item in items), first_row) if is_one_line else items


def _lines(text: io.TextIOBase, sink: FileSink) -> Iterator[tuple[int, str]]:
    for row, line in enumerate(iter(lambda: text.readline(MAX_DOCUMENT), ""), 1):
        if len(line) == MAX_DOCUMENT:
            raise InputError(_TOO_LARGE, sink.path, row)
        if not line.isspace():
            yield row, line


def _is_complete_json(line: str) -> bool:
    try:
        _RAW.decode(line)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _items(document: bytes, row: int, sink: FileSink) -> Iterator[tuple[int, msgspec.Raw]]:
    try:
        values = _RAW.decode_lines(document)
    except (msgspec.DecodeError, RecursionError) as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        end = int(byte[1]) if byte else len(document.rstrip())
        line = None if isinstance(error, RecursionError) else row + document.count(b"\n", 0, end)
        raise InputError(": ".join(filter(None, _explain(error))), sink.path, line) from error
    groups = (_ITEMS.decode(v) if memoryview(v)[0] == ord("[") else [v] for v in values)
    return _with_rows(itertools.chain.from_iterable(groups), document, row)


def _with_rows(
    items: Iterable[msgspec.Raw], document: bytes, row: int
) -> Iterator[tuple[int, msgspec.Raw]]:
    position = 0
    for item in items:
        start = document.find(memoryview(item), position)
        row += document.count(b"\n", position, start)
        yield row, item
        position = start + len(item)
        row += document.count(b"\n", start, position)


def _result_lines(reply: str | msgspec.Raw) -> list[int]:
    """Return how far below a reply's first line each result begins, unless it is one line."""
    if isinstance(reply, str):
        return []
    document = bytes(reply)
    results = _ITEMS.decode(_FIELDS.decode(document)["result"])
    return [line for line, _ in _with_rows(results, document, 0)]


def _explain(error: Exception) -> tuple[str, str]:
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply", ""
    if "truncated" in str(error):
        return "the JSON ends early, as in a truncated file", ""
    return "the JSON is not valid", str(error).removeprefix("JSON is malformed: ")


class _ObjectRouter:
    """Sorts objects by what they are, and hands them over in chunks."""

    def __init__(self, sink: FileSink) -> None:
        self._sink = sink
        self._node = json_rpc.Decoder(sink.file, sink.report)
        self._pages = _ExplorerPages(sink)
        self._layouts: dict[tuple[str, ...], TableLayout | None] = {}
        self._rows: dict[TableLayout, list[tuple[int, dict[str, Any]]]] = {}
        # BigQuery leaves out a key whose value is null, so columns are those of all rows so far.
        self._keys: dict[TableLayout, dict[str, None]] = {}

    def add(self, content: str | msgspec.Raw, row: int) -> None:
        value = _VALUE.decode(content)
        for item in value if isinstance(value, list) else [value]:
            if _is_explorer_reply(item):
                results = self._pages.new_results(item, row)
                lines = _result_lines(content) if item is value else []
                for position, result in results:
                    self._add_row(result, row + (lines[position] if lines else 0))
            elif node_objects.is_from_node(item):
                self._node.add(item, row)
                self._sink.has_rows = True
            else:
                self._add_row(item, row)

    def flush(self) -> None:
        for layout, rows in self._rows.items():
            names = layout.select(list(self._keys[layout]), self._sink.path)
            columns = {
                ours: _column(item.get(name) for _, item in rows) for name, ours in names.items()
            }
            numbers = [row for row, _ in rows]
            layout.read(pl.DataFrame({**columns, "row": numbers}), TableHeader(names), self._sink)
        self._rows.clear()
        self._node.flush(self._sink.fragments)
        self._sink.report.stop_at_bad_row()

    def _add_row(self, item: object, row: int) -> None:
        if isinstance(item, dict) and (layout := self._layout(tuple(item))):
            self._rows.setdefault(layout, []).append((row, item))
        else:
            is_address = isinstance(item, str) and _ADDRESS.fullmatch(item)
            cause = (
                "the JSON lists addresses, not chain history"
                if is_address
                else "the JSON is not a row of chain history, nor a node's reply"
            )
            self._sink.report.reject(cause, self._sink.origin(row), example=quoted(item))

    def _layout(self, keys: tuple[str, ...]) -> TableLayout | None:
        if keys not in self._layouts:
            layout = self._layouts[keys] = find_layout(keys, self._sink.path)
            if layout is not None:
                self._keys.setdefault(layout, {}).update(dict.fromkeys(keys))
        return self._layouts[keys]


def _column(values: Iterable[object]) -> pl.Series:
    cells = [value if value is None or isinstance(value, str) else _cell(value) for value in values]
    return pl.Series(cells, dtype=pl.String)


def _cell(value: object, in_list: bool = False) -> str:
    """Return the text that a CSV would hold."""
    if isinstance(value, list) and not in_list:
        return ",".join(_cell(item, in_list=True) for item in value)
    return "(nested JSON)" if isinstance(value, list | dict) else str(value)


def _is_explorer_reply(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    has_envelope = "status" in value and "message" in value and "result" in value
    return has_envelope or "txhound_download" in value


class _ExplorerPages:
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
