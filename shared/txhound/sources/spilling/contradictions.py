"""Of several contradictions, names the one that a check of all rows at once would name."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from txhound.errors import InputError
from txhound.sources.report import ReadReport

_Result = TypeVar("_Result")


def checked_in_parts(
    check: Callable[[pa.Table], _Result], parts: Iterable[pa.Table], key: str, report: ReadReport
) -> Iterator[_Result]:
    """The result for each part, up to the first that fails. Raises only after the last part.

    Rows that contradict each other must share `key` and be in one part. Those of the leading error
    are checked again with each later part, so that `check` alone decides which error leads.
    """
    leading: InputError | None = None
    witnesses = None
    for part in parts:
        rows = part if witnesses is None else pa.concat_tables([witnesses, part])
        try:
            result = check(rows)
        except InputError as error:
            leading, witnesses = error, _witnesses(error, rows, key, report)
        else:
            if leading is None:
                yield result
    if leading is not None:
        raise leading


def _witnesses(error: InputError, rows: pa.Table, key: str, report: ReadReport) -> pa.Table:
    files = [file for file, path in enumerate(report.files) if path == error.path]
    blamed = rows.filter(pc.field("file").isin(files) & (pc.field("row") == error.row))
    return rows.filter(pc.is_in(rows[key], blamed[key], skip_nulls=True))
