"""The log decoder: the one place that knows what an event's topics and data mean."""

import pyarrow as pa
import pyarrow.compute as pc

from txhound.chain.records import TOKEN_TRANSFERS, WORD

# keccak256("Transfer(address,address,uint256)")
TRANSFER_TOPIC = bytes.fromhex("ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef")


def decode_transfers(logs: pa.Table) -> pa.Table:
    """The ERC-20 and ERC-721 transfers among `logs`, in the same order.

    The two standards share a signature. ERC-20 has three topics and the amount as its data;
    ERC-721 has the token's id as a fourth topic. Any other shape is not a transfer.
    """
    logs = logs.filter(pc.equal(logs["topic0"], pa.scalar(TRANSFER_TOPIC, WORD)))
    has_amount = pc.equal(pc.binary_length(logs["data"]), WORD.byte_width)
    has_parties = pc.and_(logs["topic1"].is_valid(), logs["topic2"].is_valid())
    logs = logs.filter(pc.and_(has_parties, pc.or_(logs["topic3"].is_valid(), has_amount)))
    decoded = {
        "token_address": logs["address"],
        "from_address": _address_in(logs["topic1"]),
        "to_address": _address_in(logs["topic2"]),
        "value": pc.coalesce(logs["topic3"].cast(pa.large_binary()), logs["data"]),
        "is_nft": logs["topic3"].is_valid(),
    }
    columns = [decoded[name] if name in decoded else logs[name] for name in TOKEN_TRANSFERS.names]
    return pa.table(columns, schema=TOKEN_TRANSFERS)


def _address_in(topic: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_slice(topic.cast(pa.large_binary()), 12, 32)
