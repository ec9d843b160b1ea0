import pyarrow as pa
import pytest

from txhound.chain.events import TRANSFER
from txhound.chain.logs import decode_transfers
from txhound.chain.records import LOGS, TOKEN_TRANSFERS

TOKEN, SENDER, RECIPIENT = (bytes([byte]) * 20 for byte in (1, 2, 3))
PARTIES = [bytes(12) + SENDER, bytes(12) + RECIPIENT]
NUMBER = (2**255 + 7).to_bytes(32)


def decode(topics, data):
    log = {"block_number": 1, "block_timestamp": 2, "address": TOKEN, "data": data}
    log |= {f"topic{position}": topic for position, topic in enumerate(topics)}
    transfers = decode_transfers(pa.Table.from_pylist([log], LOGS))
    assert transfers.schema == TOKEN_TRANSFERS
    return transfers.select(["token_address", "from_address", "to_address", "value", "is_nft"])


@pytest.mark.parametrize(("more", "data", "is_nft"), [([], NUMBER, False), ([NUMBER], b"", True)])
def test_the_count_of_topics_tells_a_token_from_an_nft(more, data, is_nft):
    (transfer,) = decode([TRANSFER.topic, *PARTIES, *more], data).to_pylist()
    assert list(transfer.values()) == [TOKEN, SENDER, RECIPIENT, NUMBER, is_nft]


@pytest.mark.parametrize(
    ("topics", "data"),
    [
        ([], b""),
        ([bytes(32), *PARTIES], NUMBER),
        ([TRANSFER.topic], b"".join(PARTIES) + NUMBER),
        ([TRANSFER.topic, PARTIES[0]], NUMBER),
        ([TRANSFER.topic, *PARTIES], b""),
        ([TRANSFER.topic, *PARTIES], NUMBER + NUMBER),
    ],
    ids=["anonymous", "another event", "unindexed", "one party", "no amount", "two amounts"],
)
def test_a_log_of_another_shape_is_no_transfer(topics, data):
    assert len(decode(topics, data)) == 0
