"""The rule `mixer-funding`."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Evidence, Role, RuleSignal
from txhound.chain.addresses import to_hex
from txhound.chain.assets import NATIVE
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.columns import as_bytes
from txhound.chain.decoded import DecodedBatch
from txhound.chain.events import MIXER_WITHDRAWAL
from txhound.chain.flows import Flow, FlowKind
from txhound.chain.logs import Log
from txhound.chain.networks import NETWORKS
from txhound.rules.origins import PartyOrigins
from txhound.rules.rule import Rule, RuleContext, RuleOptions


class MixerFundingOptions(RuleOptions):
    """The settings in `[rules.mixer-funding]`."""

    new_days: float = Field(7, gt=0)
    highest_nonce: int = Field(5, ge=0)
    preparation_days: float = Field(30, gt=0)


class Funding(Struct, frozen=True, rename={"was_reported": "was_told"}):
    """A withdrawal from a mixer to an account."""

    pool: bytes
    relayer: bytes | None
    withdrawal: Evidence
    is_proven: bool
    """The pool is a known one, or was seen to pay."""
    was_reported: bool = False


class MixerFunding(Rule[MixerFundingOptions]):
    """Reports new accounts that a mixer funded, and the contracts that they go on to deploy.

    A log can name anyone, so an account is not reported until it signs something.
    """

    name = "mixer-funding"
    options_type = MixerFundingOptions

    def __init__(self, context: RuleContext, options: MixerFundingOptions) -> None:
        super().__init__(context, options)
        self._funded = self.add_map("funded", bytes, Funding)

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        withdrawals = batch.logs.matching(MIXER_WITHDRAWAL, min_words=1)
        if not (withdrawals or self._funded):
            return
        transactions = {(log.block, log.hash): log for log in withdrawals}.values()
        flows = (flow for log in transactions for flow in batch.transaction_flows(log))
        payments = {(flow.block, flow.hash, flow.sender, flow.recipient): flow for flow in flows}
        events: list[Log | Flow] = [*withdrawals, *self._relevant_flows(batch, withdrawals)]
        # An account may send its own withdrawal, so a transaction's logs come first.
        for event in sorted(events, key=lambda event: event.place[:2]):
            if isinstance(event, Log):
                paid = payments.get((event.block, event.hash, event.address, event.arguments.to))
                self._record(event, paid)
                continue
            yield from self._first_use(event, batch)
            if event.kind is FlowKind.CREATION:
                yield from self._deployment(event)

    def _relevant_flows(self, batch: DecodedBatch, withdrawals: list[Log]) -> list[Flow]:
        """Return every creation, and the transactions of whoever may have been funded."""
        rows = np.flatnonzero(batch.flows["kind"] <= FlowKind.CREATION)
        senders = as_bytes(batch.flows["sender"][rows])
        known = self._funded.fetch(senders)
        funded = {*filter(known.__contains__, senders), *(log.arguments.to for log in withdrawals)}
        wanted = batch.flows["kind"][rows] == FlowKind.CREATION
        if funded:
            wanted |= np.array([sender in funded for sender in senders], bool)
        return batch.flows_at(rows[wanted])

    def _record(self, log: Log, paid: Flow | None) -> None:
        account = log.arguments.to
        held = self._funded.get(account)
        if held and (held.was_reported or held.is_proven):
            return
        if paid and paid.asset == NATIVE and paid.value <= NETWORKS[self.chain].dust_wei:
            paid = None
        is_proven = log.address in NETWORKS[self.chain].mixer_pools or paid is not None
        # Without traces, neither the asset nor the amount is known.
        asset, value = (paid.asset, paid.value) if paid else (log.address, 0)
        withdrawal = self.cite_event(log, "withdrawal", asset, (log.address, account), value)
        relayer = None if log.signer == account else log.signer
        funding = Funding(log.address, relayer, withdrawal, is_proven=is_proven)
        self._funded.put(account, funding, log.block)

    def _first_use(self, flow: Flow, batch: DecodedBatch) -> Iterator[RuleSignal]:
        account, funding = flow.sender, self._funded.get(flow.sender)
        if not funding or funding.was_reported:
            return
        origin = PartyOrigins(self.origins, flow, [account])[account]
        withdrawn = funding.withdrawal.transfer
        if (
            origin.is_older
            or (batch.transaction_details(flow).nonce or 0) > self.options.highest_nonce
            or withdrawn.block_timestamp - origin.first_time > self.options.new_days * DAY_SECONDS
            or (origin.funder and not funding.is_proven)
        ):
            self._funded.remove(account, flow.block)
            return
        self._funded.put(account, replace(funding, was_reported=True), flow.block)
        mixer = (
            "Tornado Cash"
            if funding.pool in NETWORKS[self.chain].mixer_pools
            else "a copy of Tornado Cash"
        )
        yield self.signal(
            flow,
            kind="withdrawal",
            phase=AttackPhase.FUNDING,
            severity=Severity.INFORMATIONAL,
            headline=f"Mixer funding of {to_hex(account)}",
            reason=f"The new account {to_hex(account)} was funded from {to_hex(funding.pool)}, "
            f"a pool of {mixer}, in block {withdrawn.block_number}.",
            parties=[
                (account, Role.SUSPECT),
                (funding.pool, Role.FUNDER),
                (funding.relayer, Role.SERVICE),
            ],
            evidence=[funding.withdrawal],
        )

    def _deployment(self, creation: Flow) -> Iterator[RuleSignal]:
        deployer = funded = creation.sender
        contract = creation.recipient if any(creation.recipient) else None
        if deployer not in self._funded:
            funded = PartyOrigins(self.origins, creation, [deployer]).parent(deployer) or deployer
        funding = self._funded.get(funded)
        if not (funding and funding.was_reported):
            return
        waited = creation.time - funding.withdrawal.transfer.block_timestamp
        if waited > self.options.preparation_days * DAY_SECONDS:
            return
        through = "" if funded == deployer else f" through {to_hex(funded)}"
        deployed = f"the contract {to_hex(contract)}" if contract else "a contract"
        yield self.signal(
            creation,
            kind="deployment",
            phase=AttackPhase.PREPARATION,
            severity=Severity.INFORMATIONAL,
            headline=f"Contract deployed by mixer-funded {to_hex(deployer)}",
            reason=f"{to_hex(deployer)}, which a mixer funded{through}, deployed {deployed}.",
            parties=[(deployer, Role.SUSPECT), (contract, Role.CONTRACT)],
            evidence=[self.cite(creation, "deployment")],
        )
