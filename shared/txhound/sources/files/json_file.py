"""Reads JSON Lines and JSON documents: table rows, or what a node or an explorer replied."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import polars as pl

from txhound.errors import InputError
from txhound.sources.files.json_pages import ExplorerPages, indexer_page, is_explorer_reply
from txhound.sources.formats import call_tracer, json_rpc, node_objects
from txhound.sources.formats.registry import Layouts, header_in
from txhound.sources.formats.tables import TableLayout
from txhound.sources.fragments import FileSink
from txhound.sources.limits import MAX_DOCUMENT, MIB
from txhound.sources.report import quoted

CHUNK_BYTES = 8 * MIB

# Floats stay text, to be judged like any other cell.
_VALUE = msgspec.json.Decoder(float_hook=str)
_RAW = msgspec.json.Decoder(msgspec.Raw)
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ADDRESS = re.compile("0x[0-9a-fA-F]{40}")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_TOO_LARGE = f"the JSON is larger than the limit of {MAX_DOCUMENT // MIB} MiB: write a row a line"
_MORE_PAGES = (
    "warning: the file's last reply says that more pages follow, so the history is incomplete "
    "unless other files hold them"
)
_FEWEST_COLUMNS = 4
_MOST_SHAPES = 10_000


def read_json(text: io.TextIOBase, sink: FileSink, layouts: Layouts) -> None:
    call_tracer.allow_deep_calls()
    objects = _ObjectRouter(sink, layouts)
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
    if objects.unfinished_at:
        sink.report.remark(_MORE_PAGES, sink.origin(objects.unfinished_at))


class _Density:
    """Refuses JSON that has far more values for its size than any history, such as [[],[],...].

    Each value costs time and memory however short it is. The weights are those costs, in
    characters, and the allowance is for a file with a few deeply nested calls.
    """

    _CONTAINER, _VALUE, _ALLOWANCE = 16, 4, 4_000_000

    def __init__(self, sink: FileSink) -> None:
        self._sink, self._room = sink, self._ALLOWANCE

    def check(self, text: str, row: int) -> None:
        cost = self._cost(text)
        # Brackets inside a string cost nothing, and anyone can name a token so.
        self._room += len(text) - (cost if cost <= len(text) else self._cost(_STRING.sub("", text)))
        if self._room < 0:
            cause = "the JSON passes the limit on empty or tiny values, so it is not chain history"
            raise InputError(cause, self._sink.path, row)

    def _cost(self, text: str) -> int:
        containers, values = text.count("[") + text.count("{"), text.count(",") + 1
        return self._CONTAINER * containers + self._VALUE * values


def _texts(text: io.TextIOBase, sink: FileSink) -> Iterator[tuple[int, str | msgspec.Raw]]:
    """Yield the text of each line, or of each item of a document, with its row."""
    density = _Density(sink)
    lines = _lines(text, sink, density)
    head = list(itertools.islice(lines, 2))
    (first_row, first), (last_row, last) = head[0], head[-1]
    is_one_line = len(head) == 1
    if not is_one_line and (_is_complete_json(first) or first[0] == last[0] == "{"):
        yield from itertools.chain(head, lines)
        return
    rest = text.read(MAX_DOCUMENT)
    if len(first) + len(last) * (not is_one_line) + len(rest) > MAX_DOCUMENT:
        raise InputError(_TOO_LARGE, sink.path)
    density.check(rest, last_row)
    if not is_one_line:
        first += "\n" * (last_row - first_row - 1) + last
    items = _items((first + rest).encode(), first_row, sink)
    # With a whole array on one line, an item's position says more than the line's number.
    yield from enumerate((item for _, item in items), first_row) if is_one_line else items


def _lines(text: io.TextIOBase, sink: FileSink, density: _Density) -> Iterator[tuple[int, str]]:
    for row, line in enumerate(iter(lambda: text.readline(MAX_DOCUMENT), ""), 1):
        if len(line) == MAX_DOCUMENT:
            raise InputError(_TOO_LARGE, sink.path, row)
        density.check(line, row)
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

    def __init__(self, sink: FileSink, layouts: Layouts) -> None:
        self._sink, self._known = sink, layouts
        self._node = json_rpc.Decoder(sink.file, sink.report)
        self._calls = call_tracer.CallTrees(sink)
        self._pages = ExplorerPages(sink)
        self._layouts: dict[tuple[str, ...], TableLayout | None] = {}
        self._rows: dict[TableLayout, list[tuple[int, dict[str, Any]]]] = {}
        # BigQuery leaves out a key whose value is null, so columns are those of all rows so far.
        self._keys: dict[TableLayout, dict[str, None]] = {}
        self.unfinished_at: int | None = None
        """The row of the latest page, if it says that another follows."""

    def add(self, content: str | msgspec.Raw, row: int) -> None:
        value = _VALUE.decode(content)
        for item in value if isinstance(value, list) else [value]:
            if is_explorer_reply(item):
                results = self._pages.new_results(item, row)
                lines = _result_lines(content) if item is value else []
                for position, result in results:
                    self._add_row(result, row + (lines[position] if lines else 0))
            elif trees := call_tracer.call_trees_in(item):
                self._calls.add(trees, row)
            elif page := indexer_page(item):
                self._add_page(*page, row)
            elif node_objects.is_from_node(item):
                self._node.add(item, row)
                self._sink.has_rows = True
            else:
                self._add_row(item, row)

    def flush(self) -> None:
        for layout, rows in self._rows.items():
            header = header_in(layout, list(self._keys[layout]), self._sink.path)
            columns = {
                ours: _column(item.get(name) for _, item in rows)
                for name, ours in header.names.items()
            }
            numbers = [row for row, _ in rows]
            layout.read(pl.DataFrame({**columns, "row": numbers}), header, self._sink)
        self._rows.clear()
        self._node.flush(self._sink.fragments)
        self._calls.flush()
        self._sink.report.stop_at_bad_row()

    def _add_page(self, items: list[object], has_more: bool, row: int) -> None:
        self.unfinished_at = row if has_more else None
        if not items:
            self._sink.add_empty_history()
        for item in items:
            self._add_row(item, row)

    def _add_row(self, item: object, row: int) -> None:
        cells = _flat(item) if isinstance(item, dict) else {}
        if cells and (layout := self._layout(tuple(cells))):
            self._rows.setdefault(layout, []).append((row, cells))
            return
        is_first = not (self._sink.has_rows or self._rows)
        if is_first and len(cells) >= _FEWEST_COLUMNS and not self._sink.report.skips_bad_rows:
            self._known.recognise(list(cells), self._sink.path)
        is_address = isinstance(item, str) and _ADDRESS.fullmatch(item)
        cause = (
            "the JSON lists addresses, not chain history"
            if is_address
            else "the JSON is not a row of chain history, nor a node's reply"
        )
        self._sink.report.reject(cause, self._sink.origin(row), example=quoted(item))

    def _layout(self, keys: tuple[str, ...]) -> TableLayout | None:
        if keys not in self._layouts:
            if len(self._layouts) == _MOST_SHAPES:
                cause = (
                    f"the JSON's objects pass the limit of {_MOST_SHAPES:,} different sets of keys"
                )
                raise InputError(cause, self._sink.path)
            layout = self._layouts[keys] = self._known.find(keys, self._sink.path)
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


def _flat(item: dict[str, Any]) -> dict[str, Any]:
    """Make columns of an object's fields, with names such as rawContract.value."""
    if dict not in map(type, item.values()):
        return item
    flat: dict[str, Any] = {}
    for key, value in item.items():
        is_object = isinstance(value, dict)
        flat |= {f"{key}.{name}": it for name, it in value.items()} if is_object else {key: value}
    return flat
