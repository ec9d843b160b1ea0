"""Files that users bring and txhound does not read, so that a refusal can say what they are."""

from txhound.sources.formats.explorer_csv import is_export
from txhound.sources.formats.layout import Columns

_CRYO_SETS = "transactions, logs, traces, erc20_transfers, erc721_transfers and blocks"


def describe(columns: Columns) -> str | None:
    if is_export(columns):
        return (
            "a block explorer's table without amounts, or without the contract of each amount's "
            "token. Use the explorer's CSV Export rather than Download Page Data"
        )
    if columns.all("transfer_index", "from_address") and not columns.any("token_address"):
        return (
            "cryo's native_transfers, which cannot tell a transfer from a failed or delegated "
            "call: export transactions and traces instead"
        )
    is_of_state = columns.any("erc20", "erc721") or columns.any_starting("balance_", "from_value")
    if columns.any("n_data_bytes", "value_binary", "value_string", "value_f64") or (
        is_of_state and columns.any("chain_id") and not columns.any("from_address")
    ):
        return f"an export by cryo that txhound does not read. It reads cryo's {_CRYO_SETS}"
    if columns.all("request", "response"):
        return (
            "a recording of requests to a node, which txhound does not read. It reads the "
            "replies alone: blocks with their receipts"
        )
    if columns.any("victim", "intended_addr") and not columns.any("from_address"):
        return "a list of attacks and their victims, not chain history"
    is_annotated = columns.any("label", "etherscan_tag", "comment", "name", "category")
    if columns.any("address") and is_annotated and not columns.any("block_number", "decimals"):
        return "a list of labelled addresses, not chain history"
    return None
