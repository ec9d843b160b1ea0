"""The phrases that the printed tree and the page share."""

from dataclasses import dataclass

import numpy as np

from txhound.chain.amounts import format_wei
from txhound.chain.networks import NETWORKS
from txhound_services.graph.tracing.trail import (
    Hop,
    NamedIn,
    Party,
    Payment,
    Stop,
    TraceStep,
    Trail,
)

_LARGEST_IN_FULL = 10**12


@dataclass(frozen=True)
class Wording:
    trail: Trail

    def title(self) -> str:
        request, network = self.trail.request, NETWORKS[self.trail.chain]
        asset = f"token {request.token}" if request.token else network.coin
        if request.backward:
            return f"Where {request.address} got {asset} on {network.title}"
        return f"Where {request.address} sent {asset} on {network.title}"

    def notes(self) -> list[str]:
        trail = self.trail
        notes = [
            "Amounts are what moved between two addresses in the order of time, "
            "which may include other people's funds."
        ]
        if trail.request.token:
            notes.append("Amounts are in the token's smallest unit. A token can log any sender.")
        else:
            notes.append("Dust and token transfers are left out: --token ADDRESS follows a token.")
        if trail.newest_block is not None:
            notes.append(f"The graph of stream {trail.stream} ends at block {trail.newest_block}.")
        if trail.pruned_block is not None:
            notes.append(f"Retention has removed the transfers up to block {trail.pruned_block}.")
        return notes

    def amount(self, exact: str) -> str:
        units = int(exact)
        if not self.trail.request.token:
            return format_wei(units, NETWORKS[self.trail.chain].coin)
        return _counted(units, "unit") if units < _LARGEST_IN_FULL else f"{units:.3g} units"

    def total(self, hop: Hop) -> str:
        amount = self.amount(hop.amount_exact)
        return amount if hop.transfers == 1 else f"{amount} in {hop.transfers:,} transfers"

    def paid(self, payment: Payment) -> str:
        if payment.token_id is not None:
            return f"NFT {payment.token_id}"
        internal = " (internal)" if payment.kind == "internal" else ""
        return self.amount(payment.amount_exact) + internal

    def time(self, payment: Payment) -> str:
        return str(np.datetime64(payment.timestamp, "s")).replace("T", " ") + " UTC"

    def unlisted(self, hop: Hop) -> str | None:
        more = hop.transfers - len(hop.payments)
        return f"and {_counted(more, 'more transfer')}" if more else None

    def doubt(self, hop: Hop) -> str | None:
        for count, doubt in (
            (hop.unsigned, "not signed by the sender"),
            (hop.signer_unknown, "signer unknown"),
        ):
            if count:
                return doubt if count == hop.transfers else f"{count:,} {doubt}"
        return None

    def facts(self, party: Party) -> list[str]:
        if party.contract_score is not None:
            as_wallet = [] if party.score is None else [f"wallet score {party.score:.2f}"]
            return [f"token score {party.contract_score:.2f}", *as_wallet]
        score = "no score" if party.score is None else f"score {party.score:.2f}"
        return ["contract", score] if party.contract else [score]

    def alert(self, alert: NamedIn) -> str:
        state = "closed" if alert.closed else alert.severity
        role = "related contract, not accused," if alert.is_bystander else alert.role
        return f"{role} in an alert ({', '.join([state, *alert.detectors])})"

    def ending(self, step: TraceStep) -> str | None:
        """What lies beyond the branches that are shown."""
        request = self.trail.request
        party = "sender" if request.backward else "recipient"
        if step.stop is None:
            return f"{_counted(step.left_out, f'more {party}')} left out" if step.left_out else None
        when = " before that" if request.backward else " after that"
        verb = "received" if request.backward else "sent"
        return {
            Stop.END: f"{verb} none{when if step.hop else ''} in this graph",
            Stop.HUB: f"stopped at a hub: over {request.hub_degree:,} counterparties",
            Stop.RESERVED: "stopped: a mint, burn or system address",
            Stop.CYCLE: "cycle: already on this path",
            Stop.REPEAT: "followed elsewhere in this trace",
            Stop.DEPTH: f"stopped at --depth: {_counted(step.left_out, party)} beyond",
            Stop.NODE_LIMIT: f"stopped at --max-nodes: {_counted(step.left_out, party)} beyond",
        }[step.stop]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
