"""Converts columns of numbers and times from their many spellings.

Numbers of up to 256 bits stay exact, with no Python object for each. A time with no zone is UTC.
"""

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from txhound.sources.limits import MAX_TIMESTAMP

FLOAT_DIGITS = 15

_DECIMAL = r"^\+?(?<whole>[0-9]+)(?:[.,](?<fraction>[0-9]*))?(?:[eE]\+?(?<exponent>-?[0-9]{1,3}))?$"
_THOUSANDS = r"^[1-9][0-9]{0,2}(?:(?:[,'\s][0-9]{3})+(?:\.0+)?|(?:\.[0-9]{3}){2,})$"
_GROUP_DIGITS = 9
_GROUPS = 9  # 81 digits; the largest uint256 has 78
_FIRST_BLOCK_EVER = 1_438_000_000
_MOMENT = (
    r"^(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?(?<date>.+?)(?:T|,? +(?:AT )?)"
    r"(?<hour>[01]?[0-9]|2[0-3]):(?<minute>[0-5][0-9])(?::(?<second>[0-5][0-9])(?:[.,][0-9]+)?)?"
    r"\s*(?<half>[AP]M)?\s*(?:Z|\+?UTC|GMT)?"
    r"\s*(?:(?<sign>[+-])(?<zone_hours>1[0-4]|0?[0-9]):?(?<zone_minutes>[0-5][0-9])?)?$"
)
_CLEAR_DATES = {"%Y %m %d": r"^[0-9]{4} ", "%d %B %Y": r" [0-9]{4}$", "%B %d %Y": r" [0-9]{4}$"}


def to_digits(text: pl.Series) -> pl.DataFrame:
    """Respell 123.0, 4.7E+18 and 1,000,000 as plain `digits`; null unless a whole number.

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
    """Return big-endian words from a UInt128 column."""
    limbs = np.zeros((len(values), 4), ">u8")
    filled, base = values.fill_null(0), pl.Series([2**64], dtype=pl.UInt128)
    limbs[:, 2] = (filled // base).cast(pl.UInt64).to_numpy()
    limbs[:, 3] = (filled % base).cast(pl.UInt64).to_numpy()
    return _words(limbs, values.is_not_null())


def decimal_words(digits: pl.Series) -> pl.Series:
    """Return big-endian words from plain digits; null beyond uint256."""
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
    """Return big-endian words from quantities such as 0x1f; null for anything else."""
    digits = text.str.extract(r"^0[xX]0*([0-9a-fA-F]{1,64})$")
    return digits.str.pad_start(64, "0").str.decode("hex", strict=False)


def _words(limbs: NDArray[np.unsignedinteger], is_valid: pl.Series) -> pl.Series:
    validity = pa.py_buffer(np.packbits(is_valid.to_numpy(), bitorder="little"))
    content = pa.py_buffer(limbs.view(np.uint8))
    return pl.Series(pa.Array.from_buffers(pa.binary(32), len(limbs), [validity, content]))


def read_times(column: pl.Series) -> pl.DataFrame:
    """Return each cell's Unix seconds as `month_first` and `day_first`; null if unreadable.

    They are equal unless the date is all numbers with the year last. `lacks_seconds` is true for
    a time that stops at the minute.
    """
    if column.dtype == pl.Datetime:
        times = _unambiguous(column.dt.epoch("s"))
    elif column.dtype.is_integer():
        times = _unambiguous(_from_epoch(column.cast(pl.Int64, strict=False)))
    elif (usual := _from_bigquery(column)) is not None:
        times = _unambiguous(usual)
    else:
        # A fraction on a smaller number would be a spreadsheet's count of days.
        whole = column.str.replace(r"^([0-9]{10,})\.[0-9]+$", "${1}").cast(pl.Int64, strict=False)
        times = _unambiguous(_from_epoch(whole))
        if whole.null_count() > column.null_count():
            written = _from_calendar(column)
            times = written.with_columns(
                written[name].fill_null(times[name]) for name in ("month_first", "day_first")
            )
    readings = pl.col("month_first", "day_first")
    return times.with_columns(pl.when(readings.is_between(0, MAX_TIMESTAMP)).then(readings))


def _unambiguous(seconds: pl.Series) -> pl.DataFrame:
    frame = pl.DataFrame({"month_first": seconds, "day_first": seconds})
    return frame.with_columns(lacks_seconds=False)


def _from_epoch(ticks: pl.Series) -> pl.Series:
    """Convert to seconds. Smaller units are known by falling within the life of the chains."""
    scaled = [pl.col("ticks") // 10**digits for digits in (3, 6, 9)]
    plausible = [pl.when(s.is_between(_FIRST_BLOCK_EVER, MAX_TIMESTAMP)).then(s) for s in scaled]
    return ticks.to_frame("ticks").select(pl.coalesce(*plausible, "ticks")).to_series()


def _from_bigquery(text: pl.Series) -> pl.Series | None:
    """Read the spelling of most large files quickly. Return None unless every cell has it."""
    if not text.str.ends_with(" UTC").all():
        return None
    times = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f UTC", time_unit="ms", strict=False)
    return times.dt.epoch("s") if times.null_count() == text.null_count() else None


def _from_calendar(text: pl.Series) -> pl.DataFrame:
    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64).fill_null(0)

    def midnight(spelling: str, year: str) -> pl.Expr:
        date = pl.when(pl.col("date").str.contains(year)).then("date")
        return date.str.to_date(spelling, strict=False).cast(pl.Int64) * 86_400

    hour = (
        pl.when(pl.col("half").is_null())
        .then(number("hour"))
        .when(number("hour") <= 12)
        .then(number("hour") % 12 + 12 * (pl.col("half") == "PM").cast(pl.Int64))
    )
    zone = number("zone_hours") * 3600 + number("zone_minutes") * 60
    offset = pl.when(pl.col("sign") == "-").then(-zone).otherwise(zone)
    plain = text.str.to_uppercase().str.replace_all(r"\s", " ")
    parts = plain.str.extract_groups(_MOMENT).struct.unnest()
    return (
        parts.with_columns(
            pl.col("date").str.replace_all(r"[-/., ]+", " "),
            clock=hour * 3600 + number("minute") * 60 + number("second") - offset,
        )
        .with_columns(clear=pl.coalesce(midnight(*date) for date in _CLEAR_DATES.items()))
        .select(
            month_first=pl.coalesce("clear", midnight("%m %d %Y", " [0-9]{4}$")) + pl.col("clock"),
            day_first=pl.coalesce("clear", midnight("%d %m %Y", " [0-9]{4}$")) + pl.col("clock"),
            lacks_seconds=pl.col("minute").is_not_null() & pl.col("second").is_null(),
        )
    )
