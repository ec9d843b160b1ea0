"""A token's insider empties its pool: it takes the liquidity back, or sells what it made."""

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Role, RuleSignal
from txhound.chain.addresses import to_hex
from txhound.chain.assets import ASSETS, rough_dollars
from txhound.chain.decoded import DecodedBatch
from txhound.chain.flows import Flow
from txhound.rules.cast import PartyOrigins
from txhound.rules.rug_pull.agenda import Agenda, Transaction, agendas_of, times_of
from txhound.rules.rug_pull.book import Opening, Pool, PoolBook, Run
from txhound.rules.rug_pull.collapse import Collapse, tokens_of
from txhound.rules.rug_pull.migration import Haul, deposits_beside
from txhound.rules.rug_pull.shifts import Shift, shifts_in
from txhound.rules.rule import Rule, RuleContext, RuleOptions
from txhound.state.map import UndoableMap

_MAX_HELD = 16


class RugPullOptions(RuleOptions):
    collapse: float = Field(0.8, gt=0, le=1)
    window_seconds: int = Field(86_400, ge=0)
    least_dollars: float = Field(100, ge=0)
    grace_seconds: int = Field(0, ge=0)
    migration_seconds: int = Field(600, ge=0)


class Held(Struct, frozen=True):
    signal: RuleSignal
    haul: Haul
    due: int


