"""XBlock's phishing data set: a file of transactions for each wallet, with values in ether."""

import polars as pl

from txhound.sources.formats.cells import FLOAT_DIGITS
from txhound.sources.formats.chunk import RowChunk
from txhound.sources.formats.decimals import COIN_DECIMALS, DecimalColumn
from txhound.sources.formats.explorer_rows import ExplorerDialect
from txhound.sources.formats.layout import TableLayout
from txhound.sources.fragments import FragmentKind

_XBLOCK = ExplorerDialect("BlockHeight", "TimeStamp", "TxHash", "From", "To", "ContractAddress")
_FLOATS = (
    "warning: XBlock wrote its values as floats, so the last digits of long ones are not exact"
)


def _transactions(chunk: RowChunk) -> dict[FragmentKind, pl.DataFrame]:
    amounts = DecimalColumn(chunk, "Value")
    value = chunk.require("Value", amounts.checked(amounts.scaled(COIN_DECIMALS)))
    chunk.mark_inexact(True)
    chunk.remark((amounts.significant_digits > FLOAT_DIGITS).fill_null(False), _FLOATS)
    selector = chunk.data("Input", first_bytes=4)
    return _XBLOCK.transactions(chunk, value, selector=selector, succeeded=~chunk.flag("isError"))


LAYOUTS = (
    TableLayout(
        "XBlock's transactions",
        lambda columns: columns.all("TxHash", "BlockHeight"),
        ("TxHash", "BlockHeight", "TimeStamp", "From", "To", "Value"),
        ("ContractAddress", "Input", "isError"),
        _transactions,
    ),
)
