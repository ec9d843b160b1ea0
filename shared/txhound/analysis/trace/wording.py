"""Puts a trace into words, and prints it as a tree."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from txhound.analysis.trace.results import (
    AlertMention,
    PartyTotal,
    StopReason,
    Trace,
    TracedAddress,
    TracedSwap,
    TracedTransfer,
    TraceHop,
    TraceStep,
)
from txhound.analysis.trace.walk import MAX_TRANSFERS
from txhound.chain.amounts import format_count, format_dollars
from txhound.chain.networks import NETWORKS

_SWAPS_SHOWN = 5


@dataclass(frozen=True)
class TraceWording:
    """The phrases that the tree, the page and the CSV share."""

    trace: Trace

    def title(self) -> str:
        request, network = self.trace.request, NETWORKS[self.trace.chain]
        asset = f"token {request.token}" if request.token else "funds"
        if request.backward:
            return f"Where {request.address} got {asset} on {network.title}"
        return f"Where {request.address} sent {asset} on {network.title}"

    def method(self) -> list[str]:
        """Say how the amounts were worked out, and what the trace could not see."""
        trace, request = self.trace, self.trace.request
        verb = "received" if request.backward else "sent"
        notes = [
            f"All that the start {verb}{self._blocks()} is traced, in the order of time. Where it "
            "meets other funds at an address, each payment carries it in proportion to the "
            "balance that was seen there (pro rata)."
        ]
        if request.token:
            notes.append("Only this token is followed. A token can log any sender.")
        else:
            notes.append(
                "It is followed in the coin and in priced tokens, and through swaps. Dust, other "
                "tokens, and remnants of under a dollar among other funds are left out."
            )
        if trace.prices:
            prices = ", ".join(f"{it} {format_dollars(at)}" for it, at in trace.prices.items())
            notes.append(f"Dollars are at fixed prices, which may not be the day's: {prices}.")
        if trace.newest_block is not None:
            notes.append(f"The history ends at block {trace.newest_block}.")
        if trace.pruned_block is not None:
            notes.append(f"Retention has removed the transfers up to block {trace.pruned_block}.")
        return notes

    def dollars(self, value: float | None) -> str:
        return "" if value is None else format_dollars(value)

    def amount(self, text: str, dollars: float | None) -> str:
        return text if dollars is None else f"{text} ({format_dollars(dollars)})"

    def total(self, hop: TraceHop) -> str:
        amount = self.amount(hop.traced_text, hop.traced_usd)
        return amount if hop.transfers == 1 else f"{amount} in {hop.transfers:,} transfers"

    def transfer_amount(self, transfer: TracedTransfer) -> str:
        amount = transfer.amount_text + " (internal)" * (transfer.kind == "internal")
        is_whole = transfer.traced_text == transfer.amount_text
        return amount if is_whole else f"{transfer.traced_text} of {amount}"

    def time(self, seconds: int) -> str:
        return str(np.datetime64(seconds, "s")).replace("T", " ") + " UTC"

    def place(self, event: TracedTransfer | TracedSwap) -> str:
        return event.transaction_hash or f"block {event.block}"

    def identity(self, party: TracedAddress | PartyTotal) -> str:
        """Return what lists call an address, and which lists those are."""
        lists = f"listed by {', '.join(party.lists)}" if party.lists else ""
        return ", ".join(filter(None, [party.name and f'"{party.name}"', lists]))

    def unlisted_transfers(self, hop: TraceHop) -> str | None:
        more = hop.transfers - len(hop.payments)
        return f"and {format_count(more, 'more transfer')}" if more else None

    def signer_warning(self, hop: TraceHop) -> str | None:
        for count, signer_warning in (
            (hop.unsigned, "not signed by the sender"),
            (hop.signer_unknown, "signer unknown"),
        ):
            if count:
                return signer_warning if count == hop.transfers else f"{count:,} {signer_warning}"
        return None

    def scores(self, party: TracedAddress) -> list[str]:
        if party.contract_score is not None:
            as_wallet = [] if party.score is None else [f"wallet score {party.score:.2f}"]
            return [f"token score {party.contract_score:.2f}", *as_wallet]
        score = "no score" if party.score is None else f"score {party.score:.2f}"
        return ["contract", score] if party.contract else [score]

    def alert(self, alert: AlertMention) -> str:
        state = "closed" if alert.closed else alert.severity
        role = "related contract, not accused," if alert.is_related_contract else alert.role
        return f"{role} in an alert ({', '.join([state, *alert.detectors])})"

    def stop_text(self, step: TraceStep) -> str | None:
        """Describe what lies beyond the branches that are shown."""
        request = self.trace.request
        party = "sender" if request.backward else "recipient"
        if step.stop is None:
            more = format_count(step.left_out, f"more {party}")
            return f"{more} left out" if step.left_out else None
        when = " before that" if request.backward else " after that"
        verb = "received" if request.backward else "sent"
        beyond = f"{format_count(step.left_out, party)} beyond"
        return {
            StopReason.END: f"{verb} none{when if step.hop else ''} in this history",
            StopReason.SERVICE: "stopped at a named service",
            StopReason.BUSY: f"stopped: over {MAX_TRANSFERS:,} transfers",
            StopReason.HUB: f"stopped at a hub: over {request.hub_degree:,} counterparties",
            StopReason.RESERVED: "stopped: a mint, burn or system address",
            StopReason.CYCLE: "cycle: already on this path",
            StopReason.REPEAT: "followed elsewhere in this trace",
            StopReason.DEPTH: f"stopped at --depth: {beyond}",
            StopReason.NODE_LIMIT: f"stopped at --max-nodes: {beyond}",
        }[step.stop]

    def _blocks(self) -> str:
        first, last = self.trace.request.first_block, self.trace.request.last_block
        return f" from block {first}" * bool(first) + f" up to block {last}" * (last is not None)


def tree_lines(trace: Trace) -> list[str]:
    """Return the trace as lines of text."""
    wording = TraceWording(trace)
    lines = [wording.title(), "", *_lines(trace.root, wording), ""]
    if trace.services:
        lines.append("Services reached")
        for service in trace.services:
            amount = wording.amount(service.amount_text, service.value_usd)
            lines.append(f"  {amount}  {service.address}  {wording.identity(service)}")
        lines.append("")
    return [*lines, *wording.method()]


def _lines(step: TraceStep, wording: TraceWording) -> Iterator[str]:
    facts = filter(None, [wording.identity(step.party), *wording.scores(step.party)])
    party = f"{step.party.address}  [{', '.join(facts)}]"
    direction = "from" if wording.trace.request.backward else "to"
    yield f"{wording.total(step.hop)} {direction} {party}" if step.hop else party
    stop_text = wording.stop_text(step)
    below = [list(_lines(branch, wording)) for branch in step.branches]
    below += [[f"({stop_text})"]] if stop_text else []
    yield from (f"│  {detail}" for detail in _details(step, wording))
    for lines in below:
        first, rest = ("└─ ", "   ") if lines is below[-1] else ("├─ ", "│  ")
        yield first + lines[0]
        yield from (rest + line for line in lines[1:])


def _details(step: TraceStep, wording: TraceWording) -> Iterator[str]:
    for alert in step.party.alerts:
        mark = "-" if alert.is_related_contract else "!"
        # An alert's text comes from a topic that others may write to.
        yield "".join(filter(str.isprintable, f"{mark} {wording.alert(alert)} {alert.uid}"))
    if step.hop:
        if signer_warning := wording.signer_warning(step.hop):
            yield f"! {signer_warning}"
        for transfer in step.hop.payments:
            amount = wording.transfer_amount(transfer)
            yield f"{wording.time(transfer.timestamp)}  {wording.place(transfer)}  {amount}"
        if unlisted_transfers := wording.unlisted_transfers(step.hop):
            yield unlisted_transfers
    if step.stop not in (StopReason.CYCLE, StopReason.REPEAT):
        swaps = [swap for swap in wording.trace.swaps if swap.address == step.party.address]
        for swap in swaps[:_SWAPS_SHOWN]:
            swapped = f"swapped {swap.gave} for {swap.got}"
            yield f"{wording.time(swap.timestamp)}  {wording.place(swap)}  {swapped}"
        if more := len(swaps[_SWAPS_SHOWN:]):
            yield f"and {format_count(more, 'more swap')}"
