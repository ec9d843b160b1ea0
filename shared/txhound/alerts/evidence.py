"""Reads the evidence for a finding out of a wallet's record."""

from txhound.alerts.flag import Activity, Neighbour, Transfer
from txhound.chain.addresses import to_hex
from txhound.features.layout import Record


def activity_of(wallet: Record) -> Activity:
    incoming, outgoing = wallet["incoming"], wallet["outgoing"]
    return Activity(
        payments_in=int(incoming["count"]),
        payments_out=int(outgoing["count"]),
        received=float(incoming["total"]),
        sent=float(outgoing["total"]),
        distinct_senders=round(float(incoming["peers"])),
        distinct_recipients=round(float(outgoing["peers"])),
        first_timestamp=int(wallet["first_time"]),
    )


def neighbours_of(wallet: Record) -> tuple[Neighbour, ...]:
    """The largest first."""
    suspect = to_hex(wallet["address"].tobytes())
    listed = wallet["neighbours"][: wallet["neighbour_count"]]
    neighbours = [_neighbour(entry, suspect) for entry in listed]
    return tuple(sorted(neighbours, key=lambda n: -n.paid_to_suspect - n.paid_by_suspect))


def _neighbour(entry: Record, suspect: str) -> Neighbour:
    address = to_hex(entry["address"].tobytes())
    payer, payee = (address, suspect) if entry["evidence_amount"] > 0 else (suspect, address)
    transaction_hash = entry["evidence_hash"].tobytes()
    transfer = Transfer(
        transaction_hash=to_hex(transaction_hash) if any(transaction_hash) else None,
        block_number=int(entry["evidence_block"]),
        block_timestamp=int(entry["evidence_time"]),
        from_address=payer,
        to_address=payee,
        value_wei=int.from_bytes(entry["evidence_wei"].tobytes(), "big"),
    )
    return Neighbour(address, float(entry["paid_in"]), float(entry["paid_out"]), transfer)
