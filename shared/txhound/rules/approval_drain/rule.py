"""Tokens taken from an owner, for nothing, by a plain account or new contract that it approved."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TypeAlias

import numpy as np
from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import Evidence, Role, Signal, Stage
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.assets import ASSETS, NATIVE, rough_dollars
from txhound.chain.networks import NETWORKS
from txhound.chain.signatures import UNWRAPPED
from txhound.features.layout import as_bytes
from txhound.rules.approval_drain.allowances import PERMIT2, Allowances, Approval, Grant, Grants
from txhound.rules.blocks import Blocks, Log
from txhound.rules.cast import Cast
from txhound.rules.moves import Move, Way
from txhound.rules.rule import Context, Options, Rule

# transferFrom, ERC-721's two safeTransferFroms, then Permit2's transferFrom and
# permitTransferFrom, each singly and in a batch. A plain account has no other way to spend.
_SPENDING_CALLS = {
    bytes.fromhex(selector)
    for selector in "23b872dd 42842e0e b88d4fde 36c78516 0d58b1db 30f28b7a edd9444b".split()  # noqa: SIM905
}
_LEAST_RETURN = 0.1
_MOST_TOLD = 4

Permit: TypeAlias = tuple[bytes, bytes, int]
"""An approval's key, spender and units."""


class ApprovalDrainOptions(Options):
    new_days: float = Field(7, gt=0)
    least_dollars: float = Field(50, ge=0)


