"""The rule `control-change`."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from pydantic import Field

from txhound.alerts.severity import Severity
from txhound.alerts.signal import AttackPhase, Role, RuleSignal
from txhound.chain import events
from txhound.chain.addresses import is_reserved, to_hex
from txhound.chain.decoded import DecodedBatch
from txhound.chain.logs import Log
from txhound.rules.origins import PartyOrigins
from txhound.rules.rule import MAX_EVIDENCE, Rule, RuleOptions


class _Meaning(NamedTuple):
    """What an event means, and which of its parameters name who gains and who loses control."""

    kind: str
    phrase: str
    gainer: str | None = None
    loser: str | None = None


_PLACEHOLDER = re.compile(r"\{(\w+)")
_MEANINGS = {
    events.OWNERSHIP_TRANSFERRED: _Meaning(
        "ownership", "its owner is now {gainer}", gainer="new_owner", loser="previous_owner"
    ),
    events.OWNERSHIP_OFFERED: _Meaning(
        "ownership", "its ownership is offered to {gainer}", "new_owner", "previous_owner"
    ),
    events.ADMIN_CHANGED: _Meaning(
        "admin", "its admin is now {gainer}", gainer="new_admin", loser="previous_admin"
    ),
    events.UPGRADED: _Meaning("upgrade", "its code is now that of {gainer}", "implementation"),
    events.BEACON_UPGRADED: _Meaning("upgrade", "its code is now chosen by {gainer}", "beacon"),
    events.DIAMOND_CUT: _Meaning("upgrade", "the code of some of its functions was changed"),
    events.IMPLEMENTATION_UPDATED: _Meaning(
        "upgrade", "its code is now that of {gainer}", "implementation"
    ),
    events.NEW_IMPLEMENTATION: _Meaning(
        "upgrade", "its code is now that of {gainer}", "implementation"
    ),
    events.NEW_ADMIN: _Meaning("admin", "its admin is now {gainer}", "new_admin", "previous_admin"),
    events.NEW_PENDING_ADMIN: _Meaning("admin", "its admin is to be {gainer}", "new_admin"),
    events.ADMIN_OFFERED: _Meaning("admin", "its admin is to be {gainer}", "new_admin"),
    events.DELAY_CHANGED: _Meaning("delay", "its time lock is now {new_duration} seconds"),
    events.ROLE_ADMIN_CHANGED: _Meaning(
        "role", "the role {role:#066x} is now granted by the role {admin_role:#066x}"
    ),
    events.ROLE_GRANTED: _Meaning("role", "{gainer} was given the role {role:#066x}", "account"),
    events.ROLE_REVOKED: _Meaning("role", "{loser} lost the role {role:#066x}", loser="account"),
    events.SAFE_OWNER_ADDED: _Meaning("signers", "{gainer} is now one of its owners", "owner"),
    events.SAFE_OWNER_REMOVED: _Meaning("signers", "{loser} is no longer an owner", loser="owner"),
    events.SAFE_THRESHOLD_CHANGED: _Meaning("signers", "it now needs {threshold} signatures"),
    events.SAFE_MODULE_ENABLED: _Meaning(
        "module", "the module {gainer} may now act for it", gainer="module"
    ),
    events.SAFE_MODULE_DISABLED: _Meaning("module", "the module {loser} is off", loser="module"),
    events.SAFE_CODE_CHANGED: _Meaning("upgrade", "its code is now that of {gainer}", "singleton"),
    events.SAFE_GUARD_CHANGED: _Meaning("guard", "its guard is now {gainer}", "guard"),
    events.SAFE_MODULE_GUARD_CHANGED: _Meaning(
        "guard", "its module guard is now {gainer}", "guard"
    ),
    events.SAFE_HANDLER_CHANGED: _Meaning(
        "handler", "its fallback handler is now {gainer}", "handler"
    ),
}


class _Change(NamedTuple):
    log: Log
    kind: str
    phrase: str
    gainer: bytes | None
    loser: bytes | None


class ControlChangeOptions(RuleOptions):
    """The settings in `[rules.control-change]`."""

    new_days: float = Field(7, gt=0)


class ControlChange(Rule[ControlChangeOptions]):
    """Reports changes of owner, code or roles in the contracts that are watched.

    Only what a watched contract logs of itself counts, so no stranger can forge a change.
    """

    name = "control-change"
    options_type = ControlChangeOptions

    def inspect(self, batch: DecodedBatch) -> Iterator[RuleSignal]:
        if not (watched := self.label_index.watched):
            return
        logs = [log for log in batch.logs.matching(*_MEANINGS) if log.address in watched]
        for _, together in groupby(logs, lambda log: (log.block, log.hash, log.address)):
            decoded = filter(None, map(_change, together))
            if changes := [change for change in decoded if not self._is_planned(change)]:
                yield from self._report(changes)

    def _is_planned(self, change: _Change) -> bool:
        # An allowed sender is not enough: a stolen key is how most contracts are taken.
        return bool(change.gainer and self.label_index.is_cleared(change.gainer, change.log.time))

    def _report(self, changes: Sequence[_Change]) -> Iterator[RuleSignal]:
        first = changes[0].log
        contract, signer = first.address, first.signer
        gainers = [change.gainer for change in changes if change.gainer]
        losers = dict.fromkeys(change.loser for change in changes if change.loser)
        origins = PartyOrigins(self.origins, first, [contract, signer, *gainers])
        creator = origins[contract].creator
        is_deployment = first.called is None and first.time == origins[contract].first_time
        if creator and creator == signer and is_deployment:
            return
        suspects = [gainer for gainer in gainers if gainer not in losers]
        if (
            signer
            and signer != creator
            and origins.is_new(signer, self.options.new_days)
            and any(origins.parent(suspect) == signer for suspect in suspects)
        ):
            suspects.append(signer)
        cited = changes[:MAX_EVIDENCE]
        evidence = [
            self.cite_event(log, kind, contract, (loser or signer or contract, gainer or contract))
            for log, kind, _, gainer, loser in cited
        ]
        sent = f" {to_hex(signer)} sent the transaction." if signer else ""
        yield self.signal(
            first,
            kind=changes[0].kind,
            phase=AttackPhase.PREPARATION,
            severity=Severity.MEDIUM,
            headline=f"Change of control of {to_hex(contract)}",
            reason=f"Control of the watched contract {to_hex(contract)} changed: "
            f"{'; '.join(change.phrase for change in cited)}.{sent}",
            parties=[
                *((suspect, Role.SUSPECT) for suspect in suspects[:1]),
                (contract, Role.CONTRACT),
                *((suspect, Role.SUSPECT) for suspect in suspects[1:]),
                *((loser, Role.VICTIM) for loser in losers),
            ],
            evidence=evidence,
            correlation_keys=() if suspects else [f"control:{to_hex(contract)}:{first.block}"],
        )


def _change(log: Log) -> _Change | None:
    """Decode a log, unless it lacks an argument or hands control to whoever had it."""
    meaning, arguments = _MEANINGS[log.event], log.arguments_in_order()
    names = meaning.gainer, meaning.loser
    needed = [*filter(None, names), *_PLACEHOLDER.findall(meaning.phrase)]
    if not arguments or not {*needed} <= {*arguments, "gainer", "loser"}:
        return None
    gainer, loser = (_party(arguments[name]) if name else None for name in names)
    if gainer and gainer == loser:
        return None
    phrase = meaning.phrase.format(
        gainer=to_hex(gainer) if gainer else "nobody",
        loser=to_hex(loser) if loser else "nobody",
        **arguments,
    )
    return _Change(log, meaning.kind, phrase, gainer=gainer, loser=loser)


def _party(argument: int) -> bytes | None:
    address = events.address_in(argument.to_bytes(events.WORD_BYTES))
    return None if is_reserved(address) else address
