"""Reads an event's Solidity signature, and decodes its logs into columns."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from eth_hash.auto import keccak
from numpy.typing import NDArray

from txhound.chain.columns import base_units, is_nonzero
from txhound.chain.events import WORD_BYTES
from txhound.chain.logs import LogTable, Rows

MAX_SIGNATURE_LENGTH = 2000
_MAX_WORDS, _MAX_STRING_BYTES = 1000, 1000
_SIGNATURE = re.compile(r"\s*(?:event\s+)?([A-Za-z_$][\w$]*)\s*\((.*)\)\s*;?\s*", re.DOTALL)
_PARAMETER = re.compile(
    r"\s*(?:(?:tuple)?\((?P<parts>.*)\)|(?P<base>\w+))(?P<arrays>(?:\[\d{0,4}\])*)"
    r"(?P<indexed>\s+indexed)?(?:\s+(?P<name>[A-Za-z_]\w*))?\s*",
    re.DOTALL | re.ASCII,
)
_ELEMENTARY = {
    *("address", "bool", "string", "bytes"),
    *(f"bytes{size}" for size in range(1, 33)),
    *(f"{sign}int{bits}" for sign in ("u", "") for bits in range(8, 257, 8)),
}


class AbiParameter(NamedTuple):
    """One parameter. `words` is the room that it takes, or None if it is stored by an offset."""

    name: str
    type: str
    is_indexed: bool
    words: int | None

    @property
    def has_column(self) -> bool:
        """An indexed string is logged only as its hash, and arrays and tuples fit no column."""
        is_readable = self.words is not None or (self.type == "string" and not self.is_indexed)
        return bool(self.name) and self.type in _ELEMENTARY and is_readable


class AbiEvent(NamedTuple):
    """An event that a user has named."""

    name: str
    topic: bytes
    parameters: tuple[AbiParameter, ...]


@lru_cache(maxsize=256)
def parse_event(signature: str) -> AbiEvent:
    """Parse a signature such as `Paused(address indexed account)`, or raise ValueError."""
    if len(signature) > MAX_SIGNATURE_LENGTH or signature.count("(") > 32:
        raise ValueError("the signature is too long, or is nested too deeply")
    if not (match := _SIGNATURE.fullmatch(signature)):
        raise ValueError("should be a signature such as Paused(address indexed account)")
    parameters = tuple(map(_parameter, _split(match[2])))
    names = [parameter.name.lower() for parameter in parameters if parameter.name]
    if len(set(names)) < len(names) or sum(it.is_indexed for it in parameters) > 3:
        raise ValueError("no two parameters may have one name, and three at most are indexed")
    if sum(it.words or 1 for it in parameters) > _MAX_WORDS:
        raise ValueError(f"its parameters take more than the limit of {_MAX_WORDS:,} words")
    canonical = f"{match[1]}({','.join(parameter.type for parameter in parameters)})"
    return AbiEvent(match[1], keccak(canonical.encode()), parameters)


def _split(parameters: str) -> Iterator[str]:
    """Split at the commas that are outside all brackets."""
    depth = start = 0
    for place, character in enumerate(parameters):
        depth += (character == "(") - (character == ")")
        if character == "," and not depth:
            yield parameters[start:place]
            start = place + 1
    if parameters.strip():
        yield parameters[start:]


def _parameter(text: str) -> AbiParameter:
    if not (match := _PARAMETER.fullmatch(text)):
        raise ValueError(
            f"{text.strip()[:60]!r} is not a type, then `indexed` if it is, and a name"
        )
    words: int | None
    if base := match["base"]:
        base = f"{base}256" if base in ("int", "uint") else base
        if base not in _ELEMENTARY:
            raise ValueError(
                f"{base!r} is not an ABI type: write a contract as address, "
                "an enum as uint8, and a struct as its fields in brackets"
            )
        words = None if base in ("string", "bytes") else 1
    else:
        parts = list(map(_parameter, _split(match["parts"])))
        base = f"({','.join(part.type for part in parts)})"
        words = (
            None if any(it.words is None for it in parts) else sum(it.words or 0 for it in parts)
        )
    for length in re.findall(r"\[(\d*)\]", match["arrays"]):
        words = words * int(length) if words and length else None
    return AbiParameter(match["name"] or "", base + match["arrays"], bool(match["indexed"]), words)


def decode_logs(event: AbiEvent, logs: LogTable) -> Iterator[tuple[Rows, dict[str, pl.Series]]]:
    """Yield the rows of the event's logs with their arguments, once for each number of topics.

    If the signature marks nothing as indexed, a log's topics are taken for the first parameters.
    """
    rows, declared = logs.rows(event), sum(it.is_indexed for it in event.parameters)
    if not len(rows):
        return
    topics, sizes = logs.array["topics"][rows] - 1, (logs.array["end"] - logs.array["start"])[rows]
    for count in [declared] if declared else range(min(len(event.parameters), 3) + 1):
        parameters = [
            it._replace(is_indexed=it.is_indexed if declared else place < count)
            for place, it in enumerate(event.parameters)
        ]
        width = sum(it.words or 1 for it in parameters if not it.is_indexed)
        if len(own := rows[(topics == count) & (sizes >= WORD_BYTES * width)]):
            yield own, dict(_columns(parameters, logs, own, width))


def _columns(
    parameters: list[AbiParameter], logs: LogTable, rows: Rows, width: int
) -> Iterator[tuple[str, pl.Series]]:
    data = logs.words(rows, width).reshape(len(rows), width, WORD_BYTES) if width else None
    topic, word = 1, 0
    for parameter in parameters:
        if parameter.is_indexed:
            words = logs.array[f"topic{topic}"][rows].view(np.uint8).reshape(-1, WORD_BYTES)
            topic += 1
        else:
            assert data is not None
            words, word = np.ascontiguousarray(data[:, word]), word + (parameter.words or 1)
        if parameter.has_column and parameter.type == "string":
            offsets = zip(logs.at(rows), base_units(words).tolist(), strict=True)
            yield parameter.name, pl.Series([_string(log.data, int(at)) for log, at in offsets])
        elif parameter.has_column:
            yield parameter.name, column_of(parameter.type, words)


def column_of(abi_type: str, words: NDArray[np.uint8]) -> pl.Series:
    """Convert words of an elementary type. Numbers become floats, and the rest lower-case hex."""
    if abi_type == "address":
        return hex_column(words[:, -20:])
    if abi_type == "bool":
        return pl.Series(is_nonzero(words))
    if abi_type == "string":
        return pl.Series([""] * len(words), dtype=pl.String)
    if abi_type.startswith("bytes"):
        return hex_column(words[:, : int(abi_type.removeprefix("bytes"))])
    is_negative = (words[:, 0] > 127) & abi_type.startswith("int")
    return pl.Series(np.where(is_negative, -1 - base_units(~words), base_units(words)))


def hex_column(values: NDArray[np.generic]) -> pl.Series:
    """Convert a column of addresses, hashes or other bytes of one width to lower-case hex."""
    content = np.ascontiguousarray(values)
    width = content.itemsize * (content.shape[1] if content.ndim > 1 else 1)
    array = pa.Array.from_buffers(
        pa.binary(width), len(content), [None, pa.py_buffer(content.tobytes())]
    )
    return "0x" + pl.Series(array).bin.encode("hex")


def _string(data: bytes, offset: int) -> str:
    start = offset + WORD_BYTES
    length = min(int.from_bytes(data[offset:start]), _MAX_STRING_BYTES)
    return data[start : start + length].decode(errors="replace")
