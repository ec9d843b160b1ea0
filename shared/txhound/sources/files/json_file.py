"""Objects from JSON Lines and documents: table rows, or what a node or an explorer replied."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import polars as pl

from txhound.errors import InputError
from txhound.sources.files import explorer_replies
from txhound.sources.files.sink import FileSink
from txhound.sources.formats import json_rpc, node_objects
from txhound.sources.formats.chunk import TableHeader
from txhound.sources.formats.layout import TableLayout
from txhound.sources.formats.registry import find_layout
from txhound.sources.limits import MAX_DOCUMENT, MIB
from txhound.sources.report import quoted

CHUNK_BYTES = 8 * MIB

# Floats stay text, to be judged like any other cell.
_VALUE = msgspec.json.Decoder(float_hook=str)
_RAW = msgspec.json.Decoder(msgspec.Raw)
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ADDRESS = re.compile("0x[0-9a-fA-F]{40}")
_TOO_LARGE = f"the JSON is larger than the limit of {MAX_DOCUMENT // MIB} MiB: write a row a line"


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
    """The text of each line, or of each item of a document, with its row."""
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
    """How far below its first line each result of a reply begins; nothing for a reply on a line."""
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
        self._pages = explorer_replies.ExplorerPages(sink)
        self._layouts: dict[tuple[str, ...], TableLayout | None] = {}
        self._rows: dict[TableLayout, list[tuple[int, dict[str, Any]]]] = {}
        # BigQuery leaves out a key whose value is null, so columns are those of all rows so far.
        self._keys: dict[TableLayout, dict[str, None]] = {}

    def add(self, content: str | msgspec.Raw, row: int) -> None:
        value = _VALUE.decode(content)
        for item in value if isinstance(value, list) else [value]:
            if explorer_replies.is_reply(item):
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
            self._sink.add_rows(
                layout, pl.DataFrame({**columns, "row": numbers}), TableHeader(names)
            )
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
    """The text that a CSV would hold."""
    if isinstance(value, list) and not in_list:
        return ",".join(_cell(item, in_list=True) for item in value)
    return "(nested JSON)" if isinstance(value, list | dict) else str(value)