class ApprovalDrain(Rule[ApprovalDrainOptions]):
    name = "approval-drain"
    options_type = ApprovalDrainOptions

    def __init__(self, context: Context, options: ApprovalDrainOptions) -> None:
        super().__init__(context, options)
        self._grants = self.memory("grants", bytes, Grants)
        self._allowances = Allowances(context, self._grants, options.new_days)

    def inspect(self, blocks: Blocks) -> Iterator[Signal]:
        approvals = self._allowances.worth_noting(blocks)
        pulled = self._pulls(blocks, {approval.key for approval in approvals})
        events: list[Approval | Move] = [*approvals, *pulled]
        events.sort(key=lambda event: event.place[:2])
        for _, together in groupby(events, lambda event: (event.block, event.hash)):
            pulls: defaultdict[bytes, list[Move]] = defaultdict(list)
            logged: set[Permit] = set()
            for event in together:
                if isinstance(event, Move):
                    pulls[event.sender].append(event)
                else:
                    self._allowances.note(event)
                    logged.add((event.key, event.grant.spender, event.grant.units))
            if pulls:
                yield from self._judge(pulls, logged, blocks)

    def _pulls(self, blocks: Blocks, approved: set[bytes]) -> list[Move]:
        """Token transfers that their sender did not sign, and that an allowance may explain."""
        if not (len(blocks.batch.token_transfers) and len(blocks.batch.transactions)):
            return []
        moves = blocks.moves
        senders, signers = (moves[name].view("V20")[:, 0] for name in ("sender", "signer"))
        has_value = (moves["way"] == Way.NFT) | (
            (moves["way"] == Way.TOKEN) & (moves["amount"] > 0)
        )
        (rows,) = (has_value & (senders != signers)).nonzero()
        columns = (as_bytes(moves[name][rows]) for name in ("sender", "asset", "called"))
        held, priced = self._grants.keys, ASSETS[self.chain]
        wanted = [
            (key := owner + token) in held
            or key in approved
            or called == PERMIT2
            or (called == token and token in priced)
            for owner, token, called in zip(*columns, strict=True)
        ]
        return [
            move
            for move in blocks.pick(rows[np.array(wanted, bool)])
            if move.signer
            and move.sender not in (move.recipient, move.called, move.asset)
            and not (is_reserved(move.sender) or is_reserved(move.recipient))
        ]

    def _judge(
        self, pulls: dict[bytes, list[Move]], logged: set[Permit], blocks: Blocks
    ) -> Iterator[Signal]:
        """One transaction, by owner."""
        first = next(iter(pulls.values()))[0]
        moves = [move for own in pulls.values() for move in own]
        spenders = [grant.spender for move in moves for grant in self._allowances.behind(move)]
        is_direct = any(move.called in (move.asset, PERMIT2) for move in moves)
        if not (spenders or (is_direct and blocks.call_of(first).selector in _SPENDING_CALLS)):
            return
        parties = [party for move in moves for party in (move.sender, move.recipient, move.asset)]
        cast = Cast(self.origins, first, [first.signer, *spenders, *parties])
        selector = blocks.call_of(first).selector
        taken = {
            owner: spent
            for owner, own in pulls.items()
            if (spent := [(it, g) for it in own if (g := self._grant_spent(it, selector, cast))])
        }
        if not taken:
            return
        received: defaultdict[bytes, list[Move]] = defaultdict(list)
        beside = blocks.moves_beside(first)
        for move in beside:
            received[move.recipient].append(move)
        if self._is_trade(beside, blocks.logs_beside(first)):
            return
        net = _net(beside)
        for owner, spent in taken.items():
            is_repaid = self._is_repaid([move for move, _ in spent], received[owner])
            if is_repaid or _is_relayed_payment(spent, logged):
                continue
            if not self._is_of_unknown_origin(*spent[0], cast):
                yield from self._report(spent, cast)
            elif _is_kept(spent, net):
                # It may be a claim on an airdrop's treasury. So it pages nobody, and is told once.
                for signal in self._report(spent, cast):
                    self._allowances.use_up(*spent[0])
                    yield replace(signal, stage=None)

    def _is_of_unknown_origin(self, move: Move, grant: Grant, cast: Cast) -> bool:
        """A contract that a factory made, or that was made before the stream began."""
        is_unknown = grant.spender != move.signer and not cast[grant.spender].creator
        return is_unknown and not self.roster.listings(grant.spender, move.time)

    def _grant_spent(self, move: Move, selector: bytes | None, cast: Cast) -> Grant | None:
        """The allowance behind a move, if its spender is neither established nor the owner's."""
        owner, signer, days = move.sender, move.signer, self.options.new_days
        if signer is None or (cast[owner].is_contract and not cast[owner].is_plain):
            return None
        grants = self._allowances.behind(move)
        if not grants and move.called in (move.asset, PERMIT2) and selector in _SPENDING_CALLS:
            # The call succeeded, which proves an allowance that was not logged or not seen.
            is_believed = move.called == PERMIT2 or move.asset in ASSETS[self.chain]
            if is_believed and cast.is_new(signer, days):
                grants = [
                    Grant(signer, move.called or PERMIT2, 0, None, move.block, move.time, False)
                ]
        for grant in grants:
            spender = grant.spender
            if spender == signer:
                # Only an unknown token would log a transfer that its caller did not ask for.
                is_known = move.asset in ASSETS[self.chain]
                was_spent = is_known or not selector or selector in _SPENDING_CALLS
                is_suspect = was_spent and not cast[signer].is_hub
            else:
                was_spent = spender == move.called or cast[spender].creator == signer
                is_quiet = not (cast[spender].is_hub or cast[signer].is_hub)
                is_unseen = grant.by_owner and is_quiet and not cast[spender].creator
                is_suspect = was_spent and (cast.is_new_contract(spender, days) or is_unseen)
            if was_spent and self.roster.listings(spender, move.time):
                return grant
            # An exchange pays for the gas of its deposit addresses, then sweeps them.
            is_own = owner == cast[spender].creator or cast.parent(owner) in (
                signer,
                move.recipient,
            )
            if is_suspect and not is_own and not self.roster.is_cleared(spender, move.time):
                return grant
        return None

    def _is_trade(self, moves: Sequence[Move], logs: Sequence[Log]) -> bool:
        """Whether the owner may have been paid in coins, which only traces would show."""
        if any(move.way is Way.INTERNAL for move in moves):
            return False
        dust = NETWORKS[self.chain].dust_wei
        return any(move.asset == NATIVE and move.value > dust for move in moves) or any(
            log.topics[:1] == (UNWRAPPED,) for log in logs
        )

    def _is_repaid(self, taken: Sequence[Move], received: Sequence[Move]) -> bool:
        worth, units = self._dollars(taken), Counter[bytes]()
        for move in taken:
            units[move.asset] += move.value if move.way is Way.TOKEN else 0
        for move in received:
            back = self._dollars([move])
            if units[move.asset]:
                is_enough = move.value >= _LEAST_RETURN * units[move.asset]
            elif worth is not None and back is not None:
                is_enough = back >= _LEAST_RETURN * worth
            else:
                least = NETWORKS[self.chain].dust_wei if move.asset == NATIVE else 0
                is_enough = move.way is Way.NFT or move.value > least
            if is_enough:
                return True
        return False

    def _dollars(self, moves: Sequence[Move]) -> float | None:
        each = [rough_dollars(self.chain, move.asset, move.value) for move in moves]
        return None if None in each else sum(filter(None, each))

    def _report(self, spent: Sequence[tuple[Move, Grant]], cast: Cast) -> Iterator[Signal]:
        moves, (first, grant) = [move for move, _ in spent], spent[0]
        owner, signer, spender = first.sender, first.signer, grant.spender
        worth = self._dollars(moves)
        if signer is None or (worth is not None and worth < self.options.least_dollars):
            return
        is_confirmed = first.asset in ASSETS[self.chain] or (
            grant.by_owner and not cast.are_kin(signer, cast[first.asset].creator)
        )
        is_runner = cast.are_kin(signer, spender) or cast.are_kin(signer, cast[spender].creator)
        if not (is_runner or is_confirmed):
            return
        receivers = [
            move.recipient
            for move in moves
            if move.recipient != spender
            and move.asset == first.asset
            and (cast.are_kin(signer, move.recipient) or is_confirmed)
            and cast.is_new(move.recipient, self.options.new_days)
            and not (cast[move.recipient].is_contract or cast[move.recipient].is_hub)
        ]
        if cast.parent(signer) == owner:
            severity = Severity.LOW
        elif self.roster.listings(spender, first.time) or (
            is_runner and grant.units and (cast[owner].is_older or not cast[signer].is_older)
        ):
            severity = Severity.HIGH
        else:
            severity = Severity.MEDIUM
        yield self.signal(
            first,
            kind="drain",
            stage=Stage.EXPLOITATION,
            severity=severity,
            headline=f"Approval drain by {to_hex(signer)}",
            reason=self._reason(signer, moves, grant),
            parties=[
                (signer, Role.SUSPECT),
                (owner, Role.VICTIM),
                (None if spender == signer else spender, Role.CONTRACT),
                *((receiver, Role.SUSPECT) for receiver in receivers),
            ],
            evidence=[*map(self.cite, moves[:_MOST_TOLD]), *self._cite_grant(first, grant)],
        )

    def _cite_grant(self, pull: Move, grant: Grant) -> list[Evidence]:
        then = pull._replace(hash=grant.hash, block=grant.block, time=grant.time)
        parties = pull.asset, pull.sender, grant.spender
        return [self.cite_event(then, "approval", *parties, grant.units)] if grant.units else []

    def _reason(self, signer: bytes, moves: Sequence[Move], grant: Grant) -> str:
        loot = [
            f"NFT {move.value} of {to_hex(move.asset)}"
            if move.way is Way.NFT
            else self.amount(move.asset, move.value)
            for move in moves[:_MOST_TOLD]
        ]
        more = f" and {len(moves) - len(loot):,} more" if moves[len(loot) :] else ""
        holder = "a plain account" if grant.spender == signer else "the contract"
        when = f"in block {grant.block}" if grant.units else "at a time that is not known"
        return (
            f"{to_hex(signer)} moved {', '.join(loot)}{more} from {to_hex(moves[0].sender)} to "
            f"{to_hex(moves[0].recipient)}, and the owner got nothing back. "
            f"It had approved {holder}, {to_hex(grant.spender)}, {when}."
        )


