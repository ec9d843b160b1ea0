import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.events import TRANSFER
from txhound.chain.records import TOKEN_TRANSFERS, WORD

TRANSFER_TOPIC = TRANSFER.topic


def decode_transfers(logs: pa.Table) -> pa.Table:
    """Return the ERC-20 and ERC-721 transfers among `logs`, in the same order.

    The two standards share a signature. ERC-20 has three topics and the amount as its data;
    ERC-721 has the token's id as a fourth topic. Any other shape is not a transfer.
    """
    sender, recipient = TRANSFER.column("from"), TRANSFER.column("to")
    token_id = f"topic{TRANSFER.topic_count}"
    logs = logs.filter(pc.equal(logs["topic0"], pa.scalar(TRANSFER_TOPIC, WORD)))
    has_amount = pc.equal(pc.binary_length(logs["data"]), WORD.byte_width)
    has_parties = pc.and_(logs[sender].is_valid(), logs[recipient].is_valid())
    logs = logs.filter(pc.and_(has_parties, pc.or_(logs[token_id].is_valid(), has_amount)))
    decoded = {
        "token_address": logs["address"],
        "from_address": _addresses_in(logs[sender]),
        "to_address": _addresses_in(logs[recipient]),
        "value": pc.coalesce(logs[token_id].cast(pa.large_binary()), logs["data"]),
        "is_nft": logs[token_id].is_valid(),
    }
    columns = [decoded[name] if name in decoded else logs[name] for name in TOKEN_TRANSFERS.names]
    return pa.table(columns, schema=TOKEN_TRANSFERS)


def _addresses_in(topic: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_slice(topic.cast(pa.large_binary()), 12, 32)
