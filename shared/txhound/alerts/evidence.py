"""Reads a model signal's evidence out of a wallet's or a token's record."""

from txhound.alerts.signal import Activity, CitedFlow, Neighbour, RelatedToken, TokenEvidence
from txhound.chain.addresses import to_hex
from txhound.chain.columns import Record
from txhound.models.scorers import ScoredTokens
from txhound.tokens.layout import NO_GRAPH


def activity_of(wallet: Record) -> Activity:
    """Return the totals of a wallet's payments."""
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
    """Return a wallet's counterparties, the largest first."""
    suspect = to_hex(wallet["address"].tobytes())
    listed = wallet["neighbours"][: wallet["neighbour_count"]]
    neighbours = [_neighbour(entry, suspect) for entry in listed]
    return tuple(sorted(neighbours, key=lambda n: -n.paid_to_suspect - n.paid_by_suspect))


def _neighbour(entry: Record, suspect: str) -> Neighbour:
    address = to_hex(entry["address"].tobytes())
    payer, payee = (address, suspect) if entry["evidence_amount"] > 0 else (suspect, address)
    transaction_hash = entry["evidence_hash"].tobytes()
    transfer = CitedFlow(
        transaction_hash=to_hex(transaction_hash) if any(transaction_hash) else None,
        block_number=int(entry["evidence_block"]),
        block_timestamp=int(entry["evidence_time"]),
        from_address=payer,
        to_address=payee,
        value_wei=int.from_bytes(entry["evidence_wei"].tobytes(), "big"),
    )
    return Neighbour(address, float(entry["paid_in"]), float(entry["paid_out"]), transfer)


def token_activity(token: Record) -> Activity:
    """Return the totals of a token's transfers, each of which counts as both sent and received."""
    transfers, volume = int(token["senders"]["count"]), float(token["volume"])
    return Activity(
        payments_in=transfers,
        payments_out=transfers,
        received=volume,
        sent=volume,
        distinct_senders=round(float(token["senders"]["peers"])),
        distinct_recipients=round(float(token["recipients"]["peers"])),
        first_timestamp=int(token["first_time"]),
    )


def token_case(scored: ScoredTokens, row: int) -> TokenEvidence:
    """Return the related tokens and the cited transfers of one scored token."""
    graphs, capture = scored.captured.graphs, scored.captured.captures[row]
    related = [
        RelatedToken(
            address=to_hex(graphs[link["graph"]]["address"].tobytes()),
            weight=float(weight),
            shared_wallets=int(link["shared"]),
            same_creator=bool(link["same_creator"]),
        )
        for link, weight in zip(capture["links"], scored.attention[row], strict=True)
        if link["graph"] != NO_GRAPH
    ]
    token = graphs[capture["graph"]]
    cited = (token[name] for name in ("last_withdrawal", "last_transfer", "first_transfer"))
    transfers = dict.fromkeys(_transfer(entry) for entry in cited if entry["value"].any())
    return TokenEvidence(tuple(sorted(related, key=lambda r: -r.weight)), tuple(transfers))


def _transfer(evidence: Record) -> CitedFlow:
    return CitedFlow(
        transaction_hash=to_hex(evidence["hash"].tobytes()) if evidence["hash"].any() else None,
        block_number=int(evidence["block"]),
        block_timestamp=int(evidence["time"]),
        from_address=to_hex(evidence["sender"].tobytes()),
        to_address=to_hex(evidence["recipient"].tobytes()),
        value_wei=int.from_bytes(evidence["value"].tobytes(), "big"),
    )
