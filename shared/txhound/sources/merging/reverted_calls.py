"""A call that succeeded still moved nothing if a call above it, or its transaction, failed."""

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from txhound.sources.fragments import first_origin
from txhound.sources.report import ReadReport

_PLACE = ["block_number", "transaction_index", "transaction_hash"]
_WAYS_TO_NAME_A_TRANSACTION = (["transaction_hash"], ["block_number", "transaction_index"])


def drop_reverted(
    transfers: pa.Table, failed_calls: pa.Table, outcomes: list[pa.Table], report: ReadReport
) -> pa.Table:
    """`outcomes` are the transactions and the receipts."""
    if not len(transfers):
        return transfers
    failed = [pl.DataFrame(table.filter(pc.invert(table["succeeded"]))) for table in outcomes]
    failures = pl.concat(
        [pl.DataFrame(failed_calls), *(f.with_columns(trace_address=pl.lit("")) for f in failed)],
        how="diagonal",
    ).select(*_PLACE, "trace_address")
    path = pl.col("trace_address")
    depth = pl.when(path == "").then(0).otherwise(path.str.count_matches(",") + 1)
    calls = pl.DataFrame(transfers.select([*_PLACE, "trace_address", "file", "row"]))
    calls = calls.with_row_index("position")

    is_reverted = pl.repeat(False, len(calls), eager=True)
    for keys in _WAYS_TO_NAME_A_TRANSACTION:
        at_risk = calls.join(failures, keys, "semi")
        for (level,), ancestors in failures.group_by(depth):
            above = at_risk.with_columns(path.str.split(",").list.head(level).list.join(","))
            reverted = above.join(ancestors, [*keys, "trace_address"], "semi")
            is_reverted.scatter(reverted["position"], True)
    # An explorer's calls have no path. A failure with no index is from its CSV export, whose
    # Error(1) can mean that the transaction stood: there each call's own status decides.
    proven = failures.filter(path == "", pl.col("transaction_index").is_not_null())
    undone = calls.filter(path.is_null()).join(proven, "transaction_hash", "semi")
    is_reverted.scatter(undone["position"], True)
    if len(reverted := calls.filter(is_reverted)):
        text = "not internal transfers: traces undone by a failure above them"
        report.remark(text, first_origin(reverted), len(reverted))
    return transfers.filter((~is_reverted).to_arrow())