class RugPull(Rule[RugPullOptions]):
    name = "rug-pull"
    options_type = RugPullOptions

    def __init__(self, context: RuleContext, options: RugPullOptions) -> None:
        super().__init__(context, options)
        self._book = PoolBook(
            self.memory("pools", bytes, Pool),
            self.memory("openings", bytes, Opening),
            self.memory("runs", bytes, Run),
            options.window_seconds,
        )
        self._minters = self.memory("minters", bytes, bool)
        self._held = self.memory("held", bytes, tuple[Held, ...])
        self._told = self.memory("told", bytes, tuple[Held, ...])
        """Removals that were reported. Each is taken back if it proves a migration before `due`."""

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        if not (len(batch.records.transactions) or self._held):
            return
        agendas = agendas_of(batch)
        may_hold = self._held or any(agenda.transactions for agenda in agendas.values())
        times = times_of(batch) if may_hold else {}
        for block in sorted(times.keys() | agendas.keys()):
            if agenda := agendas.get(block):
                yield from self._work_through(agenda, block)
            if self._held:
                yield from self._release(block, times.get(block, 0))

    def _work_through(self, agenda: Agenda, block: int) -> Iterator[RuleSignal]:
        for mint in agenda.mints:
            for party in dict.fromkeys(filter(None, (mint.signer, mint.recipient))):
                self._minters.put(mint.asset + party, True, block)
        for log in agenda.openings:
            self._book.open(log)
        for pool, side, buyer in agenda.purchases:
            self._book.add_buyer(pool, side, buyer, block)
        for transaction in agenda.transactions.values():
            yield from self._follow(transaction)

    def _follow(self, transaction: Transaction) -> Iterator[RuleSignal]:
        log, batch, signer = transaction.log, transaction.batch, transaction.signer
        held = before = self._held.get(signer) or ()
        for shift in shifts_in(batch.transaction_logs(log)):
            run = self._book.extend_run(shift, signer)
            is_empty = run and not run.was_told and min(run.kept) <= 1 - self.options.collapse
            if run and is_empty and len(held) < _MAX_HELD:
                held += tuple(self._judge(shift, run, signer, transaction))
            self._book.weigh(shift, signer)
        if held or signer in self._told.keys:
            deposits = deposits_beside(log, batch, self._book)
            yield from self._withdraw(transaction, deposits)
            held = tuple(it for it in held if not it.haul.is_put_back(self.chain, deposits))
        if held != before:
            _keep(self._held, signer, held, log.block)

    def _withdraw(
        self, within: Transaction, deposits: Mapping[bytes, float]
    ) -> Iterator[RuleSignal]:
        log, signer, left = within.log, within.signer, []
        told = self._told.get(signer) or ()
        for pull in (it for it in told if log.time <= it.due):
            haul = pull.haul
            # The same token must go back: a thief's takings often seed its next token's pool.
            if not (deposits.get(haul.token) and haul.is_put_back(self.chain, deposits)):
                left.append(pull)
                continue
            units = int(deposits[haul.token])
            signal = self.signal(
                log,
                kind="migration",
                phase=None,
                severity=Severity.INFORMATIONAL,
                headline=f"Liquidity of token {to_hex(haul.token)} put back",
                reason=f"In block {log.block}, {to_hex(signer)} put the liquidity that it had "
                f"removed back into a pool of token {to_hex(haul.token)}.",
                parties=[(signer, Role.SUSPECT), (haul.token, Role.CONTRACT)],
                evidence=[self.cite_event(log, "deposit", haul.token, signer, log.address, units)],
            )
            yield replace(signal, withdraws=pull.signal.evidence[0])
        if len(left) < len(told):
            _keep(self._told, signer, tuple(left), log.block)

    def _judge(self, shift: Shift, run: Run, signer: bytes, within: Transaction) -> Iterator[Held]:
        log, options = shift.log, self.options
        pool, flows = self._book[log.address], within.transfers[log.address]
        tokens, priced = tokens_of(shift, pool, flows), ASSETS[self.chain].keys()
        if not tokens or priced >= set(tokens):
            return
        cast = PartyOrigins(self.origins, log, [signer, *tokens, *pool.buyers[0], *pool.buyers[1]])
        minted = {it for it in tokens if it in within.minted or it + signer in self._minters.keys}
        case = Collapse.of(shift, pool, signer, cast, tokens=tokens, priced=priced, minted=minted)
        haul, side = case.haul, case.money_side
        left = max(
            run.kept[side], (shift.before[side] + shift.gained[side]) / max(run.peak[side], 1)
        )
        dollars = rough_dollars(self.chain, haul.money, int(run.peak[side]))
        if left > 1 - options.collapse or not haul.money_units:
            return
        if dollars is not None and dollars < options.least_dollars:
            return
        wait = options.grace_seconds if case.is_removal else 0
        if case.is_removal and (successor := self._book.successor(log, signer, haul.token)):
            if haul.is_put_back(
                self.chain, dict(zip(successor.tokens, successor.seed, strict=False))
            ):
                return
            wait = max(wait, options.migration_seconds)
        if signal := self._signal_on(case, left, flows):
            self._book.mark_told(log, signer, run)
            yield Held(signal, haul, log.time + wait)

    def _signal_on(self, case: Collapse, left: float, flows: list[Flow]) -> RuleSignal | None:
        if not (charge := case.charge()):
            return None
        log, haul, signer = case.shift.log, case.haul, case.signer
        how = "removing liquidity" if case.is_removal else "selling the token"
        bought = "Others had bought it" if case.buyers else "Nobody else was seen to buy it"
        cited = sorted(flows, key=lambda flow: (flow.asset != haul.money, -flow.value))[:3]
        taken = self.cite_event(log, "transfer", haul.money, log.address, signer, haul.money_units)
        return self.signal(
            log,
            kind="liquidity" if case.is_removal else "dump",
            phase=charge.phase,
            severity=charge.severity,
            headline=f"Rug pull of token {to_hex(haul.token)}",
            reason=f"By {how}, {to_hex(signer)} took {1 - left:.0%} of the money in "
            f"{to_hex(log.address)}, the pool of token {to_hex(haul.token)}. This transaction took "
            f"{self.amount(haul.money, haul.money_units)}. {bought}. {charge.why}.",
            parties=[
                (signer, Role.SUSPECT),
                (haul.token, Role.CONTRACT),
                (log.address, Role.CONTRACT),
                *((buyer, Role.VICTIM) for buyer in case.buyers),
            ],
            evidence=[self.cite(flow) for flow in cited] or [taken],
        )

    def _release(self, block: int, now: int) -> Iterator[RuleSignal]:
        for signer, held in sorted(self._held.items(), key=lambda entry: entry[0]):
            if not (due := [it for it in held if it.due <= now]):
                continue
            yield from (replace(it.signal, block_number=block, block_timestamp=now) for it in due)
            _keep(self._held, signer, tuple(it for it in held if it.due > now), block)
            until = now + self.options.migration_seconds
            if removals := [
                Held(it.signal, it.haul, due=until) for it in due if it.signal.kind == "liquidity"
            ]:
                told = (*(self._told.get(signer) or ()), *removals)
                _keep(self._told, signer, told[-_MAX_HELD:], block)


def _keep(
    memory: UndoableMap[bytes, tuple[Held, ...]], signer: bytes, held: tuple[Held, ...], block: int
) -> None:
    if held:
        memory.put(signer, held, block)
    else:
        memory.remove(signer, block)
