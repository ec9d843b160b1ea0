"""Changes of owner, code or roles in the contracts that are watched."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Role, RuleSignal
from txhound.chain import signatures
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.decoded import DecodedBatch
from txhound.chain.logs import Log
from txhound.rules.cast import PartyOrigins
from txhound.rules.rule import MAX_EVIDENCE, Rule, RuleOptions


class Event(NamedTuple):
    """The numbers count an event's arguments, whether or not they are indexed."""

    name: str
    phrase: str
    gainer: int | None = None
    loser: int | None = None


_EVENTS = {
    signatures.OWNERSHIP_TRANSFERRED: Event("ownership", "its owner is now {gainer}", 1, 0),
    signatures.OWNERSHIP_OFFERED: Event("ownership", "its ownership is offered to {gainer}", 1, 0),
    signatures.ADMIN_CHANGED: Event("admin", "its admin is now {gainer}", 1, 0),
    signatures.UPGRADED: Event("upgrade", "its code is now that of {gainer}", 0),
    signatures.BEACON_UPGRADED: Event("upgrade", "its code is now chosen by {gainer}", 0),
    signatures.ROLE_GRANTED: Event("role", "{gainer} was given the role {first}", 1),
    signatures.ROLE_REVOKED: Event("role", "{loser} lost the role {first}", None, 1),
    signatures.SAFE_OWNER_ADDED: Event("signers", "{gainer} is now one of its owners", 0),
    signatures.SAFE_OWNER_REMOVED: Event("signers", "{loser} is no longer an owner", None, 0),
    signatures.SAFE_THRESHOLD_CHANGED: Event("signers", "it now needs {number} signatures"),
    signatures.SAFE_MODULE_ENABLED: Event("module", "the module {gainer} may now act for it", 0),
}


class Change(NamedTuple):
    log: Log
    name: str
    phrase: str
    gainer: bytes | None
    loser: bytes | None


class ControlChangeOptions(RuleOptions):
    new_days: float = Field(7, gt=0)


class ControlChange(Rule[ControlChangeOptions]):
    """Only what a watched contract logs of itself counts, so no stranger can forge a change."""

    name = "control-change"
    options_type = ControlChangeOptions

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        if not self.label_index.watched:
            return
        logs = [
            log for log in batch.logs.matching(*_EVENTS) if log.address in self.label_index.watched
        ]
        for _, together in groupby(logs, lambda log: (log.block, log.hash, log.address)):
            changes = [it for it in map(_change, together) if it and not self._is_planned(it)]
            if changes:
                yield from self._report(changes)

    def _is_planned(self, change: Change) -> bool:
        """An allowed sender is not enough: a stolen key is how most contracts are taken."""
        return bool(change.gainer and self.label_index.is_cleared(change.gainer, change.log.time))

    def _report(self, changes: Sequence[Change]) -> Iterator[RuleSignal]:
        first = changes[0].log
        contract, signer = first.address, first.signer
        gainers = [change.gainer for change in changes if change.gainer]
        losers = dict.fromkeys(change.loser for change in changes if change.loser)
        cast = PartyOrigins(self.origins, first, [contract, signer, *gainers])
        creator = cast[contract].creator
        if creator and (creator, None, cast[contract].first_time) == (
            signer,
            first.called,
            first.time,
        ):
            return
        suspects = [gainer for gainer in gainers if gainer not in losers]
        if (
            signer
            and signer != creator
            and cast.is_new(signer, self.options.new_days)
            and any(cast.parent(suspect) == signer for suspect in suspects)
        ):
            suspects.append(signer)
        told = changes[:MAX_EVIDENCE]
        sent = f" {to_hex(signer)} sent the transaction." if signer else ""
        yield self.signal(
            first,
            kind=changes[0].name,
            phase=AttackPhase.PREPARATION,
            severity=Severity.MEDIUM,
            headline=f"Change of control of {to_hex(contract)}",
            reason=f"Control of the watched contract {to_hex(contract)} changed: "
            f"{'; '.join(change.phrase for change in told)}.{sent}",
            parties=[
                *((suspect, Role.SUSPECT) for suspect in suspects[:1]),
                (contract, Role.CONTRACT),
                *((suspect, Role.SUSPECT) for suspect in suspects[1:]),
                *((loser, Role.VICTIM) for loser in losers),
            ],
            evidence=[
                self.cite_event(
                    it.log, it.name, contract, it.loser or signer or contract, it.gainer or contract
                )
                for it in told
            ],
            correlation_keys=() if suspects else [f"control:{to_hex(contract)}:{first.block}"],
        )


def _change(log: Log) -> Change | None:
    event = _EVENTS[log.topics[0]]
    arguments = [
        *map(int.from_bytes, log.topics[1:]),
        *map(log.word, range(len(log.data[:96]) // 32)),
    ]
    if len(arguments) <= max(event.gainer or 0, event.loser or 0):
        return None
    gainer, loser = (_party(arguments, place) for place in (event.gainer, event.loser))
    if gainer and gainer == loser:
        return None
    names = {"gainer": gainer, "loser": loser}
    phrase = event.phrase.format(
        first=f"{arguments[0]:#066x}",
        number=arguments[0],
        **{name: to_hex(party) if party else "nobody" for name, party in names.items()},
    )
    return Change(log, event.name, phrase, gainer, loser)


def _party(arguments: list[int], place: int | None) -> bytes | None:
    if place is None:
        return None
    address = arguments[place].to_bytes(32)[12:]
    return None if is_reserved(address) else address
