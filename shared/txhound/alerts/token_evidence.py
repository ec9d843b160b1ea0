"""Reads the evidence for a finding out of a token's record and its links."""

from txhound.alerts.flag import Activity, RelatedContract, TokenCase, Transfer
from txhound.chain.addresses import to_hex
from txhound.contracts.layout import NO_GRAPH
from txhound.features.layout import Record
from txhound.scoring.contract_scorer import ScoredTokens


def token_activity(token: Record) -> Activity:
    """Every transfer of a token is both sent and received."""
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


def token_case(scored: ScoredTokens, row: int) -> TokenCase:
    graphs, capture = scored.captured.graphs, scored.captured.captures[row]
    related = [
        RelatedContract(
            to_hex(graphs[link["graph"]]["address"].tobytes()),
            float(weight),
            int(link["shared"]),
            bool(link["same_creator"]),
        )
        for link, weight in zip(capture["links"], scored.attention[row], strict=True)
        if link["graph"] != NO_GRAPH
    ]
    token = graphs[capture["graph"]]
    cited = (token[name] for name in ("last_withdrawal", "last_transfer", "first_transfer"))
    transfers = dict.fromkeys(_transfer(entry) for entry in cited if entry["value"].any())
    return TokenCase(tuple(sorted(related, key=lambda r: -r.weight)), tuple(transfers))


def _transfer(evidence: Record) -> Transfer:
    return Transfer(
        transaction_hash=to_hex(evidence["hash"].tobytes()) if evidence["hash"].any() else None,
        block_number=int(evidence["block"]),
        block_timestamp=int(evidence["time"]),
        from_address=to_hex(evidence["sender"].tobytes()),
        to_address=to_hex(evidence["recipient"].tobytes()),
        value_wei=int.from_bytes(evidence["value"].tobytes(), "big"),
    )
