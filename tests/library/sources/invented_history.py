"""A short invented history with every kind of record, and a poisoning in the coin and in USDT."""

from tests.library.sources.exports import TRANSFER, read, word

USDT = "0xdac17f958d2ee523a2206206994597c13d831ec7"
FIRST_BLOCK, FIRST_TIME = 19_000_000, 1_705_173_443
"""They are Ethereum's, on 13 January 2024."""
ETHER = 10**18


def _party(number, middle="7"):
    return f"0x{number}a3b{middle * 32}c9d{number}"


def invented_history(folder):
    payer, peer, shop, safe, gallery = map(_party, range(1, 6))
    look_alike = _party(2, middle="5")
    holder, friend, false_friend = _party(6), _party(7), _party(7, middle="5")
    files = {"transactions.json": [], "logs.json": [], "traces.json": []}

    def send(sender, recipient, wei, logs=(), calls=(), **cells):
        number = len(files["transactions.json"])
        place = {"block_number": FIRST_BLOCK + 50 * number, "transaction_index": 3}
        place |= {
            "block_timestamp": FIRST_TIME + 600 * number,
            "transaction_hash": word(900 + number),
        }
        gas = {"nonce": number, "gas": 90_000, "gas_price": 12_500_000_000, "gas_used": 50_000}
        parties = {"from_address": sender, "to_address": recipient, "value": wei}
        files["transactions.json"].append(
            place | parties | gas | {"input": "0x", "status": 1} | cells
        )
        for index, (token, *parties, amount) in enumerate(logs, 10):
            topics = [TRANSFER, *(word(int(party, 16)) for party in parties)]
            content = (
                ([*topics, word(amount)], "0x") if token == gallery else (topics, word(amount))
            )
            log = {"log_index": index, "address": token, "topics": content[0], "data": content[1]}
            files["logs.json"].append(place | log)
        for path, to, value in calls:
            call = {"trace_address": path, "from_address": recipient, "to_address": to}
            files["traces.json"].append(place | call | {"value": value})

    def pay_usdt(sender, recipient, units):
        send(sender, USDT, 0, [(USDT, sender, recipient, units)], input="0xa9059cbb")

    send(payer, peer, 25 * ETHER // 10)
    send(look_alike, payer, ETHER // 100_000)
    send(payer, look_alike, 1250 * ETHER + ETHER // 2)
    send(payer, shop, 7 * ETHER, status=0)
    send(shop, None, 0, input="0x6080604052", contract_address=safe)
    send(shop, safe, 3 * ETHER, calls=[("0,1", friend, ETHER), ("2", friend, ETHER)])
    send(shop, gallery, 0, [(gallery, shop, friend, 77), *[(_party(8), shop, peer, ETHER)] * 2])
    pay_usdt(holder, friend, 6000_500_000)
    pay_usdt(false_friend, holder, 20_000)
    pay_usdt(holder, false_friend, 15_000_250_000)
    return read(folder, files).records
