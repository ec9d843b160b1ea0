"""New accounts that a mixer funded, and the contracts that they go on to deploy."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pydantic import Field

from txhound.alerts.flag import Transfer
from txhound.alerts.severity import Severity
from txhound.alerts.signal import Evidence, Role, Signal, Stage
from txhound.chain.addresses import to_hex
from txhound.chain.assets import NATIVE, asset_name
from txhound.chain.clock import DAY_SECONDS
from txhound.chain.mixers import POOLS, WITHDRAWAL_TOPIC
from txhound.chain.networks import NETWORKS
from txhound.rules.blocks import Blocks, Log
from txhound.rules.cast import Cast
from txhound.rules.moves import Move, Way
from txhound.rules.rule import Context, Options, Rule


class MixerFundingOptions(Options):
    new_days: float = Field(7, gt=0)
    highest_nonce: int = Field(5, ge=0)
    preparation_days: float = Field(30, gt=0)


class Funding(NamedTuple):
    pool: bytes
    relayer: bytes | None
    withdrawal: Evidence
    is_proven: bool
    """The pool is a known one, or was seen to pay."""
    was_told: bool = False


class MixerFunding(Rule[MixerFundingOptions]):
    """A log can name anyone, so nothing is said of an account until it signs something."""

    name = "mixer-funding"
    options_type = MixerFundingOptions

    def __init__(self, context: Context, options: MixerFundingOptions) -> None:
        super().__init__(context, options)
        self._funded = self.memory("funded", bytes, Funding)

    def inspect(self, blocks: Blocks) -> Iterator[Signal]:
        withdrawals = blocks.log_table.at(blocks.log_table.rows(WITHDRAWAL_TOPIC, words=1))
        if not (withdrawals or self._funded):
            return
        transactions = {(log.block, log.hash): log for log in withdrawals}.values()
        moves = (move for log in transactions for move in blocks.moves_beside(log))
        payments = {(it.block, it.hash, it.sender, it.recipient): it for it in moves}
        events: list[Log | Move] = [*withdrawals, *self._signed(blocks, withdrawals)]
        # An account may send its own withdrawal, so a transaction's logs come first.
        for event in sorted(events, key=lambda event: event.place[:2]):
            if isinstance(event, Log):
                parties = event.address, event.unindexed_party(0)
                self._note(event, payments.get((event.block, event.hash, *parties)))
                continue
            yield from self._first_use(event, blocks)
            if event.way is Way.CREATION:
                yield from self._deployment(event)

    def _signed(self, blocks: Blocks, withdrawals: list[Log]) -> list[Move]:
        """Every creation, and the transactions of whoever may have been funded."""
        ways, senders = blocks.moves["way"], blocks.senders
        funded = self._funded.keys & senders | {log.unindexed_party(0) for log in withdrawals}
        wanted = ways == Way.CREATION
        if funded:
            wanted |= (ways == Way.TRANSACTION) & np.array([it in funded for it in senders], bool)
        return blocks.pick(np.flatnonzero(wanted))

    def _note(self, log: Log, paid: Move | None) -> None:
        account = log.unindexed_party(0)
        held = self._funded.get(account)
        if held and (held.was_told or held.is_proven):
            return
        if paid and paid.asset == NATIVE and paid.value <= NETWORKS[self.chain].dust_wei:
            paid = None
        is_proven = log.address in POOLS[self.chain] or paid is not None
        # Without traces, neither the asset nor the amount is known.
        asset = asset_name(self.chain, paid.asset if paid else log.address)
        transfer = Transfer(
            *(to_hex(log.hash) if log.hash else None, log.block, log.time),
            *(to_hex(log.address), to_hex(account), paid.value if paid else 0),
        )
        relayer = None if log.signer == account else log.signer
        funding = Funding(log.address, relayer, Evidence("withdrawal", asset, transfer), is_proven)
        self._funded.put(account, funding, log.block)

    def _first_use(self, move: Move, blocks: Blocks) -> Iterator[Signal]:
        account, funding = move.sender, self._funded.get(move.sender)
        if not funding or funding.was_told:
            return
        origin, withdrawn = (
            Cast(self.origins, move, [account])[account],
            funding.withdrawal.transfer,
        )
        if (
            origin.is_older
            or (blocks.call_of(move).nonce or 0) > self.options.highest_nonce
            or withdrawn.block_timestamp - origin.first_time > self.options.new_days * DAY_SECONDS
            or (origin.funder and not funding.is_proven)
        ):
            self._funded.forget(account, move.block)
            return
        self._funded.put(account, funding._replace(was_told=True), move.block)
        mixer = "Tornado Cash" if funding.pool in POOLS[self.chain] else "a copy of Tornado Cash"
        yield self.signal(
            move,
            kind="withdrawal",
            stage=Stage.FUNDING,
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

    def _deployment(self, creation: Move) -> Iterator[Signal]:
        deployer, contract = creation.sender, creation.recipient
        funded = deployer
        if deployer not in self._funded.keys:
            funded = Cast(self.origins, creation, [deployer]).parent(deployer) or deployer
        funding = self._funded.get(funded)
        if not (funding and funding.was_told):
            return
        waited = creation.time - funding.withdrawal.transfer.block_timestamp
        if waited > self.options.preparation_days * DAY_SECONDS:
            return
        through = "" if funded == deployer else f" through {to_hex(funded)}"
        deployed = f"the contract {to_hex(contract)}" if any(contract) else "a contract"
        yield self.signal(
            creation,
            kind="deployment",
            stage=Stage.PREPARATION,
            severity=Severity.INFORMATIONAL,
            headline=f"Contract deployed by mixer-funded {to_hex(deployer)}",
            reason=f"{to_hex(deployer)}, which a mixer funded{through}, deployed {deployed}.",
            parties=[
                (deployer, Role.SUSPECT),
                (contract if any(contract) else None, Role.CONTRACT),
            ],
            evidence=[self.cite(creation, "deployment")],
        )
