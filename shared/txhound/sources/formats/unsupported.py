"""Files that users bring and txhound does not read, so that a refusal can say what they are."""

from txhound.sources.formats.layout import Columns

_INSTEAD = (
    "which txhound does not read. It reads BigQuery and ethereum-etl tables, "
    "and JSON-RPC blocks with their receipts"
)


def describe(columns: Columns) -> str | None:
    if columns.all("TxHash", "BlockHeight"):
        return f"an XBlock data set, {_INSTEAD}"
    if columns.any("Blockno", "UnixTimestamp", "DateTime (UTC)") and columns.any("From", "To"):
        return f"a block explorer's CSV export, {_INSTEAD}"
    if columns.any("n_data_bytes", "action_from", "value_binary", "value_string", "value_f64"):
        return f"an export by cryo, {_INSTEAD}"
    if columns.all("request", "response"):
        return f"a recording of requests to a node, {_INSTEAD}"
    is_annotated = columns.any("label", "etherscan_tag", "comment", "name", "category")
    if columns.any("address") and is_annotated and not columns.any("block_number", "decimals"):
        return "a list of labelled addresses, not chain history"
    return None
