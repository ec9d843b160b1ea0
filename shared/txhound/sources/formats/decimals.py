"""Reads amounts that are written in whole coins or tokens, such as 1,234.5, without a float."""

from collections.abc import Sequence

import polars as pl

from txhound.chain.networks import NETWORKS
from txhound.sources.formats.cells import decimal_words
from txhound.sources.formats.rows import RowChunk

COIN_DECIMALS, GWEI_DECIMALS = 18, 9

_EXPONENT = "(?:[eE][+-]?[0-9]{1,3})?"
_PARTS = r"^(?<whole>[0-9]*)\.?(?<fraction>[0-9]*)(?:[eE]\+?(?<exponent>-?[0-9]+))?$"
_USUAL_DECIMALS = 18
_DECIMALS_ASSUMED = (
    f"warning: the export does not state tokens' decimals, so {_USUAL_DECIMALS} are assumed and "
    "amounts may be off by a power of ten. Logs or API replies of the same transfers correct them"
)


class DecimalColumn:
    """A column of amounts such as 1,234.5, read without a float. Bad cells give nulls."""

    def __init__(self, chunk: RowChunk, name: str, witnesses: Sequence[str] = ()) -> None:
        """`witnesses` are other columns of numbers, which can show what a comma means."""
        self._chunk = chunk
        self._name = name
        parts = _plain_decimals(chunk, name, witnesses).str.extract_groups(_PARTS).struct.unnest()
        self.has_exponent = parts["exponent"].is_not_null()
        fraction = parts["fraction"].str.strip_chars_end("0")
        self._digits = (parts["whole"] + fraction).str.strip_chars_start("0")
        exponent = parts["exponent"].cast(pl.Int64).fill_null(0)
        self.places = fraction.str.len_bytes().cast(pl.Int64) - exponent
        self.significant_digits = self._digits.str.strip_chars_end("0").str.len_bytes()

    def scaled(self, decimals: pl.Series | int) -> pl.Series:
        """Return words in smallest units, with further places cut off; null beyond uint256."""
        length = (self._digits.str.len_bytes().cast(pl.Int64) - self.places + decimals).clip(0)
        return decimal_words(self._digits.str.pad_end(length, "0").str.slice(0, length))

    def exactly(self, decimals: pl.Series | int) -> pl.Series:
        cause = f"{self._name} has more decimal places than the coin or token has"
        self._chunk.reject(self.places > decimals, cause, self._name)
        return self.checked(self.scaled(decimals))

    def checked(self, words: pl.Series) -> pl.Series:
        return self._chunk.checked(self._name, self._digits, words, "below 2^256 smallest units")


def _plain_decimals(chunk: RowChunk, name: str, witnesses: Sequence[str]) -> pl.Series:
    """Respell as plain decimals. 1,234 and 1.234 are read as the numbers around them are."""
    text = chunk.text(name)
    by_point, by_comma = _readings(text)
    either = chunk.checked(name, text, by_point.fill_null(by_comma), "an amount, like 1,234.5")
    is_ambiguous = by_point != by_comma
    if not is_ambiguous.any():
        return either
    points, commas = _readings(pl.concat([text, *map(chunk.text, witnesses)], rechunk=True))
    has_point = (points.is_not_null() & commas.is_null()).any()
    has_comma = (commas.is_not_null() & points.is_null()).any()
    if has_comma and not has_point:
        return by_comma
    # Where the comma marks decimals, a spreadsheet does not put it between cells.
    if has_comma or not (has_point or chunk.header.delimiter in (",", None)):
        cause = (
            f"{name} is ambiguous, as the file does not show whether a comma or a point marks "
            "decimals (use the export as it was downloaded)"
        )
        chunk.reject(is_ambiguous, cause, name)
    return either


def _readings(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    return _read_with_marks(text, mark=".", group=","), _read_with_marks(text, mark=",", group=".")


def _read_with_marks(text: pl.Series, mark: str, group: str) -> pl.Series:
    separator = rf"[{group}'\u2019\s]"
    grouped = rf"[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+(?:[{mark}][0-9]+)?"
    ungrouped = rf"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}"
    number = text.str.extract(rf"^\+?({grouped}|{ungrouped})$")
    return number.str.replace_all(separator, "").str.replace(",", ".", literal=True)


def token_amounts(
    chunk: RowChunk, amounts: DecimalColumn, tokens: pl.Series, stated: pl.Series | None = None
) -> pl.Series:
    """Scale by the `stated` decimals, or else by a well-known token's, or else by the usual ones.

    Every digit is kept, as the merge finds the exact row by them.
    """
    of_known = {
        address.hex(): token.decimals
        for network in NETWORKS.values()
        for address, token in network.assets.items()
    }
    known = tokens.bin.encode("hex").replace_strict(of_known, default=None, return_dtype=pl.Int64)
    if stated is not None:
        known = stated.fill_null(known)
    fewest = amounts.places.clip(0)
    decimals = known.fill_null(_USUAL_DECIMALS)
    # Spam tokens send amounts that fit in 256 bits only with fewer decimals.
    words = amounts.scaled(decimals.zip_with(decimals >= fewest, fewest))
    words = amounts.checked(words.fill_null(amounts.scaled(fewest)))
    chunk.mark_inexact(True)
    chunk.remark(known.is_null() | (known < fewest), _DECIMALS_ASSUMED)
    return words