def _units(move: Move) -> int:
    return 1 if move.way is Way.NFT else move.value


def _net(moves: Sequence[Move]) -> Counter[tuple[bytes | None, bytes]]:
    """By address and asset."""
    net = Counter[tuple[bytes | None, bytes]]()
    for move in moves:
        net[move.sender, move.asset] -= _units(move)
        net[move.recipient, move.asset] += _units(move)
    return net


def _is_kept(spent: Sequence[tuple[Move, Grant]], net: Counter[tuple[bytes | None, bytes]]) -> bool:
    """The sender and the spender are left with most of it, as a relayer and a router are not."""
    first, grant = spent[0]
    total = sum(_units(move) for move, _ in spent if move.asset == first.asset)
    return 2 * (net[first.signer, first.asset] + net[grant.spender, first.asset]) > total


def _is_relayed_payment(spent: Sequence[tuple[Move, Grant]], logged: set[Permit]) -> bool:
    """A permit for just this amount, which a contract spent at once, mostly on a third party."""
    first, grant = spent[0]
    total = sum(move.value for move, _ in spent)
    kept = sum(move.value for move, _ in spent if move.recipient in (move.signer, grant.spender))
    is_exact = not grant.by_owner and (first.sender + first.asset, grant.spender, total) in logged
    return is_exact and kept <= _LEAST_RETURN * total
