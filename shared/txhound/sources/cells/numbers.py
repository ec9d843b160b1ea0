"""Whole numbers of up to 256 bits, exactly, without a Python object for each."""

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

FLOAT_DIGITS = 15

_DECIMAL = r"^\+?(?<whole>[0-9]+)(?:[.,](?<fraction>[0-9]*))?(?:[eE]\+?(?<exponent>-?[0-9]{1,3}))?$"
_THOUSANDS = r"^[1-9][0-9]{0,2}(?:(?:[,'\s][0-9]{3})+(?:\.0+)?|(?:\.[0-9]{3}){2,})$"
_GROUP_DIGITS = 9
_GROUPS = 9  # 81 digits; the largest uint256 has 78


def to_digits(text: pl.Series) -> pl.DataFrame:
    """Respells 123.0, 4.7E+18 and 1,000,000 as plain `digits`; null unless a whole number.

    `rounded` is true where an exponent stands for missing digits, or for more than a float holds.
    """
    cell = pl.col("text")
    ungrouped = cell.str.replace(r"\.0{1,2}$", "").str.replace_all("[^0-9]", "")
    whole, fraction, exponent = pl.col("whole"), pl.col("fraction"), pl.col("exponent")
    point = (whole.str.len_bytes().cast(pl.Int64) + exponent).clip(0)
    padded = (whole + fraction).str.pad_end(point, "0")
    is_whole = padded.str.slice(point).str.strip_chars("0") == ""
    digits = "0" + padded.str.slice(0, point).str.strip_chars_start("0")
    is_rounded = (exponent > 0) & ((exponent > fraction.str.len_bytes()) | (point > FLOAT_DIGITS))
    return (
        text.to_frame("text")
        # 21.000 is twenty-one in one country and twenty-one thousand in the next.
        .select(text=pl.when(~cell.str.contains(r"^[1-9][0-9]{0,2}\.000$")).then(cell))
        .select(text=pl.when(cell.str.contains(_THOUSANDS)).then(ungrouped).otherwise(cell))
        .select(cell.str.extract_groups(_DECIMAL).struct.unnest())
        .with_columns(fraction.fill_null(""), exponent.cast(pl.Int64).fill_null(0))
        .select(digits=pl.when(is_whole).then(digits), rounded=is_rounded)
    )


def small_words(values: pl.Series) -> pl.Series:
    """Big-endian words from a UInt128 column."""
    limbs = np.zeros((len(values), 4), ">u8")
    filled, base = values.fill_null(0), pl.Series([2**64], dtype=pl.UInt128)
    limbs[:, 2] = (filled // base).cast(pl.UInt64).to_numpy()
    limbs[:, 3] = (filled % base).cast(pl.UInt64).to_numpy()
    return _words(limbs, values.is_not_null())


def decimal_words(digits: pl.Series) -> pl.Series:
    """Big-endian words from plain digits; null beyond uint256."""
    width = _GROUP_DIGITS * _GROUPS
    padded = digits.fill_null("").str.zfill(width)
    limbs = np.zeros((8, len(digits)), np.uint64)
    overflow = np.zeros(len(digits), np.uint64)
    for start in range(0, width, _GROUP_DIGITS):
        carry = padded.str.slice(start, _GROUP_DIGITS).cast(pl.UInt64).to_numpy()
        for limb in limbs[::-1]:
            total = limb * np.uint64(10**_GROUP_DIGITS) + carry
            limb[:], carry = total & np.uint64(2**32 - 1), total >> np.uint64(32)
        overflow |= carry
    fits = (digits.str.len_bytes() <= width).fill_null(False) & pl.Series(overflow == 0)
    return _words(limbs.T.astype(">u4", order="C"), fits)


def hex_words(text: pl.Series) -> pl.Series:
    """Big-endian words from quantities such as 0x1f; null for anything else."""
    digits = text.str.extract(r"^0[xX]0*([0-9a-fA-F]{1,64})$")
    return digits.str.pad_start(64, "0").str.decode("hex", strict=False)


def _words(limbs: NDArray[np.unsignedinteger], is_valid: pl.Series) -> pl.Series:
    validity = pa.py_buffer(np.packbits(is_valid.to_numpy(), bitorder="little"))
    content = pa.py_buffer(limbs.view(np.uint8))
    return pl.Series(pa.Array.from_buffers(pa.binary(32), len(limbs), [validity, content]))
