"""What explorers' rows have in common, in their APIs, their exports and data sets made of them."""

from dataclasses import dataclass

import polars as pl

from txhound.sources.formats.bigquery import VALUELESS_CALL_TYPES, distinct_blocks
from txhound.sources.formats.chunk import RowChunk
from txhound.sources.fragments import FragmentKind
from txhound.sources.limits import MAX_BLOCK_NUMBER

ERC_1155 = "the transfer is of an ERC-1155 token, which txhound does not follow"

_Columns = dict[str, pl.Series]
_Fragments = dict[FragmentKind, pl.DataFrame]


@dataclass(frozen=True)
class ExplorerDialect:
    """A source's names for the columns that all its tables have."""

    block: str
    time: str
    hash: str
    sender: str
    recipient: str
    contract: str

    def transactions(self, chunk: RowChunk, value: pl.Series, **details: pl.Series) -> _Fragments:
        block = self.block_of(chunk)
        is_genesis = block["block_number"] == 0
        if is_genesis.any():
            for name in (self.hash, self.sender):
                chunk.clear(name, is_genesis & chunk.text(name).str.contains("(?i)^genesis"))
        recipient = self._address(chunk, self.recipient)
        chunk.clear(self.contract, recipient.is_not_null())
        columns = {
            "from_address": self._required(chunk, self.sender, ~is_genesis),
            "to_address": recipient,
            "contract_address": self._address(chunk, self.contract),
            "value": value,
        }
        return self.fragments(chunk, FragmentKind.TRANSACTIONS, block, columns | details)

    def internal_transfers(
        self, chunk: RowChunk, value: pl.Series, failed: pl.Series, call_type: pl.Series
    ) -> _Fragments:
        """These have no path in the call tree: an API's `traceId` looks like one, but is not."""
        block = self.block_of(chunk)
        moves = ~failed & (value != pl.Series([bytes(32)])).fill_null(False)
        moves &= ~call_type.str.to_lowercase().fill_null("").is_in(VALUELESS_CALL_TYPES)
        chunk.clear(self.contract, chunk.text(self.recipient).is_not_null())
        created = self._address(chunk, self.contract)
        recipient = self._address(chunk, self.recipient).fill_null(created)
        columns = {
            "from_address": self._required(chunk, self.sender, moves),
            "to_address": chunk.require(self.recipient, recipient, moves),
            "value": value,
        }
        chunk.remark(~moves, "not internal transfers: calls that failed or moved no value")
        return self.fragments(chunk, FragmentKind.INTERNAL_TRANSFERS, block, columns, moves)

    def token(self, chunk: RowChunk) -> pl.Series:
        return self._required(chunk, self.contract)

    def token_transfers(
        self,
        chunk: RowChunk,
        token: pl.Series,
        value: pl.Series,
        is_nft: bool,
        /,
        **details: pl.Series,
    ) -> _Fragments:
        block = self.block_of(chunk)
        columns = {
            "token_address": token,
            "from_address": self._required(chunk, self.sender),
            "to_address": self._required(chunk, self.recipient),
            "value": value,
            "is_nft": chunk.everywhere(is_nft),
        }
        return self.fragments(chunk, FragmentKind.TOKEN_TRANSFERS, block, columns | details)

    def block_of(self, chunk: RowChunk) -> _Columns:
        number = chunk.require(self.block, chunk.index(self.block, MAX_BLOCK_NUMBER))
        chunk.require(self.time, chunk.text(self.time))
        hashes = chunk.hash("blockHash")
        return {"block_number": number, "block_hash": hashes, **chunk.times(self.time)}

    def fragments(
        self,
        chunk: RowChunk,
        kind: FragmentKind,
        block: _Columns,
        columns: _Columns,
        where: pl.Series | bool = True,
    ) -> _Fragments:
        place = {"block_number": block["block_number"], "transaction_hash": chunk.hash(self.hash)}
        return {
            kind: chunk.rows(place | columns, where),
            FragmentKind.BLOCKS: distinct_blocks(chunk, block),
        }

    def _required(self, chunk: RowChunk, name: str, where: pl.Series | bool = True) -> pl.Series:
        return chunk.require(name, self._address(chunk, name), where)

    def _address(self, chunk: RowChunk, name: str) -> pl.Series:
        cause = f"{name} is shortened, as on a web page (the explorer's CSV Export has it whole)"
        chunk.reject(chunk.text(name).str.contains(r"^0x.*(\.\.\.|…)"), cause, name)
        return chunk.address(name)
